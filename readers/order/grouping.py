"""Which samples share a batch: those of like length, or some of every class."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from packer.base.arrays import groups
from packer.base.errors import UsageError
from readers.order.shares import Arranger, Pass
from readers.order.shuffle import derive, noise, scramble
from readers.selection import labels
from readers.selection.view import Supply, digest_of

Minimum = int | Mapping[Any, int]

_JITTER = 48  # lengths count as up to this many 1024ths more, so that batches differ by epoch
_GOLDEN = 0x9E3779B97F4A7C15


class Grouping(NamedTuple):
    """The arguments of a `Loader` that pick an arranger."""

    by_length: int | None = None  # the position of a field in the sample
    minimum: int | dict[int, int] = 0

    @property
    def words(self) -> str:
        if self.by_length is not None:
            return f"bucket_by_length={self.by_length or True}"
        if isinstance(self.minimum, dict):
            return f"min_per_class=<{digest_of(repr(sorted(self.minimum.items())))[:8]}>"
        return f"min_per_class={self.minimum}" if self.minimum else ""

    def arranger(self, view: Supply, fields: Any, walk: Pass) -> Arranger | None:
        if self.by_length is not None:
            lengths = partial(view.lengths, fields=fields, position=self.by_length)
            return ByLength(lengths, walk.shuffle)
        if self.minimum:
            return ByClass(view.class_ids("min_per_class="), view.classes, self.minimum, walk)
        return None


def checked_minimum(minimum: Minimum, classes: Sequence[str]) -> int | dict[int, int]:
    counts = minimum.values() if isinstance(minimum, Mapping) else [minimum]
    if not all(hasattr(count, "__index__") and count >= 0 for count in counts):
        raise UsageError(
            f"min_per_class={minimum!r} must be a whole number that is 0 or more, or a dict of "
            "such numbers by class."
        )
    if not isinstance(minimum, Mapping):
        return operator.index(minimum)
    ids = [labels.class_id(name, classes, "min_per_class=") for name in minimum]
    return {i: operator.index(count) for i, count in zip(ids, counts) if count} or 0


class ByLength:
    """Sorts a pool by length, cuts it into batches and shuffles those."""

    smallest = 0

    def __init__(self, lengths: Callable[[np.ndarray], np.ndarray], shuffle: bool) -> None:
        self._lengths, self._shuffle = lengths, shuffle

    def arrange(self, samples: np.ndarray, sizes: np.ndarray, key: int, rank: int) -> np.ndarray:
        lengths, steps = self._lengths(samples), np.arange(len(sizes))
        if self._shuffle:
            jitter = noise(derive(key, rank), len(samples)) % np.uint64(_JITTER)
            lengths = lengths * (1024 + jitter.astype(np.int64))
            # Alike on all ranks, so that none waits for another's long batch.
            steps = noise(key, len(sizes)).argsort()
        ranked = samples[lengths.argsort(kind="stable")]
        return ranked[np.repeat(steps, sizes[steps]).argsort(kind="stable")]

    def lacking(self, samples: np.ndarray, key: int) -> np.ndarray:
        return samples[:0]


class ByClass:
    """Deals each class's minimum to every batch of a pool, then the other samples.

    Where the pool has too few of a class, others of that class take the place of samples
    that no minimum needs. Those that give way are different ones in each epoch.
    """

    def __init__(
        self, ids: np.ndarray, classes: Sequence[Any], minimum: int | dict[int, int], walk: Pass
    ) -> None:
        self._ids, self._members = ids, {i: members for i, members in groups(ids) if i >= 0}
        wanted = minimum if isinstance(minimum, dict) else dict.fromkeys(self._members, minimum)
        for class_id, count in wanted.items():
            if (has := len(self._members.get(class_id, ()))) < count:
                raise UsageError(
                    f"min_per_class= asks for {count} of the class {classes[class_id]!r} in every "
                    f"batch, but the dataset has {has}. Ask for fewer, or give a dict of only "
                    "the classes that need a minimum."
                )
        self._needed = np.repeat(sorted(wanted), [wanted[i] for i in sorted(wanted)])
        self.smallest, size = len(self._needed), walk.stages[-1].batch_size
        if self.smallest > size:
            raise UsageError(
                f"min_per_class= asks for {self.smallest:,} samples from {len(wanted):,} classes "
                f"in every batch, but batch_size is {size}. Raise it to {self.smallest} or more, "
                "or give a dict of only the rare classes."
            )
        self._shuffle, self._seed = walk.shuffle, derive(walk.seed, "gives way")
        cycle = walk.epoch + walk.turn
        self._phase = np.uint64(cycle * _GOLDEN % 2**64)

    def arrange(self, samples: np.ndarray, sizes: np.ndarray, key: int, rank: int) -> np.ndarray:
        key, starts = derive(key, rank), sizes.cumsum() - sizes
        step = np.repeat(np.arange(len(sizes)), sizes)
        within = np.arange(len(samples)) - starts[step]
        reserved = np.flatnonzero(within < self.smallest)
        priority = scramble(self._seed, samples) + self._phase
        ranked, have = priority.argsort(kind="stable")[::-1], self._ids[samples]
        own = {class_id: ranked[places] for class_id, places in groups(have[ranked])}
        batches, spare = np.empty_like(samples), np.ones(len(samples), bool)
        for class_id, slots in groups(self._needed[within[reserved]]):
            taken = np.sort(own.get(class_id, ranked[:0])[: len(slots)])
            spare[taken] = False
            batches[reserved[slots]] = self._filled(class_id, samples[taken], len(slots), key)
        rest = np.sort(ranked[spare[ranked]][: len(samples) - len(reserved)])
        if not self._shuffle:
            batches[within >= self.smallest] = samples[rest]
            return batches
        # What is spare of a class lies late in the pool, since its first samples were dealt.
        batches[within >= self.smallest] = samples[rest[noise(derive(key), len(rest)).argsort()]]
        return batches[np.lexsort((noise(key, len(samples)), step))]

    def lacking(self, samples: np.ndarray, key: int) -> np.ndarray:
        found = []
        for class_id, slots in groups(self._needed):
            own = samples[self._ids[samples] == class_id]
            found.append(self._filled(class_id, own, len(slots), key)[len(own) :])
        return np.concatenate(found)

    def _filled(self, class_id: int, own: np.ndarray, count: int, key: int) -> np.ndarray:
        """`count` samples of a class, starting with `own`, and using all before any again."""
        if len(own) >= count:
            return own
        members, key = self._members[class_id], derive(key, class_id)
        others = members[(key % len(members) + np.arange(min(count, len(members)))) % len(members)]
        others = others[~np.isin(others, own)]
        return np.resize(np.append(own, others[noise(key, len(others)).argsort()]), count)
