"""What a `Loader`'s workers do, and how their batches get back cheaply."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler, get_worker_info

from readers.assemble import Assembler, Batch
from readers.cursor import Cursor
from readers.order import Pass

if TYPE_CHECKING:
    from readers.dataset import PackDataset

# Sharing memory costs a new segment and a handshake, which only pays above this many bytes.
_WORTH_SHARING = 1 << 20

Task = tuple[int, Pass, int]  # snapshot, pass, step


class Tasks(Sampler[Task]):
    """A task says everything about its batch, so workers keep no position of their own."""

    todo: tuple[int, Pass, range]

    def __iter__(self) -> Iterator[Task]:
        snapshot, walk, steps = self.todo
        return ((snapshot, walk, step) for step in steps)


class Work(Dataset[Any]):
    """In a worker, `get_worker_info().dataset` is this, so it passes attributes through."""

    _dataset: PackDataset
    _collate: Callable[[list[Any]], Any] | None
    _finish: bool
    _open: dict[tuple[int, Pass], tuple[Cursor, Assembler]]

    def __init__(
        self, dataset: PackDataset, collate: Callable[[list[Any]], Any] | None, finish: bool
    ) -> None:
        vars(self).update(_dataset=dataset, _collate=collate, _finish=finish, _open={})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __getitem__(self, task: Task) -> Batch | None:
        snapshot, walk, step = task
        if (snapshot, walk) not in self._open:
            view = self._dataset._anchor.view_of(snapshot)
            assembler = Assembler(view, self._dataset)
            self._open.clear()
            self._open[snapshot, walk] = Cursor(view, walk, assembler), assembler
        cursor, assembler = self._open[snapshot, walk]
        batch = cursor.batch(step, self._collate)
        if batch and self._finish:
            batch = Batch(assembler.finish(batch))
        return (
            Batch(_packed(batch.data), batch.unfinished) if batch and get_worker_info() else batch
        )


def unchanged(batch: Any) -> Any:
    return batch


class _Parcel:
    """Unpickles as `function(*arguments)`, so that the receiver never sees the wrapping."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._recipe = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _packed(value: Any) -> Any:
    kind = type(value)
    if kind is torch.Tensor and value.nbytes < _WORTH_SHARING and not value.is_shared():
        try:
            return _Parcel(_tensor, value.numpy())
        except (TypeError, RuntimeError):  # numpy has no such tensor
            return value
    if kind is dict:
        return {name: _packed(item) for name, item in value.items()}
    if kind not in (list, tuple) or not value or type(value[0]) is str:
        return value
    if kind is tuple or set(map(type, value)) != {bytes}:
        return kind(map(_packed, value))
    bounds = [0, *accumulate(map(len, value))]
    if bounds[-1] < _WORTH_SHARING:
        return value
    shared = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(bounds[-1]))
    memory = shared.numpy().data
    for item, (start, end) in zip(value, pairwise(bounds)):
        memory[start:end] = item
    return _Parcel(_split, shared, bounds)


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def _split(shared: torch.Tensor, bounds: list[int]) -> list[bytes]:
    memory = shared.numpy().data
    return [memory[start:end].tobytes() for start, end in pairwise(bounds)]
