"""Progress reports from running tasks, and the bar that shows them on a terminal."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Listener = Callable[[int], object]

_current = threading.local()  # its `listener` gets the progress of the task in this thread


def advance(count: int) -> None:
    """Report, from inside a task, that `count` more units of work are done."""
    if listener := getattr(_current, "listener", None):
        listener(count)


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    """Send the progress of the tasks that run in this block to `listener`."""
    _current.listener = listener
    try:
        yield
    finally:
        _current.listener = None


class ProgressBar:
    """A bar for one stage of work at a time. It draws nothing unless stderr is a terminal."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled and sys.stderr.isatty()
        self._tqdm: Any = None

    @property
    def visible(self) -> bool:
        return self._tqdm is not None

    @contextmanager
    def stage(self, title: str, total: int | None, unit: str) -> Iterator[None]:
        """Show the bar while the block runs."""
        if self._enabled and total != 0:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its monitor thread would be running when the pool forks
            self._tqdm = tqdm(
                desc=title,
                total=total,
                unit=f" {unit}",
                leave=False,
                dynamic_ncols=True,
                miniters=1,
            )
        try:
            yield
        finally:
            if self.visible:
                self._tqdm.close()
                self._tqdm = None

    def update(self, count: int) -> None:
        if self.visible:
            self._tqdm.update(count)

    def refresh(self) -> None:
        """Draw the bar again, so that its clock runs while nothing finishes."""
        if self.visible:
            self._tqdm.refresh()
