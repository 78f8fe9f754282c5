"""What runs in a `Loader`'s worker: a loop that makes the batch of whichever step it is asked for.

A request and its reply each travel in a `Segment`, and one byte on the worker's socket announces
them. `readers.loading.pool` is the other end.
"""

from __future__ import annotations

import pickle
import random
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from packer.base.errors import PackerError
from readers.batches.collate import CollatedBatch, stack_in_private_memory
from readers.batches.cursor import Cursor
from readers.batches.maker import BatchMaker, CollateFunction
from readers.batches.shortages import host_shortages_explained
from readers.datasets.streaming import StreamingDataset
from readers.loading.buckets.cropping import CroppingBatchMaker
from readers.loading.buckets.request import SampleBuckets
from readers.loading.handoff import Segment
from readers.order.shares import Pass
from readers.selection.grouping import Grouping
from readers.selection.selection import Selection
from readers.sync.descriptors import for_new_process

# The bytes on a worker's socket. A request comes with the descriptor of its segment.
REQUEST, REPLY, NO_DESCRIPTOR = b"?", b".", b"!"

# A `Selection.key`, a pass and a step. That says everything about a batch, so workers keep no
# position of their own.
StepRequest = tuple[str, Pass, int]


class WorkerError(PackerError, RuntimeError):
    """A worker died or stopped answering. Under torch's DataLoader that is a `RuntimeError` too."""


class Failure(NamedTuple):
    """The reply to a request that raised an error."""

    error: Exception


class BatchWorker:
    """Makes the batch for a `StepRequest`, in a worker or in the training process."""

    def __init__(
        self,
        dataset: StreamingDataset,
        collate_fn: CollateFunction | None,
        grouping: Grouping,
        finish_in_worker: bool,
        buckets: SampleBuckets | None = None,
    ) -> None:
        self.dataset = dataset
        self.buckets = buckets
        self._collate_fn = collate_fn
        self._grouping = grouping
        self._finish_in_worker = finish_in_worker
        self._cursors: dict[tuple[str, Pass], Cursor] = {}  # that of the latest pass only

    def __call__(self, request: StepRequest) -> CollatedBatch | None:
        selection_key, this_pass, step = request
        cursor = self._cursors.get((selection_key, this_pass))
        if cursor is None:
            cursor = self._open_cursor(selection_key, this_pass)
        batch = cursor.batch(step, self._collate_fn)
        if batch is not None and batch.unfinished and self._finish_in_worker:
            return CollatedBatch(cursor.maker.finish(batch))
        return batch

    def _open_cursor(self, selection_key: str, this_pass: Pass) -> Cursor:
        selection = self.dataset._shared_snapshot.selection_by_key(selection_key)
        maker = batch_maker(self.dataset, selection, self.buckets)
        arranger = self._grouping.arranger(selection, maker.fields, this_pass)
        share = self.buckets.share(selection, this_pass) if self.buckets else None
        cursor = Cursor(selection, this_pass, maker, arranger, self._finish_in_worker, share)
        self._cursors = {(selection_key, this_pass): cursor}
        return cursor


def batch_maker(
    dataset: StreamingDataset, selection: Selection, buckets: SampleBuckets | None
) -> BatchMaker:
    """Return what makes a loader's batches: the dataset's maker, or one that also crops."""
    maker = dataset._batch_maker(selection)
    if buckets and buckets.aspect:
        return CroppingBatchMaker(selection, maker, buckets.aspect)
    return maker


@dataclass
class WorkerJob:
    """What all workers of a pool start from."""

    make_batch: BatchWorker
    workers: int
    base_seed: int
    worker_init_fn: Callable[[int], None] | None


class JobCarrier:
    """Takes a `WorkerJob` to a new process. Under spawn and forkserver it goes through a segment.

    Python would write it into a pipe, and wait for ever if the process died before reading it all.
    """

    def __init__(self, job: WorkerJob | None, inherited_segment: Any = None) -> None:
        self._job = job
        self._segment = Segment(inherited_segment.detach()) if inherited_segment else None

    def __reduce__(self) -> tuple[Any, ...]:
        self._segment = Segment()  # it must stay open until the process has started
        self._segment.write(bytes(ForkingPickler.dumps(self._job)))
        return JobCarrier, (None, for_new_process(self._segment.descriptor))

    def unpack(self) -> WorkerJob:
        if self._segment is not None:
            self._job, self._segment = pickle.loads(self._segment.read()[0]), None
        assert self._job is not None
        return self._job


def serve(channel: socket.socket, number: int, carrier: JobCarrier) -> None:
    """Answer requests until the training process closes its end of the socket, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the training process handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a trainer's handler would keep us alive
    channel.settimeout(None)  # whatever the program has made the default
    make_batch: BatchWorker | Failure
    try:
        with host_shortages_explained("start a worker"):
            make_batch = _prepare(carrier.unpack(), number)
    except Exception as error:
        make_batch = _failure(error, number)

    with suppress(ConnectionError):
        while True:
            message, descriptors, _, _ = socket.recv_fds(channel, len(REQUEST), 1)
            if not message:
                return
            if descriptors:
                _answer(Segment(descriptors[0]), make_batch, number)
            channel.sendall(REPLY if descriptors else NO_DESCRIPTOR)


def _prepare(job: WorkerJob, number: int) -> BatchWorker:
    """Set this process up as torch's DataLoader sets up its workers."""
    torch.set_num_threads(1)
    seed = job.base_seed + number
    random.seed(seed)
    np.random.seed(divmod(seed, 1 << 32))
    torch.manual_seed(seed)
    _set_worker_info(number, job.workers, seed, job.make_batch.dataset)
    stack_in_private_memory()
    if job.worker_init_fn is not None:
        job.worker_init_fn(number)
    return job.make_batch


def _set_worker_info(number: int, workers: int, seed: int, dataset: Dataset[Any]) -> None:
    """Private API of torch: set what `get_worker_info` returns, which users' functions rely on."""
    from torch.utils.data._utils import worker

    worker._worker_info = worker.WorkerInfo(
        id=number, num_workers=workers, seed=seed, dataset=dataset
    )


def _answer(segment: Segment, make_batch: BatchWorker | Failure, number: int) -> None:
    """Replace the request in a segment by its batch, or by a `Failure`."""
    if isinstance(make_batch, Failure):
        segment.write(make_batch)
        return
    try:
        with host_shortages_explained("make a batch"):
            segment.write(make_batch(segment.read()[0]))
    except Exception as error:
        segment.write(_failure(error, number))


def _failure(error: Exception, number: int) -> Failure:
    """Return an error in a form that survives pickling, with the place where it was raised."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    if not isinstance(error, PackerError):  # ours say all in their message
        error.add_note(f"It was raised in worker {number} of the Loader:\n{trace}")
    try:
        return Failure(pickle.loads(pickle.dumps(error)))
    except Exception:
        return Failure(WorkerError(f"Worker {number} of the Loader raised this error:\n{trace}"))
