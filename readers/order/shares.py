"""Divides an epoch among ranks and steps, by arithmetic alone."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from packer.base.arrays import groups
from readers.order.shuffle import Order, Shuffle, derive

_POOL = 64  # an arranger works on at least this many batches at a time


class Stage(NamedTuple):
    """A stretch of a pass that ran with one layout."""

    ranks: int
    batch_size: int
    drop_last: bool
    steps: int = 0  # taken so far


class Pass(NamedTuple):
    """All that decides one rank's batches. The last stage is the layout now in use."""

    shuffle: bool
    seed: int
    epoch: int
    turn: int  # how many passes of this epoch came before
    stages: tuple[Stage, ...]
    rank: int


class Population(Protocol):
    """What an epoch is drawn from."""

    @property
    def total(self) -> int:
        """The positions in an epoch."""

    @property
    def window(self) -> int: ...

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order: ...


class Arranger(Protocol):
    """Decides which of a pool of samples share a batch."""

    smallest: int  # a batch with fewer samples gets more from `lacking`

    def arrange(self, samples: np.ndarray, sizes: np.ndarray, key: int, rank: int) -> np.ndarray:
        """Batches of these sizes, end to end. Ranks have the same key for the same steps."""

    def lacking(self, samples: np.ndarray, key: int) -> np.ndarray: ...


class Deal:
    """How samples are dealt to ranks, each a contiguous share, and cut into batches."""

    def __init__(self, total: int, stage: Stage, shuffle: bool) -> None:
        self.total, self._stage, self._shuffle = total, stage, shuffle
        smallest, largest = total // stage.ranks, -(-total // stage.ranks)
        size = stage.batch_size
        self._steps = smallest // size if stage.drop_last else -(-largest // size)
        # With one sample to a step, shares that differ cannot take equal steps.
        self.uneven = self._steps > smallest

    def start(self, rank: int) -> int:
        return rank * self.total // self._stage.ranks

    def size(self, rank: int) -> int:
        return self.start(rank + 1) - self.start(rank)

    def owners(self, positions: np.ndarray) -> np.ndarray:
        return ((positions + 1) * self._stage.ranks - 1) // max(1, self.total)

    def steps(self, rank: int) -> int:
        if self.uneven:
            return self.total // self._stage.ranks if self._shuffle else self.size(rank)
        return self._steps

    def taken(self, rank: int, steps: int) -> int:
        """The samples that a rank has used after some steps. Each step keeps at least one."""
        steps = min(steps, self.steps(rank))
        return min(steps * self._stage.batch_size, self.size(rank) - (self.steps(rank) - steps))


class Share:
    """One rank's samples for the last stage of a pass."""

    def __init__(
        self, population: Population, walk: Pass, arranger: Arranger | None = None
    ) -> None:
        self._walk, self._window, self._arranger = walk, population.window, arranger
        first, *later = walk.stages
        # A new turn may move samples anywhere only if there is no other rank to collide with.
        alone = first.ranks == 1
        self._order = population.order(walk.shuffle, walk.seed, walk.epoch, walk.turn * alone)
        self._reshuffle = walk.shuffle and walk.turn > 0 and not alone
        self._turns: dict[int, Shuffle] = {}
        self._pools: dict[tuple[int, int, int], np.ndarray] = {}
        self.deal = Deal(population.total, first, walk.shuffle)
        self._deals = [self.deal]
        # Each later stage deals out what the ranks of the stage before had left, end to end.
        self._leftovers = []
        for done, stage in zip(walk.stages, later):
            ranks = range(done.ranks)
            begins = np.array([self.deal.start(r) + self.deal.taken(r, done.steps) for r in ranks])
            ends = np.array([self.deal.start(r + 1) for r in ranks])
            totals = (ends - begins).cumsum()
            self._leftovers.append((totals, ends - totals))
            self.deal = Deal(int(totals[-1]), stage, walk.shuffle)
            self._deals.append(self.deal)
        self.size, self.steps = self.deal.size(walk.rank), self.deal.steps(walk.rank)

    def span(self, step: int) -> tuple[int, int]:
        """Where a step's batch lies in the share."""
        return self.deal.taken(self._walk.rank, step), self.deal.taken(self._walk.rank, step + 1)

    def samples(self, start: int, stop: int) -> np.ndarray:
        positions = np.arange(start, stop) + self.deal.start(self._walk.rank)
        lookup = self._arranged if self._arranger else self._dealt
        return lookup(len(self._deals) - 1, positions)

    def extras(self, step: int) -> np.ndarray | None:
        """What a step's batch holds beyond its span, where that is too short for the arranger."""
        if self._arranger is None:
            return None
        start, stop = self.span(step)
        if stop - start >= self._arranger.smallest:
            return None
        key = derive(*self._walk[:4], self._walk.rank, step)
        return self._arranger.lacking(self.samples(start, stop), key)

    def _dealt(self, stage: int, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions of all that a stage deals out."""
        for earlier in reversed(range(stage)):
            totals, shifts = self._leftovers[earlier]
            positions = positions + shifts[totals.searchsorted(positions, side="right")]
            if self._arranger:
                return self._arranged(earlier, positions)
        if self._reshuffle:
            for owner, members in groups(self._deals[0].owners(positions)):
                begin = self._deals[0].start(owner)
                positions[members] = begin + self._turn(owner).take(positions[members] - begin)
        return self._order.take(positions)

    def _arranged(self, stage: int, positions: np.ndarray) -> np.ndarray:
        """Like `_dealt`, after the arranger has been over each pool of each rank's batches."""
        deal, size = self._deals[stage], self._walk.stages[stage].batch_size
        steps = max(_POOL, self._window // size)
        samples = np.empty(len(positions), np.int64)
        for rank, members in groups(deal.owners(positions)):
            places = positions[members] - deal.start(rank)
            last = max(1, deal.steps(rank) // steps) - 1  # it also takes the steps left over
            for number, some in groups(np.minimum(places // (steps * size), last)):
                stop = deal.steps(rank) if number == last else (number + 1) * steps
                pool = self._pool(stage, rank, range(number * steps, stop))
                samples[members[some]] = pool[places[some] - number * steps * size]
        return samples

    def _pool(self, stage: int, rank: int, steps: range) -> np.ndarray:
        name, deal = (stage, rank, steps.start), self._deals[stage]
        if name not in self._pools:
            cuts = np.array([deal.taken(rank, step) for step in range(steps.start, steps.stop + 1)])
            end = deal.size(rank) if steps.stop == deal.steps(rank) else cuts[-1]
            pool = self._dealt(stage, deal.start(rank) + np.arange(cuts[0], end))
            if self._arranger and (used := cuts[-1] - cuts[0]):  # what is dropped stays random
                key = derive(*self._walk[:4], stage, steps.start)
                pool[:used] = self._arranger.arrange(pool[:used], np.diff(cuts), key, rank)
            if len(self._pools) >= 4 * len(self._deals):
                del self._pools[next(iter(self._pools))]
            self._pools[name] = pool
        return self._pools[name]

    def _turn(self, rank: int) -> Shuffle:
        if rank not in self._turns:
            key = derive(self._walk.seed, self._walk.epoch, self._walk.turn, rank)
            size = self._deals[0].size(rank)
            self._turns = {rank: Shuffle(size, self._window, self._window, key)}
        return self._turns[rank]
