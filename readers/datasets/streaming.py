"""What every iterable dataset does, whether it reads one pack or a mix."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from packer.base.errors import UsageError
from packer.pack.index import Rows
from readers.batches.cursor import Maker
from readers.datasets.reader import Anchored
from readers.datasets.stream import Stream
from readers.order.shares import Deal, Pass, Share, Stage
from readers.selection.view import Supply


class Streaming(Anchored, IterableDataset[Any]):
    shuffle: bool
    seed: int

    def __iter__(self) -> Iterator[Any]:
        return Stream(self)

    def __len__(self) -> int:
        """This rank's samples."""
        rank, ranks = self._anchor.place()
        return Deal(self.total, Stage(ranks, 1, False), self.shuffle).size(rank)

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("This dataset streams. For access by index, use readers.MapDataset.")

    @property
    def total(self) -> int:
        """The samples of all ranks in one epoch."""
        return self._anchor.view.total

    @property
    def paths(self) -> list[str]:
        """This rank's source paths, in the order of an unshuffled `Loader`."""
        return self._list("paths", lambda view: view.paths)

    @property
    def targets(self) -> list[Any]:
        """The labels that go with `paths`, or None for each if there are none."""
        return self._list("targets", lambda view: self._assembler(view).labels)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass still has a new one."""
        self._anchor.set_epoch(operator.index(epoch))

    def batched(self, batch_size: int, drop_last: bool = False) -> IterableDataset[Any]:
        """The same samples as whole batches, for `DataLoader(..., batch_size=None)`."""
        return _Batched(self, batch_size, drop_last)

    def _assembler(self, view: Supply) -> Maker:
        raise NotImplementedError

    def _list(
        self, name: str, reader: Callable[[Supply], Callable[[Rows], list[Any]]]
    ) -> list[Any]:
        """Kept, because loops index these lists through the property."""
        view, (rank, ranks) = self._anchor.view, self._anchor.place()
        epoch = (self._anchor.passes.epoch or 0) if view.draw else 0
        key = view.id, rank, ranks, self.seed, epoch
        if name not in self._listed or self._listed[name][0] != key:
            share = Share(view, Pass(False, self.seed, epoch, 0, (Stage(ranks, 1, False),), rank))
            column, values = reader(view), []
            for start in range(0, share.size, 65536):
                values += column(view.locate(share.samples(start, min(start + 65536, share.size))))
            self._listed[name] = key, values
        listed: list[Any] = self._listed[name][1]
        return listed


class _Batched(IterableDataset[Any]):
    def __init__(self, dataset: Streaming, batch_size: int, drop_last: bool) -> None:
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
