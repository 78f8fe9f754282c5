"""`Selection`: the samples that a dataset reads from one or more packs, and their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from packer.base.arrays import groups
from packer.base.errors import UsageError
from packer.pack import labels
from packer.pack.boxes import with_background
from packer.pack.reading.files import MAX_PREFETCH_SAMPLES
from readers.order.shuffle import Order, Shuffle, Stored, derive
from readers.order.weighted import Strata, WeightedOrder
from readers.selection.part import SelectionPart, digest_of
from readers.selection.rows import SelectedRows

# For each part, the positions among its pack's fields of those that are read.
FieldsByPart = Sequence[Sequence[int]]

NEVER_DRAWN = -1  # in `Selection.class_ids`


@dataclass(frozen=True)
class MixOptions:
    """The arguments of `readers.mix` that decide its epochs and its class ids."""

    weights: tuple[float, ...] | None
    epoch_size: int | None
    classes: tuple[str, ...]  # these keep the first ids


class Selection:
    """The samples of one or more parts, numbered through the parts in turn from 0 to `count`.

    A plain pack has one part and no `mix`. A mix of one pack is not the same thing: every mix is
    ordered by `WeightedOrder`, and a plain pack by `Shuffle`, unless it has weights or an epoch
    size. Loader states depend on both orders.
    """

    def __init__(self, parts: Sequence[SelectionPart], mix: MixOptions | None = None) -> None:
        self.parts = parts
        self.mix = mix
        self.key = "+".join(part.key for part in parts)  # tells a worker which snapshots to open
        self.id = "+".join(part.snapshot.id for part in parts)  # the same in every copy of a pack
        self.label_type = _common_label_type(parts)
        self.block = min(part.split.block for part in parts)
        self.window = min(part.split.window for part in parts)
        self.mean_sample_bytes = max(part.mean_sample_bytes for part in parts)
        self._starts = np.cumsum([0, *(part.count for part in parts)])  # each part's first id
        self.count = int(self._starts[-1])
        self.weighted_order: WeightedOrder | None = None  # without it, each sample comes once
        self.new_class_ids: list[list[int]] | None = None  # of a mix: by part and its own class id
        if mix is None:
            self._set_up_plain_pack()
        else:
            self._set_up_mix(mix)

    def _set_up_plain_pack(self) -> None:
        (part,) = self.parts
        self.name = part.name  # for messages
        self.split_name = part.split.name
        self.classes = part.classes
        self._reserved_classes = part.snapshot.class_ids  # also those that a rollback took away
        self.digest = part.digest  # identifies the subset and the weights
        if part.epoch_size:
            self.weighted_order = WeightedOrder(
                part.strata, part.epoch_size, self.block, self.window, part.weighted
            )

    def _set_up_mix(self, mix: MixOptions) -> None:
        parts = self.parts
        self.name = f"the mix of {', '.join(part.name for part in parts)}"
        self.split_name = "+".join(part.split.name for part in parts).strip("+")

        # Classes are matched by name. Two of one pack that have the same name stay apart.
        by_part = [_distinguished(part.classes) for part in parts]
        first = with_background(mix.classes) if self.label_type == "boxes" else mix.classes
        keys = dict.fromkeys([*_distinguished(first), *(key for own in by_part for key in own)])
        self.classes = self._reserved_classes = tuple(name for name, _ in keys)
        id_of = {key: class_id for class_id, key in enumerate(keys)}
        self.new_class_ids = [[id_of[key] for key in own] for own in by_part]

        strata = _joined_strata(parts, self._part_weights)
        self.digest = digest_of(*(part.digest for part in parts), strata.sizes, strata.weights)
        drawn_parts = [part for part, weight in zip(parts, self._part_weights) if weight]
        epoch_size = mix.epoch_size or sum(part.total for part in drawn_parts)
        weighted = mix.weights is not None or any(part.weighted for part in parts)
        self.weighted_order = WeightedOrder(strata, epoch_size, self.block, self.window, weighted)

    @property
    def _part_weights(self) -> Sequence[float]:
        """The weight of each part in an epoch, which by default is its own epoch's size."""
        if self.mix is not None and self.mix.weights is not None:
            return self.mix.weights
        return [part.total for part in self.parts]

    @property
    def total(self) -> int:
        """The number of samples in an epoch."""
        return self.weighted_order.total if self.weighted_order else self.count

    @property
    def metadata_columns(self) -> list[str]:
        """The names of the metadata columns that any part has."""
        names = (name for part in self.parts for name in part.snapshot.content.metadata)
        return list(dict.fromkeys(names))

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        """Return the order of one pass."""
        if self.weighted_order:
            return self.weighted_order.order(shuffle, seed, epoch, turn)
        if not shuffle:
            return Stored()
        return Shuffle(self.count, self.block, self.window, derive(seed, epoch, turn))

    def locate(self, ids: np.ndarray) -> SelectedRows:
        """Return the index rows of these samples."""
        if len(self.parts) == 1:
            return SelectedRows(np.zeros(len(ids), np.int64), {0: self.parts[0].locate(ids)})
        by_part = {part: self.parts[part].locate(own) for part, _, own in self._split_ids(ids)}
        return SelectedRows(self._part_of(ids), by_part)

    def paths(self, rows: SelectedRows) -> list[str]:
        """Return the source path of each sample's first field."""
        by_part = {part: self.parts[part].paths(own) for part, own in rows.by_part.items()}
        return list(rows.interleave(by_part))

    def labels(self, rows: SelectedRows) -> list[Any]:
        """Return each sample's label, with ids into `classes`, or None if it has none."""
        by_part = {part: self.parts[part].labels(own) for part, own in rows.by_part.items()}
        if self.new_class_ids is not None and self.label_type is not None:
            for part, own in by_part.items():
                by_part[part] = labels.renumber(own, self.label_type, self.new_class_ids[part])
        return list(rows.interleave(by_part))

    def changes_labels_of(self, part: int) -> bool:
        """Return whether a part's samples get other labels here than they have in their pack."""
        own_classes = self.parts[part].classes
        if self.label_type == "multi":  # such a label has an entry for every class
            return own_classes != self.classes
        return (
            self.label_type in ("class", "boxes")
            and own_classes != self.classes[: len(own_classes)]
        )

    @cached_property
    def class_ids(self) -> np.ndarray:
        """Every sample's class id, or `NEVER_DRAWN`. Call `require_classes` first."""
        if self.new_class_ids is None:
            return self.parts[0].class_ids()
        pieces = []
        for part, new_ids, weight in zip(self.parts, self.new_class_ids, self._part_weights):
            if weight:
                pieces.append(np.array(new_ids, np.int32)[part.class_ids()])
            else:
                pieces.append(np.full(part.count, NEVER_DRAWN))
        return np.concatenate(pieces)

    @cached_property
    def class_fingerprint(self) -> str:
        """The number of classes and a digest of their names, for `require_same_class_ids`."""
        return _fingerprint(self._reserved_classes)

    def require_same_class_ids(self, earlier_fingerprint: str) -> None:
        """Raise unless every class of an earlier selection has the same id in this one."""
        if not earlier_fingerprint:
            return
        earlier_count = int(earlier_fingerprint.partition(":")[0])
        if _fingerprint(self._reserved_classes[:earlier_count]) != earlier_fingerprint:
            raise UsageError(
                f"The classes of {self.name} have changed, so that some would get other ids than "
                "before. To keep the ids, build with --classes, or give mix() the earlier list as "
                "classes=. To take the new ids, open the dataset anew and load no state."
            )

    def lengths(self, ids: np.ndarray, field_by_part: Sequence[int]) -> np.ndarray:
        """Return how long one field of these samples is; see `SelectionPart.lengths`."""
        lengths = np.empty(len(ids), np.int64)
        for part, positions, own in self._split_ids(ids):
            lengths[positions] = self.parts[part].lengths(own, field_by_part[part])
        return lengths

    @property
    def prefetch_samples(self) -> int:
        """How many samples to `prefetch` at a time, or 0 if all packs are local.

        A shuffle puts neighbouring blocks far apart in time, so they only merge into large, cheap
        requests if most of an epoch is prefetched at once. But then early batches wait for bytes
        of late ones. So that is done only for one pack whose whole download is short.
        """
        if len(self.parts) == 1 and self.parts[0].shards.is_quick_to_download():
            return MAX_PREFETCH_SAMPLES
        counts = [part.shards.prefetch_samples for part in self.parts]
        return min((count for count in counts if count), default=0)

    def read_ahead(self, ids: np.ndarray, rows: SelectedRows, fields: FieldsByPart) -> bool:
        """Start loading samples that are read soon, or return True if they need `prefetch`."""
        blocks_of = ids if self._reads_whole_blocks else None
        needs_prefetch = False
        for part, own in rows.by_part.items():
            needs_prefetch |= self.parts[part].read_ahead(own, fields[part], blocks_of)
        return needs_prefetch

    def prefetch(self, ids: np.ndarray, fields: FieldsByPart, owner: object) -> None:
        """Start downloading these samples, for as long as `owner` lives."""
        for part, _, own in self._split_ids(ids):
            self.parts[part].prefetch(own, fields[part], owner, self._reads_whole_blocks)

    @property
    def _reads_whole_blocks(self) -> bool:
        """Whether a sample's neighbours in its block are sure to be read soon after it."""
        return self.weighted_order is None

    def _part_of(self, ids: np.ndarray) -> np.ndarray:
        return self._starts.searchsorted(ids, side="right") - 1

    def _split_ids(self, ids: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each part that has some of these ids, their positions, and its own ids for them."""
        for part, positions in groups(self._part_of(ids)):
            yield part, positions, ids[positions] - self._starts[part]


def require_classes(samples: Selection | SelectionPart, argument: str) -> None:
    """Raise unless each sample has one class, as the user's `argument` needs."""
    if samples.label_type != "class":
        has = {
            None: "no labels",
            "multi": "several to a sample",
            "float": "numeric targets",
            "boxes": "boxes",
        }
        raise UsageError(
            f"{argument} needs one class for each sample, but {samples.name} has "
            f"{has[samples.label_type]}. Weigh samples with sample_weights=, or choose them "
            "with subset(where=...)."
        )


def _common_label_type(parts: Sequence[SelectionPart]) -> str | None:
    first = parts[0]
    for part in parts:
        if part.label_type != first.label_type:
            raise UsageError(
                f"{first.name} and {part.name} cannot be mixed, since their labels differ "
                f"in type: {first.label_type} and {part.label_type}. Label both the same way."
            )
    return first.label_type


def _joined_strata(parts: Sequence[SelectionPart], part_weights: Sequence[float]) -> Strata:
    """Return the strata of all parts, scaled so that those of each add up to its weight."""
    sizes, weights = [], []
    for part, part_weight in zip(parts, part_weights):
        strata = part.strata
        sizes.append(strata.sizes)
        # `cumsum` adds in one fixed order, so the digest is the same on every machine.
        weights.append(strata.weights / strata.weights.cumsum()[-1] * part_weight)
    return Strata(np.concatenate(sizes), np.concatenate(weights))


def _distinguished(classes: Sequence[str]) -> list[tuple[str, int]]:
    """Return each name with the number of times that it has occurred before."""
    seen = Counter[str]()
    keys = []
    for name in classes:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _fingerprint(classes: Sequence[str]) -> str:
    return f"{len(classes)}:{digest_of(*classes)}"
