"""Epochs that take some samples more often than others. Like `order`, this is arithmetic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from readers.order.shuffle import Order, Shuffle, Stored, derive

_UNIT = 1 << 20  # quotas are fixed-point numbers, so that every machine rounds them alike
_GOLDEN = 0.618034


class Strata(NamedTuple):
    """Groups of consecutively numbered samples, and the part of an epoch that each gets."""

    sizes: np.ndarray
    weights: np.ndarray


class WeightedOrder:
    """An epoch is `total` slots, of which each stratum owns a run.

    A stratum's samples lie on a ring. Its slots take the next stretch of that ring, and the
    next epoch goes on from there. So within an epoch the counts of a stratum's samples differ
    by at most one, and across epochs none is passed over. Shuffling the slots spreads every
    run evenly over the epoch.
    """

    def __init__(self, strata: Strata, total: int, block: int, window: int, weighted: bool) -> None:
        self.strata, self.total, self.weighted, self._window = strata, total, weighted, window
        sizes, ends = strata.sizes, np.cumsum(strata.weights, dtype=np.float64)
        self._starts = sizes.cumsum() - sizes
        self._bounds = np.append(0, np.rint(ends / ends[-1] * total * _UNIT).astype(np.int64))
        self._advances = np.maximum(1, (np.diff(self._bounds) + 1) // _UNIT) % sizes
        # A window must hold many blocks of each stratum, and a block no sample twice.
        self._block = max(1, min(block, window // (16 * len(sizes)), int(sizes.min())))
        # The ring visits blocks with a stride, so any stretch of it covers the pack evenly.
        self._blocks = sizes // self._block
        self._strides = np.maximum(1, np.rint(self._blocks * _GOLDEN)).astype(np.int64)
        while (shared := np.gcd(self._strides, self._blocks) != 1).any():
            self._strides += shared

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        if not shuffle and not self.weighted:
            return _Epoch(self, Stored(), None, epoch + turn)
        key = derive(seed, epoch, turn) if shuffle else derive(seed)
        slots = Shuffle(self.total, self._block, self._window, key)
        return _Epoch(self, slots, derive(seed, "ring") >> 2, epoch + turn)

    def samples(self, slots: np.ndarray, key: int | None, cycle: int) -> np.ndarray:
        """The samples in these slots after `cycle` epochs. Without a key, rings are in order."""
        # The phase decides who gets the slots that fractional quotas share.
        phase = ((key or 0) + cycle * (int(_GOLDEN * _UNIT) | 1)) % _UNIT
        owner = self._bounds.searchsorted(slots * _UNIT + phase, side="right") - 1
        nth, size = slots + (phase - self._bounds[owner]) // _UNIT, self.strata.sizes[owner]
        place = ((key or 0) + cycle % size * self._advances[owner] + nth) % size
        if key is not None:
            (block, within), blocks = np.divmod(place, self._block), self._blocks[owner]
            moved = block * self._strides[owner] % blocks * self._block + within
            place = np.where(block < blocks, moved, place)
        samples: np.ndarray = self._starts[owner] + place
        return samples


class _Epoch(NamedTuple):
    draw: WeightedOrder
    slots: Order
    key: int | None
    cycle: int

    def take(self, positions: np.ndarray) -> np.ndarray:
        return self.draw.samples(self.slots.take(positions), self.key, self.cycle)
