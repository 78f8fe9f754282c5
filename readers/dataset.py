"""The iterable datasets. One class reads all formats, since an index says where the bytes lie."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from torch.utils.data import IterableDataset

from packer.errors import UsageError
from packer.history import History
from packer.index import LABEL
from packer.shards import Rows
from packer.sources import text
from packer.store import Store
from readers.anchor import Anchor
from readers.assemble import Assembler, Recipe
from readers.decoders import PerField, Transform
from readers.order import Deal, Pass, Share, Stage
from readers.stream import Stream


class PackDataset(Recipe, IterableDataset[Any]):
    """Each sample of a pack once per pass, split across ranks and DataLoader workers.

    docs/reading.md describes the arguments.
    """

    format: ClassVar[str]

    def __init__(
        self,
        pack: str | os.PathLike[str],
        *,
        split: str | None = None,
        snapshot: int | str | None = None,
        shuffle: bool = False,
        seed: int = 0,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        map: Transform | None = None,
        fields: Sequence[str] | None = None,
        as_dict: bool = False,
        decode: PerField = "auto",
        mode: PerField = None,
        exif: bool = True,
        on_error: str = "raise",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        Recipe.__init__(
            self, transform, target_transform, map, fields, as_dict, decode, mode, exif, on_error
        )
        self.shuffle, self.seed = bool(shuffle), operator.index(seed)
        self._anchor = Anchor(Store(pack), split, snapshot, rank, world_size)
        self._listed: dict[str, tuple[object, list[Any]]] = {}
        view = self._anchor.view
        if (found := view.snapshot.content.format) != self.format:
            raise UsageError(
                f"{view.store.name} is in the {found} format, which {type(self).__name__} does "
                "not read. readers.open_dataset opens any format."
            )
        Assembler(view, self)  # wrong arguments should fail here, not in a worker

    def __repr__(self) -> str:
        view = self._anchor.view
        split = f", split={view.split.name!r}" if view.split.name else ""
        return (
            f"<{type(self).__name__} {view.store.given!r}{split}, "
            f"snapshot {view.snapshot.number}, {view.total:,} samples>"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listed": {}}

    def __iter__(self) -> Iterator[Any]:
        return Stream(self)

    def __len__(self) -> int:
        """This rank's samples."""
        rank, ranks = self._anchor.place()
        return Deal(self.total, Stage(ranks, 1, False), self.shuffle).size(rank)

    @property
    def total(self) -> int:
        """The samples of all ranks."""
        return self._anchor.view.total

    @property
    def snapshot(self) -> int:
        return self._anchor.view.snapshot.number

    @property
    def classes(self) -> list[str]:
        return list(self._anchor.view.classes)

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.classes)}

    @property
    def paths(self) -> list[str]:
        """This rank's source paths, in the order of an unshuffled `Loader`."""
        shards = self._anchor.view.shards
        return self._list("paths", lambda rows: map(text, shards.paths(rows)))

    @property
    def targets(self) -> list[Any]:
        """The labels that go with `paths`, or None for each if there are none."""
        if not self._anchor.view.split.labelled:
            return self._list("targets", lambda rows: [None] * len(rows))
        return self._list("targets", lambda rows: rows.table[:, LABEL].tolist())

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass still has a new one."""
        self._anchor.set_epoch(operator.index(epoch))

    def refresh(self) -> bool:
        """Move later passes to the latest snapshot, and say whether its samples differ.

        Call it on every rank.
        """
        return self._anchor.refresh()

    def batched(self, batch_size: int, drop_last: bool = False) -> IterableDataset[Any]:
        """The same samples as whole batches, for `DataLoader(..., batch_size=None)`."""
        return _Batched(self, batch_size, drop_last)

    def _list(self, name: str, column: Any) -> list[Any]:
        """Kept, because loops index these lists through the property."""
        view, (rank, ranks) = self._anchor.view, self._anchor.place()
        key = view.snapshot.id, rank, ranks
        if name not in self._listed or self._listed[name][0] != key:
            share = Share(view, Pass(False, self.seed, 0, 0, (Stage(ranks, 1, False),), rank))
            values: list[Any] = []
            for start in range(0, share.size, 65536):
                rows: Rows = view.shards.locate(
                    share.samples(start, min(start + 65536, share.size))
                )
                values += column(rows)
            self._listed[name] = key, values
        return self._listed[name][1]


class WdsDataset(PackDataset):
    """A pack of WebDataset tar shards."""

    format = "wds"


class LmdbDataset(PackDataset):
    """A pack of LMDB shards."""

    format = "lmdb"


class Hdf5Dataset(PackDataset):
    """A pack of HDF5 shards."""

    format = "hdf5"


def open_dataset(pack: str | os.PathLike[str], **arguments: Any) -> PackDataset:
    """Open a pack of any format. It takes the arguments of `WdsDataset`."""
    found = History(Store(pack)).resolve(arguments.get("snapshot")).content.format
    for kind in (WdsDataset, LmdbDataset, Hdf5Dataset):
        if kind.format == found:
            return kind(pack, **arguments)
    raise UsageError(f"{pack} is in the unknown format {found!r}. Upgrade packer.")


class _Batched(IterableDataset[Any]):
    def __init__(self, dataset: PackDataset, batch_size: int, drop_last: bool) -> None:
        if operator.index(batch_size) < 1:
            raise UsageError(f"batch_size={batch_size} must be at least 1.")
        self.dataset, self._batch_size, self._drop_last = dataset, int(batch_size), bool(drop_last)

    def __iter__(self) -> Iterator[Any]:
        return Stream(self.dataset, self._batch_size, self._drop_last)

    def __len__(self) -> int:
        rank, ranks = self.dataset._anchor.place()
        stage = Stage(ranks, self._batch_size, self._drop_last)
        return Deal(self.dataset.total, stage, self.dataset.shuffle).steps(rank)

    def set_epoch(self, epoch: int) -> None:
        self.dataset.set_epoch(epoch)
