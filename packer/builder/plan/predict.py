"""Predicts what carrying out a plan would give, for `--dry-run`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from packer.builder.compare import hash_files
from packer.builder.context import BuildContext
from packer.builder.plan import BuildPlan
from packer.builder.write import WrittenShards
from packer.pack import changes
from packer.pack.snapshot import Changes, Shard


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
            else:
                new.append(Shard("", "", len(planned.samples), plan.size_of(planned), 0, ()))
                by_split[split].append(new[-1])

    comparison, existing = plan.comparison, plan.comparison.existing
    committed = np.array([shard.committed for shard in existing.shards], bool)
    before, after = existing.table[committed[existing.shard_of]], comparison.table
    opened, usable = comparison.opened, ~comparison.known_bad
    some_paths_are_gone = np.count_nonzero(comparison.match >= 0) < len(before)
    if some_paths_are_gone:  # only their bytes tell moved files from new ones
        read = hash_files(context, comparison.files, (after.source_hashes == 0) & usable[:, None])
        after = replace(after, source_hashes=after.source_hashes | read.hashes)
        opened = opened | read.opened
    predicted = WrittenShards(by_split, tuple(new), int(opened.sum()), comparison.problems)
    return predicted, changes.compare(before, after[usable]).counts()
