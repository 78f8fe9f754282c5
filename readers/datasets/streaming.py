"""`StreamingDataset`: what every iterable dataset with an index does, for one pack or a mix."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from readers.datasets.base import SnapshotDataset
from readers.datasets.iterator import WorkerIterator
from readers.order.shares import Partition, Pass, Share, Stage
from readers.selection.arguments import checked_batch_size
from readers.selection.rows import SelectedRows
from readers.selection.selection import Selection
from readers.sync import frameworks

_LIST_SAMPLES = 65536  # located at a time, for `paths` and `targets`


class StreamingDataset(SnapshotDataset, IterableDataset[Any]):
    """An iterable dataset that splits each epoch across ranks and DataLoader workers."""

    shuffle: bool
    seed: int

    def __iter__(self) -> Iterator[Any]:
        return WorkerIterator(self)

    def __len__(self) -> int:
        """Return the number of this rank's samples in one epoch."""
        rank, world_size = self._shared_snapshot.rank_and_world_size()
        return Partition(self.total, Stage(world_size, 1, False), self.shuffle).size(rank)

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("This dataset streams. For access by index, use readers.MapDataset.")

    @property
    def total(self) -> int:
        """The number of samples of all ranks in one epoch."""
        return self._shared_snapshot.selection.total

    @property
    def paths(self) -> list[str]:
        """This rank's source paths, in the order of an unshuffled `Loader`."""
        return self._column_of_share("paths", Selection.paths)

    @property
    def targets(self) -> list[Any]:
        """The labels that go with `paths`, or None for each if there are none."""
        return self._column_of_share("targets", Selection.labels)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which decides the order of the next loop.

        Without this call, each loop still has a new order.

        Args:
            epoch: The epoch's number, which must be the same on all ranks.
        """
        # Accelerate calls this on every rank, even if only one of them goes on to read.
        frameworks.refuse_lossy_wrapper(self._shared_snapshot)
        self._shared_snapshot.set_epoch(operator.index(epoch))

    def batched(self, batch_size: int, drop_last: bool = False) -> IterableDataset[Any]:
        """Return a dataset of whole batches, for `DataLoader(..., batch_size=None)`.

        Args:
            batch_size: The number of samples in a batch.
            drop_last: Whether to leave out the samples that do not fill a last batch.
        """
        return _Batched(self, batch_size, drop_last)

    def _column_of_share(
        self, name: str, read: Callable[[Selection, SelectedRows], list[Any]]
    ) -> list[Any]:
        """Return a value for each of this rank's samples, in an unshuffled pass."""
        shared = self._shared_snapshot
        selection = shared.selection
        rank, world_size = shared.rank_and_world_size()
        # Only a weighted order has other samples in each epoch.
        epoch = (shared.passes.epoch or 0) if selection.weighted_order else 0

        def compute() -> list[Any]:
            stages = (Stage(world_size, 1, False),)
            share = Share(selection, Pass(False, self.seed, epoch, 0, stages, rank))
            values = []
            for start in range(0, share.size, _LIST_SAMPLES):
                ids = share.samples(start, min(start + _LIST_SAMPLES, share.size))
                values += read(selection, selection.locate(ids))
            return values

        # It is kept, because loops index these lists through the property.
        return self._compute_once(name, (selection.id, rank, world_size, self.seed, epoch), compute)


class _Batched(IterableDataset[Any]):
    """What `StreamingDataset.batched` returns."""

    def __init__(self, dataset: StreamingDataset, batch_size: int, drop_last: bool) -> None:
        self.dataset = dataset
        self._batch_size = checked_batch_size(batch_size)
        self._drop_last = bool(drop_last)

    def __iter__(self) -> Iterator[Any]:
        return WorkerIterator(self.dataset, self._batch_size, self._drop_last)

    def __len__(self) -> int:
        rank, world_size = self.dataset._shared_snapshot.rank_and_world_size()
        stage = Stage(world_size, self._batch_size, self._drop_last)
        return Partition(self.dataset.total, stage, self.dataset.shuffle).steps(rank)

    def set_epoch(self, epoch: int) -> None:
        self.dataset.set_epoch(epoch)
