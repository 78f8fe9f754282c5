"""Decides whether a build notes the sizes of images, and gives them to shards that lack them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from packer import media
from packer.base.errors import DamagedPack, PackerError, Unreadable
from packer.base.progress import advance
from packer.base.text import printable
from packer.builder.context import BuildContext
from packer.builder.write.indexes import SizePolicy, write_index
from packer.layout.wanted import SampleFiles
from packer.media.image.size import ImageSize, size_of, sizes_of
from packer.pack import index
from packer.pack.index import Rows, find_sorted_keys
from packer.pack.ledger import Ledger
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import on_local_disk
from packer.pack.snapshot import Content, Field, FileNames, Shard
from packer.sources import Source
from packer.storage import Store


class _Originals(NamedTuple):
    """The source files of a shard whose images `--max-side` may have shrunk."""

    source: Source
    max_side: int
    sizes: np.ndarray  # in bytes; like the stamps, samples x fields
    stamps: np.ndarray


class _SizesTask(NamedTuple):
    store: Store
    names: FileNames
    shard: Shard
    fields: tuple[Field, ...]
    policy: SizePolicy
    originals: _Originals | None


def size_policy(context: BuildContext) -> SizePolicy:
    """Return which image sizes this build may store, given the pack's format version."""
    if context.may_use_format_2:
        return SizePolicy.ALL
    head, asks_for_format_1 = context.head, context.switches.format_version == 1
    has_some = head is not None and any(shard.has_sizes for shard in head.content.shards)
    return SizePolicy.COMMON if has_some and not asks_for_format_1 else SizePolicy.NONE


def image_fields(fields: Sequence[Field]) -> list[int]:
    """Return the positions of the fields whose sizes are noted."""
    return [i for i, field in enumerate(fields) if media.kind_named(field.kind) is media.IMAGE]


def with_image_sizes(context: BuildContext, content: Content, files: SampleFiles) -> Content:
    """Return `content` with a new index for each shard whose sizes are not as the build asks.

    An upgrade measures the stored images, or the source `files` of those that were shrunk. A build
    in format version 1 removes the sizes from any shard that a killed build in version 2 left.
    """
    if context.asks_for_format_2 and image_fields(content.fields):
        shards = [shard for shard in content.shards if not shard.has_sizes]
    else:
        shards = [s for s in content.shards if s.sizes_in_index and not context.may_use_format_2]
    if not shards:
        return content
    store, pool, policy = context.store, context.pool, size_policy(context)
    generation = context.history.generation

    def task(shard: Shard, originals: _Originals | None) -> _SizesTask:
        names = FileNames.reusing([shard.index], generation)
        return _SizesTask(store, names, shard, content.fields, policy, originals)

    tasks = map(task, shards, _originals(context, shards, files))
    samples = sum(shard.samples for shard in shards)
    with pool.writing(store), pool.stage("Noting image sizes", samples, "samples"):
        indexed = dict(zip(shards, pool.map(_reindex_with_sizes, tasks)))
    return content.with_shards(lambda shard: indexed.get(shard, shard))


def _originals(
    context: BuildContext, shards: Sequence[Shard], files: SampleFiles
) -> Iterator[_Originals | None]:
    """Yield the source files of each shard, or None where the stored images have their sizes."""
    max_side = context.options.max_side
    if max_side is None or not context.asks_for_format_2:
        yield from repeat(None, len(shards))
        return
    keys = index.hash_pairs(files.all_paths.take(files.positions[:, 0]))
    for shard in shards:
        rows = ShardReader(context.store, [shard], files.sizes.shape[1]).shard_rows(0)
        samples = find_sorted_keys(rows.keys, *keys.T)
        yield _Originals(context.source, max_side, files.sizes[samples], files.stamps[samples])


def _reindex_with_sizes(task: _SizesTask) -> Shard:
    """Store another index of the same samples. This runs in a worker."""
    old, ledger = task.shard, Ledger(task.store)
    with on_local_disk(task.store, old) as (local_store, local_shard):
        reader = ShardReader(local_store, [local_shard], len(task.fields))
        try:
            rows = Rows.join([_measured(reader, r, task) for r in reader.scan_for_reading()])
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
    return msgspec.structs.replace(
        old,
        index=new.index,
        index_size=new.index_size,
        common_sizes=new.common_sizes,
        sizes_in_index=new.sizes_in_index,
    )


def _measured(reader: ShardReader, rows: Rows, task: _SizesTask) -> Rows:
    rows = rows.copy()
    for field in image_fields(task.fields):
        present = np.flatnonzero(rows.present(field))
        images, originals = rows[present], task.originals
        sizes = sizes_of(reader.read(images, field))
        for at, (width, height, on_its_side) in enumerate(sizes):
            if originals and max(width, height) == originals.max_side:  # as a shrunk image has
                width, height, _ = _original_size(originals, reader, images[at : at + 1], field)
                sizes[at] = width, height, on_its_side
        rows.set_image_sizes(present, field, sizes)
    reader.drop_pages()
    advance(len(rows))
    return rows


def _original_size(originals: _Originals, reader: ShardReader, row: Rows, field: int) -> ImageSize:
    (path,), cell = reader.paths(row, field), (row.number[0], field)
    try:
        size, stamp = int(originals.sizes[cell]), int(originals.stamps[cell])
        data, _ = originals.source.read(path, size, stamp)
        if xxh3_64_intdigest(data) != row.source_hashes(field)[0]:
            raise Unreadable("it has changed since it was packed")
    except Unreadable as error:
        raise PackerError(
            f"The upgrade needs the size that {printable(path)} had before --max-side, and cannot "
            f"read it ({error}). Restore or remove that file, and upgrade again."
        ) from None
    return size_of(data)
