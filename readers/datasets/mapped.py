"""A pack by index, for torch's samplers."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from torch.utils.data import Dataset

from packer.base.errors import BadSample, UsageError
from packer.pack.index import Rows
from readers.batches.assemble import SKIPPED, Assembler, SampleOptions
from readers.batches.decoders import Transform
from readers.datasets.reader import Reader
from readers.selection import labels
from readers.selection.view import Supply, View

T = TypeVar("T")

_RECIPE = {field.name for field in fields(SampleOptions)}
_STREAMING = (
    *("shuffle", "seed", "rank", "world_size"),
    *("balance", "class_weights", "sample_weights", "epoch_size"),
)


class MapDataset(Reader, Dataset[Any]):
    """A drop-in for `ImageFolder`: the same index order, PIL images, and no split by rank.

    `options` are those of `open_dataset` that say what to read and what a sample looks like.
    """

    def __init__(
        self,
        pack: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        **options: Any,
    ) -> None:
        if misplaced := [name for name in options if name in _STREAMING]:
            raise UsageError(
                f"MapDataset leaves the order to a sampler, so {misplaced[0]}= cannot apply. Use "
                "torch's samplers or readers.StratifiedBatchSampler, or stream with open_dataset."
            )
        Reader.__init__(
            self, pack, transform=transform, target_transform=target_transform, **options
        )
        self.root = pack
        self._order(self._view)  # here, so that forked workers share it

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _RECIPE:
            vars(self).get("_listed", {}).pop("assembler", None)

    def __getstate__(self) -> dict[str, Any]:
        self._order(self._view)  # once, instead of in every worker
        return {**vars(self), "_listed": {"order": self._listed["order"]}}

    def __copy__(self) -> MapDataset:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _listed={})
        return twin

    def __len__(self) -> int:
        return len(self._order(self._current()))

    def __getitem__(self, index: int) -> Any:
        return self._read([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """With `on_error="skip"`, bad samples are left out, as long as one remains."""
        kind, base = type(self), MapDataset
        # A batched read would bypass a subclass's `__getitem__`.
        if kind.__getitem__ is not base.__getitem__ and kind.__getitems__ is base.__getitems__:
            return [self[index] for index in indices]
        return self._read(indices)

    def _read(self, indices: Sequence[int]) -> list[Any]:
        view, places = self._current(), np.asarray(indices)
        order = self._order(view)
        if not len(places):
            return []
        try:
            if places.dtype == bool or places.ndim != 1:
                raise IndexError
            rows = view.locate(order[places].astype(np.int64))
        except IndexError:
            raise IndexError(
                f"An index of this dataset is a whole number below {len(order):,}, but it was "
                f"asked for {np.array2string(places, separator=', ', threshold=8)}."
            ) from None
        assembler = self._kept("assembler", view, self._assembler)
        samples = [sample for sample in assembler.samples(rows) if sample is not SKIPPED]
        if not samples:
            raise BadSample(
                f'Cannot read {assembler.name(rows[:1])}, and on_error="skip" has no other sample '
                f"to give in this call. Run `packer verify` on {view.name}, or leave it out with "
                "subset(paths=[...], invert=True)."
            )
        return samples

    @property
    def paths(self) -> list[str]:
        """Each sample's path, relative to the source."""
        return self._kept("paths", self._view, lambda view: self._column(view, view.paths))

    @property
    def targets(self) -> list[Any]:
        """Each sample's label, or None for each if there are none."""
        return self._kept("targets", self._view, lambda v: self._column(v, labels.reader(v).labels))

    @property
    def samples(self) -> list[tuple[str, Any]]:
        return self._kept("samples", self._view, lambda _: list(zip(self.paths, self.targets)))

    imgs = samples

    def _current(self) -> View:
        """A persistent worker follows a `refresh`, as the sampler's indices do."""
        self._anchor.settle()
        return self._anchor.view_of(self._anchor.passes.current_snapshot()).views()[0]

    def _order(self, view: View) -> np.ndarray:
        return self._kept("order", view, _folder_order)

    def _kept(self, name: str, view: View, make: Callable[[View], T]) -> T:
        if name not in self._listed or self._listed[name][0] != view.key:
            self._listed[name] = view.key, make(view)
        kept: T = self._listed[name][1]
        return kept

    def _column(self, view: View, read: Callable[[Rows], list[Any]]) -> list[Any]:
        values = [value for rows in view.scan() for value in read(rows)]
        return [values[i] for i in self._order(view).tolist()]

    def _assembler(self, view: Supply) -> Assembler:
        (single,), recipe = view.views(), copy.copy(self)
        if self.decode in (None, "auto") or isinstance(self.decode, Mapping):
            given = self.decode if isinstance(self.decode, Mapping) else {}
            images = {field.name: "pil" for field in single.fields if field.kind == "image"}
            recipe.decode = images | {name: how for name, how in given.items() if how != "auto"}
        return Assembler(single, recipe)


def _folder_order(view: View) -> np.ndarray:
    """As `ImageFolder` lists files: class folder by class folder, then by folder, then by name."""
    paths = [path for rows in view.scan() for path in view.paths(rows)]
    keys = ["\0".join(path.rpartition("/")[::2]) for path in paths]
    if view.label_type == "class":
        names = [view.classes[i] for i in view.class_ids("MapDataset").tolist()]
        if all(f"/{name}/" in f"/{path}" for name, path in zip(names, paths)):
            keys = [f"{name}\0{key}" for name, key in zip(names, keys)]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.min_scalar_type(len(keys)))
