"""Two ranks read and refresh each epoch, while rebuilds, kills and gc run at random.

Every epoch must be exactly the source as some build found it. The pack has more shards than a
rank may open files. Memory and open files must stay level.
"""

import argparse
import collections
import json
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
import torch
import torch.distributed as dist
from xxhash import xxh3_64_hexdigest

import readers
from tests.support.helpers import FORMATS, ROOT, python, write
from tests.support.ranks import run_ranks

FILES, OPEN_FILES, KEEP = 3000, 128, 45
GROWTH = 20, 5  # MB and open files, of a rank with its workers


def fingerprint(samples):
    """Of (path, class, bytes) in any order. A repeat changes it."""
    return xxh3_64_hexdigest(repr(sorted(samples)).encode())


def read(folder, until, cache_size):
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    warnings.simplefilter("ignore")
    dist.init_process_group()
    cache = {"cache_dir": folder / "cache", "cache_size": cache_size} if cache_size else {}
    dataset = readers.open_dataset(folder / "pack", shuffle=True, as_dict=True, **cache)
    loader = readers.Loader(dataset, 32, num_workers=2, persistent_workers=True)
    me, log, late = psutil.Process(), [], torch.zeros(1)
    while not late:
        dataset.refresh()
        mine, both, classes = [], [None, None], dataset.classes
        for batch in loader:
            names = [classes[label] for label in batch["label"]]
            mine += zip(batch["path"], names, map(xxh3_64_hexdigest, batch["file"]))
            dist.all_reduce(torch.ones(1))  # unequal steps would hang
        dist.all_gather_object(both, mine)
        assert (folder / "states" / fingerprint(both[0] + both[1])).exists(), dataset.snapshot
        family = [me, *me.children()]
        # Not PSS, which jumps once when a worker's garbage collector touches inherited pages.
        memory = sum(process.memory_info().rss for process in family)
        log.append((dataset.snapshot, memory / 1e6, sum(p.num_fds() for p in family)))
        late[0] = time.time() > until
        dist.all_reduce(late)
    return log


class Nights:
    def __init__(self, folder, fmt, seed):
        self._folder, self._fmt, self._rng = folder, fmt, random.Random(seed)
        self._files, self._names = {}, iter(range(10**9))
        self.counts, self._seconds = collections.Counter(), {}
        self._change(FILES, 0)
        self.build()

    def run(self, stop):
        while not stop.is_set():
            self._change(*(self._rng.randrange(40) for _ in range(2)))
            self.build(self._rng.random() < 0.5)
            if self._rng.random() < 0.3:
                self._packer(["gc", "pack", "--keep", f"{KEEP}s"], self._rng.random() < 0.5)

    def build(self, kill=False):
        found = [(p, p.split("/")[0], xxh3_64_hexdigest(data)) for p, data in self._files.items()]
        write(self._folder / "states", {fingerprint(found): b""})
        options = ["--format", self._fmt, "--shard-size", "40kB", "--workers", "2"]
        self._packer(["build", "source", "-o", "pack", *options], kill)

    def _change(self, added, deleted):
        rng, source = self._rng, self._folder / "source"
        for path in rng.sample(sorted(self._files), deleted):
            del self._files[path]
            (source / path).unlink()
        edited = rng.sample(sorted(self._files), min(len(self._files), 5))
        new = [f"c{rng.randrange(8)}/{next(self._names)}.bin" for _ in range(added)]
        files = {path: rng.randbytes(rng.randrange(1000, 3000)) for path in edited + new}
        write(source, files)
        self._files |= files

    def _packer(self, arguments, kill):
        """A kill comes in the second half of the time that the command last took."""
        started, usual = time.monotonic(), self._seconds.get(arguments[0], 1)
        timeout_seconds = usual * self._rng.uniform(0.5, 1) if kill else None
        command = [sys.executable, "-m", "packer", *arguments]
        options = {
            "cwd": self._folder,
            "env": {"PYTHONPATH": str(ROOT)},
            "timeout": timeout_seconds,
        }
        try:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
            self.counts[arguments[0]] += 1
            self._seconds[arguments[0]] = time.monotonic() - started
        except subprocess.TimeoutExpired:  # it was sent SIGKILL
            self.counts[f"killed {arguments[0]}"] += 1


def soak(fmt, seconds, seed, cache_size):
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(1) as thread:
        folder, stop = Path(temporary), threading.Event()
        nights = Nights(folder, fmt, seed)
        running = thread.submit(nights.run, stop)
        try:
            logs = run_ranks(read, folder, time.time() + seconds, cache_size, limit=seconds + 200)
        finally:
            stop.set()
            running.result()
        nights.build()
        verdict = json.loads(python("-m", "packer", "verify", folder / "pack", "--json").stdout)
    assert verdict["shards"] > OPEN_FILES and not verdict["stale_links"]
    lines = [f"{fmt}: {verdict['shards']} shards, {dict(nights.counts)}"]
    for rank, log in enumerate(logs):
        snapshots, memory, files = zip(*log)
        quarter = max(1, len(log) // 4)
        levels = [(median(x[quarter : 2 * quarter]), median(x[-quarter:])) for x in (memory, files)]
        lines.append(
            f"  rank {rank}: {len(log)} exact epochs on {len(set(snapshots))} snapshots; "
            f"{levels[0][0]:.0f} MB and then {levels[0][1]:.0f}, "
            f"{levels[1][0]:.0f} open files and then {levels[1][1]:.0f}"
        )
        assert all(late - early < most for (early, late), most in zip(levels, GROWTH)), lines
    return "\n".join(lines)


if __name__ == "__main__":
    from tests.soak import soak  # so that the ranks can import `read` by name

    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS, help="these run at the same time")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache-size", help="read through a cache of this size")
    given = parser.parse_args()
    with ThreadPoolExecutor(len(given.formats)) as threads:
        settings = 60 * given.minutes, given.seed, given.cache_size
        print(*threads.map(lambda fmt: soak(fmt, *settings), given.formats), sep="\n")
