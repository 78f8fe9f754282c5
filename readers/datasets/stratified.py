"""`StratifiedBatchSampler`: puts every class into every batch of a map-style dataset."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Sampler, Subset

from packer.base.errors import UsageError
from packer.sources.objects.datasets import class_names
from readers.order.grouping import ClassArranger
from readers.order.shares import Partition, Share, Stage
from readers.order.shuffle import Order, Stored, derive, noise
from readers.selection.arguments import checked_batch_size
from readers.selection.grouping import Grouping, MinPerClass, checked_min_per_class
from readers.selection.part import digest_of
from readers.sync import frameworks, ranks, state
from readers.sync.progress import PassPlan, Position, Progress


class StratifiedBatchSampler(Sampler[list[int]]):
    """A `batch_sampler` for torch's `DataLoader` that puts every class into every batch.

    It divides each epoch among the ranks, so it needs no `DistributedSampler`. Where a class has
    too few samples, they come again in place of some from larger classes. For a streaming dataset,
    use `Loader(min_per_class=...)`. See docs/guide/sampling.md.

    Args:
        labels: Each sample's class: a list, a dataset with `targets`, or a `Subset` or
            `ConcatDataset` of such datasets.
        batch_size: The number of samples in a batch, on each rank.
        min_per_class: The fewest samples of a class in a batch: one number for every class that has
            samples, or a dict by class.
        shuffle: Whether each epoch has a new random order.
        drop_last: Whether to leave out the samples that do not fill a last batch on every rank.
        seed: The seed of the order. It must be the same on all ranks.
        rank: This process's rank. The default comes from `torch.distributed`, or else from `RANK`.
        world_size: The number of ranks, found in the same way.
    """

    def __init__(
        self,
        labels: Any,
        batch_size: int,
        min_per_class: MinPerClass = 1,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.batch_size = checked_batch_size(batch_size)
        self.drop_last = bool(drop_last)
        self.shuffle = bool(shuffle)
        self.seed = operator.index(seed)
        self._rank_arguments = rank, world_size
        self._class_ids, self._classes = _class_ids(labels)
        self._min_per_class = checked_min_per_class(min_per_class, self._classes)
        self._identity = state.DataIdentity(
            sampling=Grouping(min_per_class=self._min_per_class).sampling,
            digest=digest_of(self._class_ids),
        )
        self._progress = Progress(epoch=0)
        self._plan_pass(Position(epoch=0))  # an impossible request should fail here

    def __len__(self) -> int:
        rank, stage = self._rank_and_stage()
        return Partition(len(self._class_ids), stage, self.shuffle).steps(rank)

    def __iter__(self) -> Iterator[list[int]]:
        return self._progress.run_pass(self._plan_pass)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which decides the order of the next loop.

        Without this call, each loop still has a new order.

        Args:
            epoch: The epoch's number, which must be the same on all ranks.
        """
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, as plain data.

        That counts batches which workers still hold. So with workers, save it through torchdata's
        `StatefulDataLoader`.
        """
        position = self._progress.position
        return state.dump(state.LoaderState.at(position, self._identity, self.shuffle, self.seed))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop give exactly the batches that the saved one had not.

        Args:
            state_dict: A result of `state_dict`, from a sampler with the same labels and minimums.
        """
        saved = state.load(state_dict, state.LoaderState, self._identity, self.shuffle)
        state.require_digest(saved, self._identity.digest)
        self.seed = saved.seed
        self._progress.restore(saved.position())

    def _rank_and_stage(self) -> tuple[int, Stage]:
        rank, world_size = ranks.find(*self._rank_arguments, None)
        frameworks.refuse_second_split(world_size)
        if len(self._class_ids) < world_size:
            raise UsageError(f"{len(self._class_ids)} samples are too few for {world_size} ranks.")
        return rank, Stage(world_size, self.batch_size, self.drop_last)

    def _plan_pass(self, start: Position) -> PassPlan:
        this_pass, first_step = start.continued(self.shuffle, self.seed, *self._rank_and_stage())
        arranger = None
        if self._min_per_class:
            arranger = ClassArranger(self._class_ids, self._classes, self._min_per_class, this_pass)
        share = Share(_AllIndices(len(self._class_ids)), this_pass, arranger)
        steps = range(first_step, share.steps)
        return PassPlan(this_pass, steps, (_indices_of_step(share, step) for step in steps))


def _indices_of_step(share: Share, step: int) -> list[int]:
    indices: list[int] = share.samples(*share.span(step)).tolist()
    extras = share.extras(step)
    return indices if extras is None else indices + extras.tolist()


class _AllIndices:
    """The `Population` of a sampler. It has no blocks to keep together, so it is one window."""

    def __init__(self, total: int) -> None:
        self.total = self.window = total

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        if not shuffle:
            return Stored()
        return noise(derive(seed, epoch, turn), self.total).argsort()  # an array has `take`


def _class_ids(source: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each sample's class as an int64 id, and what the ids stand for."""
    values = _labels(source)
    names = list(class_names(source) or ())
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "biuU":
        raise UsageError(
            "StratifiedBatchSampler needs one class for each sample, as a whole number or a name, "
            f"but got labels of shape {values.shape} and type {values.dtype}."
        )
    are_numbers = values.dtype.kind != "U"
    if are_numbers and values.min() >= 0 and values.max() < len(names):
        return values.astype(np.int64), names
    distinct, ids = np.unique(values, return_inverse=True)
    return ids.astype(np.int64), distinct.tolist()


def _labels(source: Any) -> np.ndarray:
    """Return the labels of a list or a dataset, looking through torch's wrappers of datasets."""
    if isinstance(source, IterableDataset):
        raise UsageError(
            "A sampler needs a dataset with indices. Use readers.MapDataset, or stream with "
            "readers.Loader(dataset, min_per_class=...)."
        )
    if isinstance(source, Subset):
        return _labels(source.dataset).take(np.asarray(source.indices), axis=0)
    if isinstance(source, ConcatDataset):
        return np.concatenate([_labels(part) for part in source.datasets])
    if hasattr(source, "targets"):
        return _as_array(source.targets)
    if isinstance(source, Dataset):
        raise UsageError(f"This {type(source).__name__} has no `targets`. Give a list of labels.")
    return _as_array(source)


def _as_array(labels: Any) -> np.ndarray:
    try:
        return np.asarray(labels)
    except ValueError:  # lists of several lengths, which the caller refuses by their type
        return np.asarray(labels, object)
