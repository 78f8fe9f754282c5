"""Reads the files that the preview shows. Damage is noted, and does not stop the preview."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from packer.base.errors import BadSample, DamagedPack
from packer.base.units import show_size
from packer.pack.index import Rows
from packer.pack.reading.shards import ShardReader

READ_BUDGET = 200_000_000  # about the bytes that one section of the page may read
MOST_DAMAGE_WARNINGS = 3  # on one page
_LARGEST_FILE = 100_000_000
# A mapped page counts as our memory, and so do its neighbours.
_READS_BETWEEN_UNMAPPING = 64


def some_positions(total: int, limit: int) -> np.ndarray:
    """Return at most `limit` random positions below `total`, sorted, and the same each time."""
    return np.sort(np.random.default_rng(0).choice(total, min(total, limit), replace=False))


class PreviewReader:
    """Reads single files from all over a pack."""

    def __init__(self, shards: ShardReader) -> None:
        self.damage: list[str] = []  # a message for each fault that reading has met
        self._shards = shards
        self._reads = 0

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Let slow storage start on all of these files at once."""
        small_enough = (rows.sizes(fields) <= _LARGEST_FILE).all(axis=1)
        with suppress(DamagedPack):  # `read` reports it
            self._shards.read_ahead(rows[small_enough], fields)

    def read(self, row: Rows, field: int) -> bytes:
        """Return one sample's file. `BadSample` says in a few words why there is none to show."""
        size = int(row.sizes(field)[0])
        if size > _LARGEST_FILE:
            raise BadSample(f"{show_size(size)}, too large to show")
        self._reads += 1
        if self._reads % _READS_BETWEEN_UNMAPPING == 0:
            self._shards.close()
        try:
            (data,) = self._shards.read(row, field)
        except DamagedPack as error:
            if str(error) not in self.damage:
                self.damage.append(str(error))
            raise BadSample("damaged in its shard") from None
        if data is None:
            raise BadSample("missing")
        return bytes(data)
