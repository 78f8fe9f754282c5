"""A batch sampler for map-style datasets that puts every class in every batch."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Sampler, Subset

from packer.base.errors import UsageError
from packer.sources.objects import class_names
from readers.order.grouping import ByClass, Grouping, Minimum, checked_minimum
from readers.order.shares import Deal, Pass, Share, Stage
from readers.order.shuffle import Order, Stored, derive, noise
from readers.selection.view import digest_of
from readers.sync import ranks, state
from readers.sync.progress import Position, Progress


class StratifiedBatchSampler(Sampler[list[int]]):
    """Batches of indices with at least `min_per_class` of each class, for `batch_sampler=`.

    `labels` is a list of them, or a dataset with `targets`. Ranks, epochs and saved states work
    as in `Loader`. docs/sampling.md has the details.
    """

    def __init__(
        self,
        labels: Any,
        batch_size: int,
        min_per_class: Minimum = 1,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if operator.index(batch_size) < 1:
            raise UsageError(f"batch_size={batch_size} must be at least 1.")
        self.batch_size, self.drop_last = operator.index(batch_size), bool(drop_last)
        self.shuffle, self.seed = bool(shuffle), operator.index(seed)
        self._given = rank, world_size
        self._ids, self._classes = _class_ids(labels)
        self._minimum = checked_minimum(min_per_class, self._classes)
        self._identity: dict[str, Any] = {
            "snapshot": "",
            "split": "",
            "sampling": Grouping(minimum=self._minimum).words,
            "digest": digest_of(self._ids),
        }
        self._progress = Progress(0)
        rank, layout = self._layout()
        self._share(Pass(self.shuffle, self.seed, 0, 0, (layout,), rank))

    def __len__(self) -> int:
        rank, layout = self._layout()
        return Deal(len(self._ids), layout, self.shuffle).steps(rank)

    def __iter__(self) -> Iterator[list[int]]:
        with self._progress.running() as run:
            if (start := run.start).done:
                return
            rank, layout = self._layout()
            stages, first = start.continued(layout)
            share = self._share(
                Pass(self.shuffle, self.seed, start.epoch, start.turn, stages, rank)
            )
            for step in range(first, share.steps):
                batch, extras = share.samples(*share.span(step)).tolist(), share.extras(step)
                self._progress.advance(run, start.after(stages, step, share.steps))
                yield batch if extras is None else batch + extras.tolist()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass still has a new one."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, which workers may not have delivered."""
        at = self._progress.position
        order: dict[str, Any] = {"shuffle": self.shuffle, "seed": self.seed, "epoch": at.epoch}
        return state.dump(
            state.LoaderState(
                **self._identity, **order, turn=at.turn, stages=at.stages, done=at.done
            )
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        sampling = self._identity["sampling"]
        saved = state.parse(state_dict, state.LoaderState, "", self.shuffle, sampling)
        state.require_digest(saved, self._identity["digest"])
        self.seed, stages = saved.seed, tuple(Stage(*stage) for stage in saved.stages)
        self._progress.restore(Position(saved.epoch, saved.turn, stages, None, saved.done))

    def _layout(self) -> tuple[int, Stage]:
        rank, world_size = ranks.find(*self._given, None)
        if len(self._ids) < world_size:
            raise UsageError(f"{len(self._ids)} samples are too few for {world_size} ranks.")
        return rank, Stage(world_size, self.batch_size, self.drop_last)

    def _share(self, walk: Pass) -> Share:
        arranger = ByClass(self._ids, self._classes, self._minimum, walk) if self._minimum else None
        return Share(_Indices(len(self._ids)), walk, arranger)


class _Indices:
    """Indices have no blocks worth keeping together, so they are shuffled as a whole."""

    def __init__(self, total: int) -> None:
        self.total = self.window = total

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        return noise(derive(seed, epoch, turn), self.total).argsort() if shuffle else Stored()


def _class_ids(source: Any) -> tuple[np.ndarray, list[Any]]:
    """Each sample's class as an id, and what the ids stand for."""
    values, names = _labels(source), list(class_names(source) or ())
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "biuU":
        raise UsageError(
            "StratifiedBatchSampler needs one class for each sample, as a whole number or a name, "
            f"but got labels of shape {values.shape} and type {values.dtype}."
        )
    if values.dtype.kind != "U" and values.min() >= 0 and values.max() < len(names):
        return values.astype(np.int64), names
    distinct, ids = np.unique(values, return_inverse=True)
    return ids.astype(np.int64), distinct.tolist()


def _labels(source: Any) -> np.ndarray:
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
        return _array(source.targets)
    if isinstance(source, Dataset):
        raise UsageError(f"This {type(source).__name__} has no `targets`. Give a list of labels.")
    return _array(source)


def _array(labels: Any) -> np.ndarray:
    try:
        return np.asarray(labels)
    except ValueError:  # lists of several lengths, which the caller refuses by their type
        return np.asarray(labels, object)
