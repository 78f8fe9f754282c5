"""The order of an epoch that takes some samples more often than others.

A *stratum* (plural: strata) is a group of equally likely samples, such as one class of a balanced
dataset or one pack of a mix. Its *quota* is the number of positions that it gets in an epoch, which
need not be a whole number. Blocks and windows are those of `shuffle.Shuffle`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from readers.order.shuffle import Order, Shuffle, Stored, derive

# Quotas are fixed-point numbers, so that every machine rounds them alike. This stands for 1.
_ONE = 1 << 20

# Stepping round a circle by this fraction leaves even gaps after any number of steps.
_GOLDEN_FRACTION = 0.618034

_PHASE_STEP = int(_GOLDEN_FRACTION * _ONE) | 1  # odd, so that the phase takes every value
_BLOCKS_PER_STRATUM = 16  # in a window, on average, at least


class Strata(NamedTuple):
    """The strata of a dataset. Samples are numbered stratum by stratum."""

    sizes: np.ndarray  # the number of samples in each
    weights: np.ndarray  # their quotas are in proportion to these


class WeightedOrder:
    """Makes epochs of `total` positions, in which each stratum gets its quota.

    Before it is shuffled, an epoch is a row of `total` *slots*, of which each stratum owns a run as
    long as its quota. Shuffling the slots spreads every run evenly over the epoch.

    Think of a stratum's samples as a *ring*: a sequence that starts again after its end. The
    stratum's slots take the next stretch of that ring, and the next epoch goes on from there. So
    within an epoch the counts of a stratum's samples differ by at most one, and across epochs none
    is passed over.

    `weighted` is false if the quotas merely follow the sizes of the strata. Only then does
    `shuffle=False` give the stored order.
    """

    def __init__(self, strata: Strata, total: int, block: int, window: int, weighted: bool) -> None:
        self.strata = strata
        self.total = total
        self.weighted = weighted
        self._window_size = window
        sizes = strata.sizes
        self._first_samples = sizes.cumsum() - sizes

        # In fixed point, stratum `i` owns the slots from `run_bounds[i]` to `run_bounds[i + 1]`.
        summed_weights = np.cumsum(strata.weights, dtype=np.float64)
        run_ends = np.rint(summed_weights / summed_weights[-1] * total * _ONE).astype(np.int64)
        self._run_bounds = np.append(0, run_ends)
        whole_quotas = (np.diff(self._run_bounds) + 1) // _ONE  # the 1 makes up for rounding
        self._advance_per_epoch = np.maximum(1, whole_quotas) % sizes

        # A window must hold many blocks of each stratum, and a block no sample twice.
        largest_block = min(window // (_BLOCKS_PER_STRATUM * len(sizes)), int(sizes.min()))
        self._block_size = max(1, min(block, largest_block))
        self._block_counts = sizes // self._block_size
        self._block_strides = _even_strides(self._block_counts)

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        """Return the order of one pass. The arguments are those of `shares.Pass`."""
        cycle = epoch + turn
        if not shuffle and not self.weighted:
            return _WeightedEpoch(self, Stored(), None, cycle)
        slot_key = derive(seed, epoch, turn) if shuffle else derive(seed)
        slots = Shuffle(self.total, self._block_size, self._window_size, slot_key)
        ring_key = derive(seed, "ring") >> 2  # leaves room to add to it within an int64
        return _WeightedEpoch(self, slots, ring_key, cycle)

    def samples(self, slots: np.ndarray, ring_key: int | None, cycle: int) -> np.ndarray:
        """Return the samples in these slots, after the rings have moved on for `cycle` epochs.

        Without a key, each ring starts at its stratum's first sample and is in stored order.
        """
        ring_start = ring_key or 0
        # Where a run ends within a slot, the slot goes to the run that covers this fraction of it.
        # The fraction changes with each epoch, so that on average every quota is met exactly.
        phase = (ring_start + cycle * _PHASE_STEP) % _ONE
        strata = self._run_bounds.searchsorted(slots * _ONE + phase, side="right") - 1
        place_in_run = slots + (phase - self._run_bounds[strata]) // _ONE

        ring_sizes = self.strata.sizes[strata]
        advanced = cycle % ring_sizes * self._advance_per_epoch[strata]
        places = (ring_start + advanced + place_in_run) % ring_sizes
        if ring_key is not None:
            places = self._spread_blocks(places, strata)
        samples: np.ndarray = self._first_samples[strata] + places
        return samples

    def _spread_blocks(self, ring_places: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Turn places on the rings of these strata into places among their stored samples.

        A ring visits whole blocks with a stride, so that any stretch of it covers the pack evenly.
        The samples after the last whole block keep their places.
        """
        blocks, within_block = np.divmod(ring_places, self._block_size)
        block_counts = self._block_counts[strata]
        stored_blocks = blocks * self._block_strides[strata] % block_counts
        stored_places = stored_blocks * self._block_size + within_block
        return np.where(blocks < block_counts, stored_places, ring_places)


def _even_strides(block_counts: np.ndarray) -> np.ndarray:
    """Return, for each ring, a stride that visits each of its blocks once and leaves even gaps."""
    strides: np.ndarray = np.maximum(1, np.rint(block_counts * _GOLDEN_FRACTION)).astype(np.int64)
    while (shares_a_factor := np.gcd(strides, block_counts) != 1).any():
        strides[shares_a_factor] += 1
    return strides


class _WeightedEpoch(NamedTuple):
    """One epoch of a `WeightedOrder`, as an `Order`."""

    weighted_order: WeightedOrder
    slots: Order  # the slot at each position
    ring_key: int | None
    cycle: int

    def take(self, positions: np.ndarray) -> np.ndarray:
        return self.weighted_order.samples(self.slots.take(positions), self.ring_key, self.cycle)
