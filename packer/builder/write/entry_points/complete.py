"""Gives every shard of a new snapshot its entry points, whatever wrote it.

Most have them already. Those of a pack that is being upgraded do not, nor do those whose entry
points were damaged. Theirs are computed from the stored files, without the source.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from packer.base.errors import DamagedPack
from packer.base.progress import advance
from packer.builder.context import BuildContext
from packer.builder.write.carry import can_carry, carry_columns
from packer.builder.write.columns import ColumnSamples, write_column
from packer.builder.write.entry_points.choose import NAME, EntryPointPlan
from packer.media.image import entry_points
from packer.pack.index import Rows
from packer.pack.ledger import Ledger
from packer.pack.reading.damage import damaged_among, names_for_repair
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import on_local_disk
from packer.pack.snapshot import Column, ColumnShard, Content, FileNames, Shard
from packer.storage import Store


class _Task(NamedTuple):
    store: Store
    names: FileNames
    format: str
    column: Column
    owner: Shard
    fields: int
    field: int  # the position of the column's source


def with_entry_points(context: BuildContext, content: Content, plan: EntryPointPlan) -> Content:
    """Return `content` with all values of the planned columns, and with no other entry points."""
    found = {c.name for shard in content.shards for c in shard.columns if c.name.startswith(NAME)}
    for name in found - {column.name for column in plan.columns}:
        content = content.without_column(name)

    earlier, generation = context.head.content if context.head else None, context.history.generation
    for column in plan.columns:
        declared = earlier.column(column.name) if earlier else None
        if earlier and declared == column and can_carry(column, content, earlier):
            content = carry_columns(
                context.store, generation, context.pool, content, earlier, [column]
            )
        elif declared or column.name in found or context.asks_for_format_2:
            content = content.with_column(column)
        else:  # all images have just been read, and none had entry points
            continue
        content = _complete(context, content, column, plan.unusable)
    return content


def _complete(
    context: BuildContext, content: Content, column: Column, known_unusable: frozenset[Shard]
) -> Content:
    store, pool = context.store, context.pool
    stored = [values for shard in content.shards if (values := shard.column(column.name))]
    # A killed build's files may have been lost since, like any others.
    unusable = known_unusable | damaged_among(store, [values.shard for values in stored])
    whole = {values for values in stored if not values.missing and values.shard not in unusable}
    lacking = [shard for shard in content.shards if shard.column(column.name) not in whole]
    if not lacking:
        return content

    names = names_for_repair(unusable, context.history.generation)
    field = content.field_position(column.source)
    tasks = (
        _Task(store, names, content.format, column, owner, len(content.fields), field)
        for owner in lacking
    )
    samples = sum(shard.samples for shard in lacking)
    with pool.writing(store), pool.stage("Noting entry points", samples, "samples"):
        computed = dict(zip(lacking, pool.map(_compute, tasks)))
    return content.with_shards(
        lambda s: s.with_columns([*s.columns, computed[s]]) if s in computed else s
    )


def _compute(task: _Task) -> ColumnShard:
    """Compute and store the entry points of one stored shard. This runs in a worker."""
    with on_local_disk(task.store, task.owner) as (local_store, local_shard):
        reader = ShardReader(local_store, [local_shard], task.fields)
        samples = ColumnSamples.in_shard(reader, task.field)
        values = (
            points for some in reader.scan_for_reading() for points in _values(task, reader, some)
        )
        return write_column(task.store, task.names, task.format, task.column, samples, values)


def _values(task: _Task, reader: ShardReader, rows: Rows) -> Iterator[bytes | None]:
    try:
        files = reader.read(rows, task.field)
    except DamagedPack:
        Ledger(task.store).note_damaged(task.owner)  # so that the next build repairs it
        raise
    yield from (None if data is None else entry_points.compute(data) for data in files)
    reader.drop_pages()
    advance(len(rows))
