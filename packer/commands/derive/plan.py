"""Finds, from the indexes alone, the samples of a snapshot that lack a derived value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from packer.commands.derive.request import DeriveRequest
from packer.pack.history import History
from packer.pack.reading.columns import are_stale
from packer.pack.reading.damage import damaged_among
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Column, Shard
from packer.storage import Store


@dataclass(frozen=True)
class DerivePlan:
    """What the latest snapshot lacks. A sample without the source field needs no value."""

    history: History
    source: str
    column: Column | None  # the stored field, if it has the requested source and version
    damaged: set[Shard]  # those of its shards that must be computed again
    # The shards that need a new column, each with the values that it has so far, if any.
    unfinished: dict[Shard, Shard | None]
    ids: np.ndarray  # of the samples that lack a value, as a `ShardReader` counts them
    checksums: np.ndarray  # of their source files

    @property
    def is_complete(self) -> bool:
        return not self.unfinished


def plan_values(history: History, request: DeriveRequest) -> DerivePlan:
    """Check the request against the latest snapshot, and find the values that it lacks."""
    store, content = history.store, history.head.content
    request.require_free_name(content, store.name)
    source = request.source_field(content, store.name).name
    column = content.column(request.name)
    if column and (column.source, column.version) != (source, request.version):
        column = None
    damaged = damaged_among(store, content.shards_of_column(request.name) if column else [])

    unfinished: dict[Shard, Shard | None] = {}
    ids, checksums, first_id = [np.empty(0, np.int64)], [np.empty(0, np.uint64)], 0
    for shard in content.shards:
        stored = shard.column(request.name) if column else None
        if stored and stored.shard in damaged:
            stored = None
        if stored is None or stored.missing:
            unfinished[shard] = stored.shard if stored else None
            rows = ShardReader(store, [shard], len(content.fields)).shard_rows(0)
            sources = rows.checksums(content.field_position(source))
            lacking = np.flatnonzero((sources != 0) & ~has_value(store, unfinished[shard], sources))
            ids.append(first_id + lacking)
            checksums.append(sources[lacking])
        first_id += shard.samples
    return DerivePlan(
        history, source, column, damaged, unfinished, np.concatenate(ids), np.concatenate(checksums)
    )


def has_value(store: Store, values: Shard | None, sources: np.ndarray) -> np.ndarray:
    """Return which rows of a column's shard were computed from the files with these checksums."""
    if values is None:
        return np.zeros(len(sources), bool)
    rows = ShardReader(store, [values], 1).shard_rows(0)
    found: np.ndarray = rows.present(0) & ~are_stale(rows, sources)
    return found
