"""Carries the values of columns over from older shards to the shards that replace them.

A value follows the stored bytes from which it was computed. So a sample that was moved or
relabelled keeps its values, and one that was edited or encoded anew loses them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from packer.base.arrays import HashTable, combine_hashes, slices
from packer.base.errors import DamagedPack
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.builder.write.columns import ColumnSamples, write_column
from packer.builder.write.indexes import write_index
from packer.pack.reading.damage import damaged_among, names_for_repair
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Column, ColumnShard, Content, FileNames, Shard
from packer.storage import Store

_BYTES_AT_ONCE = 8 << 20


def carry_columns(
    store: Store,
    generation: int,
    pool: Pool,
    content: Content,
    earlier: Content,
    columns: Iterable[Column] | None = None,
) -> Content:
    """Return `content` with the values that `earlier` has for the same stored bytes.

    It takes all the columns of `earlier`, or else only `columns`. A shard that has its values
    already is left alone, unless they are damaged: then those that can be read are stored again.
    """
    for column in earlier.columns if columns is None else columns:
        if can_carry(column, content, earlier):
            content = _carry(store, generation, pool, content.with_column(column), earlier, column)
        else:
            content = content.without_column(column.name)
    return content


def can_carry(column: Column, content: Content, earlier: Content) -> bool:
    """Return whether the column's source field is as it was, and its name is still free."""
    source = earlier.fields[earlier.field_position(column.source)]
    taken_names = {*(field.name for field in content.fields), *content.metadata}
    return source in content.fields and column.name not in taken_names


def _carry(
    store: Store, generation: int, pool: Pool, content: Content, earlier: Content, column: Column
) -> Content:
    old = {
        _id_without_columns(s): values for s in earlier.shards if (values := s.column(column.name))
    }
    damaged = damaged_among(store, [values.shard for values in old.values()])

    carried: dict[Shard, ColumnShard | None] = {}
    without_values = []
    for shard in content.shards:
        candidates = filter(None, [shard.column(column.name), old.get(_id_without_columns(shard))])
        best = min(candidates, key=lambda values: values.missing, default=None)
        if best and best.shard not in damaged and (shard.deferred or not best.shard.deferred):
            carried[shard] = best
        else:
            without_values.append(shard)

    if without_values:
        staying = {values.shard for values in carried.values() if values}
        leaving = [values.shard for values in old.values() if values.shard not in staying]
        # Entry points that `verify` found wrong may still pass their checksums. So nothing is kept
        # of a damaged column that the build can compute by itself.
        if not column.is_derived:
            leaving = [shard for shard in leaving if shard not in damaged]
        finder = _ValueFinder(store, leaving)
        names = names_for_repair(damaged, generation)

        def task(owner: Shard) -> _CarryTask:
            samples = ColumnSamples.read(store, content, column, owner)
            reader, ids = finder.find(samples)
            may_reuse = damaged.isdisjoint(reader.shards)
            return _CarryTask(names, content.format, column, owner, samples, reader, ids, may_reuse)

        title = f"Keeping {column.name.strip('_').replace('_', ' ')}"
        with pool.writing(store), pool.stage(title, len(without_values), "shards"):
            carried.update(zip(without_values, pool.map(_carry_shard, map(task, without_values))))

    def with_values(shard: Shard) -> Shard:
        others = [values for values in shard.columns if values.name != column.name]
        return shard.with_columns(filter(None, [*others, carried[shard]]))

    return content.with_shards(with_values)


def _id_without_columns(shard: Shard) -> str:
    return shard.with_columns(()).identify()


class _ValueFinder:
    """Finds values in some shards of a column, by the checksum of the bytes that they came from."""

    def __init__(self, store: Store, shards: Sequence[Shard]) -> None:
        everything = ShardReader(store, shards, 1)
        sound, keys, checksums = [], [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        for position, rows in everything.sound_shard_rows():  # the others' values are lost
            sound.append(shards[position])
            keys.append(rows.keys[:, 0].copy())
            checksums.append(rows.source_hashes(0).copy())
        self._reader = ShardReader(store, sound, 1)
        self._checksums = np.concatenate(checksums)
        self._by_content = HashTable(self._checksums)
        self._by_key_and_content = HashTable(combine_hashes(np.concatenate(keys), self._checksums))

    def find(self, samples: ColumnSamples) -> tuple[ShardReader, np.ndarray]:
        """Return a reader of the shards with these samples' values, and each id there or -1."""
        # Copies of one file may have different values, so each prefers its own.
        ids = self._by_key_and_content.find(combine_hashes(samples.keys[:, 0], samples.checksums))
        is_own = ids >= 0
        is_own[is_own] = self._checksums[ids[is_own]] == samples.checksums[is_own]
        ids[~is_own] = self._by_content.find(samples.checksums[~is_own])
        ids[samples.checksums == 0] = -1
        return self._reader.narrowed_to(ids)


class _CarryTask(NamedTuple):
    names: FileNames
    format: str
    column: Column
    owner: Shard
    samples: ColumnSamples
    old: ShardReader  # of the column's shards that hold the values
    old_ids: np.ndarray  # of each sample's value in `old`, or -1
    may_reuse: bool  # whether those shards are free of known damage


def _carry_shard(task: _CarryTask) -> ColumnShard | None:
    """Return the values of one shard's samples, writing as little as possible."""
    advance(1)
    if not task.old.shards and task.samples.checksums.any():
        return None
    if task.may_reuse and len(task.old.shards) == 1:
        (old,), rows = task.old.shards, task.old.shard_rows(0)
        own_ids = np.where(rows.present(0), np.arange(len(rows)), -1)
        same_rows = np.array_equal(rows.keys, task.samples.keys)
        same_rows = same_rows and np.array_equal(own_ids, task.old_ids)
        if same_rows and (task.owner.deferred or not old.deferred):
            return ColumnShard(task.column.name, old, task.samples.count_missing(rows))
        if task.owner.deferred:
            return _reindex_values(task)
    values = _old_values(task.old, task.old_ids)
    return write_column(task.old.store, task.names, task.format, task.column, task.samples, values)


def _reindex_values(task: _CarryTask) -> ColumnShard:
    """Write a new index over the one old file that holds the values."""
    (old,), found = task.old.shards, np.flatnonzero(task.old_ids >= 0)
    old_rows, rows = task.old.locate(task.old_ids[found]), task.samples.blank_rows()
    rows.copy_files(found, 0, old_rows)
    rows.set_offsets(old_rows.offsets(0))
    shard = write_index(
        task.old.store,
        task.names,
        rows,
        task.samples.paths,
        file=old.file,
        size=old.size,
        extensions=old.extensions,
    )
    shard = msgspec.structs.replace(shard, deferred=True)
    return ColumnShard(task.column.name, shard, task.samples.count_missing(rows))


def _old_values(reader: ShardReader, ids: np.ndarray) -> Iterator[bytes | None]:
    """Yield the value with each id, or None for -1 and for a value that is damaged."""
    step = 1 + _BYTES_AT_ONCE * len(reader) // max(1, reader.size)
    for part in slices(len(ids), step):
        values = iter(_readable_values(reader, ids[part][ids[part] >= 0]))
        yield from (next(values) if id >= 0 else None for id in ids[part].tolist())
        reader.drop_pages()


def _readable_values(reader: ShardReader, ids: np.ndarray) -> list[bytes | None]:
    try:
        return reader.read(reader.locate(ids), 0) if len(ids) else []
    except DamagedPack:
        if len(ids) == 1:
            return [None]
        return [value for one in ids[:, None] for value in _readable_values(reader, one)]
