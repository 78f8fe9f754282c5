"""`--label-pattern`, which takes the label out of a longer text: a table's cell, or a path."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packer.layout.tables.read import clean


def capture_labels(
    texts: Iterable[str], pattern: str, label_type: str | None
) -> list[str | tuple[str, ...] | None]:
    """Return what the pattern captures in each text, or None where it does not match.

    That is its first group that takes part, or else the whole match. For `multi` labels, every
    match in the text gives a class.
    """
    compiled = re.compile(pattern)
    if label_type == "multi":
        return [tuple(map(_captured, compiled.finditer(text))) or None for text in texts]
    return [_captured(match) if (match := compiled.search(text)) else None for text in texts]


def _captured(match: re.Match[str]) -> str:
    return clean(next((group for group in match.groups() if group is not None), match[0]))
