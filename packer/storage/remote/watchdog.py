"""Ends the wait for a request that makes no progress, whatever its library does.

Libraries have gaps in their own timeouts. aiohttp has none while it sends a body, botocore has none
for a program that gives credentials, and some fsspec file systems have none at all.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from packer.base.system.shortages import Resource, Shortage, has_memory_for_threads
from packer.storage.remote.settings import timeout_seconds
from packer.storage.threads import run_into

R = TypeVar("R")

# How long to wait, in multiples of the timeout.
SENDING = 2  # for the next piece of a request's body to be taken
ONE_REQUEST = 8  # for a request of limited size; the library's own timeout should come first
ANY_SIZE = 240  # for work of any size that shows no progress, such as a library's whole listing

_GRACE_SECONDS = 3  # for the work of this process itself, on a busy machine


class Stalled(Exception):
    """A request was given up, since it made no progress."""


class Watchdog:
    """Runs one request outside the calling thread, and waits for it while it makes progress."""

    def __init__(self, timeouts: int = ONE_REQUEST) -> None:
        self._seconds = timeouts * timeout_seconds() + _GRACE_SECONDS
        self.note_progress()

    def note_progress(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    def on_loop(self, loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, R]) -> R:
        """Return a coroutine's result. If it stalls, it is cancelled."""
        return self._result(asyncio.run_coroutine_threadsafe(request, loop))

    def in_thread(self, request: Callable[[], R]) -> R:
        """Return a function's result. If it stalls, its thread is left behind."""
        if not has_memory_for_threads():
            raise Shortage.of(Resource.MEMORY)
        future: Future[R] = Future()
        threading.Thread(target=run_into, args=[future, request], daemon=True).start()
        return self._result(future)

    def _result(self, future: Future[R]) -> R:
        try:
            while not future.done():
                remaining = self._deadline - time.monotonic()
                if remaining <= 0:
                    raise Stalled(f"the server was silent for {self._seconds:g} s")
                wait([future], remaining)
            return future.result()
        finally:
            future.cancel()
