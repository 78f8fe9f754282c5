"""Cuts an epoch into batches whose samples all come from one bucket.

A *bucket* is a set of samples that may share a batch, such as the images of one aspect ratio or the
recordings of about one length. Each has its own batch size. `shares` defines the other terms.

A step takes one batch for every rank from the same bucket. A bucket that is too small for that
gives its batches to *mixed* steps, in which the ranks' batches come from different buckets. With
two ranks, batches of two, and the buckets a, b and c:

    rank 0     | a a | a | b |
    rank 1     | a a | a | c |

Unlike the other orders, this one holds a few numbers for each sample of the epoch. Like them, it is
frozen, since a loader state holds only a count of steps.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base import arrays
from readers.order.shares import Pass, Population, Stage
from readers.order.shuffle import derive, noise

_SIMILAR = 0.92  # a bucket of lengths reaches down to this fraction of its longest, if it can
_ROUNDING = 1e-9  # so that ten samples of 0.1 s fit into one second
_GOLDEN_FRACTION = 0.618034
_NO_BATCH = -1


class Bucketing(NamedTuple):
    """What decides the buckets. The arrays have an entry for each sample.

    Without a budget, each group is a bucket. With one, a group is divided by length.
    """

    groups: np.ndarray  # numbered from 0
    lengths: np.ndarray | None = None
    budget: float = 0  # for a batch's samples times its longest length


class BucketShare:
    """One rank's samples in the last stage of a pass, like `shares.Share`.

    `weighted` says that each turn would draw other samples, and so take another number of steps.
    """

    def __init__(
        self, population: Population, pass_: Pass, bucketing: Bucketing, weighted: bool
    ) -> None:
        # A new turn must not change the number of steps, nor take samples from another rank.
        # Where a new shuffle would, the turn only changes the order of the batches.
        reshuffles = pass_.stages[0].ranks == 1 and not weighted
        turn, rotation = (pass_.turn, 0) if reshuffles else (0, pass_.turn)
        order = population.order(pass_.shuffle, pass_.seed, pass_.epoch, turn)
        samples = order.take(np.arange(population.total))

        for number, stage in enumerate(pass_.stages):
            key = derive(pass_.seed, pass_.epoch, turn, "buckets", number)
            plan = _StagePlan(samples, bucketing, stage, key if pass_.shuffle else None, rotation)
            if number < len(pass_.stages) - 1:
                samples = np.delete(samples, plan.positions(plan.table[: stage.steps].ravel()))

        batches = plan.table[:, pass_.rank]
        batches = batches[batches != _NO_BATCH]
        self._samples = samples[plan.positions(batches)]
        self._bounds = np.append(0, plan.sizes[batches].cumsum())
        self.size, self.steps = len(self._samples), len(batches)
        self.total = len(samples)  # of all ranks in this stage
        self.uneven = plan.uneven  # how many ranks have one batch more; see `_batch_counts`
        self.in_dropped_buckets = plan.in_dropped_buckets  # samples of buckets without any batch

    def span(self, step: int) -> tuple[int, int]:
        """Return where a step's batch starts and stops in the share."""
        return int(self._bounds[step]), int(self._bounds[step + 1])

    def samples(self, start: int, stop: int) -> np.ndarray:
        """Return the samples in a part of the share."""
        return self._samples[start:stop]

    def extras(self, step: int) -> None:
        """A bucket's batch never needs more samples."""


class _StagePlan:
    """The batches of all ranks in one stage. Without a `key`, nothing is shuffled.

    Batches are numbered bucket by bucket, and `table` has their numbers as steps x ranks.
    """

    def __init__(
        self,
        samples: np.ndarray,
        bucketing: Bucketing,
        stage: Stage,
        key: int | None,
        rotation: int,
    ) -> None:
        ranks = stage.ranks
        bucket_of, batch_sizes = _buckets(samples, bucketing, stage)
        counts = np.bincount(bucket_of, minlength=len(batch_sizes))
        self._by_bucket = _stable_order(bucket_of)
        if stage.drop_last:
            batch_counts = counts // batch_sizes // ranks * ranks
            used = batch_counts * batch_sizes
        else:
            batch_counts, used = _batch_counts(counts, batch_sizes, ranks), counts
        self.in_dropped_buckets = int(counts[batch_counts == 0].sum())

        bucket = np.repeat(np.arange(len(counts)), batch_counts)  # of each batch
        place = np.arange(len(bucket)) - _starts(batch_counts)[bucket]  # within its bucket
        self.sizes = _sizes(used, batch_sizes, batch_counts, ranks, bucket, place)

        # Each rank takes one run of a bucket's samples, so that it reads few of the same blocks.
        bucket_steps = batch_counts // ranks
        is_mixed = place >= (bucket_steps * ranks)[bucket]
        by_rank = np.lexsort((np.where(is_mixed, ranks, place % ranks), bucket))
        self._starts = np.empty_like(self.sizes)  # in `_by_bucket`
        self._starts[by_rank] = _starts(self.sizes[by_rank]) + _starts(counts - used)[bucket]

        mixed = np.flatnonzero(is_mixed)
        if key is not None:
            mixed = mixed[noise(derive(key, "mixed"), len(mixed)).argsort()]
        self.uneven = len(mixed) % ranks
        mixed, odd = np.split(mixed, [len(mixed) - self.uneven])
        own = np.flatnonzero(~is_mixed).reshape(-1, ranks)
        self.table = _interleave(own, bucket_steps, mixed.reshape(-1, ranks), key, rotation)
        if self.uneven and key is None:
            last_step = np.pad(odd, (0, ranks - self.uneven), constant_values=_NO_BATCH)
            self.table = np.vstack([self.table, last_step])

    def positions(self, batches: np.ndarray) -> np.ndarray:
        """Return where the samples of these batches lie among the stage's, end to end."""
        batches = batches[batches != _NO_BATCH]
        sizes = self.sizes[batches]
        shifts = np.repeat(self._starts[batches] - _starts(sizes), sizes)
        positions: np.ndarray = self._by_bucket[np.arange(len(shifts)) + shifts]
        return positions


def _buckets(
    samples: np.ndarray, bucketing: Bucketing, stage: Stage
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bucket of each of these samples, and the batch size of each bucket."""
    groups = bucketing.groups[samples]
    if bucketing.lengths is None:
        return groups, np.full(int(groups.max(initial=0)) + 1, stage.batch_size)
    bucket_of, batch_sizes = np.empty(len(samples), np.int64), list[int]()
    for _, members in arrays.groups(groups):
        lengths = bucketing.lengths[samples[members]]
        longest_first = (-lengths).argsort(kind="stable")
        counts, sizes = _cut_by_length(lengths[longest_first], bucketing.budget, stage)
        numbers = len(batch_sizes) + np.arange(len(counts))
        bucket_of[members[longest_first]] = np.repeat(numbers, counts)
        batch_sizes += sizes
    return bucket_of, np.array(batch_sizes, np.int64)


def _cut_by_length(lengths: np.ndarray, budget: float, stage: Stage) -> tuple[list[int], list[int]]:
    """Cut descending lengths into buckets, and return the count and the batch size of each.

    Every bucket but the last ends after a whole number of steps, so all its batches are full.
    """
    ascending, counts, batch_sizes, start = -lengths, list[int](), list[int](), 0
    while start < len(lengths):
        longest, rest = float(lengths[start]), len(lengths) - start
        fitting = budget / longest + _ROUNDING if longest else stage.batch_size
        batch_size = max(1, int(min(fitting, stage.batch_size)))
        per_step = batch_size * stage.ranks
        if rest < per_step and stage.drop_last and counts:
            counts[-1] += rest  # or the very shortest would be dropped in every epoch
            break
        similar = int(ascending.searchsorted(-longest * _SIMILAR, side="right")) - start
        counts.append(min(rest, max(1, similar // per_step) * per_step))
        batch_sizes.append(batch_size)
        start += counts[-1]
    return counts, batch_sizes


def _batch_counts(counts: np.ndarray, batch_sizes: np.ndarray, ranks: int) -> np.ndarray:
    """Return into how many batches each bucket is cut, so that all ranks get equally many.

    That fails only if there are too few samples to split any further, as in batches of one.
    """
    fewest = -(-counts // batch_sizes)
    for_every_rank = -(-fewest // ranks) * ranks
    is_small = for_every_rank > counts
    for batch_counts in (np.where(is_small, fewest, for_every_rank), fewest):
        lacking = -int(batch_counts.sum()) % ranks
        spare = counts - batch_counts  # how many more batches each could give
        if spare.sum() >= lacking:
            small_first = (~is_small).argsort(kind="stable")
            spare = spare[small_first]
            batch_counts[small_first] += (lacking - _starts(spare)).clip(0, spare)
            return batch_counts
    # Shuffled passes leave out the batches that are over, so those should be few and small.
    single: np.ndarray = counts.copy()
    return single


def _sizes(
    counts: np.ndarray,
    batch_sizes: np.ndarray,
    batch_counts: np.ndarray,
    ranks: int,
    bucket: np.ndarray,
    place: np.ndarray,
) -> np.ndarray:
    """Return the size of each batch. A bucket's steps are full, until the last share the rest."""
    most_full = (counts - batch_counts) // np.maximum(1, batch_sizes - 1)
    full = np.minimum(most_full, batch_counts) // ranks * ranks
    rest, sharing = counts - full * batch_sizes, np.maximum(1, batch_counts - full)
    later = batch_counts[bucket] - 1 - place
    shared = (rest[bucket] + later) // sharing[bucket]
    return np.where(place < full[bucket], batch_sizes[bucket], shared)


def _interleave(
    own: np.ndarray, bucket_steps: np.ndarray, mixed: np.ndarray, key: int | None, rotation: int
) -> np.ndarray:
    """Order the buckets' `own` steps and the `mixed` ones, so that each bucket spans the epoch.

    A bucket's steps keep their order, so all buckets go through the shuffle's windows together.
    A `rotation` makes each bucket start at another of its steps.
    """
    steps = np.repeat(bucket_steps, bucket_steps)
    first = np.repeat(_starts(bucket_steps), bucket_steps)
    place = np.arange(len(own)) - first
    if key is None:
        times = np.append((place + 0.5) / steps, np.ones(len(mixed)))
    else:
        times = (noise(key, len(own) + len(mixed)) >> np.uint64(11)) / 2**53
        times[: len(own)] = (place + times[: len(own)]) / steps
        shift = np.ceil(rotation * _GOLDEN_FRACTION % 1 * (steps - 1)).astype(np.int64)
        own = own[first + (place + shift) % steps]
    table: np.ndarray = np.vstack([own, mixed])[times.argsort(kind="stable")]
    return table


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Return where runs of these sizes start, if they lie end to end."""
    starts: np.ndarray = sizes.cumsum() - sizes
    return starts


def _stable_order(numbers: np.ndarray) -> np.ndarray:
    """Return a stable `argsort`. NumPy sorts 16-bit numbers by radix, several times faster."""
    is_small = numbers.max(initial=0) < 2**15
    return (numbers.astype(np.int16) if is_small else numbers).argsort(kind="stable")
