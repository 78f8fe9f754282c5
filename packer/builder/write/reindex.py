"""Writes a new index over an old shard file, for `--defer-rewrites`. This runs in a worker."""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from packer.base.progress import advance
from packer.base.text.texts import Texts
from packer.builder.write.indexes import write_index
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.ledger import Ledger
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import FileNames, Shard


class ReindexTask(NamedTuple):
    """The samples of the new index, in key order. The other names are as in `ShardTask`."""

    old: Shard  # an earlier record of the file, with the `unused` bytes of the new index
    names: FileNames
    class_ids: np.ndarray
    metadata: Texts | None
    paths: list[Texts]
    stamps: np.ndarray
    copy_from: ShardReader  # the file's earlier indexes
    old_ids: np.ndarray


def reindex(task: ReindexTask) -> Shard:
    """Store the index, and return a record that is deferred unless the file agrees with it."""
    old, reader = task.old, task.copy_from
    old_rows = reader.with_image_sizes(reader.locate(task.old_ids))
    rows = Rows.blank(index.hash_pairs(task.paths[0]), task.class_ids, reader.fields)
    for field in range(reader.fields):
        rows.copy_files(rows.number, field, old_rows)
    rows.set_offsets(old_rows.offsets()[old_rows.present()])
    shard = write_index(
        reader.store,
        task.names,
        rows,
        index.describe_all(task.paths, task.metadata),
        file=old.file,
        size=old.size,
        extensions=old.extensions,
    )
    Ledger(reader.store).note_stamps(shard, task.stamps)
    advance(len(rows))

    first_index = old.first_index if old.deferred else old.index_digest
    if shard.index_digest == first_index:  # as after a relabel that was undone
        return shard
    return msgspec.structs.replace(shard, deferred=True, first_index=first_index, unused=old.unused)
