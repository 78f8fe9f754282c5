"""The fourth step of a build: decide which shards stay, and which samples go into new ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from packer.base.arrays import narrow
from packer.builder.compare import Comparison
from packer.builder.context import BuildContext
from packer.builder.plan import deferred
from packer.builder.plan.groups import PlannedShard, plan_split
from packer.builder.plan.sizes import SizeEstimate, estimate_sizes


class BuildPlan(NamedTuple):
    """The shards of the next snapshot. Their `samples` are positions among the wanted samples."""

    comparison: Comparison
    by_split: dict[str, list[PlannedShard]]
    sizes: SizeEstimate

    def to_write(self) -> Iterator[tuple[str, PlannedShard]]:
        """Yield each shard whose file does not exist yet, with the name of its split."""
        for split, shards in self.by_split.items():
            yield from ((split, each) for each in shards if not (each.keeps or each.reindexes))

    def to_reindex(self) -> list[PlannedShard]:
        """Return the shards that are new indexes over old files."""
        return [each for shards in self.by_split.values() for each in shards if each.reindexes]

    def size_of(self, planned: PlannedShard) -> int:
        return int(self.sizes.of(planned.samples).sum())


def plan_shards(context: BuildContext, comparison: Comparison) -> BuildPlan:
    """Plan the shards of each split, so that as few as possible must be written."""
    wanted, sizes = comparison.wanted, estimate_sizes(context, comparison)
    shard_size, defers = context.options.shard_size, context.options.defer_rewrites
    staying = deferred.find_staying(comparison, sizes) if defers else None
    by_split = {}
    for number, split in enumerate(wanted.schema.splits):
        samples = narrow(np.flatnonzero(wanted.split == number))
        if not len(samples):
            continue
        shard_of = _shards_within_split(comparison, samples, split)
        if staying:
            shards = deferred.plan_split(
                comparison, staying, split, samples, sizes.of(samples), shard_of, shard_size
            )
        else:
            shards = plan_split(
                sizes.of(samples),
                shard_of,
                comparison.up_to_date[samples],
                comparison.known_bad[samples],
                comparison.existing.shards,
                shard_size,
            )
        by_split[split] = [replace(shard, samples=samples[shard.samples]) for shard in shards]
    return BuildPlan(comparison, by_split, sizes)


def _shards_within_split(comparison: Comparison, samples: np.ndarray, split: str) -> np.ndarray:
    """Return the existing shard that holds each sample, or -1 if it is new to this split."""
    existing, match = comparison.existing, comparison.match[samples]
    if_in_split = [i if shard.split == split else -1 for i, shard in enumerate(existing.shards)]
    shards = np.full(len(samples), -1, np.int32)
    shards[match >= 0] = existing.per_sample(if_in_split)[match[match >= 0]]
    return shards
