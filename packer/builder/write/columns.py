"""Stores the values that one column has for the samples of one shard; see `ColumnShard`."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from packer import media
from packer.base.limits import Limits
from packer.base.text.texts import Texts
from packer.builder.encode import measure_unchecked
from packer.builder.write.indexes import check_and_hash, write_index
from packer.pack import formats, index, labels
from packer.pack.formats import wds
from packer.pack.index import Rows
from packer.pack.ledger import Ledger
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Column, ColumnShard, Content, FileNames, Shard
from packer.storage import Store

_PLAIN_MAGIC = b"PACKCOL1"  # starts the file of a column that is not a derived field


class ColumnSamples(NamedTuple):
    """What a column's index says of its owner's samples, in the owner's order."""

    keys: np.ndarray
    paths: Texts  # of the first field, for messages
    checksums: np.ndarray  # of the stored source field, or 0 where a sample lacks it
    adopted: str = ""  # the name of the owner, if it is an adopted tar

    @classmethod
    def read(cls, store: Store, content: Content, column: Column, owner: Shard) -> ColumnSamples:
        reader = ShardReader(store, [owner], len(content.fields))
        return cls.in_shard(reader, content.field_position(column.source))

    @classmethod
    def in_shard(cls, reader: ShardReader, source: int) -> ColumnSamples:
        """Read them from a reader of the owner alone. `source` is the source field's position."""
        rows, (paths, _) = reader.shard_rows(0), reader.shard_descriptions(0)
        return cls(rows.keys, paths[0], rows.checksums(source), reader.shards[0].adopted)

    def blank_rows(self) -> Rows:
        return Rows.blank(self.keys, np.full(len(self.keys), labels.NO_LABEL, np.uint64), 1)

    def count_missing(self, rows: Rows) -> int:
        """Count the samples that should have a value, and have none in these rows."""
        return int(np.count_nonzero((self.checksums != 0) & ~rows.present(0)))


def write_column(
    store: Store,
    names: FileNames,
    format: str,
    column: Column,
    samples: ColumnSamples,
    values: Iterable[bytes | None],
) -> ColumnShard:
    """Store a value for each sample, or None for one that has none. They are drawn one by one.

    A derived field becomes a shard of the pack's `format`, which stock tools can join with its
    owner by key. Packer's own columns are of no use to those, so their values lie end to end.
    """
    rows = samples.blank_rows()
    values = _noted_in_rows(values, column, samples, rows)
    with store.temporary() as path:
        if column.is_derived:
            extension = f"{column.name}.{media.kind_named(column.kind).extensions[0]}"
            offsets = _write_shard(path, format, column, extension, samples, values)
            suffix, extensions = formats.suffix(format), [extension]
        else:
            offsets, suffix, extensions = _write_end_to_end(path, values), "", []
        rows.set_offsets(offsets)
        digest, size = check_and_hash(path, rows)
        file = names.name(digest, suffix)
        store.put(path, f"shards/{file}")
    Ledger(store).forget_damaged(file)
    shard = write_index(
        store, names, rows, samples.paths, file=file, size=size, extensions=extensions
    )
    return ColumnShard(column.name, shard, samples.count_missing(rows))


def _noted_in_rows(
    values: Iterable[bytes | None], column: Column, samples: ColumnSamples, rows: Rows
) -> Iterator[bytes | None]:
    """Pass the values on. After the last, `rows` has all of them, but for their offsets."""
    kind, limits = media.kind_named(column.kind), Limits()
    present, files = array("q"), array("Q")
    for i, (value, checksum) in enumerate(zip(values, samples.checksums.tolist(), strict=True)):
        if value is not None:
            shape = kind.shape(value, limits)
            if shape is None:
                extent = measure_unchecked(kind, value, limits).length
            else:
                extent = index.shape_extent(shape)
            present.append(i)
            files.extend((len(value), xxh3_64_intdigest(value), checksum, extent))
        yield value
    rows.set_files(np.array(present, np.int64), 0, files)


def _write_shard(
    path: str,
    format: str,
    column: Column,
    extension: str,
    samples: ColumnSamples,
    values: Iterable[bytes | None],
) -> Sequence[int]:
    """Write the values under the keys that a stock reader finds in their owner."""
    if samples.adopted:
        from packer.sources.tars.samples import key_of

        names = (f"{key_of(each, samples.adopted)}.{extension}" for each in samples.paths)
        named = zip(values, names, strict=True)
        return wds.write_named(path, ((name, value) for value, name in named if value is not None))
    files = ([None if value is None else (extension, value)] for value in values)
    keys = index.key_names(samples.keys)
    members = ((key, None, file) for file, key in zip(files, keys, strict=True))
    return formats.load(format).write(path, [column.name], members)


def _write_end_to_end(path: str, values: Iterable[bytes | None]) -> array[int]:
    """Write the values with nothing between them, and return where each starts."""
    offsets = array("q")
    with open(path, "wb") as file:
        position = file.write(_PLAIN_MAGIC)
        for value in values:
            if value is not None:
                offsets.append(position)
                position += file.write(value)
    return offsets
