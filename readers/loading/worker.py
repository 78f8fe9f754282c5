"""What a `Loader`'s workers do: make the batch of whichever step they are asked for.

Inside, a `Loader` runs a plain DataLoader whose sampler is a `StepSampler` and whose map-style
dataset is a `BatchWorker`. So torch manages the processes, and delivers the batches in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import Dataset, Sampler, get_worker_info

from readers.batches.collate import CollatedBatch
from readers.batches.cursor import Cursor
from readers.batches.maker import CollateFunction
from readers.datasets.streaming import StreamingDataset
from readers.loading.handoff import Handoff
from readers.order.shares import Pass
from readers.selection.grouping import Grouping

# A `Selection.key`, a pass and a step. That says everything about a batch, so workers keep no
# position of their own.
StepRequest = tuple[str, Pass, int]


class PassSteps(NamedTuple):
    """Some steps of one pass."""

    selection_key: str
    this_pass: Pass
    steps: range


class StepSampler(Sampler[StepRequest]):
    """Asks for each step of the `current` pass. It outlives the pass, as persistent workers do."""

    current: PassSteps

    def __iter__(self) -> Iterator[StepRequest]:
        selection_key, this_pass, steps = self.current
        return ((selection_key, this_pass, step) for step in steps)


class BatchWorker(Dataset[Any]):
    """Makes the batch for a `StepRequest`.

    In a worker, `get_worker_info().dataset` is this object. So it passes public attributes through
    to the user's dataset, where a `worker_init_fn` expects to read and set them.
    """

    def __init__(
        self,
        dataset: StreamingDataset,
        collate_fn: CollateFunction | None,
        grouping: Grouping,
        finish_in_worker: bool,
    ) -> None:
        vars(self).update(  # past `__setattr__`
            _dataset=dataset,
            _collate_fn=collate_fn,
            _grouping=grouping,
            _finish_in_worker=finish_in_worker,
            _handoff=Handoff(),
            _cursors={},  # that of the latest pass only, by its selection's key and the pass
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __getitem__(self, request: StepRequest) -> CollatedBatch | None:
        selection_key, this_pass, step = request
        cursor = self._cursors.get((selection_key, this_pass))
        if cursor is None:
            cursor = self._open_cursor(selection_key, this_pass)
        batch: CollatedBatch | None = cursor.batch(step, self._collate_fn)
        if batch is None:
            return None
        if self._finish_in_worker:
            batch = CollatedBatch(cursor.maker.finish(batch))
        if get_worker_info():
            batch = CollatedBatch(self._handoff.wrap(batch.data), batch.unfinished)
        return batch

    def _open_cursor(self, selection_key: str, this_pass: Pass) -> Cursor:
        selection = self._dataset._shared_snapshot.selection_by_key(selection_key)
        maker = self._dataset._batch_maker(selection)
        arranger = self._grouping.arranger(selection, maker.fields, this_pass)
        self._cursors.clear()
        cursor = Cursor(selection, this_pass, maker, arranger)
        self._cursors[selection_key, this_pass] = cursor
        return cursor


def unchanged(batch: Any) -> Any:
    """The `collate_fn` of the inner DataLoader, whose items are batches already."""
    return batch
