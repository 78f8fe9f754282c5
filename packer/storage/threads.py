"""Pools of threads that wait for the network."""

from __future__ import annotations

import os
import resource
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from packer.base.system.shortages import as_shortage, has_memory_for_threads

A = TypeVar("A")
R = TypeVar("R")

CONNECTIONS = 32  # the requests that a process makes at once

_IDLE = 1.0  # seconds after which a thread without work ends
_DESCRIPTORS_PER_THREAD = 16  # each call holds one or two, and most must stay free for other uses
_all_pools: WeakSet[IoThreads] = WeakSet()
_this_thread = threading.local()


class IoThreads:
    """A pool of up to `size` threads, which start calls in the order in which they came.

    Unlike those of a `ThreadPoolExecutor`, the threads are daemons, so that no request holds up
    an exit. The pool also works in a forked child, where it starts with no threads and no calls.

    It makes do with fewer threads where threads, memory or file descriptors are scarce. With none
    at all, the caller's own thread makes each call. So a wait for the pool ends if its calls do.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()
        _all_pools.add(self)

    def _reset(self) -> None:
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads = 0
        self._unfinished = 0  # calls that are queued or running
        lock = threading.RLock()
        self._call_added = threading.Condition(lock)
        self._call_finished = threading.Condition(lock)

    def submit(self, function: Callable[[A], R], item: A) -> Future[R]:
        """Queue the call `function(item)`, or make it now if there is no thread for it."""
        future: Future[R] = Future()
        if not self._enqueue(future, partial(function, item)):
            run_into(future, partial(function, item))
        return future

    def map(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        """Return the results in order. After a failure, calls that have not begun are dropped."""
        items = list(items)
        if len(items) < 2 or self._is_own_thread():
            return list(map(function, items))
        futures: list[Future[R]] = []
        try:
            for item in items:
                futures.append(Future())
                if not self._enqueue(futures[-1], partial(function, item)):
                    futures[-1].set_result(function(item))
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def wait(self, until: Callable[[], object]) -> None:
        """Wait until the condition holds or nothing is left to do."""
        if not self._is_own_thread():
            with self._call_finished:
                self._call_finished.wait_for(lambda: not self._unfinished or until())

    def cancel(self) -> None:
        """Drop the calls that have not begun."""
        with self._call_added:
            for future, _ in self._queue:
                future.cancel()

    def _is_own_thread(self) -> bool:
        """Return whether the caller runs in this pool, where waiting for it could deadlock."""
        return getattr(_this_thread, "pool", None) is self

    def _enqueue(self, future: Future[R], call: Callable[[], R]) -> bool:
        """Queue a call, and return True, unless the pool has no thread and can start none."""
        with self._call_added:
            if self._threads <= self._unfinished and self._threads < self._most_threads():
                self._start_thread()
            if not self._threads:
                return False
            self._queue.append((future, call))
            self._unfinished += 1
            self._call_added.notify()
        return True

    def _most_threads(self) -> int:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if descriptors == resource.RLIM_INFINITY:
            return self._size
        return min(self._size, max(1, descriptors // _DESCRIPTORS_PER_THREAD))

    def _start_thread(self) -> None:
        if not has_memory_for_threads():
            return
        try:
            threading.Thread(target=self._work, daemon=True).start()
        except Exception as error:
            if not as_shortage(error):
                raise
        else:
            self._threads += 1

    def _work(self) -> None:
        try:
            _this_thread.pool = self
            while self._run_next():
                pass
        except BaseException as error:  # a lack of memory can strike between two calls
            self._abandon(error)

    def _run_next(self) -> bool:
        """Run the next call. Return False if none came in time, and the thread should end."""
        with self._call_added:
            if not self._call_added.wait_for(lambda: self._queue, _IDLE):
                self._threads -= 1
                return False
            future, call = self._queue.popleft()
        try:
            run_into(future, call)
        finally:
            with self._call_finished:
                self._unfinished -= 1
                self._call_finished.notify_all()
        return True

    def _abandon(self, error: BaseException) -> None:
        """End a thread that has failed. If it is the last, the queued calls fail with it."""
        with self._call_finished:
            self._threads -= 1
            while self._queue and not self._threads:
                future, _ = self._queue.popleft()
                self._unfinished -= 1
                if future.set_running_or_notify_cancel():
                    future.set_exception(error)
            self._call_finished.notify_all()


def run_into(future: Future[R], call: Callable[[], R]) -> None:
    """Give a future the result or the error of a call, unless it has been cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
        if isinstance(error, KeyboardInterrupt):  # this is the main thread
            raise


def _reset_all_pools() -> None:
    for pool in _all_pools:
        pool._reset()


os.register_at_fork(after_in_child=_reset_all_pools)

requests = IoThreads(CONNECTIONS)  # for the requests to every store
