"""`WorkerPool`: a `Loader`'s worker processes, as the training process sees them.

torch's DataLoader moves batches through queues, each with a thread and with locks in /dev/shm. If
that thread runs out of descriptors or memory, or its worker is killed in the middle of a message,
the batch never arrives and the loop waits for ever. So here each worker has just one socket. Its
messages are single bytes, which cannot be cut short, and it closes when either end dies.
"""

from __future__ import annotations

import errno
import os
import signal
import socket
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from packer.base.errors import UsageError
from packer.base.system.shortages import Resource, Shortage
from readers.batches.collate import CollatedBatch
from readers.loading import worker
from readers.loading.handoff import Segment, SegmentSupply
from readers.loading.worker import Failure, JobCarrier, StepRequest, WorkerError, WorkerJob

DEFAULT_TIMEOUT_SECONDS = 1800  # as long as gloo's ranks wait for each other
_POLL_SECONDS = 1.0
_EXIT_SECONDS = 5.0  # for workers to finish their batch, before they are killed
_MAX_PREFETCH = 64  # this many requests, or replies, always fit into a socket

_open_pools: weakref.WeakSet[WorkerPool] = weakref.WeakSet()


def _disown_pools() -> None:
    """A forked child must not hold a worker's socket open, or the worker would outlive its pool."""
    for pool in list(_open_pools):
        pool.disown()


os.register_at_fork(after_in_child=_disown_pools)


class _Request(NamedTuple):
    """A request that has been sent, and whose reply has not been taken."""

    worker: int
    segment: Segment


class WorkerPool:
    """Starts workers, deals them requests in turn, and delivers their batches in order.

    It serves one pass at a time, and any number of passes. The workers end when it is closed or
    dropped, and with the training process however that ends. `timeout` is in seconds.
    """

    def __init__(self, job: WorkerJob, context: Any, prefetch_factor: int, timeout: float) -> None:
        self._max_pending = job.workers * min(max(1, prefetch_factor), _MAX_PREFETCH)
        self._timeout = timeout or DEFAULT_TIMEOUT_SECONDS
        self._channels: list[socket.socket] = []
        self._processes: list[BaseProcess] = []
        self._segments = SegmentSupply()
        self._pending: deque[_Request] = deque()  # oldest first
        self._current_pass: object = None
        self._stop = weakref.finalize(self, _stop_workers, self._channels, self._processes)
        _open_pools.add(self)
        with self._closed_on_error():
            for number in range(job.workers):
                self._start_worker(number, job, context)

    @property
    def is_open(self) -> bool:
        return self._stop.alive

    def close(self) -> None:
        self._stop()
        self._pending.clear()
        self._segments = SegmentSupply()

    def disown(self) -> None:
        """Close this copy of the pool, in a forked child, and leave the workers alone."""
        self._processes.clear()
        self.close()

    def batches(self, requests: Iterable[StepRequest]) -> Iterator[CollatedBatch | None]:
        """Yield the batch for each request. This takes the workers over from any earlier pass."""
        this_pass = self._current_pass = object()
        dealt = zip(cycle(range(len(self._channels))), requests)
        with self._closed_on_error():
            while self._pending:  # of a pass that was left early
                self._segments.give_back(self._next_reply())
            self._send(dealt)
        while self._pending:
            yield self._next_batch(dealt)
            if self._current_pass is not this_pass:
                raise UsageError(
                    "A newer loop has taken over this Loader's persistent workers. "
                    "Use a second Loader to look at batches during an epoch."
                )
            if not self.is_open:
                raise UsageError(
                    "This loop began before a fork, and its workers stayed with the parent. "
                    "Start a new loop over the Loader in this process."
                )

    def _start_worker(self, number: int, job: WorkerJob, context: Any) -> None:
        channel, workers_end = socket.socketpair()
        self._channels.append(channel)
        channel.settimeout(min(self._timeout, _POLL_SECONDS))
        with workers_end:
            arguments = workers_end, number, JobCarrier(job)
            process = context.Process(target=worker.serve, args=arguments, daemon=True)
            process.start()
        self._processes.append(process)

    def _next_batch(self, dealt: Iterator[tuple[int, StepRequest]]) -> CollatedBatch | None:
        with self._closed_on_error():
            reply: CollatedBatch | Failure | None = self._segments.receive(self._next_reply())
            self._send(dealt)
        if isinstance(reply, Failure):
            raise reply.error
        return reply

    def _send(self, dealt: Iterator[tuple[int, StepRequest]]) -> None:
        """Send further requests, until as many are pending as may be."""
        for number, request in islice(dealt, self._max_pending - len(self._pending)):
            segment = self._segments.take()
            segment.write(request)
            self._pending.append(_Request(number, segment))
            try:
                socket.send_fds(self._channels[number], [worker.REQUEST], [segment.descriptor])
            except OSError as error:
                # A dead worker is reported in its turn, after the batches that came before.
                if error.errno not in (errno.EPIPE, errno.ECONNRESET, errno.ENOTCONN):
                    raise

    def _next_reply(self) -> Segment:
        """Wait for the oldest pending request, and return the segment that has its reply."""
        number, segment = self._pending.popleft()
        message = self._wait_for_message(number)
        if message == worker.NO_DESCRIPTOR:
            raise Shortage.of(Resource.DESCRIPTORS, "make a batch")
        if message != worker.REPLY:
            raise WorkerError(_explain_death(number, self._processes[number]))
        return segment

    def _wait_for_message(self, number: int) -> bytes:
        """Return a worker's next message, or nothing if it has died."""
        channel, process = self._channels[number], self._processes[number]
        waited = 0.0  # not by the clock, which runs on while a whole job is suspended
        while waited < self._timeout:
            try:
                return channel.recv(len(worker.REPLY))
            except ConnectionError:
                return b""
            except TimeoutError:
                if not process.is_alive():  # a child of the worker can hold its socket open
                    return b""
                waited += channel.gettimeout() or 0
        raise WorkerError(
            f"The Loader timed out: worker {number} (pid {process.pid}) gave no batch for "
            f"{self._timeout:g} s. If a batch can take that long, raise timeout=. If a library "
            'hangs after a fork, pass multiprocessing_context="forkserver".'
        )

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        """After an error or Ctrl-C in the block, requests and replies may no longer match up."""
        try:
            yield
        except BaseException:
            for process in self._processes:
                process.kill()
            self.close()
            raise


def _stop_workers(channels: list[socket.socket], processes: list[BaseProcess]) -> None:
    for channel in channels:
        channel.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        if process.is_alive():
            process.kill()
            process.join(_EXIT_SECONDS)
    processes.clear()


def _explain_death(number: int, process: BaseProcess) -> str:
    process.join(_EXIT_SECONDS)
    code, name = process.exitcode, f"Worker {number} of the Loader (pid {process.pid})"
    if code == -signal.SIGKILL:
        return (
            f"{name} was killed, most likely for lack of memory. Lower num_workers, "
            "prefetch_factor or batch_size, or give the job more memory."
        )
    how = f"exited unexpectedly with code {code}"
    if code is not None and code < 0:
        how = f"was killed by signal {-code}"
        with suppress(ValueError):  # not every signal has a name
            how = f"was killed by {signal.Signals(-code).name}"
    return (
        f"{name} {how}. It may have printed why. With num_workers=0, a fault in a transform "
        "shows in this process."
    )
