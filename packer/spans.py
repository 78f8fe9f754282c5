"""Located samples, and ways to group them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass(slots=True)
class Rows:
    """Located samples: each one's shard, its number in that shard, and its index row."""

    shard: np.ndarray
    number: np.ndarray
    table: np.ndarray

    def __len__(self) -> int:
        return len(self.shard)

    def __getitem__(self, which: Any) -> Rows:
        return Rows(self.shard[which], self.number[which], self.table[which])

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        columns = zip(*((rows.shard, rows.number, rows.table) for rows in parts))
        return Rows(*map(np.concatenate, columns))


def groups(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct value with the places where it occurs, both ascending."""
    if len(values):
        # numpy sorts 16-bit numbers by radix, several times faster.
        small = values.min() >= 0 and values.max() < 2**16
        order = (values.astype(np.uint16) if small else values).argsort(kind="stable")
        ordered = values[order]
        cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(values)]
        for start, end in pairwise(cuts):
            yield int(ordered[start]), order[start:end]
