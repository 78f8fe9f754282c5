"""`ColumnReader`: reads the values that a column has for samples which are already located."""

from __future__ import annotations

from typing import Any

import numpy as np

from packer.base.arrays import find_runs
from packer.pack.index import Rows
from packer.pack.reading.damage import INDEX, damaged
from packer.pack.reading.shards import ShardReader


def are_stale(values: Rows, checksums: np.ndarray) -> np.ndarray:
    """Return which rows of a column have a value that was computed from other bytes.

    `checksums` are those of the samples' files of the source field.
    """
    stale: np.ndarray = values.present(0) & (values.source_hashes(0) != checksums)
    return stale


class ColumnReader:
    """Reads the column `name` of the shards of `owners`. It was computed from the field `source`.

    Methods take rows or ids of `owners`. A shard may lack the column, and a sample its value.
    """

    def __init__(self, owners: ShardReader, name: str, source: int) -> None:
        found = [shard.column(name) for shard in owners.shards]
        self.shards = ShardReader(owners.store, [each.shard for each in found if each], 1)
        self._owners, self._source = owners, source
        has_column = np.array([each is not None for each in found])
        self._first_ids = np.full(len(found), -1)  # in `shards`, for each of the owners
        self._first_ids[has_column] = self.shards.starts[:-1]

    def read(self, rows: Rows) -> list[Any]:
        """Return each sample's checked value, or None for a sample that has none."""
        has_column = self._first_ids[rows.shard] >= 0
        if has_column.all():
            return self.shards.read(self.locate(rows), 0)
        values = iter(self.shards.read(self.locate(rows), 0) if has_column.any() else ())
        return [next(values) if has_one else None for has_one in has_column.tolist()]

    def locate(self, rows: Rows) -> Rows:
        """Return the column's rows for those of these samples whose shard has the column."""
        rows = rows[self._first_ids[rows.shard] >= 0]
        own = self.shards.locate(self._first_ids[rows.shard] + rows.number)
        is_stale = are_stale(own, rows.checksums(self._source))
        if is_stale.any():
            shard = self.shards.shards[own.shard[is_stale][0]]
            raise damaged(self.shards.store, shard, INDEX, "has values of other samples")
        return own

    def own_ids(self, ids: np.ndarray) -> np.ndarray:
        """Like `locate`, from ids to ids. It reads nothing."""
        owner = find_runs(self._owners.starts, ids)
        first_ids = self._first_ids[owner]
        own: np.ndarray = (first_ids + ids - self._owners.starts[owner])[first_ids >= 0]
        return own
