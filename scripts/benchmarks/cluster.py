"""What a file costs the driver and the nodes of a build on Ray, for docs/reference/packing/ray.md.

From the scripts folder: python -m benchmarks.cluster /dev/shm
"""

import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import packer
from benchmarks import sources
from benchmarks.billion import peak_memory
from benchmarks.child import first
from benchmarks.settings import CORES, Settings
from packer.builder.ray import session
from packer.builder.ray.pool import RayPool
from packer.builder.ray.shared import SharedSource
from packer.sources.folder import Folder

COUNTS = 250_000, 1_000_000
EMPTY_TASKS = 2000


def workers_seconds() -> float:
    seconds = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, IndexError):
            if child.cmdline()[0].startswith(("ray::IDLE", "ray::packer_task")):
                seconds += sum(child.cpu_times()[:2])
    return seconds


def warm_pool(source: Path) -> RayPool:
    """Workers import packer once, which is no cost of a file."""
    pool = RayPool(SharedSource(Folder(source)), None, borrowed=True)
    pool.map(time.sleep, [1] * 2 * CORES)
    return pool


def build(source: Path, pack: Path) -> Generator[dict[str, float], None, None]:
    seconds, real_map = Counter[str](), RayPool.map

    def timed_map(pool: RayPool, function: Callable[[Any], Any], tasks: Iterable[Any]) -> Any:
        stage = "write" if getattr(function, "__name__", "") == "write_shard" else "scan"
        driver, nodes = time.process_time(), workers_seconds()
        results = real_map(pool, function, tasks)
        seconds[f"nodes {stage}"] += workers_seconds() - nodes
        seconds[f"driver beside {stage}"] += time.process_time() - driver
        return results

    with session.connected(CORES):
        warm_pool(source)
        idle, started = peak_memory(), time.process_time()
        with patch.object(RayPool, "map", timed_map):
            report = packer.build(source, out=pack, engine="ray")
        beside = seconds["driver beside scan"] + seconds["driver beside write"]
        seconds["driver alone"] = time.process_time() - started - beside
        sizes = {"driver MB at the start": idle / 1e6, "driver MB at peak": peak_memory() / 1e6}
    snapshot = max((pack / ".packer/snapshots").iterdir()).stat().st_size
    yield {**seconds, **sizes, "shards": report.shards, "snapshot bytes": snapshot}


def empty_tasks(source: Path) -> Generator[float, None, None]:
    with session.connected(CORES):
        pool, started = warm_pool(source), time.process_time()
        pool.map(abs, range(EMPTY_TASKS))
        seconds = time.process_time() - started
    yield seconds / EMPTY_TASKS


def main() -> None:
    os.environ["RAY_ADDRESS"] = "local"
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as name:
        folder = Path(name)
        settings = Settings(folder, folder, folder, None, 1, False, [])
        made = {count: sources.tiny(settings, count).path for count in COUNTS}
        for count, run in itertools.product(COUNTS, ("first build", "nothing changed")):
            figures = first(partial(build, made[count], folder / f"pack-{count}"))
            print(f"{count:,} files, {run}; CPU seconds unless a unit is named")
            print("".join(f"  {what}: {n:.2f}\n" for what, n in sorted(figures.items())), end="")
        each = first(partial(empty_tasks, made[COUNTS[0]]))
        print(f"The driver spends {1000 * each:.2f} ms on an empty task")


if __name__ == "__main__":
    main()
