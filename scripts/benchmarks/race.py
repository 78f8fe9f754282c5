"""Time loaders against each other: find each one's best worker count, then take turns."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from torch.utils.data import DataLoader

from benchmarks import files
from benchmarks.child import Child, first
from benchmarks.commands import expect
from benchmarks.report import Table, megabytes, spread
from benchmarks.settings import WORKERS, Missing, Settings, log
from benchmarks.sources import Source

METHOD = (
    "Each contender runs in its own process. A short trial at each worker count finds its best. "
    "Contenders then take turns; a run is whole shuffled epochs for at least a second, and "
    "every epoch's sample count is checked. Starting workers and compiling are not timed. "
    "Sizes are the bytes in the files, without the file system's overhead."
)
Steps = Generator[float, None, None]


@dataclass(frozen=True)
class Contender:
    name: str
    store: Callable[[Source], Path]
    load: Callable[[Path, int, int], Iterable]  # takes the store, batch size and worker count
    workers: tuple[int, ...] = WORKERS
    python: Path | None = None  # runs it, in place of a fork of this process
    env: Mapping[str, str] | None = None  # for that Python
    sample: str | None = None  # what it delivers, if it cannot deliver the work's `sample`


@dataclass(frozen=True)
class Work:
    title: str
    source: Source
    batch: int
    sample: str  # what `_describe_first` must say of every contender's samples; * is any text
    cold: bool = False


@dataclass
class Entry:
    """A contender whose data is ready, and what has been measured of it."""

    contender: Contender
    path: Path
    workers: int = 0
    rates: list[float] = field(default_factory=list)


def race(
    settings: Settings, work: Work, contenders: list[Contender]
) -> tuple[Table, dict[str, float]]:
    """Return the table, and the median samples/s by name."""
    table, runs = race_by_run(settings, work, contenders)
    return table, medians(runs)


def medians(runs: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: median(rates) for name, rates in runs.items()}


def race_by_run(
    settings: Settings, work: Work, contenders: list[Contender]
) -> tuple[Table, dict[str, list[float]]]:
    """Return the table, and the samples/s of each run by name."""
    entries, absent = [], []
    for contender in contenders:
        if settings.wants(work.title, contender.name):
            try:
                entries.append(Entry(contender, contender.store(work.source)))
            except Missing as reason:
                absent.append([contender.name, f"not measured: {reason}", "", "", ""])

    seconds = 0.2 if settings.quick else 1.0
    with contextlib.ExitStack() as stack:
        turns = [_enter(work, entry, seconds, stack) for entry in entries]
        for _ in range(settings.repeats):
            for entry, turn in zip(entries, turns):
                if not work.cold:
                    files.warm(entry.path)  # some machines empty an idle page cache
                entry.rates.append(turn())

    header = ["Contender", "Samples/s", "Range", "Workers", "Size, MB"]
    rows = [
        [e.contender.name, *spread(e.rates, ",.0f"), str(e.workers), megabytes(files.size(e.path))]
        for e in entries
    ]
    rates = {entry.contender.name: entry.rates for entry in entries}
    return Table(work.title, header, rows + absent), rates


def _enter(work: Work, entry: Entry, seconds: float, stack: contextlib.ExitStack) -> Callable:
    """Choose the entry's worker count, and return a function that times one run."""
    contender = entry.contender
    work = replace(work, sample=contender.sample or work.sample)
    loads = {n: partial(contender.load, entry.path, work.batch, n) for n in contender.workers}

    def choose(rates: dict[int, float]) -> Callable[[], Iterable]:
        entry.workers = max(rates, key=rates.__getitem__)
        trials = ", ".join(f"{rate:,.0f}/s with {n}" for n, rate in rates.items())
        log(f"{work.title}: {contender.name}: {trials}")
        return loads[entry.workers]

    if not work.cold:
        files.warm(entry.path)
    if contender.python:
        task = partial(_trials_then_runs, work, loads, seconds)
        child = stack.enter_context(Child(task, contender.python, contender.env))
        choose(child.step())
        return child.step
    if work.cold:
        cold = partial(_cold_run, work, entry.path)
        load = choose({n: first(partial(cold, load, seconds)) for n, load in loads.items()})
        return partial(first, partial(cold, load, None))
    warm = partial(warm_runs, work, seconds)
    load = choose({n: first(partial(warm, load, n, whole=False)) for n, load in loads.items()})
    return stack.enter_context(Child(partial(warm, load, entry.workers))).step


def _trials_then_runs(work: Work, loads: dict[int, Callable], seconds: float) -> Generator:
    """Yield the rate at each worker count, then run on with the best: FFCV compiles for long."""
    runs = {n: warm_runs(work, seconds, load, n) for n, load in loads.items()}
    rates = {n: next(run) for n, run in runs.items()}
    yield rates
    yield from runs[max(rates, key=rates.__getitem__)]


def warm_runs(
    work: Work, seconds: float, load: Callable[[], Iterable], workers: int, whole: bool = True
) -> Steps:
    """Yield a rate for each run. Unless `whole`, a run may stop inside an epoch."""
    loader = load()
    starting = max(workers, 1)  # the clock starts once each worker has delivered a batch
    while True:
        start, timed = time.perf_counter(), 0
        while timed == 0 or time.perf_counter() - start < seconds:
            seen, batches = 0, iter(loader)  # kept, so that a `break` times no teardown
            for batch in batches:
                count = len(batch[1])
                seen += count
                timed += count
                if starting:
                    if not fnmatchcase(found := _describe_first(batch), work.sample):
                        expect("a sample", found, work.sample)
                    starting, start, timed = starting - 1, time.perf_counter(), 0
                elif not whole and time.perf_counter() - start > seconds:
                    break
            else:
                expect("samples in an epoch", seen, work.source.count)
        yield timed / (time.perf_counter() - start)


def _cold_run(work: Work, path: Path, load: Callable[[], Iterable], limit: float | None) -> Steps:
    """Yield the rate of a first epoch, from opening the dataset to its last batch."""
    # Code that has run is mapped, and so stays in memory: only the data is to be cold.
    list(DataLoader([(b"", 0)] * 4, 2, shuffle=True))
    files.evict(path)
    start, seen = time.perf_counter(), 0
    loader = load()
    for batch in loader:
        seen += len(batch[1])
        if limit and time.perf_counter() - start > limit:
            break
    else:
        expect("samples in an epoch", seen, work.source.count)
    yield seen / (time.perf_counter() - start)


def _describe_first(batch: Any) -> str:
    """Describe a batch's first sample: its image, each of its views, or its image and its mask."""
    inputs, targets = batch[:2]
    has_views = isinstance(inputs, list) and getattr(inputs[0], "ndim", 0) == 4
    columns = list(inputs) if has_views else [inputs]
    if getattr(targets, "ndim", 0) == 3:
        columns.append(targets)
    return ", ".join(_describe(column[0]) for column in columns)


def _describe(sample: Any) -> str:
    if hasattr(sample, "dtype"):
        return f"{str(sample.dtype).removeprefix('torch.')} {'x'.join(map(str, sample.shape))}"
    return "JPEG bytes" if bytes(sample[:2]) == b"\xff\xd8" else repr(sample)[:40]
