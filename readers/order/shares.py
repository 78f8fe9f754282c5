"""Divides an epoch among ranks and cuts it into batches, by arithmetic alone.

- A *pass* is one loop over a loader. An epoch usually has one pass. It has more if a loop is left
  early and another is started, and a pass's *turn* is the number of passes of its epoch before it.
- A *step* is one batch on every rank.
- A *stage* is a part of a pass that ran with one number of ranks and one batch size. A pass has one
  stage, and gains another whenever it is resumed with other settings.
- A rank's *share* is the run of positions that it reads in a stage.

The first stage divides the whole epoch. Each later stage divides the *leftovers* of the one before:
what its ranks had not read yet, joined end to end. With two ranks, resumed on three:

    stage 0     | a b c d e f | g h i j k l |      each rank reads three samples
    stage 1     | d e | f j | k l |
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from packer.base.arrays import groups
from readers.order.shuffle import Order, Shuffle, derive

_MIN_POOL_STEPS = 64
_CACHED_POOLS_PER_STAGE = 4


class Stage(NamedTuple):
    """The settings of one stage, and how far it has come.

    Loader states and the seeds of batches hold these fields as a tuple, so their order is frozen.
    """

    ranks: int
    batch_size: int
    drop_last: bool
    steps: int = 0  # taken so far


class Pass(NamedTuple):
    """All that decides one rank's batches in one pass."""

    shuffle: bool
    seed: int
    epoch: int
    turn: int
    stages: tuple[Stage, ...]  # the last is the one that is running
    rank: int


class Population(Protocol):
    """What an epoch is drawn from, such as the samples of a dataset."""

    @property
    def total(self) -> int:
        """The number of positions in an epoch."""

    @property
    def window(self) -> int:
        """How many samples may be shuffled freely among themselves; see `Shuffle`."""

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        """Return the order of one pass."""


class Arranger(Protocol):
    """Decides which samples share a batch, such as those of a similar length.

    It works on one *pool* at a time: the samples of a run of one rank's batches.
    """

    min_batch_size: int  # a batch with fewer samples gets more from `additions`

    def arrange(self, samples: np.ndarray, sizes: np.ndarray, key: int, rank: int) -> np.ndarray:
        """Return a pool as batches of these sizes, end to end.

        All ranks have the same key for the same steps.
        """

    def additions(self, samples: np.ndarray, key: int) -> np.ndarray:
        """Return the samples to add to a batch that has fewer than `min_batch_size`."""


class Partition:
    """The partition of `total` positions into one share for each rank, and of shares into batches.

    Shares differ in size by at most one. All ranks take the same number of steps, unless `uneven`
    is true. Then a shuffled pass leaves out the last sample of each longer share, and in a pass
    that is not shuffled those ranks take one step more.
    """

    def __init__(self, total: int, stage: Stage, shuffle: bool) -> None:
        self.total = total
        self._stage = stage
        self._shuffle = shuffle
        self._shortest_share = total // stage.ranks
        longest_share = -(-total // stage.ranks)
        if stage.drop_last:
            self._steps = self._shortest_share // stage.batch_size
        else:
            self._steps = -(-longest_share // stage.batch_size)
        # With one sample to a step, shares that differ cannot take equal steps.
        self.uneven = self._steps > self._shortest_share

    def start(self, rank: int) -> int:
        """Return the first position of a rank's share."""
        return rank * self.total // self._stage.ranks

    def size(self, rank: int) -> int:
        """Return the number of positions in a rank's share."""
        return self.start(rank + 1) - self.start(rank)

    def owners(self, positions: np.ndarray) -> np.ndarray:
        """Return the rank whose share has each of these positions."""
        return ((positions + 1) * self._stage.ranks - 1) // max(1, self.total)

    def steps(self, rank: int) -> int:
        """Return the number of batches that a rank gets."""
        if not self.uneven:
            return self._steps
        return self._shortest_share if self._shuffle else self.size(rank)

    def taken(self, rank: int, steps: int) -> int:
        """Return how many samples of its share a rank has used after some steps.

        Batches are full, except as far as a sample must be kept back for each step to come.
        """
        all_steps = self.steps(rank)
        steps = min(steps, all_steps)
        steps_to_come = all_steps - steps
        return min(steps * self._stage.batch_size, self.size(rank) - steps_to_come)


class _Leftovers:
    """The positions of a stage that its ranks had not read when it ended, joined end to end."""

    def __init__(self, partition: Partition, stage: Stage) -> None:
        ranks = range(stage.ranks)
        starts = np.array([partition.start(r) + partition.taken(r, stage.steps) for r in ranks])
        stops = np.array([partition.start(r + 1) for r in ranks])
        self._joined_stops = (stops - starts).cumsum()
        self._shifts = stops - self._joined_stops
        self.total = int(self._joined_stops[-1])

    def earlier_positions(self, positions: np.ndarray) -> np.ndarray:
        """Turn positions among the leftovers into positions of the stage that left them."""
        ranks = self._joined_stops.searchsorted(positions, side="right")
        earlier: np.ndarray = positions + self._shifts[ranks]
        return earlier


class Share:
    """One rank's samples in the last stage of a pass. It has `size` of them, in `steps` batches.

    In the private methods, `stage` is an index into the pass's stages, and positions count through
    the shares of all that stage's ranks.
    """

    def __init__(
        self, population: Population, pass_: Pass, arranger: Arranger | None = None
    ) -> None:
        self._pass = pass_
        self._window_size = population.window
        self._arranger = arranger

        # A new turn may move samples anywhere only if there is no other rank to collide with.
        # Otherwise each rank keeps the share of turn 0, and reshuffles within it.
        single_rank = pass_.stages[0].ranks == 1
        turn = pass_.turn if single_rank else 0
        self._order = population.order(pass_.shuffle, pass_.seed, pass_.epoch, turn)
        self._reshuffles_shares = pass_.shuffle and pass_.turn > 0 and not single_rank

        self._partitions = [Partition(population.total, pass_.stages[0], pass_.shuffle)]
        self._leftovers: list[_Leftovers] = []
        for ended, following in zip(pass_.stages, pass_.stages[1:]):
            leftovers = _Leftovers(self._partitions[-1], ended)
            self._leftovers.append(leftovers)
            self._partitions.append(Partition(leftovers.total, following, pass_.shuffle))
        self._partition = self._partitions[-1]
        self._batch_size = pass_.stages[-1].batch_size
        self.size = self._partition.size(pass_.rank)
        self.steps = self._partition.steps(pass_.rank)
        self.total = self._partition.total  # of all ranks in this stage
        # How many ranks have one sample more, if that keeps the ranks from taking equal steps.
        self.uneven = self.total % pass_.stages[-1].ranks if self._partition.uneven else 0

        self._cached_reshuffle: dict[int, Shuffle] = {}  # by rank; only the last one used
        self._cached_pools: dict[tuple[int, int, int], np.ndarray] = {}

    def span(self, step: int) -> tuple[int, int]:
        """Return where a step's batch starts and stops in the share."""
        start, stop = step * self._batch_size, (step + 1) * self._batch_size
        if step < self.steps and stop + self.steps - step - 1 <= self.size:  # most batches are full
            return start, stop
        rank = self._pass.rank
        return self._partition.taken(rank, step), self._partition.taken(rank, step + 1)

    def samples(self, start: int, stop: int) -> np.ndarray:
        """Return the samples in a part of the share."""
        positions = np.arange(start, stop) + self._partition.start(self._pass.rank)
        last_stage = len(self._partitions) - 1
        if self._arranger:
            return self._arranged(last_stage, positions)
        return self._unarranged(last_stage, positions)

    def extras(self, step: int) -> np.ndarray | None:
        """Return the samples to add to a step's batch, if that is too short for the arranger."""
        if self._arranger is None:
            return None
        start, stop = self.span(step)
        if stop - start >= self._arranger.min_batch_size:
            return None
        key = self._arranger_key(self._pass.rank, step)
        return self._arranger.additions(self.samples(start, stop), key)

    def _unarranged(self, stage: int, positions: np.ndarray) -> np.ndarray:
        """Return the samples at these positions of a stage, before the arranger works on it.

        It may overwrite `positions`.
        """
        for earlier_stage in reversed(range(stage)):
            positions = self._leftovers[earlier_stage].earlier_positions(positions)
            if self._arranger:  # what that stage left over depends on how it was arranged
                return self._arranged(earlier_stage, positions)
        if self._reshuffles_shares:
            partition = self._partitions[0]
            for rank, members in groups(partition.owners(positions)):
                start = partition.start(rank)
                positions[members] = start + self._reshuffle(rank).take(positions[members] - start)
        return self._order.take(positions)

    def _reshuffle(self, rank: int) -> Shuffle:
        """Return this turn's permutation of a rank's share of the first stage."""
        if rank not in self._cached_reshuffle:
            key = derive(self._pass.seed, self._pass.epoch, self._pass.turn, rank)
            size = self._partitions[0].size(rank)
            # Moving a whole window of positions at a time keeps stored neighbours close.
            shuffle = Shuffle(size, block=self._window_size, window=self._window_size, key=key)
            self._cached_reshuffle = {rank: shuffle}
        return self._cached_reshuffle[rank]

    def _arranged(self, stage: int, positions: np.ndarray) -> np.ndarray:
        """Return the samples at these positions of a stage, after the arranger has worked on it."""
        partition = self._partitions[stage]
        batch_size = self._pass.stages[stage].batch_size
        pool_steps = max(_MIN_POOL_STEPS, self._window_size // batch_size)
        pool_size = pool_steps * batch_size

        samples = np.empty(len(positions), np.int64)
        for rank, of_rank in groups(partition.owners(positions)):
            places = positions[of_rank] - partition.start(rank)
            all_steps = partition.steps(rank)
            last_pool = max(1, all_steps // pool_steps) - 1  # it also takes the steps left over
            for number, of_pool in groups(np.minimum(places // pool_size, last_pool)):
                first_step = number * pool_steps
                stop_step = all_steps if number == last_pool else first_step + pool_steps
                pool = self._pool(stage, rank, range(first_step, stop_step))
                samples[of_rank[of_pool]] = pool[places[of_pool] - number * pool_size]
        return samples

    def _pool(self, stage: int, rank: int, steps: range) -> np.ndarray:
        """Return `_arrange_pool`, from the cache if possible."""
        cache_key = (stage, rank, steps.start)
        if cache_key not in self._cached_pools:
            pool = self._arrange_pool(stage, rank, steps)
            if len(self._cached_pools) >= _CACHED_POOLS_PER_STAGE * len(self._partitions):
                oldest = next(iter(self._cached_pools))
                del self._cached_pools[oldest]
            self._cached_pools[cache_key] = pool
        return self._cached_pools[cache_key]

    def _arrange_pool(self, stage: int, rank: int, steps: range) -> np.ndarray:
        """Return a rank's batches of these steps, end to end.

        A share's last pool ends with the samples that no batch has, as under `drop_last`. The
        arranger does not see those, so that what is dropped stays random.
        """
        partition = self._partitions[stage]
        bounds = np.array([partition.taken(rank, step) for step in [*steps, steps.stop]])
        is_last = steps.stop == partition.steps(rank)
        stop = partition.size(rank) if is_last else bounds[-1]
        pool = self._unarranged(stage, partition.start(rank) + np.arange(bounds[0], stop))
        in_batches = bounds[-1] - bounds[0]
        if self._arranger and in_batches:
            key = self._arranger_key(stage, steps.start)
            sizes = np.diff(bounds)
            pool[:in_batches] = self._arranger.arrange(pool[:in_batches], sizes, key, rank)
        return pool

    def _arranger_key(self, *parts: int) -> int:
        """Return a key that depends on `parts` and on the pass, but not on this share's rank."""
        pass_ = self._pass
        return derive(pass_.shuffle, pass_.seed, pass_.epoch, pass_.turn, *parts)
