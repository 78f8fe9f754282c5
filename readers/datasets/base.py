"""The base classes of the datasets that have an index."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from inspect import signature
from typing import Any, NoReturn, Self, TypeVar

from packer.base.errors import DamagedPack
from packer.base.units import parse_size
from packer.pack.history import History
from packer.pack.reading.damage import require_complete
from packer.storage import CacheSettings, open_store
from readers.batches.maker import BatchMaker
from readers.batches.options import PerField, SampleOptions, Transform
from readers.selection.derived import derived_among, latest_readable
from readers.selection.part import SelectionPart
from readers.selection.sampling.subset import Subset, Where
from readers.selection.selection import Selection
from readers.selection.spec import PartSpec, SelectionSpec
from readers.selection.table import sample_table
from readers.sync.snapshot import RankArguments, SharedSnapshot

T = TypeVar("T")

_LOADER_ARGUMENTS = ("batch_size", "num_workers", "drop_last", "collate_fn")

log = logging.getLogger("readers")


class SnapshotDataset:
    """A dataset that reads one snapshot of each of its packs, until it is told to `refresh`."""

    _shared_snapshot: SharedSnapshot
    _computed: dict[str, tuple[object, Any]]  # see `_compute_once`

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_computed": {}}

    @property
    def classes(self) -> list[str]:
        """The names of the classes, by id. Copy the list before you change it."""
        names = self._shared_snapshot.selection.classes
        # Within a tuple, the same object is equal at once, however many names it has.
        return self._compute_once("classes", (names,), lambda: list(names))

    @property
    def category_ids(self) -> list[int | None]:
        """For each of `classes`, the id that the annotations of `--boxes` gave it, or None.

        Use it to score predictions against the published annotations.
        """
        selection = self._shared_snapshot.selection
        by_name: dict[str, int | None] = {}
        for part in reversed(selection.parts):  # in a mix, the first pack's counts
            published = zip(part.classes, part.snapshot.content.category_ids)
            by_name |= {name: number for name, number in published if number is not None}
        return list(map(by_name.get, selection.classes))

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The id of each class, by its name. Copy the dict before you change it."""
        names = self._shared_snapshot.selection.classes
        return self._compute_once(
            "class_to_idx", (names,), lambda: {name: i for i, name in enumerate(names)}
        )

    def table(self) -> dict[str, list[Any]]:
        """Return each sample's path, split, label, metadata, size and length, as columns.

        It has the samples of all ranks once, in their stored order, and reads none of them.
        `pandas.DataFrame` takes the result.
        """
        return sample_table(self._shared_snapshot.selection)

    def refresh(self) -> bool:
        """Move to the pack's latest snapshot, and return whether its samples differ.

        Call it on every rank, between epochs. Persistent workers follow, and subsets and weights
        are applied again.
        """
        return self._shared_snapshot.refresh()

    def _batch_maker(self, selection: Selection) -> BatchMaker:
        """Return what makes samples and batches of a selection, with the present options."""
        raise NotImplementedError

    def _compute_once(self, name: str, key: object, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which is kept under a name until `key` changes."""
        if name not in self._computed or self._computed[name][0] != key:
            self._computed[name] = key, compute()
        result: T = self._computed[name][1]
        return result


def _each_sample_once(whole_split: SelectionPart) -> PartSpec:
    return PartSpec(whole_split.store, whole_split.split.name)


class SinglePackDataset(SnapshotDataset, SampleOptions):
    """A dataset of one split of one pack.

    The docstring of `open_dataset` describes the arguments.

    A subclass may give `_choose_samples`, which checks its own arguments against the whole split
    and says how samples are drawn from it, and `_rank_arguments`.
    """

    def __init__(
        self,
        pack: str | os.PathLike[str],
        *,
        split: str | None = None,
        snapshot: int | str | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        map: Transform | None = None,
        fields: Sequence[str] | None = None,
        as_dict: bool = False,
        decode: PerField = "auto",
        mode: PerField = None,
        exif: bool = True,
        sample_rate: int | None = None,
        on_error: str = "raise",
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        _choose_samples: Callable[[SelectionPart], PartSpec] = _each_sample_once,
        _rank_arguments: RankArguments = (0, 1),
        **unknown: Any,
    ) -> None:
        if unknown:
            _refuse_argument(next(iter(unknown)), type(self))
        SampleOptions.__init__(
            self,
            transform=transform,
            target_transform=target_transform,
            map=map,
            fields=fields,
            as_dict=as_dict,
            decode=decode,
            mode=mode,
            exif=exif,
            on_error=on_error,
            sample_rate=sample_rate,
        )
        self._computed = {}
        store = open_store(pack, storage_options, _cache_settings(cache_dir, cache_size))
        history = History(store)
        resolved = history.resolve(snapshot)
        derived = derived_among(fields, resolved)
        if snapshot in (None, "latest"):
            resolved = latest_readable(history, derived)
        whole_split = SelectionPart(store, resolved, split, derived)
        self._batch_maker(Selection([whole_split]))  # wrong options fail here, not in a worker
        try:
            shards = whole_split.split.shards
            columns = [c.shard for shard in shards for c in shard.columns if c.name in derived]
            require_complete(store, [*shards, *columns])
        except DamagedPack as error:
            if on_error == "raise":
                raise
            log.warning("%s", error)
        spec = replace(_choose_samples(whole_split), derived=derived)
        part = spec.select(whole_split.snapshot) if spec.sampling else whole_split
        self._shared_snapshot = SharedSnapshot(
            SelectionSpec((spec,)), Selection([part]), _rank_arguments, requested=snapshot
        )

    def __repr__(self) -> str:
        part = self._part
        facts = [repr(part.store.given)]
        if part.split.name:
            facts.append(f"split={part.split.name!r}")
        facts.append(f"snapshot {part.snapshot.number}")
        if self._part_spec.sampling:
            facts.append(self._part_spec.sampling)
        facts.append(f"{part.total:,} samples")
        return f"<{type(self).__name__} {', '.join(facts)}>"

    @property
    def snapshot(self) -> int:
        """The number of the snapshot that the next loop over the dataset reads."""
        return self._part.snapshot.number

    def subset(
        self,
        *,
        classes: Iterable[str | int] | str | int | None = None,
        where: Where | None = None,
        paths: Iterable[str | os.PathLike[str]] | None = None,
        fraction: float | None = None,
        seed: int = 0,
        invert: bool = False,
    ) -> Self:
        """Return a new dataset of the samples that meet every condition.

        Only the index is read, and class ids stay as they are. Subsets can be chained, and an empty
        one is an error. See docs/guide/sampling.md.

        Args:
            classes: The names or ids of the classes to keep.
            where: A dict of metadata columns and the values to keep, or a function that says
                whether to keep a sample. It gets a dict of `path`, `key`, `label` and the metadata,
                and must give the same answers on every rank.
            paths: The source paths of the samples to keep. An unknown path is an error.
            fraction: The part to keep of those that meet the other conditions, from 0 to 1. A hash
                of the path chooses them, so a smaller fraction lies within a larger one.
            seed: The seed of that hash.
            invert: Whether to keep all the other samples instead.
        """
        shared, part = self._shared_snapshot, self._part
        whole_split = SelectionPart(part.store, part.snapshot, part.split.name)
        subset = Subset(whole_split, classes, where, paths, fraction, seed, invert)
        spec = replace(self._part_spec, subsets=(*self._part_spec.subsets, subset))
        selection = Selection([spec.select(part.snapshot)])
        dataset = copy.copy(self)
        dataset._shared_snapshot = SharedSnapshot(
            SelectionSpec((spec,)), selection, shared.rank_arguments, agreed=shared.agreed
        )
        if shared.passes.epoch is not None:
            dataset._shared_snapshot.set_epoch(shared.passes.epoch)
        return dataset

    @property
    def _part(self) -> SelectionPart:
        return self._shared_snapshot.selection.parts[0]

    @property
    def _part_spec(self) -> PartSpec:
        return self._shared_snapshot.spec.parts[0]

    def _batch_maker(self, selection: Selection) -> BatchMaker:
        return BatchMaker(selection, [self])


def _refuse_argument(name: str, dataset_type: type) -> NoReturn:
    """Raise the error for an unknown argument, with a guess at what was meant."""
    known = [
        parameter.name
        for cls in (SinglePackDataset, dataset_type)
        for parameter in signature(cls).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD and not parameter.name.startswith("_")
    ]
    hint = ""
    if name in _LOADER_ARGUMENTS:
        hint = " Give it to readers.Loader."
    elif name == "train":  # as torchvision's datasets have it
        hint = " Name a split with split=."
    elif similar := get_close_matches(name, known, 1):
        hint = f" Did you mean {similar[0]}=?"
    raise TypeError(f"A dataset has no argument {name}=.{hint}")


def _cache_settings(
    folder: str | os.PathLike[str] | None, size: int | str | None
) -> CacheSettings | None:
    if folder is None and size is None:
        return None
    absolute = None if folder is None else os.path.abspath(os.path.expanduser(folder))
    return CacheSettings(absolute, None if size is None else parse_size(size))
