"""A pool of forked processes that runs tasks on every core, and shows how far they are."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any, TypeVar

from packer.base.errors import PackerError
from packer.base.progress import ProgressBar, report_to, reporting
from packer.base.system.cores import cores

A = TypeVar("A")
R = TypeVar("R")

ENGINES = ("local", "ray")  # this pool, or its subclass in `packer.builder.ray`


class Pool:
    """Runs functions in worker processes. Use it as a context manager.

    The processes start on first use, and end with their parent however that ends.
    """

    def __init__(self, workers: int | None = None, progress: bool = False) -> None:
        self.workers = cores() if workers is None else max(1, workers)
        self._bar = ProgressBar(enabled=progress)
        self._executor: Any = None
        self._unshown_progress: Any = None  # a counter that the workers share with this process

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        if self._executor:
            if failed:
                _kill_workers(self._executor)
            self._executor.shutdown(cancel_futures=True)

    def stage(
        self, title: str, total: int | None = None, unit: str = "files"
    ) -> AbstractContextManager[None]:
        """Show a progress bar while the block runs. Tasks move it with `progress.advance`."""
        return self._bar.stage(title, total, unit)

    def run_here(self, function: Callable[[A], R], task: A) -> R:
        """Run one task in this process, with its progress shown like a worker's."""
        with reporting(self._bar.update if self._bar.visible else None):
            return function(task)

    def threads_per_task(self, tasks: int) -> int:
        """Return how many threads each task may use, if there are fewer tasks than workers."""
        return max(1, self.workers // max(1, tasks))

    def writing(self, store: Any) -> AbstractContextManager[None]:
        """Declare that the tasks in this block write to a pack's `Store`.

        Workers on this machine always see it. A pool on other machines checks that they do.
        """
        return nullcontext()

    def map(self, function: Callable[[A], R], tasks: Iterable[A]) -> list[R]:
        """Return the results in the tasks' order. A task is drawn only when a worker is free."""
        tasks = iter(tasks)
        first = list(islice(tasks, self.workers + 1))
        if len(first) < 2 or not self._start():
            return [self.run_here(function, task) for part in (first, tasks) for task in part]

        from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait

        try:
            futures = [self._executor.submit(function, task) for task in first]
            running = set(futures)
            while running:
                finished, running = wait(running, 0.1, FIRST_COMPLETED)
                for future in finished:
                    future.result()  # raises the task's error at once
                    for task in islice(tasks, 1):
                        futures.append(self._executor.submit(function, task))
                        running.add(futures[-1])
                self._show_progress()
        except BrokenExecutor:
            raise PackerError(
                "A worker process was killed, perhaps for lack of memory. Run the command "
                "again with fewer --workers; finished work is kept."
            ) from None
        return [future.result() for future in futures]

    def _start(self) -> bool:
        """Start the workers if they are wanted and possible, and return whether there are any."""
        if self._executor is None and self.workers > 1:
            import multiprocessing
            from concurrent.futures import ProcessPoolExecutor

            if multiprocessing.current_process().daemon:  # a daemon may have no children
                return False
            # Forking is quick, and needs no `__main__` guard in the caller's script.
            context = multiprocessing.get_context("fork")
            self._unshown_progress = context.Value("q", 0)
            self._executor = ProcessPoolExecutor(
                self.workers, context, _prepare_worker, (self._unshown_progress,)
            )
        return self._executor is not None

    def _show_progress(self) -> None:
        counter = self._unshown_progress
        # A killed worker may hold the lock for ever.
        if self._bar.visible and counter.get_lock().acquire(timeout=0.1):
            count, counter.value = counter.value, 0
            counter.get_lock().release()
            self._bar.update(count)


def _kill_workers(executor: Any) -> None:
    """End the workers without waiting for their tasks.

    Private API of Python: before 3.14, only `_processes` tells which processes an executor has.
    """
    for process in list((executor._processes or {}).values()):
        process.kill()


def _prepare_worker(counter: Any) -> None:
    import multiprocessing

    def add_progress(count: int) -> None:
        with counter.get_lock():
            counter.value += count

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    report_to(add_progress)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=exit_with_parent, daemon=True).start()
