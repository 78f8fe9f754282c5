"""What iterable and map-style datasets of one pack have in common."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from inspect import signature
from typing import Any, Self

from packer.base.errors import DamagedPack
from packer.base.units import parse_size
from packer.pack.history import History
from packer.pack.reading.damage import require_complete
from packer.storage import CacheSettings, open_store
from readers.batches.assemble import Assembler, SampleOptions, log
from readers.batches.decoders import PerField, Transform
from readers.selection.origin import PackOrigin
from readers.selection.subset import Subset, Where
from readers.selection.view import Supply, View
from readers.sync.snapshot import SharedSnapshot

# From the whole split: how samples are chosen from it, and the `rank` and `world_size`.
Plan = Callable[[View], tuple[PackOrigin, tuple[int | None, int | None]]]


def _everything(whole: View) -> tuple[PackOrigin, tuple[int, int]]:
    return PackOrigin(whole.store, whole.split.name), (0, 1)


def _cache(folder: str | os.PathLike[str] | None, size: int | str | None) -> CacheSettings | None:
    if folder is None and size is None:
        return None
    place = None if folder is None else os.path.abspath(os.path.expanduser(folder))
    return CacheSettings(place, None if size is None else parse_size(size))


class Anchored:
    """A dataset's facts that follow from its snapshot."""

    _anchor: SharedSnapshot
    _listed: dict[str, tuple[object, Any]]  # what was worked out, and for which snapshot

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listed": {}}

    @property
    def classes(self) -> list[str]:
        return list(self._anchor.view.classes)

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.classes)}

    def refresh(self) -> bool:
        """Move later passes to the latest snapshot, and say whether its samples differ.

        Call it on every rank, between passes.
        """
        return self._anchor.refresh()


class Reader(Anchored, SampleOptions):
    """docs/reading.md describes the arguments."""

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
        _plan: Plan = _everything,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            known = {*signature(Reader).parameters, *signature(type(self)).parameters}
            close = "".join(f" Did you mean {n}=?" for n in get_close_matches(name, known, 1))
            if name in ("batch_size", "num_workers", "drop_last", "collate_fn"):
                close = " Give it to readers.Loader."
            raise TypeError(f"A dataset has no argument {name}=.{close}")
        self.transform, self.target_transform, self.map = transform, target_transform, map
        self.fields, self.as_dict, self.on_error = fields, as_dict, on_error
        self.decode, self.mode, self.exif, self.sample_rate = decode, mode, exif, sample_rate
        self._listed = {}
        store = open_store(pack, storage_options, _cache(cache_dir, cache_size))
        whole = View(store, History(store).resolve(snapshot), split)
        self._assembler(whole)  # wrong arguments should fail here, not in a worker
        try:
            require_complete(store, whole.split.shards)
        except DamagedPack as error:
            if on_error == "raise":
                raise
            log.warning("%s", error)
        origin, place = _plan(whole)
        view = origin.view(whole.snapshot) if origin.sampling else whole
        self._anchor = SharedSnapshot(origin, view, place, snapshot)

    def __repr__(self) -> str:
        view, sampling = self._view, self._origin.sampling
        split = f", split={view.split.name!r}" if view.split.name else ""
        return (
            f"<{type(self).__name__} {view.store.given!r}{split}, snapshot {view.snapshot.number}, "
            f"{sampling + ', ' if sampling else ''}{view.total:,} samples>"
        )

    @property
    def snapshot(self) -> int:
        return self._view.snapshot.number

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
        """A dataset of the samples that meet every condition, or with `invert` of the others.

        Only the index is read, and class ids stay as they are. See docs/sampling.md.
        """
        anchor, view = self._anchor, self._view
        whole = View(view.store, view.snapshot, view.split.name)
        subset = Subset(whole, classes, where, paths, fraction, seed, invert)
        origin = replace(self._origin, subsets=(*self._origin.subsets, subset))
        part = copy.copy(self)
        part._anchor = SharedSnapshot(
            origin, origin.view(view.snapshot), anchor.given, agreed=anchor.settled
        )
        if anchor.passes.epoch is not None:
            part._anchor.set_epoch(anchor.passes.epoch)
        return part

    @property
    def _view(self) -> View:
        return self._anchor.view.views()[0]

    @property
    def _origin(self) -> PackOrigin:
        assert isinstance(self._anchor.origin, PackOrigin)
        return self._anchor.origin

    def _assembler(self, view: Supply) -> Assembler:
        return Assembler(view.views()[0], self)
