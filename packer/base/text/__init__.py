"""Helpers for paths as text, and for the phrases that many messages share.

Source paths are bytes throughout packer, because a file's name need not be valid in any encoding.
`texts` keeps many of them in one buffer, and `texts_builder` collects them for that.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any


def decode_path(path: bytes) -> str:
    """Return a path as text, the same under any locale. `encode_path` gives the bytes back."""
    return path.decode("utf-8", "surrogateescape")


def encode_path(path: str) -> bytes:
    """The inverse of `decode_path`, also for bytes that are not UTF-8."""
    return path.encode("utf-8", "surrogateescape")


def common_prefix(names: Sequence[bytes]) -> bytes:
    """Return the bytes with which all the names start."""
    first, last = min(names, default=b""), max(names, default=b"")
    for position, (a, b) in enumerate(zip(first, last)):
        if a != b:
            return first[:position]
    return first


def printable(path: str | bytes | os.PathLike[str]) -> str:
    """Spell a name so that printing it can neither fail nor send commands to the terminal."""
    try:
        data = path if isinstance(path, bytes) else encode_path(os.fspath(path))
    except UnicodeEncodeError:  # text with half an emoji, which JSON can hold
        data = str(path).encode("utf-8", "backslashreplace")
    text = data.decode("utf-8", "backslashreplace")
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def count(number: int, noun: str) -> str:
    """Return a phrase such as `1 file` or `1,200 classes`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith(('s', 'x')) else 's'}"


def first_few(
    items: Sequence[Any],
    limit: int = 3,
    show: Callable[[Any], str] = printable,
    separator: str = ", ",
) -> str:
    """List the first items within a sentence, as in `cat, dog, emu, ...`."""
    shown = [show(item) for item in items[:limit]]
    if len(items) > limit:
        shown.append("...")
    return separator.join(shown)


def first_few_lines(
    items: Sequence[Any],
    limit: int,
    show: Callable[[Any], str] = printable,
    indent: str = "  ",
    hint: str = "",
) -> str:
    """List the first items one to a line, then `and 12 more`. `hint` says where to find those."""
    lines = [show(item) for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"and {len(items) - limit:,} more" + (f"; {hint}" if hint else ""))
    return "\n".join(indent + line for line in lines)
