"""Decides which samples share a batch: those of a similar length, or some of every class.

Both classes here are an `Arranger`, which `readers.order.shares` defines, with the word *pool*.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packer.base.arrays import groups
from packer.base.errors import UsageError
from readers.order.shares import Pass
from readers.order.shuffle import derive, noise, scramble

_JITTER = 48  # lengths count as up to this many 1024ths more, so that batches differ by epoch
_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio; its multiples spread evenly


class LengthArranger:
    """Sorts a pool by length, cuts it into batches and shuffles those."""

    min_batch_size = 0

    def __init__(self, lengths_of: Callable[[np.ndarray], np.ndarray], shuffle: bool) -> None:
        self._lengths_of = lengths_of
        self._shuffle = shuffle

    def arrange(self, samples: np.ndarray, sizes: np.ndarray, key: int, rank: int) -> np.ndarray:
        lengths = self._lengths_of(samples)
        steps_by_length = np.arange(len(sizes))  # the first of these gets the shortest samples
        if self._shuffle:
            jitter = noise(derive(key, rank), len(samples)) % np.uint64(_JITTER)
            lengths = lengths * (1024 + jitter.astype(np.int64))
            # Alike on all ranks, so that none waits for another's long batch.
            steps_by_length = noise(key, len(sizes)).argsort()
        by_length = samples[lengths.argsort(kind="stable")]
        step_of = np.repeat(steps_by_length, sizes[steps_by_length])
        return by_length[step_of.argsort(kind="stable")]

    def additions(self, samples: np.ndarray, key: int) -> np.ndarray:
        return samples[:0]


class ClassArranger:
    """Deals each class's minimum to every batch of a pool, and then the other samples.

    The first `min_batch_size` slots of each batch are *reserved*, each for one class. Where the
    pool has too few of a class, others of that class come in from outside it. They displace samples
    that no minimum needs, and those are different ones in each epoch.

    `class_ids` has every sample's class, or a negative number for one that must never be drawn.
    """

    def __init__(
        self,
        class_ids: np.ndarray,
        classes: Sequence[Any],
        minimum: int | dict[int, int],
        this_pass: Pass,
    ) -> None:
        self._class_ids = class_ids
        self._members = {class_id: ids for class_id, ids in groups(class_ids) if class_id >= 0}
        minimums = minimum if isinstance(minimum, dict) else dict.fromkeys(self._members, minimum)
        self._require_possible(minimums, classes, this_pass.stages[-1].batch_size)
        ascending = sorted(minimums)
        self._slot_classes = np.repeat(ascending, [minimums[class_id] for class_id in ascending])
        self.min_batch_size = len(self._slot_classes)
        self._shuffle = this_pass.shuffle
        # Each sample has a fixed point on a circle, and the circle turns with every pass. Those
        # that come to lie lowest are displaced. The text is part of the frozen order.
        self._circle_key = derive(this_pass.seed, "gives way")
        self._rotation = np.uint64((this_pass.epoch + this_pass.turn) * _GOLDEN % 2**64)

    def _require_possible(
        self, minimums: dict[int, int], classes: Sequence[Any], batch_size: int
    ) -> None:
        for class_id, minimum in minimums.items():
            available = len(self._members.get(class_id, ()))
            if available < minimum:
                raise UsageError(
                    f"min_per_class= asks for {minimum} of the class {classes[class_id]!r} in "
                    f"every batch, but the dataset has {available}. Ask for fewer, or give a dict "
                    "of only the classes that need a minimum."
                )
        needed = sum(minimums.values())
        if needed > batch_size:
            raise UsageError(
                f"min_per_class= asks for {needed:,} samples from {len(minimums):,} classes "
                f"in every batch, but batch_size is {batch_size}. Raise it to {needed} or more, "
                "or give a dict of only the rare classes."
            )

    def arrange(self, samples: np.ndarray, sizes: np.ndarray, key: int, rank: int) -> np.ndarray:
        key = derive(key, rank)
        step_of = np.repeat(np.arange(len(sizes)), sizes)
        slot_in_batch = np.arange(len(samples)) - (sizes.cumsum() - sizes)[step_of]
        is_reserved = slot_in_batch < self.min_batch_size
        priority = scramble(self._circle_key, samples) + self._rotation
        by_priority = priority.argsort(kind="stable")[::-1]  # as positions in the pool

        batches = np.empty_like(samples)
        slot_classes = self._slot_classes[slot_in_batch[is_reserved]]
        batches[is_reserved], is_dealt = self._deal(samples, by_priority, slot_classes, key)

        free_slots = len(samples) - len(slot_classes)
        others = np.sort(by_priority[~is_dealt[by_priority]][:free_slots])
        if not self._shuffle:
            batches[~is_reserved] = samples[others]
            return batches
        # What is spare of a class lies late in the pool, since its first samples were dealt.
        batches[~is_reserved] = samples[others[noise(derive(key), len(others)).argsort()]]
        shuffled_within_batches = np.lexsort((noise(key, len(samples)), step_of))
        return batches[shuffled_within_batches]

    def _deal(
        self, samples: np.ndarray, by_priority: np.ndarray, slot_classes: np.ndarray, key: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a sample for each reserved slot, and which of the pool's samples were used."""
        classes_by_priority = self._class_ids[samples[by_priority]]
        candidates = {class_id: by_priority[at] for class_id, at in groups(classes_by_priority)}
        dealt = np.empty(len(slot_classes), samples.dtype)
        is_dealt = np.zeros(len(samples), bool)
        for class_id, slots in groups(slot_classes):
            chosen = np.sort(candidates.get(class_id, by_priority[:0])[: len(slots)])
            is_dealt[chosen] = True
            dealt[slots] = self._topped_up(class_id, samples[chosen], len(slots), key)
        return dealt, is_dealt

    def additions(self, samples: np.ndarray, key: int) -> np.ndarray:
        additions = []
        for class_id, slots in groups(self._slot_classes):
            present = samples[self._class_ids[samples] == class_id]
            additions.append(self._topped_up(class_id, present, len(slots), key)[len(present) :])
        return np.concatenate(additions)

    def _topped_up(self, class_id: int, present: np.ndarray, count: int, key: int) -> np.ndarray:
        """Add samples of a class to those `present`, up to `count`. All come before any repeats."""
        if len(present) >= count:
            return present
        members = self._members[class_id]
        key = derive(key, class_id)
        run = key % len(members) + np.arange(min(count, len(members)))
        others = members[run % len(members)]
        others = others[~np.isin(others, present)]
        return np.resize(np.append(present, others[noise(key, len(others)).argsort()]), count)
