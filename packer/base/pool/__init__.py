"""A pool of processes that runs tasks on every core, and shows how far they are.

    worker    starts and ends one process
    serving   what that process does
    channel   the connection between the two

The pools of Python's library need threads and semaphores in /dev/shm, and their workers share one
pipe. So they hang at a limit on threads, or if a worker is killed while it answers. This one needs
only a socket for each worker.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

from packer.base.progress import ProgressBar, reporting
from packer.base.system.cores import cores

if TYPE_CHECKING:
    from packer.base.pool.worker import Worker

A = TypeVar("A")
R = TypeVar("R")

ENGINES = ("local", "ray")  # this pool, or its subclass in `packer.builder.ray`

_shared_descriptors: set[int] = set()


@contextmanager
def shared_with_workers(descriptor: int) -> Iterator[int]:
    """Let the workers that start during the block use an open file by its number."""
    _shared_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        _shared_descriptors.discard(descriptor)


class Pool:
    """Runs functions in worker processes. Use it as a context manager.

    The processes start on first use, and end with their parent however that ends. If the system
    allows fewer processes than were asked for, the pool works with those, or with none.
    """

    def __init__(self, workers: int | None = None, progress: bool = False) -> None:
        self.workers = cores() if workers is None else max(1, workers)
        self._bar = ProgressBar(enabled=progress)
        self._started: list[Worker] = []

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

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
        """Return the results in the tasks' order. Tasks are drawn one ahead of the workers."""
        tasks = iter(tasks)
        first = list(islice(tasks, 2))
        # Tasks can be large, so the list gives these up as they are drawn.
        tasks = chain((first.pop(0) for _ in range(len(first))), tasks)
        try:
            if len(first) == 2 and self._start():
                return self._map_in_workers(function, tasks)
        except BaseException:
            self._stop()  # at once, so that no worker writes while the caller cleans up
            raise
        return [self.run_here(function, task) for task in tasks]

    @contextmanager
    def running(self, function: Callable[[A], R], task: A) -> Iterator[Callable[[], R]]:
        """Run a task in a process of its own, and give a function that waits for the result.

        Unlike the pool's workers, that process may start before the modules of later tasks load.
        """
        from packer.base.pool import serving
        from packer.base.pool.channel import pickled
        from packer.base.pool.worker import Worker

        def result(worker: Worker) -> R:
            while True:
                kind, value = worker.receive()
                if kind == serving.ERROR:
                    raise value
                if kind == serving.RESULT:
                    worker.kill()
                    return cast(R, value)
                self._bar.update(value)

        worker = None
        with suppress(OSError, MemoryError):  # as at a limit on processes
            worker = Worker(_shared_descriptors)
        if worker is None:
            yield lambda: self.run_here(function, task)
            return
        try:
            worker.send(pickled(function, task, True))
            yield lambda: result(worker)
        finally:
            worker.kill()
            worker.wait()

    def _map_in_workers(self, function: Callable[[A], R], tasks: Iterator[A]) -> list[R]:
        import selectors

        from packer.base.pool import serving
        from packer.base.pool.channel import pickled

        waiting = enumerate(pickled(function, task, self._bar.visible) for task in tasks)
        upcoming = next(waiting, None)
        idle = self._started[::-1]
        results: dict[int, R] = {}
        with selectors.PollSelector() as busy:
            while upcoming or busy.get_map():
                while upcoming and idle:
                    worker, (number, message) = idle.pop(), upcoming
                    worker.send(message)
                    busy.register(worker, selectors.EVENT_READ, (worker, number))
                    upcoming = next(waiting, None)
                for key, _ in busy.select():
                    worker, number = key.data
                    kind, value = worker.receive()
                    if kind == serving.ERROR:
                        raise value
                    if kind == serving.PROGRESS:
                        self._bar.update(value)
                    else:
                        results[number] = value
                        busy.unregister(worker)
                        idle.append(worker)
        return [results[number] for number in range(len(results))]

    def _start(self) -> bool:
        """Start the workers if they are wanted and possible, and return whether there are any."""
        if self.workers > 1 and not self._started:
            from packer.base.pool.worker import Worker
            from packer.base.system.shortages import as_shortage

            try:
                while len(self._started) < self.workers:
                    self._started.append(Worker(_shared_descriptors))
            except (OSError, MemoryError) as error:
                if not as_shortage(error):
                    raise
                # The tasks need some of what has run out, so give half of it back.
                self._stop(keep=len(self._started) // 2)
                self.workers = max(1, len(self._started))
        return bool(self._started)

    def _stop(self, keep: int = 0) -> None:
        """End the workers, without waiting for their tasks."""
        ending, self._started = self._started[keep:], self._started[:keep]
        for worker in ending:
            worker.kill()
        for worker in ending:
            worker.wait()
