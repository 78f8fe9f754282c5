"""What a `Loader`'s workers do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset, Sampler, get_worker_info

from readers.batches.assemble import Batch
from readers.batches.cursor import Cursor, Maker
from readers.loading.handoff import Handoff
from readers.order.grouping import Grouping
from readers.order.shares import Pass

if TYPE_CHECKING:
    from readers.datasets.streaming import Streaming

Task = tuple[str, Pass, int]  # snapshot, pass, step


class StepSampler(Sampler[Task]):
    """A task says everything about its batch, so workers keep no position of their own."""

    todo: tuple[str, Pass, range]

    def __iter__(self) -> Iterator[Task]:
        snapshot, walk, steps = self.todo
        return ((snapshot, walk, step) for step in steps)


class BatchWorker(Dataset[Any]):
    """In a worker, `get_worker_info().dataset` is this, so it passes attributes through."""

    _dataset: Streaming
    _collate: Callable[[list[Any]], Any] | None
    _grouping: Grouping
    _finish: bool
    _handoff: Handoff
    _open: dict[tuple[str, Pass], tuple[Cursor, Maker]]

    def __init__(
        self,
        dataset: Streaming,
        collate: Callable[[list[Any]], Any] | None,
        grouping: Grouping,
        finish: bool,
    ) -> None:
        vars(self).update(_dataset=dataset, _collate=collate, _grouping=grouping, _finish=finish)
        vars(self).update(_open={}, _handoff=Handoff())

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
            assembler = self._dataset._assembler(view)
            arranger = self._grouping.arranger(view, assembler.fields, walk)
            self._open.clear()
            self._open[snapshot, walk] = Cursor(view, walk, assembler, arranger), assembler
        cursor, assembler = self._open[snapshot, walk]
        batch = cursor.batch(step, self._collate)
        if batch and self._finish:
            batch = Batch(assembler.finish(batch))
        return (
            Batch(self._handoff.wrap(batch.data), batch.unfinished)
            if batch and get_worker_info()
            else batch
        )


def unchanged(batch: Any) -> Any:
    return batch
