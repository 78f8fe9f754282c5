"""Sizes, durations and counts as people write them."""

from __future__ import annotations

import re

from packer.base.errors import UsageError

_BYTES = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    _BYTES |= {_letter: 1000**_power, f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
for _word in ("second", "minute", "hour", "day", "week"):
    _SECONDS |= dict.fromkeys((_word, f"{_word}s"), _SECONDS[_word[0]])


def parse_size(value: int | str) -> int:
    size = _measure(str(value), _BYTES)
    if size is None or not 1 <= size < 2**62:
        raise UsageError(f"{value!r} is not a size. Write it like 256MB, 1.5GiB or 50000.")
    return int(size)


def parse_duration(value: str) -> float:
    """In seconds. Only zero needs no unit."""
    seconds = 0 if value.strip() == "0" else _measure(value, _SECONDS)
    if seconds is None:
        raise UsageError(f"{value!r} is not a duration. Write it like 7d, 12h, 30m or 0.")
    return seconds


def _measure(text: str, units: dict[str, int]) -> float | None:
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([a-z]*)\s*", text.lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def show_size(size: float) -> str:
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB", "TB"):  # noqa: B007
        size /= 1000
        if size < 1000:
            break
    return f"{size:,.1f} {unit}"
