"""`mix`: one stream from several datasets."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from packer.base.errors import UsageError
from packer.layout.tables.read import loosely
from readers.batches.maker import BatchMaker
from readers.batches.mixing import options_in_mix
from readers.batches.options import Transform
from readers.datasets.pack import PackDataset
from readers.datasets.streaming import StreamingDataset
from readers.datasets.tars import TarStream
from readers.selection.arguments import checked_epoch_size, checked_weights
from readers.selection.selection import MixOptions, Selection
from readers.selection.spec import SelectionSpec
from readers.sync.snapshot import SharedSnapshot

log = logging.getLogger("readers")


def mix(
    datasets: Iterable[PackDataset],
    weights: Sequence[float] | None = None,
    *,
    epoch_size: int | None = None,
    shuffle: bool | None = None,
    seed: int | None = None,
    classes: Iterable[str] = (),
    target_transform: Transform | None = None,
) -> Mix:
    """Stream several datasets as one, with their classes matched by name.

    Each keeps its own subset, weights and transforms, and they may differ in format. Their samples
    must have the same number of fields, type of label and sample rate. See docs/guide/sampling.md.

    Args:
        datasets: Datasets from `open_dataset`.
        weights: Each dataset's part of an epoch, in proportion. Without them, each gives one epoch
            of its own.
        epoch_size: The number of samples in an epoch, over all ranks. The default is the sum of the
            datasets' totals.
        shuffle: Whether each epoch has a new random order. It is on by default if there are
            weights, or if any dataset shuffles.
        seed: The seed of that order. The default is the first dataset's.
        classes: Names that take the first class ids. Give a training mix's `classes` to its
            validation mix, so that their ids agree.
        target_transform: A function of a sample's label, which has the mix's ids.

    Returns:
        A streaming dataset. It has the members of one from `open_dataset`, except `format`,
        `snapshot` and `subset`.
    """
    members = _checked_datasets(datasets)
    options = MixOptions(
        weights=_checked_mix_weights(weights, len(members)),
        classes=_checked_classes(classes),
        epoch_size=checked_epoch_size(epoch_size),
    )
    selection = Selection([dataset._part for dataset in members], options)
    _warn_of_similar_classes(selection)
    shared_snapshot = SharedSnapshot(
        SelectionSpec(tuple(dataset._part_spec for dataset in members), options),
        selection,
        members[0]._shared_snapshot.rank_arguments,
        agreed=all(dataset._shared_snapshot.agreed for dataset in members),
    )
    if shuffle is None:
        shuffle = weights is not None or any(dataset.shuffle for dataset in members)
    seed = members[0].seed if seed is None else operator.index(seed)
    return Mix(members, shared_snapshot, bool(shuffle), seed, target_transform)


class Mix(StreamingDataset):
    """What `mix` returns. Each sample is made with the options of its own dataset."""

    def __init__(
        self,
        datasets: list[PackDataset],
        shared_snapshot: SharedSnapshot,
        shuffle: bool,
        seed: int,
        target_transform: Transform | None,
    ) -> None:
        self.datasets = datasets
        self.shuffle = shuffle
        self.seed = seed
        self.target_transform = target_transform
        self._shared_snapshot = shared_snapshot
        self._computed = {}
        self._batch_maker(shared_snapshot.selection)  # wrong options fail here, not in a worker

    def __repr__(self) -> str:
        return f"<{self._shared_snapshot.selection.name}, {self.total:,} samples>"

    def subset(self, **conditions: Any) -> NoReturn:
        raise UsageError("A mix has no subsets. Take them first, as in mix([a.subset(...), b]).")

    def _batch_maker(self, selection: Selection) -> BatchMaker:
        options = options_in_mix(selection, self.datasets, self.target_transform)
        return BatchMaker(selection, options)


def _checked_datasets(given: Iterable[PackDataset]) -> list[PackDataset]:
    # A single dataset is iterable too, but of samples.
    datasets = [] if isinstance(given, StreamingDataset) else list(given)
    if not datasets:
        raise UsageError("mix() takes a list of datasets, as in mix([a, b]).")
    for dataset in datasets:
        if isinstance(dataset, TarStream):
            raise UsageError(dataset.needs_index("mix()"))
        if not isinstance(dataset, PackDataset):
            raise UsageError(
                f"mix() takes datasets from open_dataset, not a {type(dataset).__name__}. Give all "
                "of them to one call, or join map-style ones with torch's ConcatDataset."
            )
        if dataset._shared_snapshot.rank_arguments != datasets[0]._shared_snapshot.rank_arguments:
            raise UsageError("Open the datasets of a mix with the same rank= and world_size=.")
    return datasets


def _checked_mix_weights(given: Sequence[float] | None, datasets: int) -> tuple[float, ...] | None:
    if given is None:
        return None
    weights = checked_weights(given, "weights=").tolist()
    if len(weights) != datasets or not any(weights):
        raise UsageError(
            f"weights={weights} must have one number for each of the {datasets} datasets, "
            "and not only zeros."
        )
    return tuple(weights)


def _checked_classes(given: Iterable[str]) -> tuple[str, ...]:
    classes = tuple(given)
    if isinstance(given, str) or not all(isinstance(name, str) for name in classes):
        raise UsageError(f"classes={given!r} must be a list of names, such as `mix.classes`.")
    return classes


def _warn_of_similar_classes(selection: Selection) -> None:
    """Warn of the first two classes, such as `Cat` and `cat`, that may be meant as one."""
    first_spelling: dict[str, str] = {}
    classes_by_part = [set(part.classes) for part in selection.parts]
    for name in selection.classes:
        other = first_spelling.setdefault(loosely(name), name)
        # A pack that has both tells them apart on purpose.
        if other != name and not any({name, other} <= classes for classes in classes_by_part):
            log.warning("In %s, %a and %a are different classes.", selection.name, other, name)
            return
