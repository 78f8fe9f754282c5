"""Times reading, decoding, transforming and collating, each by itself, in this process.

It runs the stages of `readers.batches`. Those call the user's functions while they decode, so they
are given functions that time themselves, and that time is taken off the decoding.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from readers.batches.maker import CollateFunction
from readers.batches.options import SampleOptions, Transform
from readers.batches.read import RawBatch
from readers.batches.samples import SampleDecoder, raise_bad_sample
from readers.bench import clock
from readers.bench.pipeline import Pipeline, is_compose, unfused
from readers.compound.joint import JointTransform
from readers.compound.views import Views
from readers.images import Fused
from readers.images.pipeline import name_of

STAGES = ("read", "decode", "transform", "collate")
_MOST_DECODED = 2048  # different samples; the later stages then go round them again


class StageSource(Protocol):
    """Where the samples whose stages are timed come from: a pack, or its source folder."""

    def __len__(self) -> int:
        """Return the number of samples in a pass."""

    def read_pass(self) -> Iterator[int]:
        """Read all samples, always in the same order. Yield how many each read has brought."""

    def read(self, positions: np.ndarray, by_column: bool = False) -> RawBatch:
        """Read the samples at these positions of that order."""

    def decoder(self, options: SampleOptions) -> SampleDecoder:
        """Return what decodes and collates the result of `read`."""

    def works_by_column(self, collate_fn: CollateFunction | None) -> bool:
        """Return whether a batch is made a field at a time, and not a sample at a time."""


class ReadTiming(NamedTuple):
    """The result of `time_reading`."""

    seconds_per_sample: float
    samples: int  # that the last pass reached, and that are therefore in a cache


class StageTimes(NamedTuple):
    """Milliseconds for one sample."""

    stages: dict[str, float]
    transform_steps: dict[str, float]  # of a `Compose`


def time_reading(source: StageSource, total: int, seconds: float) -> ReadTiming:
    """Estimate what a pass over the first `total` samples costs for each, in about `seconds`.

    Later passes come from a cache, so they count only if the first is too short to time.
    """
    started = clock.now()
    passes = [_time_one_pass(source, total, seconds)]
    while clock.now() - started < seconds / 5:
        passes.append(_time_one_pass(source, total, seconds))
    return ReadTiming(median(timing.seconds_per_sample for timing in passes), passes[-1].samples)


def _time_one_pass(source: StageSource, total: int, seconds: float) -> ReadTiming:
    started = clock.now()
    reads = source.read_pass()
    # The first read opens files and fetches far ahead, which happens once in a pass.
    samples = first_samples = next(reads)
    latest = after_first = clock.now()
    while samples < total and latest - after_first <= seconds:
        samples += next(reads)
        latest = clock.now()
    each_later = (latest - after_first) / max(1, samples - first_samples)
    whole_pass = after_first - started + each_later * (total - first_samples)
    return ReadTiming(whole_pass / total, samples)


def time_stages(
    source: StageSource, pipeline: Pipeline, reading: ReadTiming, seconds: float
) -> StageTimes:
    """Time the stages that follow reading for about `seconds`, on samples that `reading` met."""
    deadline = clock.now() + seconds
    timer = StageTimer()
    transform = _timed_transform(pipeline.transform, timer)
    decoder = source.decoder(pipeline.sample_options(transform, pipeline.map))
    if decoder.joint is not None:
        _time_joint(decoder.joint, timer)
    elif pipeline.map is not None:
        timed_map = _timed_steps(unfused(pipeline.map), timer, prefix="map " * bool(transform))
        decoder = source.decoder(pipeline.sample_options(transform, timed_map))
    by_column = source.works_by_column(pipeline.collate)
    available = min(reading.samples, _MOST_DECODED)

    def make_batch(start: int, size: int) -> None:
        raw = source.read(np.arange(start, start + size) % available, by_column)
        if by_column:
            columns = timer.run("decode", decoder.columns, raw)
            decoder.finish(timer.run("collate", decoder.collate_columns, columns))
        elif decoder.joint is not None and pipeline.collate is None:
            decoder.finish(timer.run("decode", decoder.joint_batch, raw))
        else:
            samples = timer.run("decode", lambda: list(decoder.samples(raw, raise_bad_sample)))
            timer.run("collate", pipeline.collate or decoder.collate_samples, samples)

    make_batch(0, 1)
    timer.reset()  # lazy imports and the setup of a first call are no cost of a stage
    done, size = 0, min(2, pipeline.batch_size)
    while not done or clock.now() < deadline:
        before = clock.now()
        make_batch(done, size)
        done += size
        if clock.now() - before < seconds / 8:  # so that a slow pipeline cannot overrun
            size = min(2 * size, pipeline.batch_size)
    stages = {stage: 1000 * timer.seconds[stage] / done for stage in STAGES}
    stages["read"] = 1000 * reading.seconds_per_sample
    steps = {step: 1000 * spent / done for step, spent in timer.step_seconds.items()}
    return StageTimes(stages, steps)


class StageTimer:
    """Adds up the time of each stage. A stage that runs within another does not count for both."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.step_seconds: dict[str, float] = defaultdict(float)  # parts of the transform stage
        self._running: str | None = None
        self._since = 0.0

    def reset(self) -> None:
        self.seconds.clear()
        self.step_seconds.clear()

    def run(self, stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, and count its time for a stage."""
        outer = self._running
        self._switch_to(stage)
        try:
            return function(*arguments)
        finally:
            self._switch_to(outer)

    def timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the function in a form whose calls count for a stage."""
        return lambda *arguments: self.run(stage, function, *arguments)

    def _switch_to(self, stage: str | None) -> None:
        now = clock.now()
        if self._running is not None:
            self.seconds[self._running] += now - self._since
        self._running = stage
        self._since = now


def _timed_transform(transform: Any, timer: StageTimer) -> Transform | None:
    """Return a transform that the readers treat like this one, and that times itself."""
    if transform is None:
        return None
    if isinstance(transform, Fused):
        return _timed_fused(transform, timer)
    if isinstance(transform, Views):
        return _timed_views(transform, timer)
    return _timed_steps(transform, timer)


def _timed_steps(transform: Any, timer: StageTimer, prefix: str = "") -> Transform:
    """Return a function that times a transform, and each of its steps if it is a `Compose`."""
    if not is_compose(transform) or len(transform.transforms) < 2:
        return timer.timed("transform", transform)
    steps = {
        f"{prefix}{number}. {name_of(step)}": step
        for number, step in enumerate(transform.transforms, 1)
    }

    def step_by_step(value: Any) -> Any:
        for name, step in steps.items():
            start = clock.now()
            value = step(value)
            timer.step_seconds[name] += clock.now() - start
        return value

    return timer.timed("transform", step_by_step)


def _timed_fused(fused: Fused, timer: StageTimer) -> Fused:
    """Return a copy that times itself. The crops that it does while decoding count as decoding."""
    timed: Any = copy.copy(fused)
    timed.renderer = timer.timed("decode", fused.renderer)
    timed.load = timer.timed("transform", timed.load)
    timed.finish = timer.timed("transform", timed.finish)
    timed.compose = _timed_transform(fused.compose, timer)  # for what it cannot decode itself
    return cast(Fused, timed)


def _timed_views(views: Views, timer: StageTimer) -> Views:
    """Like `_timed_fused`, for views."""
    timed: Any = copy.copy(views)
    timed.transforms = [_timed_fused(fused, timer) for fused in views.transforms]
    timed._render = timer.timed("decode", views._render)
    timed.load = timer.timed("transform", timed.load)
    return cast(Views, timed)


def _time_joint(joint: JointTransform, timer: StageTimer) -> None:
    """Make a fused `map` time itself. Its leading crops count as decoding, the masks' too."""
    timed: Any = joint
    timed._decode = timer.timed("decode", joint._decode)
    timed._load = timer.timed("transform", joint._load)
    timed.samples = timer.timed("transform", joint.samples)
    timed.finish = timer.timed("transform", joint.finish)
    timed.batch = timer.timed("collate", joint.batch)
