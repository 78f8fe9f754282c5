"""The plan of a build with `--defer-rewrites`, in which samples stay in the files that hold them.

A shard whose samples were relabelled, moved or deleted gets a new index over its old file. A sample
that moves to another split stays too, so one file may have an index in each split. Only new and
edited samples are written, and those of the files that `rewrites` chooses.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from packer.base.arrays import groups, narrow
from packer.builder.compare import Comparison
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
    existing, stored_at = comparison.existing, comparison.stored_at
    assert stored_at is not None
    usable = [i if s.committed and s.can_stay else -1 for i, s in enumerate(existing.shards)]
    shard = np.append(existing.spread(usable), np.int32(-1))[stored_at]
    file_names = [each.shard.file for each in existing.shards]
    _, first_shards, file_of_shard = np.unique(file_names, return_index=True, return_inverse=True)
    file = narrow(np.append(file_of_shard, -1))[shard]
    live_bytes = _live_bytes(comparison, shard, sizes)

    if (shard >= 0).any() and not _resumes(comparison):
        file_sizes = np.array([existing.shards[i].shard.size for i in first_shards])
        before = np.bincount(
            file_of_shard, [s.shard.live_size * s.can_stay for s in existing.shards]
        )
        after = np.bincount(file + 1, live_bytes, len(file_sizes) + 1)[1:].round()
        sound = before > 0  # the others are repaired, which is no part of the budget
        goes = np.zeros(len(file_sizes) + 1, bool)
        goes[:-1][sound] = files_to_rewrite(file_sizes[sound], before[sound], after[sound])
        shard[goes[file]] = -1
    return StayingSamples(shard, np.where(shard >= 0, file, -1), live_bytes)


def _resumes(comparison: Comparison) -> bool:
    """Return whether an earlier attempt at this build left shards.

    That one has chosen what to rewrite and to merge. Choosing again would add to its work.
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
