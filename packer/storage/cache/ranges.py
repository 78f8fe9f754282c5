"""Arithmetic on byte ranges. An address is a file's number in the high bits, then an offset."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

FILE_BITS = 40
_WIDEST_GAP = 256 << 10  # beyond this, a second request is cheaper


@dataclass(slots=True)
class Wanted:
    """Ranges that are not empty. `spare` is the bytes of gaps that may be fetched with each."""

    starts: np.ndarray
    ends: np.ndarray
    spare: float = 0

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Any) -> Wanted:
        return Wanted(self.starts[which], self.ends[which], self.spare)

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def requests(self, longest: int) -> tuple[Wanted, np.ndarray]:
        """The fewest requests that the spare bytes allow, and which one serves each range.

        They are cut at multiples of `longest`, so that processes that plan apart cut alike.
        """
        order = self.starts.argsort(kind="stable")
        starts, ends = self.starts[order], np.maximum.accumulate(self.ends[order])
        gaps = np.maximum(starts[1:] - ends[:-1], 0)
        near = np.flatnonzero((gaps <= _WIDEST_GAP) & (np.diff(starts // longest) == 0))
        near = near[gaps[near].argsort(kind="stable")]
        first = np.ones(len(starts), bool)
        first[1 + near[: gaps[near].cumsum().searchsorted(self.spare * len(self), "right")]] = False
        serving = np.empty(len(starts), np.int64)
        serving[order] = first.cumsum() - 1
        return Wanted(starts[first], ends[np.roll(first, -1)]), serving

    def surroundings(self) -> Wanted:
        """A few sorted ranges that take in where each of these starts."""
        cells = np.unique(self.starts >> 16)
        first = np.append(True, np.diff(cells) > 1)
        return Wanted(cells[first] << 16, cells[np.roll(first, -1)] + 1 << 16)


class Extents:
    """Cached ranges, none inside another. An address plus its `shift` is a place in a segment."""

    def __init__(self, table: np.ndarray | None = None) -> None:
        """The table's columns are start, end, segment and shift."""
        rows = np.concatenate([np.full((1, 4), -1), *([] if table is None else [table])])
        rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        self._table = rows[np.append(True, rows[1:, 1] > np.maximum.accumulate(rows[:-1, 1]))]
        self._starts, self._ends, self.segments, self.shifts = self._table.T.copy()

    def __len__(self) -> int:
        return len(self._table) - 1

    def find(self, wanted: Wanted) -> tuple[np.ndarray, np.ndarray]:
        """For each range, the only extent that can hold it, and whether that does."""
        places = self._starts.searchsorted(wanted.starts, "right") - 1
        return places, wanted.ends <= self._ends[places]

    def lacks(self, wanted: Wanted) -> Wanted:
        return wanted[~self.find(wanted)[1]]

    def without(self, segment: int) -> Extents:
        return Extents(self._table[self.segments != segment])

    def updated(self, table: np.ndarray, replaced: Wanted | None = None) -> Extents:
        """With more extents, and without the earlier ones that touch some sorted ranges."""
        kept = self._table
        if replaced:
            after = replaced.ends.searchsorted(self._starts, "right")
            kept = kept[np.append(replaced.starts, 2**63 - 1)[after] >= self._ends]
        return Extents(np.concatenate([kept, table]))
