"""Where a training loop's time goes: waiting for batches, or working on them."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter
from typing import Any


class Stopwatch:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._batches, self._waited, self._worked, self._starting = 0, 0.0, 0.0, 0.0

    def timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Time between passes, such as validation, counts as neither."""
        asked, first = perf_counter(), True
        for batch in batches:
            given = perf_counter()
            self._batches += 1
            self._waited += given - asked
            self._starting += (given - asked) * first
            yield batch
            asked, first = perf_counter(), False
            self._worked += asked - given
        self._waited += perf_counter() - asked

    def stats(self) -> dict[str, float]:
        total = self._waited + self._worked
        return {
            "waiting": self._waited / total if total else 0.0,
            "wait_seconds": self._waited,
            "work_seconds": self._worked,
            "startup_seconds": self._starting,
            "batches": self._batches,
        }
