"""Decides whether a build notes the sizes of images, and gives them to shards that lack them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from packer import media
from packer.base.errors import DamagedPack
from packer.base.progress import advance
from packer.builder.context import BuildContext
from packer.builder.write.indexes import SizePolicy, write_index
from packer.media.image.size import sizes_of
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.ledger import Ledger
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import on_local_disk
from packer.pack.snapshot import Content, Field, FileNames, Shard
from packer.storage import Store


class _SizesTask(NamedTuple):
    store: Store
    names: FileNames
    shard: Shard
    fields: tuple[Field, ...]
    policy: SizePolicy


def size_policy(context: BuildContext) -> SizePolicy:
    if context.may_use_format_2:
        return SizePolicy.ALL
    head, wants_the_first_release = context.head, context.switches.format_version == 1
    has_some = head is not None and any(shard.has_sizes for shard in head.content.shards)
    return SizePolicy.COMMON if has_some and not wants_the_first_release else SizePolicy.NONE


def image_fields(fields: Sequence[Field]) -> list[int]:
    """Return the positions of the fields whose sizes are noted."""
    return [i for i, field in enumerate(fields) if media.kind_named(field.kind) is media.IMAGE]


def with_image_sizes(context: BuildContext, content: Content) -> Content:
    """Return `content` with a new index for each shard whose sizes are not as the build asks.

    An upgrade measures the stored images, and needs no source. A build in format 1 takes the sizes
    out of any shard that it has inherited from a killed one in format 2.
    """
    if context.asks_for_format_2 and image_fields(content.fields):
        shards = [shard for shard in content.shards if not shard.has_sizes]
    else:
        shards = [s for s in content.shards if s.sizes_in_index and not context.may_use_format_2]
    if not shards:
        return content
    store, pool, policy = context.store, context.pool, size_policy(context)
    generation = context.history.generation
    tasks = (
        _SizesTask(
            store, FileNames.reusing([shard.index], generation), shard, content.fields, policy
        )
        for shard in shards
    )
    samples = sum(shard.samples for shard in shards)
    with pool.writing(store), pool.stage("Noting image sizes", samples, "samples"):
        indexed = dict(zip(shards, pool.map(_index_anew, tasks)))
    return content.with_shards(lambda shard: indexed.get(shard, shard))


def _index_anew(task: _SizesTask) -> Shard:
    """Store another index of the same samples. This runs in a worker."""
    old, ledger = task.shard, Ledger(task.store)
    with on_local_disk(task.store, old) as (local_store, local_shard):
        reader = ShardReader(local_store, [local_shard], len(task.fields))
        try:
            rows = Rows.join([_measured(reader, r, task.fields) for r in reader.scan_for_reading()])
        except DamagedPack:
            ledger.note_damaged(old)  # so that the next build repairs it
            raise
        descriptions = index.describe_all(*reader.shard_descriptions(0))
    new = write_index(
        task.store,
        task.names,
        rows,
        descriptions,
        file=old.file,
        size=old.size,
        extensions=old.extensions,
        sizes=task.policy,
    )
    ledger.note_stamps(new, ledger.stamps(old, len(task.fields)))
    entries = ("index", "index_size", "common_sizes", "sizes_in_index")
    return msgspec.structs.replace(old, **{name: getattr(new, name) for name in entries})


def _measured(reader: ShardReader, rows: Rows, fields: Sequence[Field]) -> Rows:
    rows = rows[np.arange(len(rows))]  # a copy, which may be changed
    for field in image_fields(fields):
        present = np.flatnonzero(rows.present(field))
        rows.set_image_sizes(present, field, sizes_of(reader.read(rows[present], field)))
    reader.drop_pages()
    advance(len(rows))
    return rows
