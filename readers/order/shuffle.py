"""Which sample comes when. Everything here is arithmetic on its arguments.

No array is ever as long as an epoch, and no library's random generator is used, so an
order costs the same for a billion samples and stays the same for saved states.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.arrays import groups

# Stepping round a circle by one of these fractions leaves even gaps after any number of steps.
_EVEN_STEPS = (0.618034, 0.381966, 0.414214, 0.585786, 0.276393, 0.723607, 0.366025, 0.633975)


class Order(Protocol):
    def take(self, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions of an epoch."""


def derive(*parts: object) -> int:
    """A 64-bit key from plain Python values."""
    return xxh3_64_intdigest(repr(parts).encode())


def noise(key: int, count: int) -> np.ndarray:
    """Distinct random 64-bit numbers: the SplitMix64 sequence that starts at `key`."""
    return scramble(key, np.arange(1, count + 1))


def scramble(key: int, numbers: np.ndarray) -> np.ndarray:
    """The elements of `noise` at these places, counted from 1."""
    x = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Stored:
    """The samples as they lie."""

    def take(self, positions: np.ndarray) -> np.ndarray:
        return positions


class Shuffle:
    """A permutation of range(total) that reads blocks of neighbours close together in time.

    The range is cut into stripes, each with one block for every window. A window takes a
    random block from each stripe, and an equal part of what is left after the last stripe,
    and shuffles them. So each window draws on the whole pack, and any run of samples, such
    as a class that was added last night, is spread evenly over the epoch.
    """

    def __init__(self, total: int, block: int, window: int, key: int) -> None:
        self._total, self._block, self._key = total, block, key
        self._windows = windows = max(1, total // window)
        stripes = total // (windows * block)
        self._striped = stripes * windows * block
        draws = (noise(derive(key, "stripes"), stripes) >> np.uint64(1)).astype(np.int64)
        strides = np.array([_stride(fraction, windows) for fraction in _EVEN_STEPS])
        self._strides, self._shifts = strides[draws % 8], draws // 8 % windows
        self._recent: dict[int, np.ndarray] = {}

    def take(self, positions: np.ndarray) -> np.ndarray:
        each, extra = divmod(self._total, self._windows)  # the first `extra` windows are longer
        windows = np.maximum(positions // (each + 1), (positions - extra) // each)
        samples = np.empty(len(positions), np.int64)
        for window, members in groups(windows):
            start = window * each + min(window, extra)
            samples[members] = self._window(window, start, each + (window < extra))[
                positions[members] - start
            ]
        return samples

    def _window(self, window: int, start: int, size: int) -> np.ndarray:
        if window not in self._recent:
            stripes, rest = len(self._shifts), self._total - self._striped
            blocks = np.arange(stripes) * self._windows
            blocks += (window * self._strides + self._shifts) % self._windows
            whole = (blocks[:, None] * self._block + np.arange(self._block)).ravel()
            first = start - window * len(whole) + self._key % max(rest, 1)
            part = self._striped + np.arange(first, first + size - len(whole)) % max(rest, 1)
            if len(self._recent) >= 8:
                del self._recent[next(iter(self._recent))]
            mixed = noise(derive(self._key, window), size).argsort()
            self._recent[window] = np.concatenate([whole, part])[mixed]
        return self._recent[window]


@lru_cache(maxsize=256)
def _stride(fraction: float, windows: int) -> int:
    """The stride through a stripe that puts neighbouring blocks `fraction` of an epoch apart."""
    step = max(1, round(fraction * windows))
    while math.gcd(step, windows) != 1:
        step += 1
    return pow(step, -1, windows)
