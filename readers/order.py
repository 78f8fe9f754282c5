"""Which sample comes when. Everything here is arithmetic on its arguments.

No array is ever as long as an epoch, and no library's random generator is used, so an
order costs the same for a billion samples and stays the same for saved states.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.spans import groups

# Stepping round a circle by one of these fractions leaves even gaps after any number of steps.
_EVEN_STEPS = (0.618034, 0.381966, 0.414214, 0.585786, 0.276393, 0.723607, 0.366025, 0.633975)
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


class Order(Protocol):
    def take(self, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions of an epoch."""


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


def derive(*parts: object) -> int:
    """A 64-bit key from plain Python values."""
    return xxh3_64_intdigest(repr(parts).encode())


def noise(key: int, count: int) -> np.ndarray:
    """Distinct random 64-bit numbers: the SplitMix64 sequence that starts at `key`."""
    return scramble(key, np.arange(1, count + 1))


def scramble(key: int, numbers: np.ndarray) -> np.ndarray:
    """The elements of `noise` at these places, counted from 1."""
    x = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Stored:
    """The samples as they lie."""

    def take(self, positions: np.ndarray) -> np.ndarray:
        return positions


class Shuffle:
    """A permutation of range(total) that reads blocks of neighbours close together in time.

    The range is cut into stripes, each with one block for every window. A window takes a
    random block from each stripe, and an equal part of what is left after the last stripe,
    and shuffles them. So each window draws on the whole pack, and any run of samples, such
    as a class that was added last night, is spread evenly over the epoch.
    """

    def __init__(self, total: int, block: int, window: int, key: int) -> None:
        self._total, self._block, self._key = total, block, key
        self._windows = windows = max(1, total // window)
        stripes = total // (windows * block)
        self._striped = stripes * windows * block
        draws = (noise(derive(key, "stripes"), stripes) >> np.uint64(1)).astype(np.int64)
        strides = np.array([_stride(fraction, windows) for fraction in _EVEN_STEPS])
        self._strides, self._shifts = strides[draws % 8], draws // 8 % windows
        self._recent: dict[int, np.ndarray] = {}

    def take(self, positions: np.ndarray) -> np.ndarray:
        each, extra = divmod(self._total, self._windows)  # the first `extra` windows are longer
        windows = np.maximum(positions // (each + 1), (positions - extra) // each)
        samples = np.empty(len(positions), np.int64)
        for window, members in groups(windows):
            start = window * each + min(window, extra)
            samples[members] = self._window(window, start, each + (window < extra))[
                positions[members] - start
            ]
        return samples

    def _window(self, window: int, start: int, size: int) -> np.ndarray:
        if window not in self._recent:
            stripes, rest = len(self._shifts), self._total - self._striped
            blocks = np.arange(stripes) * self._windows
            blocks += (window * self._strides + self._shifts) % self._windows
            whole = (blocks[:, None] * self._block + np.arange(self._block)).ravel()
            first = start - window * len(whole) + self._key % max(rest, 1)
            part = self._striped + np.arange(first, first + size - len(whole)) % max(rest, 1)
            if len(self._recent) >= 8:
                del self._recent[next(iter(self._recent))]
            mixed = noise(derive(self._key, window), size).argsort()
            self._recent[window] = np.concatenate([whole, part])[mixed]
        return self._recent[window]


@lru_cache(maxsize=256)
def _stride(fraction: float, windows: int) -> int:
    """The stride through a stripe that puts neighbouring blocks `fraction` of an epoch apart."""
    step = max(1, round(fraction * windows))
    while math.gcd(step, windows) != 1:
        step += 1
    return pow(step, -1, windows)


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
