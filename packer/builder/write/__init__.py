"""The fifth step of a build: write the shards that the plan asks for, one task for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.problems import Problems
from packer.builder import guards
from packer.builder.compare import Comparison
from packer.builder.context import BuildContext
from packer.builder.plan import BuildPlan
from packer.builder.plan.groups import PlannedShard, in_link_order
from packer.builder.write.entry_points.choose import EntryPointPlan, plan_entry_points
from packer.builder.write.image_sizes import size_policy
from packer.builder.write.reindex import ReindexTask, reindex
from packer.builder.write.shard import write_shard
from packer.builder.write.task import ShardTask, WriteSettings
from packer.layout.listing import UNREAD
from packer.pack.ledger import Ledger
from packer.pack.reading.damage import names_for_repair
from packer.pack.snapshot import FileNames, Shard


class WrittenShards(NamedTuple):
    """The shards of the next snapshot, all of which now exist."""

    by_split: dict[str, list[Shard]]  # in link order
    new: tuple[Shard, ...]  # those that this build wrote
    files_read: int  # by this step and the comparison together
    problems: Problems  # those of the earlier steps too
    reindexed: int = 0  # how many old shards got a new index in place of a rewrite
    entry_points: EntryPointPlan = EntryPointPlan()  # which the new shards follow

    def split_sizes(self) -> dict[str, int]:
        return {split: sum(s.samples for s in shards) for split, shards in self.by_split.items()}


def write_shards(context: BuildContext, plan: BuildPlan) -> WrittenShards:
    """Carry out the plan in the pool. Readers see none of the new files until `publish`."""
    comparison, pool, to_write = plan.comparison, context.pool, list(plan.to_write())
    if context.options.decoded and to_write:
        guards.require_room_for_pixels(
            context.store, sum(plan.size_of(shard) for _, shard in to_write)
        )
    settings = _settings(context, comparison, len(to_write))
    total = sum(len(planned.samples) for _, planned in to_write)
    with pool.writing(context.store), pool.stage("Packing", total, "samples"):
        tasks = (_task(settings, comparison, split, planned) for split, planned in to_write)
        results = pool.map(write_shard, tasks)
    reindexed = iter(_reindex_shards(context, plan, settings.names))

    opened = comparison.read.opened.copy()
    numbered: dict[str, list[tuple[int | None, Shard]]] = {split: [] for split in plan.by_split}
    pending = iter(results)
    for split, planned_shards in plan.by_split.items():
        for planned in planned_shards:
            if planned.keeps:
                _update_stamps(context, comparison, planned.keeps.shard, planned.samples)
                numbered[split].append((planned.link_number, planned.keeps.shard))
                continue
            if planned.reindexes:
                numbered[split].append((planned.link_number, next(reindexed)))
                continue
            result = next(pending)
            opened[planned.samples] |= result.opened
            if result.shard:
                numbered[split].append((planned.link_number, result.shard))
    return WrittenShards(
        by_split={split: in_link_order(shards) for split, shards in numbered.items()},
        new=tuple(result.shard for result in results if result.shard),
        files_read=int(opened.sum()),
        problems=comparison.problems + (p for result in results for p in result.problems),
        reindexed=len(plan.to_reindex()),
        entry_points=settings.entry_points,
    )


def _settings(context: BuildContext, comparison: Comparison, tasks: int) -> WriteSettings:
    return WriteSettings(
        store=context.store,
        source=context.source,
        options=context.options,
        fields=comparison.wanted.schema.fields,
        build_key=comparison.existing.build_key,
        names=names_for_repair(comparison.existing.damaged, context.history.generation),
        threads=context.pool.threads_per_task(tasks),
        entry_points=plan_entry_points(context, comparison.wanted),
        sizes=size_policy(context),
    )


def _task(
    settings: WriteSettings, comparison: Comparison, split: str, planned: PlannedShard
) -> ShardTask:
    wanted, samples = comparison.wanted, planned.samples
    copy_from, old_ids = comparison.existing.reader.narrowed_to(comparison.match[samples])
    return ShardTask(
        settings=settings,
        split=split,
        link_number=planned.link_number,
        class_ids=wanted.class_ids(samples),
        metadata=wanted.metadata.take(samples) if wanted.metadata else None,
        paths=wanted.files.paths(samples),
        sizes=wanted.files.sizes[samples],
        stamps=wanted.files.stamps[samples],
        changed=comparison.changed[samples],
        copy_from=copy_from,
        old_ids=old_ids,
    )


def _reindex_shards(context: BuildContext, plan: BuildPlan, names: FileNames) -> list[Shard]:
    """Write the new indexes over old files, and return the shards in the plan's order."""
    pool, comparison, to_reindex = context.pool, plan.comparison, plan.to_reindex()
    if not to_reindex:
        return []

    def task(planned: PlannedShard) -> ReindexTask:
        wanted, samples = comparison.wanted, planned.samples
        assert planned.reindexes and comparison.stored_at is not None
        copy_from, old_ids = comparison.existing.reader.narrowed_to(comparison.stored_at[samples])
        return ReindexTask(
            old=planned.reindexes,
            names=names,
            class_ids=wanted.class_ids(samples),
            metadata=wanted.metadata.take(samples) if wanted.metadata else None,
            paths=wanted.files.paths(samples),
            stamps=wanted.files.stamps[samples],
            copy_from=copy_from,
            old_ids=old_ids,
        )

    total = sum(len(planned.samples) for planned in to_reindex)
    with pool.writing(context.store), pool.stage("Indexing", total, "samples"):
        return pool.map(reindex, map(task, to_reindex))


def _update_stamps(
    context: BuildContext, comparison: Comparison, shard: Shard, samples: np.ndarray
) -> None:
    """Note the stamps of files that were touched but not changed, so that they are read once."""
    if not comparison.read.opened[samples].any():
        return
    ledger, reader = Ledger(context.store), comparison.existing.reader
    noted = ledger.stamps(shard, reader.fields)
    stamps = comparison.wanted.files.stamps[samples]  # a shard that stays has them in this order
    stamps = np.where(stamps == UNREAD, noted, stamps)
    if (stamps != noted).any():
        ledger.note_stamps(shard, stamps)
