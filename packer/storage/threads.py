"""Threads that wait for the network. They are daemons, so that no request holds up an exit."""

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

_IDLE = 1.0  # seconds after which a thread without work ends
_crews: WeakSet[IoThreads] = WeakSet()
_thread = threading.local()


class IoThreads:
    """Runs calls in the order given. A forked child starts with none."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()
        _crews.add(self)

    def _reset(self) -> None:
        self._todo: deque[tuple[Future[Any], Callable[[Any], Any], Any]] = deque()
        self._threads = self._unfinished = 0
        lock = threading.RLock()
        self._added, self._finished = threading.Condition(lock), threading.Condition(lock)

    def submit(self, function: Callable[[A], R], item: A) -> Future[R]:
        future: Future[R] = Future()
        with self._added:
            # First, so that a thread that cannot start leaves nothing to wait for.
            if self._threads < min(self._size, self._unfinished + 1):
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
            self._todo.append((future, function, item))
            self._unfinished += 1
            self._added.notify()
        return future

    def map(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        """Results in order. After a failure, calls that have not begun are dropped."""
        items = list(items)
        if len(items) < 2 or self._is_member():
            return list(map(function, items))
        futures = [self.submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def wait(self, until: Callable[[], object]) -> None:
        """Wait until the condition holds or nothing is left to do."""
        if not self._is_member():
            with self._finished:
                self._finished.wait_for(lambda: not self._unfinished or until())

    def cancel(self) -> None:
        with self._added:
            for future, _, _ in self._todo:
                future.cancel()

    def _is_member(self) -> bool:
        return getattr(_thread, "crew", None) is self

    def _work(self) -> None:
        _thread.crew = self
        while self._run_next():
            with self._finished:
                self._unfinished -= 1
                self._finished.notify_all()

    def _run_next(self) -> bool:
        with self._added:
            if not self._added.wait_for(lambda: self._todo, _IDLE):
                self._threads -= 1
                return False
            future, function, item = self._todo.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(item))
            except BaseException as error:
                future.set_exception(error)
        return True


def _reset_all() -> None:
    for crew in _crews:
        crew._reset()


os.register_at_fork(after_in_child=_reset_all)

CONNECTIONS = 32
requests = IoThreads(CONNECTIONS)
