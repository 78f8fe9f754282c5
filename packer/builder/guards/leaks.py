"""Finds *leaks*: files of which exact copies lie in different splits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def find_leaks(hashes: np.ndarray, splits_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return, for each such file, the positions of two of its copies in different splits.

    A hash of 0 stands for an unknown file. `splits_of` gives a number for the split at a position.
    """
    order = hashes.argsort(kind="stable")
    ascending = hashes[order]
    repeats = np.flatnonzero((ascending[:-1] == ascending[1:]) & (ascending[1:] != 0))
    leaks = repeats[splits_of(order[repeats]) != splits_of(order[repeats + 1])]
    leaks = leaks[np.unique(ascending[leaks], return_index=True)[1]]
    return np.stack([order[leaks], order[leaks + 1]], axis=1)
