"""Groups the samples of one split into shards. These functions touch no file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from packer.base.arrays import groups, narrow
from packer.builder.compare.existing import ExistingShard
from packer.pack.snapshot import Shard

_LARGEST_DEFAULT = 256_000_000  # bytes of a shard
_MOST_SAMPLES = 100_000  # in a shard of default size, which bounds a worker's memory
_SMALL_SET_SHARDS = 16  # stock readers need at least one shard for each worker

T = TypeVar("T")


@dataclass(frozen=True)
class PlannedShard:
    """The samples of one shard in the next snapshot."""

    samples: np.ndarray  # ascending, which is key order
    link_number: int | None = None  # the number that its link should keep, if possible
    # With neither of these two, the shard is to be written.
    keeps: ExistingShard | None = None  # it is this shard, as it is
    reindexes: Shard | None = None  # it is a new index over this shard's file; see `deferred`


def plan_split(
    sizes: np.ndarray,
    shard_of: np.ndarray,
    up_to_date: np.ndarray,
    known_bad: np.ndarray,
    existing: Sequence[ExistingShard],
    shard_size: int | None,
) -> list[PlannedShard]:
    """Group samples, which come in key order and so with their classes mixed.

    For each sample, `shard_of` is the position in `existing` of the shard that holds it or -1,
    and `up_to_date` says whether that shard has it as it should be. A sample stays with its
    neighbours, so that a change rewrites only the shards that it touches.
    """
    sizes, shard_size = shard_limit(sizes, shard_size)
    planned = plan_unmerged(sizes, shard_of, up_to_date, known_bad, existing, shard_size)
    if any(shard.keeps is None for shard in planned):
        fresh_count = len(cut(narrow(np.flatnonzero(~known_bad)), sizes, shard_size))
        planned = _merge_small_shards(planned, sizes, shard_size, fresh_count)
    return sorted(planned, key=lambda shard: shard.samples[0])


def shard_limit(
    sizes: np.ndarray, shard_size: int | None, counts: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """Return the bytes that each of a split's samples counts as, and those of a full shard.

    With `counts`, each size is that of so many samples together.
    """
    if shard_size is not None:
        return sizes, shard_size
    least = _LARGEST_DEFAULT // _MOST_SAMPLES
    sizes = np.maximum(sizes, least if counts is None else least * counts)
    total, samples = sizes.sum(), len(sizes) if counts is None else counts.sum()
    shard_count = max(1, min(_SMALL_SET_SHARDS, samples // 8))
    return sizes, min(_LARGEST_DEFAULT, int(total / shard_count + total / samples))


def plan_unmerged(
    sizes: np.ndarray,
    shard_of: np.ndarray,
    up_to_date: np.ndarray,
    known_bad: np.ndarray,
    existing: Sequence[ExistingShard],
    shard_size: int,
) -> list[PlannedShard]:
    """Like `plan_split`, however many small shards that gives, and in no order."""
    planned = _plan_existing_samples(sizes, shard_of, up_to_date, known_bad, existing, shard_size)
    return planned + _plan_new_samples(sizes, shard_of, known_bad, existing, shard_size)


def _plan_existing_samples(
    sizes: np.ndarray,
    shard_of: np.ndarray,
    up_to_date: np.ndarray,
    known_bad: np.ndarray,
    existing: Sequence[ExistingShard],
    shard_size: int,
) -> list[PlannedShard]:
    planned = []
    for position, members in groups(shard_of):
        if position < 0 or known_bad[members].all():
            continue
        shard, samples = existing[position], narrow(members[~known_bad[members]])
        unchanged = len(samples) == shard.shard.samples and up_to_date[samples].all()
        if unchanged and shard.can_stay and not shard.shard.deferred:
            planned.append(PlannedShard(samples, shard.link_number, keeps=shard))
        elif sizes[samples].sum() <= 2 * shard_size:
            planned.append(PlannedShard(samples, shard.link_number))
        else:
            parts = cut(samples, sizes, shard_size)
            planned += [PlannedShard(part, shard.link_number) for part in parts]
    return planned


def _plan_new_samples(
    sizes: np.ndarray,
    shard_of: np.ndarray,
    known_bad: np.ndarray,
    existing: Sequence[ExistingShard],
    shard_size: int,
) -> list[PlannedShard]:
    is_new = (shard_of < 0) & ~known_bad
    to_cut = is_new
    # An interrupted build also cut the samples that it went on to write or to skip. Cutting at
    # the same places gives the shards that it would have made.
    finished = [i for i, s in enumerate(existing) if not s.committed and s.link_number is None]
    if finished:
        to_cut = is_new | known_bad | np.isin(shard_of, finished)
    runs = cut(narrow(np.flatnonzero(to_cut)), sizes, shard_size)
    parts = (run[is_new[run]] for run in runs)
    return [PlannedShard(part) for part in parts if len(part)]


def cut(samples: np.ndarray, sizes: np.ndarray, limit: int) -> list[np.ndarray]:
    """Cut samples into consecutive runs of at most `limit` bytes, or of one larger sample."""
    totals = sizes[samples]
    totals.cumsum(out=totals)
    parts, start = [], 0
    while start < len(samples):
        before = totals[start - 1] if start else 0
        end = max(start + 1, int(totals.searchsorted(before + limit, side="right")))
        parts.append(samples[start:end])
        start = end
    return parts


def _merge_small_shards(
    planned: list[PlannedShard], sizes: np.ndarray, limit: int, fresh_count: int
) -> list[PlannedShard]:
    """Join the smallest shards, once there are clearly more than a fresh build would make."""
    if len(planned) <= fresh_count + max(3, fresh_count // 4):
        return planned
    by_size = sorted(planned, key=lambda shard: sizes[shard.samples].sum())
    taken = taken_bytes = 0
    while taken < len(planned):
        count_after_merging = len(planned) - taken + -(-taken_bytes // limit)
        if count_after_merging <= fresh_count + 1:
            break
        taken_bytes += int(sizes[by_size[taken].samples].sum())
        taken += 1
    samples = np.sort(np.concatenate([shard.samples for shard in by_size[:taken]]))
    merged = [PlannedShard(part) for part in cut(samples, sizes, limit)]
    return by_size[taken:] + merged if len(merged) < taken else planned


def in_link_order(items: Sequence[tuple[int | None, T]]) -> list[T]:
    """Order items so that each has the position that it asks for, where that leaves no gap."""
    placed: dict[int, T] = {}
    others = []
    for number, item in items:
        if number is not None and number < len(items) and number not in placed:
            placed[number] = item
        else:
            others.append(item)
    rest = iter(others)
    return [placed[number] if number in placed else next(rest) for number in range(len(items))]
