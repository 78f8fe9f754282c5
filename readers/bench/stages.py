"""Time each stage of a pipeline by itself, in this process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median
from time import perf_counter
from typing import Any

from torchvision import transforms
from torchvision.transforms import v2

from packer.media.image import raw
from readers.batches import decoders
from readers.bench.pipeline import Pipeline
from readers.images import Fused

STAGES = ("read", "decode", "transform", "collate")
_KEPT_BYTES, _KEPT_SAMPLES = 200_000_000, 2048

Sample = tuple[Any, ...]  # each field's bytes, then the label


@dataclass
class Reading:
    seconds: float  # for each sample
    samples: list[Sample]  # some of them, for the other stages
    delivered: int  # by the last pass


def read(batches: Iterable[list[Sample]], total: int, seconds: float) -> Reading:
    """What a pass over `total` samples costs for each.

    Later passes come from a cache, so they count only if the first is too short to time.
    """
    kept: list[Sample] = []
    size, passes, begun = 0, list[float](), perf_counter()
    while not passes or perf_counter() - begun < seconds / 5:
        start, marks, samples = perf_counter(), [], 0
        for batch in batches:
            samples += len(batch)
            marks.append((perf_counter(), samples))
            if not passes and size < _KEPT_BYTES and len(kept) < _KEPT_SAMPLES:
                kept += batch
                size += sum(len(v) for sample in batch for v in sample if type(v) is bytes)
            if marks[-1][0] - marks[0][0] > seconds or samples >= total:
                break
        # The first batch opens files and fetches far ahead, which happens once in a pass.
        (opened, first), (ended, _) = marks[0], marks[-1]
        rest = (ended - opened) * (total - first) / max(1, samples - first)
        passes.append((opened - start + rest) / total)
    return Reading(median(passes), kept, samples)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
        self.steps: dict[str, float] = defaultdict(float)  # the parts of a `Compose`
        self.samples = 0

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[stage] += perf_counter() - start


def time_stages(
    subject: Pipeline,
    reading: Reading,
    seconds: float,
    decode: list[Callable[[bytes], Any]] | None = None,
) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds a sample for each stage, and for each step of a `Compose`.

    `decode` replaces the readers' decoders, and with them every shortcut that they take.
    """
    work, deadline = _Work(subject, decode), perf_counter() + seconds
    work(reading.samples[:1], Stopwatch())  # lazy imports and first-call setup are not its cost
    watch, size, source = Stopwatch(), 2, cycle(reading.samples)
    while not watch.samples or perf_counter() < deadline:
        before = perf_counter()
        work(list(islice(source, min(size, subject.batch_size))), watch)
        if perf_counter() - before < seconds / 8:  # so that a slow pipeline cannot overrun
            size = min(2 * size, subject.batch_size)
    stages = {name: 1000 * spent / watch.samples for name, spent in watch.seconds.items()}
    steps = {name: 1000 * spent / watch.samples for name, spent in watch.steps.items()}
    return stages | {"read": 1000 * reading.seconds}, steps


class _Work:
    def __init__(self, subject: Pipeline, decode: list[Callable[[bytes], Any]] | None) -> None:
        self._subject, self._decoders = subject, subject.decoders()
        self._decode = decode or [its.decode for its in self._decoders]
        self._mode = subject.view.fields[0].mode
        self._shortcuts = decode is None and subject.view.fields[0].kind == "image"

    def __call__(self, samples: list[Sample], watch: Stopwatch) -> None:
        subject, columns = self._subject, [list(column) for column in zip(*samples)]
        watch.samples += len(samples)
        whole = self._first_field_at_once(columns[0], watch)
        if whole is not None:
            columns[0] = whole
        with watch("decode"):
            for at in range(whole is not None, len(self._decode)):
                decode = self._decode[at]
                columns[at] = [None if data is None else decode(data) for data in columns[at]]
        if subject.transform is not None and whole is None:
            with watch("transform"):
                columns[0] = self._transformed(columns[0], watch)
        if subject.map is None and subject.collate is None:
            joins = [*(its.join for its in self._decoders), decoders.collate]
            with watch("collate"):
                for join, column in zip(joins, columns):
                    if isinstance(column, list):
                        join(column)
            return
        made = list(zip(*columns))
        if subject.map is not None:
            with watch("transform"):
                made = list(map(subject.map, made))
        with watch("collate"):
            (subject.collate or decoders.collate)(made)

    def _first_field_at_once(self, column: list[bytes], watch: Stopwatch) -> Any:
        """The readers' paths for whole batches, in which the stages run into each other."""
        transform = self._subject.transform
        if not self._shortcuts or None in column:
            return None
        if transform is None and raw.stack(column[:2], self._mode) is not None:
            with watch("collate"):  # stored pixels are only copied into the batch
                return self._decoders[0].many(column)
        if not isinstance(transform, Fused):
            return None
        start = perf_counter()
        transform._render(column, self._mode, True)
        rendered = perf_counter()
        batch = transform.finish(transform.load(column, self._mode))
        watch.seconds["decode"] += rendered - start
        watch.seconds["transform"] += max(0, perf_counter() - 2 * rendered + start)
        return batch

    def _transformed(self, column: list[Any], watch: Stopwatch) -> list[Any]:
        whole: Any = self._subject.unfused
        steps: list[Any] = whole.transforms if is_compose(whole) else [whole]
        present = [at for at, value in enumerate(column) if value is not None]
        names = [f"{n}. {getattr(s, '__name__', type(s).__name__)}" for n, s in enumerate(steps, 1)]
        for at in present:
            for name, step in zip(names, steps):
                start = perf_counter()
                column[at] = step(column[at])
                if len(steps) > 1:
                    watch.steps[name] += perf_counter() - start
        return column


def is_compose(transform: object) -> bool:
    """A subclass may do more than call its parts in turn."""
    return type(transform) in (transforms.Compose, v2.Compose)
