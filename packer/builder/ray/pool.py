"""A pool whose workers are the CPUs of a Ray cluster."""

from __future__ import annotations

import math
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
from packer.builder.ray.node import NodeReply, NodeRequirements
from packer.builder.ray.session import first_line
from packer.builder.ray.shared import SharedSource
from packer.storage import Store

_RETRIES = 3
_RECOUNT_SECONDS = 10


class RayPool(Pool):
    """A `Pool` that runs each task on a node of the cluster that this process has joined.

    `workers` limits the tasks that run at once. Without it, the pool follows the cluster's size.
    `borrowed` says that the user's program has joined the cluster, and stays in it after the build.
    """

    def __init__(self, source: SharedSource, workers: int | None, borrowed: bool) -> None:
        super().__init__(workers, progress=True)
        self._follows_cluster = workers is None
        self._cpus_counted_at = -math.inf
        self._borrowed = borrowed
        self._requirements = NodeRequirements(source)
        self._running: dict[Any, int] = {}  # Ray's reference to each task, and the task's number
        self._function: Any = ray.remote(num_cpus=1, max_retries=_RETRIES)(node.remote_function())
        if not ray.cluster_resources().get("CPU"):
            print("The Ray cluster has no CPUs yet; waiting for a node.", file=sys.stderr)

    def __exit__(self, *_: object) -> None:
        """Cancel the tasks that still run in a borrowed Ray. Leaving any other ends them anyway."""
        tasks = list(self._running)
        if self._borrowed and tasks:
            # Ray can abort the driver when it cancels a task that is just starting or ending,
            # so short tasks get the time to end by themselves.
            _ended, running = ray.wait(tasks, num_returns=len(tasks), timeout=2, fetch_local=False)
            for task in running:
                ray.cancel(task, force=True)

    def threads_per_task(self, tasks: int) -> int:
        return 1  # a task has reserved one CPU

    @contextmanager
    def writing(self, store: Store) -> Iterator[None]:
        """Have each task in the block check that its node sees a new marker file in the store.

        A node may have a folder of its own at the same path, even one that holds a pack.
        """
        before = self._requirements
        marker = store.temporary_name()
        store.write(marker, b"A build is running on Ray.\n")
        self._requirements = NodeRequirements(before.source, store, marker)
        try:
            yield
        finally:
            self._requirements = before
            with suppress(OSError, PackerError):  # which would hide why the block failed
                store.delete(marker)

    def map(self, function: Callable[[A], R], tasks: Iterable[A]) -> list[R]:
        """Return the results in the tasks' order.

        Even a lone task goes to a node, so that no sample's bytes come to the driver.
        """
        numbered = enumerate(tasks)
        results: dict[int, R] = {}
        while True:
            room = max(0, self._max_running() - len(self._running))
            for number, task in islice(numbered, room):
                work = pickle.dumps((self._requirements, function, task))
                self._running[self._function.remote(node.versions(), work)] = number
            if not self._running:
                return [results[number] for number in range(len(results))]
            for finished in self._wait_for_some():
                number = self._running.pop(finished)
                results[number] = self._result_of(finished)

    def _max_running(self) -> int:
        """Return how many tasks Ray should have at once, whether started or queued."""
        if not self._follows_cluster:
            return self.workers
        if time.monotonic() - self._cpus_counted_at > _RECOUNT_SECONDS:
            self.workers = max(1, int(ray.cluster_resources().get("CPU", 0)))
            self._cpus_counted_at = time.monotonic()
        return 2 * self.workers  # queued tasks keep nodes busy, and make an autoscaler add more

    def _wait_for_some(self) -> list[Any]:
        """Wait up to half a second for a task to finish, and return all that have."""
        running = list(self._running)
        finished, _ = ray.wait(running, timeout=0.5)
        if finished:
            finished, _ = ray.wait(running, num_returns=len(running), timeout=0)
        else:
            self._bar.refresh()
        return finished

    def _result_of(self, finished: Any) -> Any:
        """Return a finished task's result, or raise what went wrong on its node."""
        try:
            node_name, complaint, pickled = ray.get(finished)
        except RayTaskError:
            raise  # a bug, whose traceback is wanted
        except RayError as error:
            raise PackerError(
                f"Ray gave up on a task after up to {_RETRIES + 1} attempts: {first_line(error)}. "
                "If nodes ran out of memory, give fewer --workers. Run the command again; "
                "finished work is kept."
            ) from None
        if complaint:
            raise PackerError(
                f"Node {node_name} {complaint}. Install the same packages on every node."
            )
        reply: NodeReply = pickle.loads(pickled)
        if reply.error:
            raise reply.error
        for mismatch in reply.mismatches:
            self._requirements.source.check_mismatch(node_name, mismatch)
        self._bar.update(reply.progress)
        return reply.result
