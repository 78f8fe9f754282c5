"""Pools of threads that wait for the network."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakSet

A = TypeVar("A")
R = TypeVar("R")

CONNECTIONS = 32  # the requests that a process makes at once

_IDLE = 1.0  # seconds after which a thread without work ends
_all_pools: WeakSet[IoThreads] = WeakSet()
_this_thread = threading.local()


class IoThreads:
    """A pool of up to `size` threads, which start calls in the order in which they came.

    Unlike those of a `ThreadPoolExecutor`, the threads are daemons, so that no request holds up
    an exit. The pool also works in a forked child, where it starts with no threads and no calls.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()
        _all_pools.add(self)

    def _reset(self) -> None:
        self._queue: deque[tuple[Future[Any], Callable[[Any], Any], Any]] = deque()
        self._threads = 0
        self._unfinished = 0  # calls that are queued or running
        lock = threading.RLock()
        self._call_added = threading.Condition(lock)
        self._call_finished = threading.Condition(lock)

    def submit(self, function: Callable[[A], R], item: A) -> Future[R]:
        """Queue the call `function(item)`."""
        future: Future[R] = Future()
        with self._call_added:
            # The thread comes first, so that one that cannot start leaves nothing to wait for.
            if self._threads < min(self._size, self._unfinished + 1):
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
            self._queue.append((future, function, item))
            self._unfinished += 1
            self._call_added.notify()
        return future

    def map(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        """Return the results in order. After a failure, calls that have not begun are dropped."""
        items = list(items)
        if len(items) < 2 or self._is_own_thread():
            return list(map(function, items))
        futures = [self.submit(function, item) for item in items]
        try:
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
            for future, _, _ in self._queue:
                future.cancel()

    def _is_own_thread(self) -> bool:
        """Return whether the caller runs in this pool, where waiting for it could deadlock."""
        return getattr(_this_thread, "pool", None) is self

    def _work(self) -> None:
        _this_thread.pool = self
        while self._run_next():
            with self._call_finished:
                self._unfinished -= 1
                self._call_finished.notify_all()

    def _run_next(self) -> bool:
        """Run the next call. Return False if none came in time, and the thread should end."""
        with self._call_added:
            if not self._call_added.wait_for(lambda: self._queue, _IDLE):
                self._threads -= 1
                return False
            future, function, item = self._queue.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(item))
            except BaseException as error:
                future.set_exception(error)
        return True


def _reset_all_pools() -> None:
    for pool in _all_pools:
        pool._reset()


os.register_at_fork(after_in_child=_reset_all_pools)

requests = IoThreads(CONNECTIONS)  # for the requests to every store
