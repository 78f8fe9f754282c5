"""Tables in the terminal."""

from __future__ import annotations

from collections.abc import Iterable


def aligned(cells: list[list[str]]) -> Iterable[str]:
    """Names to the left, then numbers to the right."""
    widths = [min(40, max(map(len, column))) for column in zip(*cells)]
    for name, *numbers in cells:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
