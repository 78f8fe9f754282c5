"""Writes one shard and its index. This runs in a worker."""

from __future__ import annotations

from contextlib import ExitStack

import numpy as np

from packer.base.problems import SKIPPED
from packer.base.text.texts import Texts
from packer.builder.write.collect import SampleCollector
from packer.builder.write.entry_points.spool import EntryPointSpool
from packer.builder.write.indexes import check_and_hash, write_index
from packer.builder.write.task import ShardResult, ShardTask
from packer.pack import formats, index
from packer.pack.index import Rows
from packer.pack.ledger import FinishedShard, Ledger
from packer.pack.snapshot import Shard


def write_shard(task: ShardTask) -> ShardResult:
    """Store one shard, its index and its entry points, and note it in the ledger as finished."""
    settings = task.settings
    with ExitStack() as stack:
        spools = []
        for column in settings.entry_points.columns:
            path = stack.enter_context(settings.store.temporary())
            spools.append(EntryPointSpool(settings, column, stack.enter_context(open(path, "w+b"))))
        return _write_shard(task, spools)


def _write_shard(task: ShardTask, spools: list[EntryPointSpool]) -> ShardResult:
    settings, collector = task.settings, SampleCollector(task)
    store, format = settings.store, settings.options.format
    field_names = [field.name for field in settings.fields]
    if collector.metadata:
        field_names.append(formats.METADATA)
    samples = collector.samples()
    for spool in spools:
        samples = spool.collect_from(samples)

    with store.temporary() as path:
        offsets = np.asarray(formats.load(format).write(path, field_names, samples))
        if not collector.packed.any():
            return ShardResult(None, collector.opened, collector.problems)
        packed = slice(None) if collector.packed.all() else collector.packed  # a mask makes copies
        rows = collector.rows[packed]
        metadata = collector.metadata.take(packed) if collector.metadata else None
        if metadata:
            offsets = _without_metadata(offsets, rows, metadata)
        rows.set_offsets(offsets)
        digest, size = check_and_hash(path, rows)
        file = settings.names.name(digest, formats.suffix(format))
        store.put(path, f"shards/{file}")

    descriptions = index.describe_all([paths.take(packed) for paths in task.paths], metadata)
    shard = write_index(
        store,
        settings.names,
        rows,
        descriptions,
        file=file,
        size=size,
        extensions=collector.suffixes,
        sizes=settings.sizes,
    )
    columns = [spool.store(rows, task.paths[0].take(packed)) for spool in spools]
    shard = shard.with_columns(filter(None, columns))
    _note_finished(task, collector, shard)
    return ShardResult(shard, collector.opened, collector.problems)


def _without_metadata(offsets: np.ndarray, rows: Rows, metadata: Texts) -> np.ndarray:
    """Drop the offsets of the metadata members, since the index has its own copy of those."""
    written = np.column_stack([rows.present(), metadata.lengths() > 0])
    is_file = np.nonzero(written)[1] < written.shape[1] - 1
    file_offsets: np.ndarray = offsets[is_file]
    return file_offsets


def _note_finished(task: ShardTask, collector: SampleCollector, shard: Shard) -> None:
    """Leave the notes with which the next build can use this shard, even if this one is killed."""
    settings, ledger = task.settings, Ledger(task.settings.store)
    ledger.note_stamps(shard, collector.stamps[collector.packed])
    ledger.forget_damaged(shard.file)
    skipped = [problem for problem in collector.problems if problem.outcome in SKIPPED]
    generation = settings.names.generation
    ledger.note_finished(
        FinishedShard(settings.build_key, generation, task.split, task.link_number, shard, skipped)
    )
