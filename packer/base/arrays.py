"""Operations on NumPy arrays that several parts of packer and its readers share."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def groups(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value with the positions at which it occurs, both ascending."""
    if len(values):
        # numpy sorts 16-bit numbers by radix, several times faster.
        small = values.min() >= 0 and values.max() < 2**16
        order = (values.astype(np.uint16) if small else values).argsort(kind="stable")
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
