"""Shows how far a `derive` is: as a bar on a terminal, and otherwise as a line now and then."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from packer.base.progress import ProgressBar

_SECONDS_BETWEEN_LINES = 30.0


def say(line: str) -> None:
    """Print a line on stderr at once."""
    print(line, file=sys.stderr, flush=True)


@contextmanager
def showing(title: str, total: int, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Give a function that takes the number of samples that have just been finished."""
    bar, done = ProgressBar(enabled), 0
    started = last_line = time.monotonic()

    def advance(samples: int) -> None:
        nonlocal done, last_line
        done += samples
        bar.update(samples)
        now = time.monotonic()
        if enabled and not bar.visible and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            say(f"{title}: {done:,} of {total:,} samples, {left} left")

    with bar.stage(title, total, "samples"):
        yield advance
