"""Takes all the measurements of one pipeline, within the time that the user allows."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from packer.base.errors import PackerError
from readers.bench import clock, rates
from readers.bench.advice import Throughput
from readers.bench.folder import FolderDataset, has_source_folder
from readers.bench.pack import PackStages
from readers.bench.pipeline import Pipeline, unfused
from readers.bench.stages import ReadTiming, time_reading, time_stages
from readers.compound.views import Views
from readers.images import Fused, recognise
from readers.images.pipeline import name_of

_STAGE_FRACTION = 0.06  # of the whole time, for reading and for the other stages, of each source
_TIMED_FRACTION = 0.7  # of a loader's run; it also waits for its workers to start and to stop
_REQUIRED_RUNS = 2  # are made however late it is


@dataclass(frozen=True)
class TimeBudget:
    """The user's `--seconds`, and when they are over."""

    seconds: float
    deadline: float

    @property
    def for_a_stage(self) -> float:
        return _STAGE_FRACTION * self.seconds

    def for_each_run(self, runs: int) -> float:
        left = max(self.deadline - clock.now(), self.seconds / 3)
        return left / runs * _TIMED_FRACTION

    def is_spent_twice(self) -> bool:
        return clock.now() > self.deadline + self.seconds


@dataclass
class Measurements:
    """All figures for one pipeline."""

    stages: dict[str, dict[str, float]]  # ms for a sample, by "pack" or "folder" and by stage
    transform_steps: dict[str, float]
    slow_steps: list[str] = field(default_factory=list)  # that run per sample, even when fused
    runs: list[Throughput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def time_pack_reading(
    pipeline: Pipeline, pack: PackStages, budget: TimeBudget
) -> tuple[ReadTiming, list[str]]:
    """Time the read stage, and return notes on which caches the figure depends on.

    A local pack that fits in memory is timed as every epoch but the first finds it.
    """
    part, seconds = pipeline.part, budget.for_a_stage
    if part.store.cache:
        note = "The pack is behind a URL, so every figure is that of an empty cache."
        return time_reading(pack, len(pack), seconds), [note]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if part.shards.size > memory / 2:
        return time_reading(pack, len(pack), seconds), []
    some_rows = part.locate(np.linspace(0, part.count - 1, 8).astype(int))
    was_cached = part.shards.cached(some_rows, [0])
    first = time_reading(pack, len(pack), seconds)
    if was_cached:
        return first, ["The pack is in the page cache, so reading did not touch the disk."]
    note = (
        f"Reading took {1000 * first.seconds_per_sample:.3f} ms a sample at first. The pack fits "
        "in memory, so the figures are those of later epochs, which find it in the page cache."
    )
    return time_reading(pack, first.samples, seconds), [note]


def measure(
    pipeline: Pipeline,
    pack: PackStages,
    reading: ReadTiming,
    workers: Sequence[int] | None,
    budget: TimeBudget,
) -> Measurements:
    """Time the stages after reading, and then whole loaders, on the pack and its source folder."""
    times = time_stages(pack, pipeline, reading, budget.for_a_stage)
    result = Measurements({"pack": times.stages}, times.transform_steps)
    sources: dict[str, Pipeline | FolderDataset] = {"pack": pipeline}
    if pipeline.fusable:
        sources["fused"] = fused = pipeline.fused()
    else:
        fused = pipeline
    result.slow_steps = _slow_steps(fused, pack)
    folder = _time_folder_stages(pipeline, budget, result)
    if folder is not None:
        sources["folder"] = folder

    slowest_stage = max(times.stages, key=times.stages.__getitem__)
    counts = sorted({0, *workers}) if workers else rates.worker_counts(slowest_stage == "read")
    _time_loaders(sources, counts, pipeline.batch_size, budget, result)
    result.runs.sort(key=lambda run: run.workers)
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _slow_steps(pipeline: Pipeline, pack: PackStages) -> list[str]:
    """Name the steps of the pipeline's fused functions that still run per sample."""
    transform = pipeline.transform
    names: list[str] = []
    if isinstance(transform, Fused):
        names += map(name_of, transform.per_sample)
    elif isinstance(transform, Views):
        for number, view in enumerate(transform.transforms, 1):
            names += [f"{name_of(step)} in view {number}" for step in view.per_sample]
    if isinstance(pipeline.map, Fused):
        joint = pack.decoder(pipeline.sample_options(transform, pipeline.map)).joint
        slow = recognise.flatten(pipeline.map.compose) if joint is None else joint.per_sample
        names += map(name_of, slow)
    return names


def _time_folder_stages(
    pipeline: Pipeline, budget: TimeBudget, result: Measurements
) -> FolderDataset | None:
    """Add the source folder's stages to the result. Return its dataset, if it can be compared."""
    if not has_source_folder(pipeline):
        result.notes.append("The pack's source is not a folder here, so it was not compared.")
        return None
    folder = FolderDataset(pipeline)
    plain = replace(pipeline, transform=unfused(pipeline.transform), map=unfused(pipeline.map))
    with _folder_may_fail(result):
        reading = time_reading(folder, len(folder), budget.for_a_stage)
        result.stages["folder"] = time_stages(folder, plain, reading, budget.for_a_stage).stages
        return folder
    return None


def _time_loaders(
    sources: dict[str, Pipeline | FolderDataset],
    worker_counts: list[int],
    batch_size: int,
    budget: TimeBudget,
    result: Measurements,
) -> None:
    """Add a run for each source and each number of workers to the result."""
    # No workers come first and then the most, so that if time runs out, the rest matters least.
    by_importance = [worker_counts[0], *reversed(worker_counts[1:])]
    runs = [(name, workers) for name in sources for workers in by_importance]
    seconds = budget.for_each_run(len(runs))

    # A run takes at least two batches, which must fit into its time.
    seconds_per_sample = max(sum(stages.values()) for stages in result.stages.values()) / 1000
    fitting = max(1, int(seconds / 2 / seconds_per_sample))
    if fitting < batch_size:
        batch_size = fitting
        result.notes.append(f"Loaders were timed with batches of {batch_size}, to finish in time.")

    for number, (name, workers) in enumerate(runs, 1):
        if number > _REQUIRED_RUNS and budget.is_spent_twice():
            result.notes.append("Time ran out before the last runs. --seconds allows more.")
            return
        source = sources[name]
        if isinstance(source, Pipeline):
            rate = rates.pack_rate(source, workers, batch_size, seconds, seed=number)
            result.runs.append(Throughput(name, workers, rate))
        else:
            with _folder_may_fail(result):
                rate = rates.folder_rate(source, workers, batch_size, seconds)
                result.runs.append(Throughput(name, workers, rate))


@contextmanager
def _folder_may_fail(result: Measurements) -> Iterator[None]:
    """Turn an error into a note. The folder may have changed, or hold images of other sizes."""
    try:
        yield
    except PackerError as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        result.notes.append(f"The source folder could not be compared: {cause}.")
