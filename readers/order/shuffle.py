"""The shuffle of an epoch, and the repeatable random numbers that all orders are made from.

No array is ever as long as an epoch, and no library's random generator is used. So an order costs
the same for a billion samples, and stays the same for saved states.

A *key* is a 64-bit seed that `derive` made for one purpose.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.arrays import groups

# Stepping round a circle by one of these fractions leaves even gaps after any number of steps.
_EVEN_FRACTIONS = (0.618034, 0.381966, 0.414214, 0.585786, 0.276393, 0.723607, 0.366025, 0.633975)

_CACHED_WINDOWS = 8


class Order(Protocol):
    """An epoch's sequence of samples, of which any part can be computed without the rest."""

    def take(self, positions: np.ndarray) -> np.ndarray:
        """Return the samples at these positions of the epoch."""


def derive(*parts: object) -> int:
    """Return a 64-bit key that depends on all of these plain Python values.

    It hashes their `repr`. So `1`, `True` and `np.int64(1)` give three different keys, and the
    type, the order and the spelling of every caller's arguments are part of the frozen order.
    """
    return xxh3_64_intdigest(repr(parts).encode())


def noise(key: int, count: int) -> np.ndarray:
    """Return distinct random 64-bit numbers: the SplitMix64 sequence that starts at `key`.

    Their `argsort()` is a random permutation.
    """
    return scramble(key, np.arange(1, count + 1))


def scramble(key: int, numbers: np.ndarray) -> np.ndarray:
    """Return the elements of `noise` at these places, counted from 1."""
    x = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Stored:
    """The order without a shuffle: the samples as they are stored."""

    def take(self, positions: np.ndarray) -> np.ndarray:
        return positions


class Shuffle:
    """A permutation of `range(total)` that keeps stored neighbours close together in time.

    A *block* is a run of `block` stored samples, which one read can fetch. A *window* is a run of
    at least `window` positions of the epoch, whose samples are shuffled freely among themselves.

    The stored samples are cut into *stripes*, each with one block for every window. What is left
    after the last stripe is the *remainder*. With three windows, numbered 0 to 2:

        stored samples     | stripe | stripe | stripe | remainder |
        go to window       | 2 0 1  | 0 2 1  | 1 2 0  |   0 1 2   |

    A window takes a random block from each stripe, and an equal part of the remainder. So each
    window draws on the whole pack, and any run of stored samples, such as a class that was added
    last night, is spread evenly over the epoch.
    """

    def __init__(self, total: int, block: int, window: int, key: int) -> None:
        self._total = total
        self._block_size = block
        self._key = key
        self._window_count = max(1, total // window)
        stripe_size = self._window_count * block
        stripe_count = total // stripe_size
        self._remainder_start = stripe_count * stripe_size

        # Of each stripe, window `w` takes the block `(w * stride + shift) % window_count`.
        strides = np.array([_stride(fraction, self._window_count) for fraction in _EVEN_FRACTIONS])
        draws = (noise(derive(key, "stripes"), stripe_count) >> np.uint64(1)).astype(np.int64)
        self._strides = strides[draws % len(strides)]
        self._shifts = draws // len(strides) % self._window_count
        self._cached_windows: dict[int, np.ndarray] = {}

    def take(self, positions: np.ndarray) -> np.ndarray:
        # The first `longer` windows have one position more than the others.
        short_size, longer = divmod(self._total, self._window_count)
        windows = np.maximum(positions // (short_size + 1), (positions - longer) // short_size)
        samples = np.empty(len(positions), np.int64)
        for window, members in groups(windows):
            start = window * short_size + min(window, longer)
            size = short_size + 1 if window < longer else short_size
            samples[members] = self._window_samples(window, start, size)[positions[members] - start]
        return samples

    def _window_samples(self, window: int, start: int, size: int) -> np.ndarray:
        """Return the shuffled samples of the window that has `size` positions from `start`."""
        if window not in self._cached_windows:
            from_stripes = self._from_stripes(window)
            from_remainder = self._from_remainder(
                used=start - window * len(from_stripes), count=size - len(from_stripes)
            )
            samples = np.concatenate([from_stripes, from_remainder])
            permutation = noise(derive(self._key, window), size).argsort()
            if len(self._cached_windows) >= _CACHED_WINDOWS:
                oldest = next(iter(self._cached_windows))
                del self._cached_windows[oldest]
            self._cached_windows[window] = samples[permutation]
        return self._cached_windows[window]

    def _from_stripes(self, window: int) -> np.ndarray:
        """Return the samples of the block that each stripe gives to a window."""
        first_blocks = np.arange(len(self._shifts)) * self._window_count
        blocks = first_blocks + (window * self._strides + self._shifts) % self._window_count
        samples: np.ndarray = blocks[:, None] * self._block_size + np.arange(self._block_size)
        return samples.ravel()

    def _from_remainder(self, used: int, count: int) -> np.ndarray:
        """Return the next `count` samples of the remainder, after earlier windows took `used`.

        The first window starts at a random place in the remainder, and the count wraps round.
        """
        size = max(self._total - self._remainder_start, 1)
        first = self._key % size + used
        return self._remainder_start + np.arange(first, first + count) % size


@lru_cache(maxsize=256)
def _stride(fraction: float, window_count: int) -> int:
    """Return the stride through a stripe that puts adjacent blocks `fraction` of an epoch apart."""
    windows_apart = max(1, round(fraction * window_count))
    while math.gcd(windows_apart, window_count) != 1:  # or two windows would get the same block
        windows_apart += 1
    # Moving on by `windows_apart` windows must move on by one block, so take the modular inverse.
    return pow(windows_apart, -1, window_count)
