"""What many samples cost `MapDataset` and `subset`, and what many shards cost random reads."""

import math
import resource
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from torch.utils.data import DataLoader

import readers
from benchmarks import commands, files, sources
from benchmarks.child import first
from benchmarks.growth.table import GrowthTable
from benchmarks.settings import Settings
from benchmarks.sources import Source

BATCH = 256
BATCHES = 300
DESCRIPTORS = 1024  # the usual default of `ulimit -n`
METHOD = (
    "`MapDataset` and `subset` are timed from opening a pack of a million tiny files, in a new "
    "process that has imported torch. The subsets keep a tenth: by one value of a metadata "
    "column, or by 100,000 paths. "
    f"Random reads are {BATCHES} undecoded batches of {BATCH} from a shuffled `MapDataset`, and "
    "balanced reads are those of a `Loader` with `balance=True`, both without workers, after as "
    f"many to warm up, and under a soft limit of {DESCRIPTORS:,} open files. Each compares "
    "200,000 files in about 2,000 shards, or 200 at a tenth, with the same files in about 100."
)
MAP = "`MapDataset`, to its first shuffled batch"
BY_COLUMN = "`subset` by one column"
BY_PATHS = "`subset` by paths"
RANDOM = "random reads from 2,000 shards, against 100"
BALANCED = "balanced reads from 2,000 shards, against 100"


def measure(settings: Settings, table: GrowthTable) -> None:
    def seconds(task: Callable[..., Generator[float, None, None]], *arguments: object) -> float:
        return median(first(partial(task, *arguments)) for _ in range(settings.repeats))

    rows = [(MAP, _first_batch, 0.5), (BY_COLUMN, _by_column, 2), (BY_PATHS, _by_paths, 2)]
    if rows := [row for row in rows if table.wants(row[0])]:
        sizes = [sources.tiny(settings, count) for count in [100_000, 1_000_000]]
        packs = {_pack_with_column(settings, source): source.count for source in sizes}
        for work, task, goal in rows:
            table.at_most(work, [seconds(task, *pack) for pack in packs.items()], goal, " s")
        for pack in packs:
            files.remove(pack)

    orders = {RANDOM: _random, BALANCED: _balanced}
    if orders := {work: order for work, order in orders.items() if table.wants(work)}:
        sharded = _sharded_packs(settings, sources.tiny(settings, 200_000), [100, 200, 2000])
        for work, order in orders.items():
            few, *many = (seconds(_reads, order, pack) for pack in sharded)
            table.at_most(work, [each / few for each in many], 2, "x")
        for pack in sharded:
            files.remove(pack)


def _pack_with_column(settings: Settings, source: Source) -> Path:
    pack = settings.scratch / f"{source.path.name}-column"
    labels = pack.with_suffix(".csv")
    rows = (f"{sources.tiny_path(n)},{n % 100:02},site{n % 10}\n" for n in range(source.count))
    labels.write_text("path,label,site\n" + "".join(rows))
    commands.fresh_build(source.path, source.count, pack, "--labels", labels)
    files.warm(pack)
    return pack


def _sharded_packs(settings: Settings, source: Source, shard_counts: list[int]) -> list[Path]:
    whole = settings.scratch / "growth-whole"
    commands.fresh_build(source.path, source.count, whole)
    size = sum(shard.stat().st_size for shard in whole.rglob("*.tar") if not shard.is_symlink())
    files.remove(whole)
    packs = []
    for count in shard_counts:
        pack = settings.scratch / f"growth-{count}-shards"
        commands.fresh_build(
            source.path, source.count, pack, "--shard-size", math.ceil(size / count)
        )
        files.warm(pack)
        packs.append(pack)
    return packs


def _first_batch(pack: Path, count: int) -> Generator[float, None, None]:
    start = time.perf_counter()
    batch = next(iter(_random(pack)))
    seconds = time.perf_counter() - start
    commands.expect("samples in a batch", len(batch[1]), BATCH)
    yield seconds


def _by_column(pack: Path, count: int) -> Generator[float, None, None]:
    yield _subset_seconds(pack, count, where={"site": "site0"})


def _by_paths(pack: Path, count: int) -> Generator[float, None, None]:
    yield _subset_seconds(pack, count, paths=[sources.tiny_path(n) for n in range(0, count, 10)])


def _subset_seconds(pack: Path, count: int, **conditions: object) -> float:
    start = time.perf_counter()
    kept = len(readers.open_dataset(pack).subset(**conditions))
    seconds = time.perf_counter() - start
    commands.expect("samples in a subset", kept, count // 10)
    return seconds


def _random(pack: Path) -> Iterable:
    return DataLoader(readers.MapDataset(pack, decode="bytes"), BATCH, shuffle=True)


def _balanced(pack: Path) -> Iterable:
    dataset = readers.open_dataset(pack, shuffle=True, balance=True, decode="bytes")
    return readers.Loader(dataset, BATCH)


def _reads(order: Callable[[Path], Iterable], pack: Path) -> Generator[float, None, None]:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, hard_limit))
    loader = order(pack)
    batches = iter(loader)
    count = min(BATCHES, len(loader) // 2)
    for _ in range(2):  # the first round warms up
        start = time.perf_counter()
        commands.expect("batches", sum(1 for _ in islice(batches, count)), count)
    yield time.perf_counter() - start
