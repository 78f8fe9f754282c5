"""Measures where a training loop's time goes: waiting for batches, or working on them."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter
from typing import Any


class Stopwatch:
    """Adds up the times of the loops over one loader, for `Loader.stats`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._batches = 0
        self._wait_seconds = 0.0
        self._work_seconds = 0.0
        self._startup_seconds = 0.0  # the part of the waiting that was for a loop's first batch

    def timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the batches, and time the wait for each and the caller's work on it.

        Time between two loops, such as validation, counts as neither.
        """
        is_first = True
        requested_at = perf_counter()
        for batch in batches:
            delivered_at = perf_counter()
            self._batches += 1
            self._wait_seconds += delivered_at - requested_at
            if is_first:
                self._startup_seconds += delivered_at - requested_at
                is_first = False
            yield batch
            requested_at = perf_counter()
            self._work_seconds += requested_at - delivered_at
        self._wait_seconds += perf_counter() - requested_at

    def stats(self) -> dict[str, float]:
        """Return the totals since the last reset. `waiting` is a fraction, from 0 to 1."""
        total = self._wait_seconds + self._work_seconds
        return {
            "waiting": self._wait_seconds / total if total else 0.0,
            "wait_seconds": self._wait_seconds,
            "work_seconds": self._work_seconds,
            "startup_seconds": self._startup_seconds,
            "batches": self._batches,
        }
