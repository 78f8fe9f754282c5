"""Operations on NumPy arrays that several parts of packer and its readers share."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

BATCH = 4096  # rows at a time; enough to make the cost of each NumPy call negligible

_MIX = np.uint64(0x9E3779B97F4A7C15)  # any large odd number


def narrow(numbers: np.ndarray) -> np.ndarray:
    """Return numbers from -1 up, such as positions, as int32 if all fit, to halve their memory."""
    fits = numbers.max(initial=0) <= np.iinfo(np.int32).max
    return numbers.astype(np.int32, copy=False) if fits else numbers


def slices(count: int, step: int = BATCH) -> Iterator[slice]:
    """Cut a column into parts, so that the temporary arrays of a computation stay small."""
    return (slice(start, start + step) for start in range(0, count, step))


def search_sorted(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Do as `np.searchsorted` does, several times faster, by looking the values up in order."""
    order = values.argsort()
    places = np.empty(len(values), np.int64)
    places[order] = ascending.searchsorted(values[order])
    return places


def find_runs(starts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return which run each position lies in, such as a sample's shard, given the runs' starts."""
    runs: np.ndarray = starts.searchsorted(positions, side="right") - 1
    return runs


def is_in_sorted(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are among the ascending ones."""
    if not len(ascending):
        return np.zeros(len(values), bool)
    return np.asarray(ascending.take(search_sorted(ascending, values), mode="clip") == values)


class HashTable:
    """Finds the positions of 64-bit hashes among many."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._order = hashes.argsort(kind="stable")
        self._sorted = hashes[self._order]

    def __len__(self) -> int:
        return len(self._sorted)

    def find(self, hashes: np.ndarray, copy: np.ndarray | int = 0) -> np.ndarray:
        """Return the position of each hash, or -1. `copy` says which of equal ones, from 0."""
        places = search_sorted(self._sorted, hashes) + copy
        is_found = places < len(self)
        is_found[is_found] = self._sorted[places[is_found]] == hashes[is_found]
        positions = np.full(len(hashes), -1)
        positions[is_found] = self._order[places[is_found]]
        return positions


def pair_equal(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of equal hashes. The n-th copy of one pairs with its n-th copy."""
    order = new.argsort(kind="stable")
    ascending, copy = new[order], np.empty(len(new), np.int64)
    copy[order] = np.arange(len(new)) - ascending.searchsorted(ascending)
    in_old = HashTable(old).find(new, copy)
    return in_old[in_old >= 0], np.flatnonzero(in_old >= 0)


def combine_hashes(hashes: np.ndarray, *columns: np.ndarray | int) -> np.ndarray:
    """Return one 64-bit hash for each row of these columns of hashes or other whole numbers."""
    combined = hashes.copy()
    for column in columns:
        combined *= _MIX
        combined += np.asarray(column).astype(np.uint64, copy=False)
    return combined


def groups(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value with the positions at which it occurs, both ascending."""
    if len(values):
        # numpy sorts 16-bit numbers by radix, several times faster.
        small = values.min() >= -(2**15) and values.max() < 2**15
        order = (values.astype(np.int16) if small else values).argsort(kind="stable")
        ordered = values[order]
        cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(values)]
        for start, end in pairwise(cuts):
            yield int(ordered[start]), order[start:end]


def spot_check(values: np.ndarray, most: int = 2000) -> list[int]:
    """Return all the values, or about `most` from all over, for a quick look at a huge source."""
    if len(values) > most:
        # Steps of the golden ratio cannot fall into step with a pattern in the values.
        values = values[(np.arange(most) * 0.6180339887 % 1 * len(values)).astype(np.int64)]
    return list(values.tolist())
