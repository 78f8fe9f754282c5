"""The plan of a build with `--defer-rewrites`, in which samples stay in the files that hold them.

A shard whose samples were relabelled, moved or deleted gets a new index over its old file. A sample
that moves to another split stays too, so one file may have an index in each split. Only new and
edited samples are written, and those of the files that `rewrites` chooses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from packer.base.arrays import groups, narrow
from packer.builder.compare import Comparison
from packer.builder.compare.existing import ExistingShard
from packer.builder.plan import groups as grouping
from packer.builder.plan.groups import PlannedShard
from packer.builder.plan.rewrites import files_to_rewrite, shards_to_merge
from packer.builder.plan.sizes import SizeEstimate
from packer.pack.labels import NO_LABEL


class StayingSamples(NamedTuple):
    """Where the wanted samples can stay. Each array has one value for each of them."""

    shard: np.ndarray  # the position of the existing shard that has its files, or -1
    file: np.ndarray  # a number for that shard's file, or -1
    live_bytes: np.ndarray  # its part of that file, with headers and padding


def find_staying(comparison: Comparison, sizes: SizeEstimate) -> StayingSamples:
    """Find the samples whose files lie in a sound shard that this build does not rewrite."""
    existing, stored_at = comparison.existing, comparison.stored_at
    assert stored_at is not None
    usable = [i if s.committed and s.can_stay else -1 for i, s in enumerate(existing.shards)]
    _, file_of_shard = np.unique([s.shard.file for s in existing.shards], return_inverse=True)
    # Each table gets one more entry, which a position of -1 picks.
    shard = np.append(existing.per_sample(usable), np.int32(-1))[stored_at]
    file = narrow(np.append(file_of_shard, -1))[shard]
    live_bytes = _live_bytes(comparison, shard, sizes)

    if (shard >= 0).any() and not _resumes(comparison):
        live = np.bincount(file + 1, live_bytes, file_of_shard.max() + 2)[1:].round()
        leaves = np.isin(file, _rewritten_files(existing.shards, file_of_shard, live))
        shard[leaves] = file[leaves] = -1
    return StayingSamples(shard, file, live_bytes)


def _rewritten_files(
    shards: Sequence[ExistingShard], file_of_shard: np.ndarray, live: np.ndarray
) -> np.ndarray:
    """Return the numbers of the files to rewrite, given the bytes of each that could stay."""
    sizes = np.zeros(len(live), np.int64)
    sizes[file_of_shard] = [each.shard.size for each in shards]
    before = np.bincount(file_of_shard, [each.shard.live_size * each.can_stay for each in shards])
    sound = np.flatnonzero(before)  # the others are repaired, which is no part of the budget
    return sound[files_to_rewrite(sizes[sound], before[sound], live[sound])]


def _resumes(comparison: Comparison) -> bool:
    """Return whether an interrupted attempt at this build left shards.

    That attempt has already chosen what to rewrite and merge. A second choice would add more work.
    """
    return not all(shard.committed for shard in comparison.existing.shards)


def _live_bytes(comparison: Comparison, shard_of: np.ndarray, sizes: SizeEstimate) -> np.ndarray:
    """Divide each existing shard's live bytes among its samples, and return those that stay."""
    existing, stored_at = comparison.existing, comparison.stored_at
    assert stored_at is not None
    live_bytes = np.zeros(len(shard_of))
    for position, samples in groups(shard_of):
        if position < 0:
            continue
        shard, splits = existing.shards[position].shard, comparison.wanted.split[samples]
        if len(samples) == shard.samples and (splits == splits[0]).all():
            live_bytes[samples] = shard.live_size / shard.samples  # only their sum will matter
            continue
        rows = existing.reader.shard_rows(position)
        weights = sizes.format.weigh(rows.sizes().astype(np.int64), rows.class_ids != NO_LABEL)
        numbers = stored_at[samples] - existing.reader.starts[position]
        live_bytes[samples] = weights[numbers] * (shard.live_size / weights.sum())
    return live_bytes


def plan_split(
    comparison: Comparison,
    staying: StayingSamples,
    split: str,
    samples: np.ndarray,
    sizes: np.ndarray,
    shard_of: np.ndarray,
    shard_size: int | None,
) -> list[PlannedShard]:
    """Like `groups.plan_split`, for the wanted `samples` of one split."""
    existing, known_bad = comparison.existing.shards, comparison.known_bad[samples]
    sizes, shard_size = grouping.shard_limit(sizes, shard_size)
    stay = [
        _plan_staying(comparison, staying, split, samples, narrow(members))
        for file, members in groups(staying.file[samples])
        if file >= 0
    ]
    to_write = (staying.file[samples] < 0) & ~known_bad
    if to_write.any() and not _resumes(comparison):
        staying_sizes = np.array([sizes[shard.samples].sum() for shard in stay])
        merged = shards_to_merge(staying_sizes, int(sizes[to_write].sum()), shard_size)
        for shard in compress(stay, merged):
            to_write[shard.samples] = True
        stay = list(compress(stay, ~merged))

    # A damaged shard, or one that an interrupted build left, is planned as in any other build.
    is_ordinary = np.array([*(not (s.committed and s.can_stay) for s in existing), False])
    rest = narrow(np.flatnonzero(to_write | known_bad))
    written = grouping.plan_unmerged(
        sizes[rest],
        np.where(is_ordinary[shard_of[rest]], shard_of[rest], -1),
        comparison.up_to_date[samples[rest]],
        known_bad[rest],
        existing,
        shard_size,
    )
    planned = stay + [replace(shard, samples=rest[shard.samples]) for shard in written]
    return sorted(planned, key=lambda shard: shard.samples[0])


def _plan_staying(
    comparison: Comparison,
    staying: StayingSamples,
    split: str,
    samples: np.ndarray,
    members: np.ndarray,
) -> PlannedShard:
    """Plan the shard of those of a split's `samples`, the `members`, that stay in one file."""
    samples = samples[members]
    holders = [comparison.existing.shards[i] for i in np.unique(staying.shard[samples])]
    shard = next((holder for holder in holders if holder.split == split), holders[0])
    link_number = shard.link_number if shard.split == split else None
    is_whole = len(holders) == 1 and len(samples) == shard.shard.samples
    if is_whole and comparison.up_to_date[samples].all():
        return PlannedShard(members, link_number, keeps=shard)
    live_size = round(staying.live_bytes[samples].sum())
    unused = max(0, shard.shard.size - max(1, live_size))
    old = msgspec.structs.replace(shard.shard, unused=unused, columns=())
    return PlannedShard(members, link_number, reindexes=old)
