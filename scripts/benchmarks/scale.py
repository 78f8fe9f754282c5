"""Whether building and reading stay cheap from 100,000 files to a million, and beyond."""

import re
import time
from collections import defaultdict
from collections.abc import Generator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import readers
from benchmarks import billion, commands, files, growth, ours, sources
from benchmarks.child import first
from benchmarks.report import DISK, Section, Table, Targets, file_system, megabytes, spread
from benchmarks.settings import CORES, FORMATS, Settings, log
from benchmarks.sources import Source

BUILDING = "Building from tiny files"
READING = "Reading tiny files"
BATCH = 256


def open_time(pack: Path) -> Generator[float, None, None]:
    start = time.perf_counter()
    len(readers.open_dataset(pack, shuffle=True, decode="bytes"))
    yield time.perf_counter() - start


def first_batch_time(pack: Path, state: Any) -> Generator[float, None, None]:
    start = time.perf_counter()
    loader = ours.loader(pack, BATCH, CORES, decode="bytes")
    if state:
        loader.load_state_dict(state)
    next(iter(loader))
    yield time.perf_counter() - start


def worker_memory() -> int:
    """Return the most memory that any worker has written to, and so shares with no one."""
    rollups = [Path(f"/proc/{child.pid}/smaps_rollup") for child in psutil.Process().children()]
    return max(1024 * int(re.search(r"Private_Dirty: +(\d+)", r.read_text())[1]) for r in rollups)


def epoch(pack: Path, count: int) -> Generator[tuple[int, int, Any], None, None]:
    """Yield worker memory at 10% of an epoch and at its end, and the state at 90%."""
    loader = ours.loader(pack, BATCH, CORES, decode="bytes")
    seen = resumed_at = early = 0
    for _, labels in loader:
        seen += len(labels)
        if not early and seen >= 0.1 * count:
            early = worker_memory()
        if not resumed_at and seen >= 0.9 * count - BATCH:
            resumed_at, state = seen, loader.state_dict()
    late = worker_memory()
    commands.expect("samples in an epoch", seen, count)

    resumed = ours.loader(pack, BATCH, CORES, decode="bytes")
    resumed.load_state_dict(state)
    rest = sum(len(labels) for _, labels in resumed)
    commands.expect("samples after resuming", rest, count - resumed_at)
    yield early, late, state


def out(settings: Settings, fmt: str, source: Source) -> Path:
    return settings.scratch / f"{source.path.name}-packer-{fmt}"


def building(
    settings: Settings, formats: list[str], sizes: list[Source], targets: Targets
) -> Table:
    runs = defaultdict(list)
    for _ in range(settings.repeats):
        for fmt in formats:
            for source in sizes:
                pack = out(settings, fmt, source)
                run = commands.fresh_build(
                    source.path, source.count, pack, "--format", fmt, memory=True
                )
                log(f"{BUILDING}: {fmt}, {source.count:,} files: {run.seconds:.1f} s")
                runs[fmt, source].append(run)

    header = ["Format", "Files", "Seconds", "Range", "µs per file", "Peak memory, MB", DISK]
    table, per_file, peak = Table(BUILDING, header), {}, {}
    for (fmt, source), results in runs.items():
        seconds = [run.seconds for run in results]
        per_file[fmt, source] = 1e6 * median(seconds) / source.count
        peak[fmt, source] = max(run.peak for run in results)
        cells = [*spread(seconds, ".1f"), f"{per_file[fmt, source]:.1f}"]
        cells += [megabytes(peak[fmt, source]), megabytes(median(run.disk for run in results))]
        table.rows.append([fmt, f"{source.count:,}", *cells])
    small, large = sizes
    for fmt in formats:
        ratio = per_file[fmt, large] / per_file[fmt, small]
        targets.at_most(f"{fmt}, time per file, large against small", ratio, 1.3, "x")
        targets.at_most(
            f"{fmt}, peak memory of the large build", peak[fmt, large] / 1e6, 500, " MB"
        )
    return table


def reading(settings: Settings, formats: list[str], sizes: list[Source], targets: Targets) -> Table:
    header = ["Format", "Files", "Open, ms", "First batch, ms", "Resumed at 90%, ms"]
    table = Table(READING, [*header, "Worker at 10%, MB", "Worker at the end, MB"])
    for fmt in formats:
        for source in sizes:
            pack = out(settings, fmt, source)
            files.warm(pack)
            early, late, state = first(partial(epoch, pack, source.count))
            tasks = [partial(first_batch_time, pack, s) for s in [None, state]]
            tasks.insert(0, partial(open_time, pack))
            rounds = [[first(task) for task in tasks] for _ in range(settings.repeats)]
            opened, fresh, resumed = map(median, zip(*rounds))
            cells = [f"{1000 * seconds:,.1f}" for seconds in [opened, fresh, resumed]]
            table.rows.append([fmt, f"{source.count:,}", *cells, megabytes(early), megabytes(late)])
        targets.at_most(f"{fmt}, opening the large pack", opened, 0.2, " s")
        targets.at_most(f"{fmt}, a worker's growth over its epoch", (late - early) / 1e6, 5, " MB")
        targets.at_most(f"{fmt}, first batch, resumed against fresh", resumed / fresh, 2, "x")
    return table


def many_ranks(settings: Settings, fmt: str, source: Source, targets: Targets) -> None:
    task = partial(billion.first_batch, out(settings, fmt, source), BATCH)
    seconds, memory = zip(*(first(task) for _ in range(settings.repeats)))
    work = f"{source.count * billion.TIMES:,} samples on {billion.RANKS:,} ranks"
    targets.at_most(f"{work}, first batch", median(seconds), 2, " s")
    targets.at_most(f"{work}, memory", max(memory) / 1e6, 500, " MB")


def run(settings: Settings) -> Section:
    targets, tables = Targets(), []
    if formats := [fmt for fmt in FORMATS if settings.wants("Tiny files", f"packer {fmt}")]:
        sizes = [sources.tiny(settings, count) for count in [100_000, 1_000_000]]
        for source in reversed(sizes):
            files.warm(source.path)
        tables = [measure(settings, formats, sizes, targets) for measure in [building, reading]]
        many_ranks(settings, formats[0], sizes[-1], targets)
        for fmt, source in product(formats, sizes):
            files.remove(out(settings, fmt, source))
    method = (
        f"The sources are distinct 8x8 JPEGs in 100 classes on {file_system(settings.tiny)}, "
        "read once beforehand; what the page cache did not keep shows as read from disk. "
        "A build is the whole `packer build` command with its defaults, so images are "
        "checked. Its memory is the PSS of the whole process tree, sampled ten times a "
        "second: the highest of all runs. "
        f"Each reader figure comes from a new process that has imported torch, with {CORES} "
        f"workers and shuffled, undecoded batches of {BATCH}. A worker's memory is the private "
        "pages that it has written to, in one epoch; the mapped pack belongs to the page cache.\n\n"
        f"The layout for {billion.RANKS:,} ranks lists the large pack's shards {billion.TIMES:,} "
        "times over. One rank works out its first batch and reads it, without workers. Its "
        f"memory is the rise in peak RSS.\n\n{growth.METHOD}"
    )
    return Section(method, [*tables, targets, growth.measure(settings)], ["torch"])
