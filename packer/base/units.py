"""Parses and prints sizes and durations as people write them, such as `256MB` or `7d`."""

from __future__ import annotations

import re

from packer.base.errors import UsageError

_BYTES = {
    **dict.fromkeys(("", "b"), 1),
    **dict.fromkeys(("k", "kb"), 10**3),
    **dict.fromkeys(("m", "mb"), 10**6),
    **dict.fromkeys(("g", "gb"), 10**9),
    **dict.fromkeys(("t", "tb"), 10**12),
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
    "tib": 2**40,
}
_SECONDS = {
    **dict.fromkeys(("s", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 24 * 3600),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 24 * 3600),
}


def parse_size(value: int | str) -> int:
    """Return a size in bytes. A number without a unit is bytes already."""
    size = _parse_quantity(str(value), _BYTES)
    if size is None or not 1 <= size < 2**62:
        raise UsageError(f"{value!r} is not a size. Write it like 256MB, 1.5GiB or 50000.")
    return int(size)


def parse_duration(value: str) -> float:
    """Return a duration in seconds. Only zero needs no unit."""
    if value.strip().endswith("M"):
        raise UsageError(
            f"{value!r} may be minutes or months. Write m for minutes, or days as 30d."
        )
    seconds = 0 if value.strip() == "0" else _parse_quantity(value, _SECONDS)
    if seconds is None:
        raise UsageError(f"{value!r} is not a duration. Write it like 7d, 12h, 30m or 0.")
    return seconds


def _parse_quantity(text: str, units: dict[str, int]) -> float | None:
    """Return a number times the factor of the unit after it, or None if the text is not that."""
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([a-z]*)\s*", text.lower())
    if match is None or match[2] not in units:
        return None
    return float(match[1]) * units[match[2]]


def show_size(size: float) -> str:
    """Return a number of bytes in a decimal unit, such as `1.5 MB`."""
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 1000:
            return f"{size:,.1f} {unit}"
    return f"{size / 1000:,.1f} TB"
