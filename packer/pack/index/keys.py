"""Computes, sorts and finds keys.

A sample's *key* is the 128-bit hash of its first path. An array of keys is samples x 2: the high
and the low 64-bit word of each.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_128_digest

from packer.base.arrays import slices

_KEY_DIGITS = 20  # the hex digits of a key that shards use in their members' names


def hash_pairs(items: Sequence[bytes]) -> np.ndarray:
    """Return each item's 128-bit hash as a high and a low word. For a path, that is its key."""
    result = np.empty((len(items), 2), np.uint64)
    for part in slices(len(items)):
        joined = b"".join(map(xxh3_128_digest, items[part]))
        result[part] = np.frombuffer(joined, ">u8").reshape(-1, 2)
    return result


def key_names(keys: np.ndarray) -> list[str]:
    """Return keys as the hex digits with which shards name their members."""
    digits = keys.astype(">u8").tobytes().hex()
    return [digits[start : start + _KEY_DIGITS] for start in range(0, len(digits), 32)]


def key_order(keys: np.ndarray) -> np.ndarray:
    """Return the order that sorts keys, with equal ones left as they are."""
    order = keys[:, 0].argsort()
    high_words = keys[order, 0]
    if (high_words[1:] == high_words[:-1]).any():  # rare, and sorting by both words is slow
        return np.lexsort(keys.T[::-1])
    return order


def find_keys(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the first position of each key among others, or -1 for a key that is absent."""
    order = key_order(among)
    high, low = among[order, 0], among[order, 1]
    positions = np.full(len(keys), -1)
    search_order = keys[:, 0].argsort()  # searching in order is several times faster
    for part in slices(len(keys)):
        searched = search_order[part]
        found = find_sorted_keys(keys[searched], high, low)
        positions[searched[found >= 0]] = order[found[found >= 0]]
    return positions


def find_sorted_keys(keys: np.ndarray, high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Like `find_keys`, among keys that are in order, and are given as their two columns."""
    positions = np.full(len(keys), -1)
    searching, candidate = np.arange(len(keys)), high.searchsorted(keys[:, 0])
    while len(searching):  # one more round for each key that shares its high word with another
        in_range = candidate < len(high)
        searching, candidate = searching[in_range], candidate[in_range]
        same_high = high[candidate] == keys[searching, 0]
        equal = same_high & (low[candidate] == keys[searching, 1])
        positions[searching[equal]] = candidate[equal]
        go_on = same_high & ~equal
        searching, candidate = searching[go_on], candidate[go_on] + 1
    return positions
