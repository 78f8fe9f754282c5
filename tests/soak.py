"""Two ranks read and refresh each epoch, while builds, derive, compact and gc run at random.

Most builds defer their rewrites, and any command may be killed. Every epoch must be exactly the
source as some build found it. Every second epoch also reads a derived field, each value of which
must belong to its sample. The pack has more shards than a rank may open files. Memory and open
files must stay level.
"""

import argparse
import collections
import itertools
import json
import random
import resource
import subprocess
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
from tests.support.helpers import FORMATS, python, write
from tests.support.ranks import run_ranks

FILES, OPEN_FILES, KEEP = 3000, 128, 45
GROWTH = 20, 5  # MB and open files, of a rank with its workers

# A sample's value is the field's version and the digest of its file. It is a program of its own,
# since importing this module would load torch.
DERIVE = """
import sys, packer, xxhash
version = sys.argv[1]
def digests(files):
    return [f"{version} {xxhash.xxh3_64_hexdigest(file)}" for file in files]
packer.derive("pack", "digest", digests, version=version)
"""


def fingerprint(samples):
    """Of (path, class, bytes) in any order. A repeat changes it."""
    return xxh3_64_hexdigest(repr(sorted(samples)).encode())


def read(folder, until, cache_size):
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    warnings.simplefilter("ignore")
    dist.init_process_group()
    cache = {"cache_dir": folder / "cache", "cache_size": cache_size} if cache_size else {}
    loaders = []
    for fields, workers in (["file"], 2), (["file", "digest"], 1):
        dataset = readers.open_dataset(
            folder / "pack", fields=fields, shuffle=True, as_dict=True, **cache
        )
        loaders.append(readers.Loader(dataset, 32, num_workers=workers, persistent_workers=True))
    me, log, late = psutil.Process(), [], torch.zeros(1)
    while not late:
        snapshots = [read_epoch(loader, folder) for loader in loaders]
        family = [me, *me.children()]
        # Not PSS, which jumps once when a worker's garbage collector touches inherited pages.
        memory = sum(process.memory_info().rss for process in family)
        log.append((snapshots, memory / 1e6, sum(p.num_fds() for p in family)))
        late[0] = time.time() > until
        dist.all_reduce(late)
    return log


def read_epoch(loader, folder):
    """Refresh, read and check one epoch. Return its snapshot."""
    dataset = loader.dataset
    dataset.refresh()
    mine, both, classes, versions = [], [None, None], dataset.classes, set()
    for batch in loader:
        names = [classes[label] for label in batch["label"]]
        digests = list(map(xxh3_64_hexdigest, batch["file"]))
        mine += zip(batch["path"], names, digests)
        if "digest" in batch:
            its_versions, derived_from = zip(*map(str.split, batch["digest"]))
            versions.update(its_versions)
            assert list(derived_from) == digests and len(versions) == 1, dataset.snapshot
        dist.all_reduce(torch.ones(1))  # unequal steps would hang
    dist.all_gather_object(both, mine)
    assert (folder / "states" / fingerprint(both[0] + both[1])).exists(), dataset.snapshot
    return dataset.snapshot


class Nights:
    """Changes the source and runs the commands, one after another."""

    def __init__(self, folder, fmt, seed):
        self._folder, self._fmt, self._rng = folder, fmt, random.Random(seed)
        self._files, self._corrections, self._names = {}, {}, itertools.count()
        self._version = 1  # of the derived field
        self.counts, self._seconds = collections.Counter(), {}
        self._change(FILES, 0)
        self.build()
        self.derive()

    def run(self, stop):
        while not stop.is_set():
            self._change(*(self._rng.randrange(40) for _ in range(2)))
            self.build(defer=self._chance(0.8), kill=self._chance(0.5))
            if self._chance(0.7):
                self._version += self._chance(0.2)
                self.derive(kill=self._chance(0.5))
            if self._chance(0.2):
                self._packer("compact", "--workers", "2", kill=self._chance(0.5))
            if self._chance(0.3):
                self._packer("gc", "--keep", f"{KEEP}s", kill=self._chance(0.5))

    def build(self, defer=False, kill=False):
        found = [
            (path, self._corrections.get(path, path.split("/")[0]), xxh3_64_hexdigest(data))
            for path, data in self._files.items()
        ]
        write(self._folder / "states", {fingerprint(found): b""})
        command = ["-m", "packer", "build", "source", "-o", "pack", "--corrections", "fixes.csv"]
        command += ["--format", self._fmt, "--shard-size", "40kB", "--workers", "2"]
        if defer:
            self._run("deferring build", [*command, "--defer-rewrites"], kill)
        else:  # it also does the rewrites that earlier builds deferred
            self._run("build", [*command, "--reconfigure"], kill)

    def derive(self, kill=False):
        self._run("derive", ["-c", DERIVE, str(self._version)], kill)

    def _chance(self, probability):
        return self._rng.random() < probability

    def _some_paths(self, count):
        return self._rng.sample(sorted(self._files), min(len(self._files), count))

    def _new_path(self):
        return f"c{self._rng.randrange(8)}/{next(self._names)}.bin"

    def _change(self, added, deleted):
        """Also edit and move some files, mostly to another class, and relabel some by a table."""
        rng, source = self._rng, self._folder / "source"
        for path in self._some_paths(deleted):
            del self._files[path]
            (source / path).unlink()
        for path in self._some_paths(10):
            self._files[moved := self._new_path()] = self._files.pop(path)
            (source / path).rename(source / moved)
        paths = self._some_paths(5) + [self._new_path() for _ in range(added)]
        files = {path: rng.randbytes(rng.randrange(1000, 3000)) for path in paths}
        write(source, files)
        self._files |= files
        # The last night's corrections are taken back.
        self._corrections = {path: f"c{rng.randrange(8)}" for path in self._some_paths(10)}
        rows = ["path,label", *map(",".join, self._corrections.items())]
        (self._folder / "fixes.csv").write_text("\n".join(rows))

    def _packer(self, name, *flags, kill):
        self._run(name, ["-m", "packer", name, "pack", *flags], kill)

    def _run(self, name, arguments, kill):
        """A kill comes in the second half of the time that the command last took."""
        started, usual = time.monotonic(), self._seconds.get(name, 1)
        timeout_seconds = usual * self._rng.uniform(0.5, 1) if kill else None
        try:
            python(*arguments, cwd=self._folder, timeout=timeout_seconds)
            self.counts[name] += 1
            self._seconds[name] = time.monotonic() - started
        except subprocess.TimeoutExpired:  # it was sent SIGKILL
            self.counts[f"killed {name}"] += 1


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
        nights.derive()
        verdict = json.loads(python("-m", "packer", "verify", folder / "pack", "--json").stdout)
    assert verdict["shards"] > OPEN_FILES and not verdict["stale_links"]
    lines = [f"{fmt}: {verdict['shards']} shards, {dict(nights.counts)}"]
    for rank, log in enumerate(logs):
        snapshots, memory, files = zip(*log)
        plain, derived = (len(set(numbers)) for numbers in zip(*snapshots))
        quarter = max(1, len(log) // 4)
        levels = [(median(x[quarter : 2 * quarter]), median(x[-quarter:])) for x in (memory, files)]
        lines.append(
            f"  rank {rank}: {len(log)} exact epochs on {plain} snapshots, "
            f"and as many with the derived field on {derived}; "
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
