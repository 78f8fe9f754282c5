"""Addresses, and the table in memory that says where in the cache an address lies.

The package's docstring defines address, extent and segment.
"""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from packer.storage.ranges import ByteRanges

Numbers = TypeVar("Numbers", int, np.ndarray)

_OFFSET_BITS = 40
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_START, _END = 0, 1  # columns of an `Extents` table


def file_address(file: Numbers) -> Numbers:
    """Return the address of the first byte of the file at this position."""
    return file << _OFFSET_BITS


def file_of(address: Numbers) -> Numbers:
    """Return the position of the file that an address lies in."""
    return address >> _OFFSET_BITS


def offset_of(address: Numbers) -> Numbers:
    """Return an address's offset within its file."""
    return address & _OFFSET_MASK


class Extents:
    """An immutable table of extents, sorted by address, with none inside another.

    Its columns are the start and the end as addresses, the segment's id, and the *shift*: what to
    add to an address in the extent to get its offset in the segment.
    """

    def __init__(self, table: np.ndarray | None = None) -> None:
        rows = np.full((1, 4), -1)  # an empty extent before all others, so that `find` has one
        if table is not None:
            rows = np.concatenate([rows, table])
        rows = rows[np.lexsort((-rows[:, _END], rows[:, _START]))]  # of equal starts, longest first
        reaches_further = rows[1:, _END] > np.maximum.accumulate(rows[:-1, _END])
        self._table = rows[np.append(True, reaches_further)]
        self._starts, self._ends, self.segments, self.shifts = self._table.T.copy()

    def __len__(self) -> int:
        return len(self._table) - 1

    def find(self, ranges: ByteRanges) -> tuple[np.ndarray, np.ndarray]:
        """Return for each range the only extent that may hold it, and whether it does.

        The extents are positions in `segments` and `shifts`.
        """
        extents = self._starts.searchsorted(ranges.starts, "right") - 1
        return extents, ranges.ends <= self._ends[extents]

    def missing(self, ranges: ByteRanges) -> ByteRanges:
        """Return the ranges that no extent holds."""
        _, held = self.find(ranges)
        return ranges[~held]

    def without_segment(self, segment: int) -> Extents:
        return Extents(self._table[self.segments != segment])

    def updated(self, table: np.ndarray, replacing: ByteRanges | None = None) -> Extents:
        """Return these extents and those of `table`.

        `replacing` are sorted, disjoint ranges. Earlier extents that overlap one are left out.
        """
        kept = self._table
        if replacing:
            # An extent can only overlap the first range that ends after the extent's start.
            candidates = replacing.ends.searchsorted(self._starts, "right")
            candidate_starts = np.append(replacing.starts, np.iinfo(np.int64).max)[candidates]
            kept = kept[candidate_starts >= self._ends]
        return Extents(np.concatenate([kept, table]))
