"""Byte ranges as arrays, and the merging of neighbours into fewer, longer reads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(slots=True)
class ByteRanges:
    """Some ranges of bytes, in any order. Each includes its start and excludes its end.

    `merge` may read the gaps between ranges too. `gap_allowance` limits that waste: it is the
    bytes of gaps that may be read for each range, on average, so any subset has its fair part.
    """

    starts: np.ndarray
    ends: np.ndarray
    gap_allowance: float = 0

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Any) -> ByteRanges:
        """Select ranges by a slice, a mask or an array of positions."""
        return ByteRanges(self.starts[which], self.ends[which], self.gap_allowance)

    @property
    def lengths(self) -> np.ndarray:
        lengths: np.ndarray = self.ends - self.starts
        return lengths

    @property
    def total_bytes(self) -> int:
        return int(self.lengths.sum())

    def pairs(self) -> list[tuple[int, int]]:
        """Return each range's start and end."""
        return list(zip(self.starts.tolist(), self.ends.tolist()))

    def merge(self, max_gap: int, cut_every: int | None = None) -> tuple[ByteRanges, np.ndarray]:
        """Return sorted ranges that cover these, and for each of these the one that covers it.

        Neighbours merge across gaps of at most `max_gap` bytes, the smallest gaps first, until the
        allowance is used up. With `cut_every`, ranges that start on different sides of a multiple
        of it stay apart. That bounds a merged range, at places on which all processes agree.
        """
        order = self.starts.argsort(kind="stable")
        starts = self.starts[order]
        ends = np.maximum.accumulate(self.ends[order])  # a range may lie inside an earlier one
        gaps = np.maximum(starts[1:] - ends[:-1], 0)  # gap i is between the ranges i and i + 1

        bridgeable = gaps <= max_gap
        if cut_every is not None:
            bridgeable &= np.diff(starts // cut_every) == 0
        bridged = np.flatnonzero(bridgeable)
        if self.gap_allowance != math.inf:
            bridged = bridged[gaps[bridged].argsort(kind="stable")]
            affordable = (
                gaps[bridged].cumsum().searchsorted(self.gap_allowance * len(self), "right")
            )
            bridged = bridged[:affordable]

        # Whether a merged range ends before each sorted range, and after the last one.
        breaks = np.ones(len(self) + 1, bool)
        breaks[bridged + 1] = False
        is_first, is_last = breaks[:-1], breaks[1:]
        covering = np.empty(len(self), np.int64)
        covering[order] = is_first.cumsum() - 1
        return ByteRanges(starts[is_first], ends[is_last]), covering
