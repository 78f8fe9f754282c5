"""Stores the values from the checkpoints as a column, and publishes the snapshot that has it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import numpy as np

from packer.base.arrays import BATCH, slices
from packer.builder.publish import NextSnapshot, Published, publish
from packer.builder.write.columns import ColumnSamples, write_column
from packer.commands.derive.checkpoints import Checkpoints
from packer.commands.derive.compute import SAVE_SECONDS
from packer.commands.derive.plan import DerivePlan, has_value
from packer.pack.reading.damage import names_for_repair
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Column, ColumnShard, Shard
from packer.storage import Store

_BYTES_AT_ONCE = 32 << 20


class ColumnCommitter:
    """Commits one derived field. If a rival comes first, the next attempt reuses the files."""

    def __init__(self, store: Store, checkpoints: Checkpoints) -> None:
        self._store, self._checkpoints = store, checkpoints
        # By the column, the owner's index, and the generation, since a gc deletes earlier files.
        self._written: dict[tuple[Column, str, int], ColumnShard] = {}
        self._last_signal = time.monotonic()

    def commit(self, plan: DerivePlan, column: Column, advance: Callable[[int], None]) -> Published:
        """Complete the field in the next snapshot, or raise `Overtaken`."""
        head, generation = plan.history.head, plan.history.generation
        names = names_for_repair(plan.damaged, generation)

        by_index = {}
        for owner, earlier in plan.unfinished.items():
            key = column, owner.index, generation
            if key not in self._written:
                samples = ColumnSamples.read(self._store, head.content, column, owner)
                values = self._values(samples.checksums, earlier)
                self._written[key] = write_column(
                    self._store, names, head.content.format, column, samples, values
                )
            by_index[owner.index] = self._written[key]
            advance(owner.samples)

        def completed(shard: Shard) -> Shard:
            new = by_index.get(shard.index)
            return shard.with_columns([*shard.columns, new]) if new else shard

        content = head.content.with_column(column).with_shards(completed)
        if content == head.content:  # a repair that gave the same bytes
            return publish(plan.history, [])
        return publish(plan.history, [NextSnapshot.following(head, "derive", content)])

    def _values(self, sources: np.ndarray, earlier: Shard | None) -> Iterator[bytes | None]:
        """Yield each sample's value, from the shard's `earlier` values or from a checkpoint."""
        is_stored = has_value(self._store, earlier, sources)
        is_new = (sources != 0) & ~is_stored
        reader = ShardReader(self._store, [earlier] if earlier else [], 1)
        value_size = max(1, self._checkpoints.mean_size, reader.size // len(sources))
        for part in slices(len(sources), max(1, min(BATCH, _BYTES_AT_ONCE // value_size))):
            stored, new = (part.start + np.flatnonzero(mask[part]) for mask in (is_stored, is_new))
            values = dict(zip(new.tolist(), self._checkpoints.read(sources[new])))
            if len(stored):
                values.update(zip(stored.tolist(), reader.read(reader.locate(stored), 0)))
            yield from map(values.get, range(len(sources))[part])
            self._signal_now_and_then()

    def _signal_now_and_then(self) -> None:
        if time.monotonic() - self._last_signal >= SAVE_SECONDS:
            self._checkpoints.signal()
            self._last_signal = time.monotonic()
