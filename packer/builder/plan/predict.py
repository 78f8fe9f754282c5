"""Predicts what carrying out a plan would give, for `--dry-run`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from packer.builder.compare import Comparison, hash_files
from packer.builder.compare.existing import reusable_content
from packer.builder.context import BuildContext
from packer.builder.plan import BuildPlan
from packer.builder.plan.groups import PlannedShard
from packer.builder.report import describe_derived
from packer.builder.write import WrittenShards
from packer.builder.write.carry import can_carry
from packer.pack import changes, index
from packer.pack.changes import ComparedSamples, SampleSplits, SampleTable
from packer.pack.changes.tracing import LabelledSamples
from packer.pack.snapshot import Changes, Content, Shard


def predict_shards(context: BuildContext, plan: BuildPlan) -> tuple[WrittenShards, Changes]:
    """Return what `write_shards` would if no new file were bad, and how the samples would change.

    The shards that are still to be written have no names, and estimated sizes.
    """
    by_split: dict[str, list[Shard]] = {split: [] for split in plan.by_split}
    new = []
    for split, planned_shards in plan.by_split.items():
        for planned in planned_shards:
            if planned.keeps:
                by_split[split].append(planned.keeps.shard)
            elif old := planned.reindexes:
                by_split[split].append(_placeholder(planned, old.size, old.file))
            else:
                new.append(_placeholder(planned, plan.size_of(planned)))
                by_split[split].append(new[-1])

    counts, opened = _predict_changes(context, plan.comparison)
    problems, reindexed = plan.comparison.problems, len(plan.to_reindex())
    return WrittenShards(by_split, tuple(new), int(opened.sum()), problems, reindexed), counts


def _placeholder(planned: PlannedShard, size: int, file: str = "") -> Shard:
    """Return a record for a shard that has no index yet, and perhaps no file."""
    return Shard(
        file=file,
        index="",
        samples=len(planned.samples),
        size=size,
        index_size=0,
        extensions=(),
        deferred=planned.reindexes is not None,
    )


def predict_samples(context: BuildContext, comparison: Comparison) -> LabelledSamples:
    """Return the samples that the pack would have if no new file were bad. It hashes those."""
    wanted, usable = comparison.wanted, np.flatnonzero(~comparison.known_bad)
    table = _samples_after(comparison, SampleTable.of(comparison.existing.reader))
    unread = wanted.files.present & (table.source_hashes == 0) & ~comparison.known_bad[:, None]
    _, read = hash_files(context, wanted.files, unread)
    table = replace(table, source_hashes=table.source_hashes | read.hash_table())

    def metadata(ids: np.ndarray) -> list[dict[str, Any]]:
        stored = wanted.metadata.take(usable[ids]) if wanted.metadata else [b""] * len(ids)
        return index.parse_metadata(stored)

    return LabelledSamples(
        table[usable],
        SampleSplits(list(wanted.schema.splits), wanted.split[usable]),
        wanted.schema.classes,
        wanted.schema.label_type,
        paths=lambda ids: wanted.files.paths(usable[ids])[0].tolist(),
        metadata=metadata,
    )


def predict_derived(
    context: BuildContext, content: Content, counts: Changes
) -> dict[str, dict[str, Any]]:
    """Describe the derived fields that a commit would keep, with the most values they may lack."""
    if context.head is None:
        return {}
    earlier = context.head.content
    stores_anew = not context.options.stores_like(context.head.options)
    new = content.samples if stores_anew else counts.added + counts.edited
    kept = {column.name for column in earlier.columns if can_carry(column, content, earlier)}
    return {
        name: field | {"missing": min(field["missing"] + new, content.samples)}
        for name, field in describe_derived(earlier).items()
        if name in kept
    }


def _predict_changes(context: BuildContext, comparison: Comparison) -> tuple[Changes, np.ndarray]:
    """Return the counts, and which files were opened to find them."""
    wanted, usable = comparison.wanted, ~comparison.known_bad
    packed = SampleTable.of(comparison.existing.reader)
    after, opened = _samples_after(comparison, packed), comparison.read.opened
    before, splits_before = _samples_before(context, comparison, packed)
    match = index.find_keys(after.keys, before.keys)
    some_paths_are_gone = np.count_nonzero(match >= 0) < len(before)
    if some_paths_are_gone:  # only their bytes tell moved files from new ones
        unread = ((match < 0) & usable)[:, None] & (after.source_hashes == 0)
        _, read = hash_files(context, wanted.files, unread)
        after = replace(after, source_hashes=after.source_hashes | read.hash_table())
        opened = opened | read.opened
    splits_after = SampleSplits(list(wanted.schema.splits), wanted.split[usable])
    counts = changes.compare(before, after[usable], splits_before, splits_after).counts()
    if reusable_content(context, wanted.schema) is None:
        # Every file would be packed anew, so none was read to see whether it is edited.
        counts = Changes(added=int(usable.sum()), split_changes=counts.split_changes)
    return counts, opened


def _samples_after(comparison: Comparison, packed: SampleTable) -> SampleTable:
    """Return the wanted samples, with a source hash for each file that the pack has too."""
    wanted, match = comparison.wanted, comparison.match
    samples = np.arange(len(wanted))
    keys = index.hash_pairs(wanted.files.paths(samples)[0])
    hashes = comparison.read.hash_table()
    unread = (hashes == 0) & wanted.files.present & (match >= 0)[:, None]
    sample, field = np.nonzero(unread)
    hashes[unread] = packed.source_hashes[match[sample], field]
    descriptions = wanted.description_hashes(samples, keys)
    return SampleTable(keys, wanted.class_ids(samples), descriptions, hashes)


def _samples_before(
    context: BuildContext, comparison: Comparison, packed: SampleTable
) -> tuple[SampleTable, SampleSplits]:
    """Return the samples of the latest snapshot, which are among `packed` if they can be used."""
    head, existing = context.head, comparison.existing
    if head and reusable_content(context, comparison.wanted.schema) is None:
        shards = changes.shards_in_splits(head.content)
        samples = ComparedSamples.read_sound(context.store, shards, len(head.content.fields))
        return samples.table, samples.splits
    committed = existing.per_sample([shard.committed for shard in existing.shards]).astype(bool)
    shard_of = existing.per_sample(range(len(existing.shards)))
    splits = SampleSplits([shard.split for shard in existing.shards], shard_of[committed])
    return packed[committed], splits
