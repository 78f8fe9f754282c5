"""The shuffle of an epoch, and the repeatable random numbers that all orders are made from.

No array is ever as long as an epoch, and no library's random generator is used. So an order costs
the same for a billion samples, and stays the same for loader states.

A *key* is a 64-bit seed that `derive` made for one purpose.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, Protocol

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


def scramble(key: Any, numbers: np.ndarray) -> np.ndarray:
    """Return the elements of `noise` at these places, counted from 1.

    A uint64 column of keys gives a row for each key.
    """
    x = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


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
        # The first `_longer` windows have one position more than the others.
        self._short_size, self._longer = divmod(total, self._window_count)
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
        if len(positions) > 4 * self._short_size and (np.diff(positions) == 1).all():
            return self._take_run(int(positions[0]), int(positions[-1]) + 1)
        samples = np.empty(len(positions), np.int64)
        for window, members in groups(self._window_at(positions)):
            samples[members] = self._window_samples(window)[
                positions[members] - self._start(window)
            ]
        return samples

    def _take_run(self, start: int, stop: int) -> np.ndarray:
        """Like `take` for a run of several windows, which are quicker to shuffle together."""
        first, last = self._window_at(np.array([start, stop - 1])).tolist()
        windows = np.arange(first, last + 1)
        by_size = windows[windows < self._longer], windows[windows >= self._longer]
        samples = np.concatenate([self._shuffled(some).ravel() for some in by_size if len(some)])
        return samples[start - self._start(first) : stop - self._start(first)]

    def _window_at(self, positions: np.ndarray) -> np.ndarray:
        short = self._short_size
        windows: np.ndarray = np.maximum(
            positions // (short + 1), (positions - self._longer) // short
        )
        return windows

    def _start(self, window: Any) -> Any:
        """Return the first position of a window, or of each in an array."""
        return window * self._short_size + np.minimum(window, self._longer)

    def _window_samples(self, window: int) -> np.ndarray:
        """Return the shuffled samples of one window, from the cache if possible."""
        if window not in self._cached_windows:
            if len(self._cached_windows) >= _CACHED_WINDOWS:
                oldest = next(iter(self._cached_windows))
                del self._cached_windows[oldest]
            self._cached_windows[window] = self._shuffled(np.array([window]))[0]
        return self._cached_windows[window]

    def _shuffled(self, windows: np.ndarray) -> np.ndarray:
        """Return the shuffled samples of some windows of one size, with a row for each."""
        size = self._short_size + int(windows[0] < self._longer)
        from_stripes = self._from_stripes(windows)
        from_remainder = self._from_remainder(
            used=self._start(windows) - windows * from_stripes.shape[1],
            count=size - from_stripes.shape[1],
        )
        samples = np.concatenate([from_stripes, from_remainder], axis=1)
        keys = np.array([[derive(self._key, window)] for window in windows.tolist()], np.uint64)
        permutations = scramble(keys, np.arange(1, size + 1)).argsort()
        shuffled: np.ndarray = samples.take(permutations + size * np.arange(len(windows))[:, None])
        return shuffled

    def _from_stripes(self, windows: np.ndarray) -> np.ndarray:
        """Return, for each window, the samples of the block that each stripe gives to it."""
        first_blocks = np.arange(len(self._shifts)) * self._window_count
        blocks = (
            first_blocks + (windows[:, None] * self._strides + self._shifts) % self._window_count
        )
        samples: np.ndarray = blocks[..., None] * self._block_size + np.arange(self._block_size)
        return samples.reshape(len(windows), -1)

    def _from_remainder(self, used: np.ndarray, count: int) -> np.ndarray:
        """Return, for each window, the `count` samples of the remainder after those `used` before.

        The first window starts at a random place in the remainder, and the count wraps round.
        """
        size = max(self._total - self._remainder_start, 1)
        places: np.ndarray = self._key % size + used[:, None] + np.arange(count)
        return self._remainder_start + places % size


@lru_cache(maxsize=256)
def _stride(fraction: float, window_count: int) -> int:
    """Return the stride through a stripe that puts adjacent blocks `fraction` of an epoch apart."""
    windows_apart = max(1, round(fraction * window_count))
    while math.gcd(windows_apart, window_count) != 1:  # or two windows would get the same block
        windows_apart += 1
    # Moving on by `windows_apart` windows must move on by one block, so take the modular inverse.
    return pow(windows_apart, -1, window_count)
