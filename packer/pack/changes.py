"""Which samples differ between two sets of samples."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from packer.pack import index
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Changes, Content, Snapshot
from packer.storage import Store


@dataclass
class SampleTable:
    """What identifies each of some samples, as columns."""

    keys: np.ndarray  # samples x 2
    label: np.ndarray
    description: np.ndarray  # a hash of its paths and metadata
    origins: np.ndarray  # samples x fields: a hash of each source file, 0 where there is none

    @classmethod
    def of(cls, shards: ShardReader) -> SampleTable:
        n = len(shards)
        shapes = [(n, 2), (n,), (n,), (n, shards.fields)]
        facts, at = cls(*(np.empty(shape, np.uint64) for shape in shapes)), 0
        for which in range(len(shards.shards)):
            table = shards.shard_rows(which).table
            part, at = slice(at, at + len(table)), at + len(table)
            facts.keys[part] = table[:, :2]
            facts.label[part] = table[:, index.LABEL]
            facts.description[part] = table[:, 3]
            facts.origins[part] = index.columns(table, index.ORIGIN)
        return facts

    def __getitem__(self, which: np.ndarray) -> SampleTable:
        return SampleTable(*(column[which] for column in vars(self).values()))

    def content(self) -> np.ndarray:
        factors = np.arange(1, 2 * self.origins.shape[1], 2, dtype=np.uint64)
        return self.origins @ factors


@dataclass
class Difference:
    """Samples by their place in the old set, the new set, or as pairs of both."""

    added: np.ndarray
    deleted: np.ndarray
    edited: np.ndarray
    moved: np.ndarray
    relabelled: np.ndarray

    def counts(self) -> Changes:
        return Changes(**{name: len(samples) for name, samples in vars(self).items()})


def compare(old: SampleTable, new: SampleTable) -> Difference:
    """A sample has moved if its content left one path and came to another."""
    before = find(new.keys, old.keys)
    stayed = np.flatnonzero(before >= 0)
    pairs = np.stack([before[stayed], stayed], axis=1)
    was, now = old.content(), new.content()
    edited = was[pairs[:, 0]] != now[stayed]
    relabelled = old.label[pairs[:, 0]] != new.label[stayed]
    relabelled |= old.description[pairs[:, 0]] != new.description[stayed]

    gone, came = np.ones(len(was), bool), before < 0
    gone[pairs[:, 0]] = False
    moves = []
    if gone.any() and came.any():
        left = defaultdict(list)
        for sample in np.flatnonzero(gone).tolist():
            left[was[sample]].append(sample)
        for sample in np.flatnonzero(came).tolist():
            if origins := left.get(now[sample]):
                moves.append((origins.pop(), sample))
    moved = np.array(moves, np.int64).reshape(-1, 2)
    gone[moved[:, 0]] = came[moved[:, 1]] = False
    return Difference(
        np.flatnonzero(came),
        np.flatnonzero(gone),
        pairs[edited],
        moved,
        pairs[relabelled & ~edited],
    )


def differing(store: Store, a: Content, b: Content) -> tuple[ShardReader, ShardReader]:
    """The shards that only one side has."""
    shared = set(a.shards) & set(b.shards)
    old, new = (
        ShardReader(store, [s for s in side.shards if s not in shared], len(side.fields))
        for side in (a, b)
    )
    return old, new


def since(store: Store, head: Snapshot | None, content: Content) -> Changes:
    """Count the changes. The samples of a shard whose index is lost count as absent."""
    if head is None:
        return Changes(added=content.samples)
    old, new = (
        ShardReader(
            store, [s for i, s in enumerate(side.shards) if side.has_sound_index(i)], side.fields
        )
        for side in differing(store, head.content, content)
    )
    return compare(SampleTable.of(old), SampleTable.of(new)).counts()


def key_order(keys: np.ndarray) -> np.ndarray:
    """The order that sorts keys, with equal ones left as they are."""
    order = keys[:, 0].argsort()
    high = keys[order, 0]
    return np.lexsort(keys.T[::-1]) if (high[1:] == high[:-1]).any() else order


def find(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The first place of each key among others, or -1."""
    found = np.full(len(keys), -1)
    order = key_order(among)
    high, low = among[order, 0], among[order, 1]
    todo, at = np.arange(len(keys)), high.searchsorted(keys[:, 0])
    while len(todo):  # once more for each key that shares its high word with another
        todo, at = todo[at < len(high)], at[at < len(high)]
        near = high[at] == keys[todo, 0]
        hit = near & (low[at] == keys[todo, 1])
        found[todo[hit]] = order[at[hit]]
        todo, at = todo[near & ~hit], at[near & ~hit] + 1
    return found
