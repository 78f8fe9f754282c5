"""The splits of a pack. This file knows their usual names, and `by_hash` draws new ones."""

from __future__ import annotations

import re
from collections.abc import Iterable

_TRAINING = ("train", "training")
_WORDS = (*_TRAINING, "val", "valid", "validation", "dev", "eval", "test", "testing")
_SPLIT_NAME = re.compile(rf"({'|'.join(_WORDS)})(?:[-_]?(?:set|[0-9]{{4}}))?", re.IGNORECASE)


def is_split(name: str) -> bool:
    """Return whether this is a usual name of a split, such as `val`, `Test_set` or `train2017`."""
    return _rank(name) < len(_WORDS)


def is_training_split(name: str) -> bool:
    return _rank(name) < len(_TRAINING)


def split_in_name(name: str) -> str | None:
    """Return the split that a word of the name means, as in `val.txt` or `trainLabels.csv`."""
    words = map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+", name))
    return next((word for word in words if word in _WORDS), None)


def ordered(names: Iterable[str]) -> list[str]:
    """Sort splits as a pack lists them: training, validation, test, and then all others."""
    return sorted(names, key=lambda name: (_rank(name), name))


def _rank(name: str) -> int:
    """Return the position of the name's word in `_WORDS`, or their number for any other name."""
    match = _SPLIT_NAME.fullmatch(name)
    return _WORDS.index(match[1].lower()) if match and name.isascii() else len(_WORDS)
