"""A pool whose workers are the CPUs of a Ray cluster."""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from packer.base.errors import PackerError
from packer.base.pool import A, Pool, R
from packer.builder.ray import node
from packer.builder.ray.session import gist
from packer.builder.ray.shared import SharedSource
from packer.storage import Store

_RETRIES = 3
_RECOUNT_SECONDS = 10


class RayPool(Pool):
    """`workers` limits the tasks that run at once. Without it, the pool follows the cluster."""

    def __init__(self, source: SharedSource, workers: int | None, borrowed: bool) -> None:
        super().__init__(workers, progress=True)
        self._elastic, self._counted = workers is None, -float("inf")
        self._setting, self._borrowed = node.Setting(source, None, ""), borrowed
        self._running: dict[Any, int] = {}
        self._remote: Any = ray.remote(num_cpus=1, max_retries=_RETRIES)(node.entry())
        if not ray.cluster_resources().get("CPU"):
            print("The Ray cluster has no CPUs yet; waiting for a node.", file=sys.stderr)

    def __exit__(self, *_: object) -> None:
        """Leaving a cluster ends our tasks, but in the caller's Ray they must be cancelled."""
        if self._borrowed and (tasks := list(self._running)):
            # Ray can abort the driver when it cancels a task that is just starting or ending,
            # so short tasks get the time to end by themselves.
            for task in ray.wait(tasks, num_returns=len(tasks), timeout=2, fetch_local=False)[1]:
                ray.cancel(task, force=True)

    def threads_per_task(self, tasks: int) -> int:
        return 1  # a task has reserved one CPU

    @contextmanager
    def writing(self, store: Store) -> Iterator[None]:
        # A node may have a folder of its own at the same path, even one that holds a pack.
        before, marker = self._setting, f"tmp/{os.urandom(12).hex()}.part"
        store.write(marker, b"A build is running on Ray.\n")
        self._setting = node.Setting(before.source, store, marker)
        try:
            yield
        finally:
            self._setting = before
            with suppress(OSError, PackerError):  # which would hide why the block failed
                store.delete(marker)

    def map(self, function: Callable[[A], R], tasks: Iterable[A]) -> list[R]:
        """Even a lone task goes to a node, so that no sample's bytes come here."""
        numbered, results, running = enumerate(tasks), dict[int, R](), self._running
        while True:
            for number, task in islice(numbered, max(0, self._window() - len(running))):
                work = pickle.dumps((self._setting, function, task))
                running[self._remote.remote(node.versions(), work)] = number
            if not running:
                return [results[number] for number in range(len(results))]
            if ray.wait(list(running), timeout=0.5)[0]:
                for done in ray.wait(list(running), num_returns=len(running), timeout=0)[0]:
                    number = running.pop(done)
                    results[number] = self._receive(done)
            else:
                self._bar.refresh()

    def _window(self) -> int:
        if not self._elastic:
            return self.workers
        if time.monotonic() - self._counted > _RECOUNT_SECONDS:
            self.workers = max(1, int(ray.cluster_resources().get("CPU", 0)))
            self._counted = time.monotonic()
        return 2 * self.workers  # queued tasks keep nodes busy, and make an autoscaler add more

    def _receive(self, done: Any) -> Any:
        try:
            name, lack, pickled = ray.get(done)
        except RayTaskError:
            raise  # a bug, whose traceback is wanted
        except RayError as error:
            raise PackerError(
                f"Ray gave up on a task after up to {_RETRIES + 1} attempts: {gist(error)}. If "
                "nodes ran out of memory, give fewer --workers. Run the command again; finished "
                "work is kept."
            ) from None
        if lack:
            raise PackerError(f"Node {name} {lack}. Install the same packages on every node.")
        outcome: node.Outcome = pickle.loads(pickled)
        if outcome.error:
            raise outcome.error
        for doubt in outcome.doubts:
            self._setting.source.settle(name, doubt)
        self._bar.update(outcome.progress)
        return outcome.result
