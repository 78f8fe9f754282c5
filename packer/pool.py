"""Run tasks on every core, and show how far they are."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from packer.errors import PackerError

if TYPE_CHECKING:
    from packer.store import Store

ENGINES = ("local", "ray")

A = TypeVar("A")
R = TypeVar("R")

_worker = threading.local()  # `report`: where the running task's progress goes


def advance(count: int) -> None:
    """Report progress from inside a task."""
    if report := getattr(_worker, "report", None):
        report(count)


@contextmanager
def reporting(report: Callable[[int], object] | None) -> Iterator[None]:
    """Send the progress of tasks that run in this block to `report`."""
    _worker.report = report
    try:
        yield
    finally:
        _worker.report = None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Processes start on first use, and die with their parent however that ends."""

    def __init__(self, workers: int | None = None, progress: bool = False) -> None:
        self.workers = cores() if workers is None else max(1, workers)
        self._show = progress and sys.stderr.isatty()
        self._executor: Any = None
        self._done: Any = None
        self._bar: Any = None

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        if self._executor:
            if failed:
                for process in list((self._executor._processes or {}).values()):
                    process.kill()
            self._executor.shutdown(cancel_futures=True)

    @contextmanager
    def stage(self, title: str, total: int | None = None, unit: str = "files") -> Iterator[None]:
        """Show a bar on a terminal while the block runs."""
        if self._show and total != 0:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its thread would be running when we fork
            self._bar = tqdm(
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
            if self._bar is not None:
                self._bar.close()
                self._bar = None

    def here(self, function: Callable[[A], R], task: A) -> R:
        """Run a task in this process."""
        with reporting(None if self._bar is None else self._bar.update):
            return function(task)

    def threads(self, tasks: int) -> int:
        """How many threads each of so many tasks may use."""
        return max(1, self.workers // max(1, tasks))

    def writing(self, store: Store) -> AbstractContextManager[None]:
        """Tasks in this block write to `store`, which workers on this machine can always do."""
        return nullcontext()

    def map(self, function: Callable[[A], R], tasks: Iterable[A]) -> list[R]:
        """Results in the tasks' order. Tasks are drawn only as workers become free."""
        tasks = iter(tasks)
        first = list(islice(tasks, self.workers + 1))
        if len(first) < 2 or not self._start():
            return [self.here(function, task) for part in (first, tasks) for task in part]

        from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait

        try:
            futures = [self._executor.submit(function, task) for task in first]
            running = set(futures)
            while running:
                finished, running = wait(running, 0.1, FIRST_COMPLETED)
                for future in finished:
                    future.result()
                    for task in islice(tasks, 1):
                        futures.append(self._executor.submit(function, task))
                        running.add(futures[-1])
                self._draw()
        except BrokenExecutor:
            raise PackerError(
                "A worker process was killed, perhaps for lack of memory. Run the command "
                "again with fewer --workers; finished work is kept."
            ) from None
        return [future.result() for future in futures]

    def _start(self) -> bool:
        if self._executor is None and self.workers > 1:
            import multiprocessing
            from concurrent.futures import ProcessPoolExecutor

            if multiprocessing.current_process().daemon:  # it may have no children
                return False
            # Forking is quick, and needs no `__main__` guard in the caller's script.
            context = multiprocessing.get_context("fork")
            self._done = context.Value("q", 0)
            self._executor = ProcessPoolExecutor(self.workers, context, _prepare, (self._done,))
        return self._executor is not None

    def _draw(self) -> None:
        if self._bar is not None and self._done.get_lock().acquire(timeout=0.1):
            count, self._done.value = self._done.value, 0
            self._done.get_lock().release()
            self._bar.update(count)


def _prepare(done: Any) -> None:
    import multiprocessing

    def report(count: int) -> None:
        with done.get_lock():
            done.value += count

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _worker.report = report
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=follow_parent, daemon=True).start()
