"""Find what holds an input pipeline back. This is the work behind `packer bench`."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision import transforms

from packer.base.errors import PackerError, UsageError
from packer.base.pool import cores
from packer.base.text import printable
from packer.pack.history import History
from packer.storage import open_store
from readers.batches.padding import pad_collate
from readers.bench import advice, rates, stages
from readers.bench.advice import Run
from readers.bench.folder import FolderDataset, Undecoded
from readers.bench.pipeline import Pipeline
from readers.images import fuse
from readers.loading.loader import Loader
from readers.selection.view import View

_STAGE_SHARE = 0.06  # of the whole time, for reading and for the other stages, of each source


class Function(NamedTuple):
    """One of the user's functions, with the code that names it."""

    call: Any
    expression: str
    statement: str


def diagnose(
    pack: str,
    *,
    split: str | None,
    snapshot: int | str | None,
    functions: dict[str, Function],
    batch_size: int,
    step_ms: float | None,
    workers: Sequence[int] | None,
    seconds: float,
) -> dict[str, Any]:
    """`functions` may have a `transform`, a `map` and a `collate`."""
    deadline, notes = perf_counter() + seconds, list[str]()
    subject = _subject(pack, split, snapshot, functions, batch_size)
    with _like_a_worker():
        reading = _read(subject, _STAGE_SHARE * seconds, notes)
        for tried, remark in _ways_to_batch(subject):
            try:
                found = _measure(tried, reading, workers, seconds, deadline)
            except UsageError as error:
                if tried.collate is list or not _cannot_batch(error) or "collate" in functions:
                    raise
            else:
                subject, notes = tried, [*filter(None, [remark]), *notes, *found.notes]
                break
    view, demand = subject.view, step_ms and 1000 * batch_size / step_ms
    best = advice.choose(found.runs, demand)
    bottleneck, sentence = advice.verdict(found.stages["pack"], found.runs, best, demand)
    left = "step" if advice.keeps_up(best, demand) else bottleneck  # once the advice is taken
    options, why = advice.build_options(subject, reading.samples, found.stages["pack"], left)
    return {
        "pack": subject.view.store.given,
        "format": view.snapshot.content.format,
        "snapshot": view.snapshot.number,
        "split": view.split.name or None,
        "samples": view.count,
        "source": view.snapshot.source if "folder" in found.stages else None,
        "cores": cores(),
        "batch_size": batch_size,
        "step_ms": step_ms,
        "ms_per_sample": found.stages,
        "transform_steps": found.steps,
        "throughput": [
            {
                "source": run.source,
                "workers": run.workers,
                "samples_per_second": run.rate,
                "waiting": run.waiting(demand) if demand else None,
            }
            for run in found.runs
        ],
        "bottleneck": bottleneck,
        "verdict": sentence,
        "num_workers": best.workers,
        "fuse": best.source == "fused",
        "code": advice.code(subject, best),
        "build_options": options,
        "build_advice": why,
        "tips": list(advice.tips(subject, left, best, found.runs)),
        "notes": notes,
    }


class _Measured(NamedTuple):
    stages: dict[str, dict[str, float]]
    steps: dict[str, float]
    runs: list[Run]
    notes: list[str]


def _subject(
    pack: str,
    split: str | None,
    snapshot: int | str | None,
    functions: dict[str, Function],
    batch_size: int,
) -> Pipeline:
    store = open_store(pack)
    found = History(store).resolve(snapshot)
    splits = {its.name: its.samples for its in found.content.splits}
    if split is None:
        split = "train" if "train" in splits else max(splits, key=splits.__getitem__)
    elif split not in splits:
        known = ", ".join(map(printable, splits)) or "no splits"
        raise UsageError(f"{store.name} has no split {split!r}. It has {known}.")
    view = View(store, found, split)
    options: dict[str, Any] = {"split": split or None, "snapshot": snapshot}
    by_field = {pair for shard in view.split.shards for pair in shard.rates}
    if len(by_field) > len({field for field, _ in by_field}):
        options["sample_rate"] = max(rate for _, rate in by_field)
    calls = {name: function.call for name, function in functions.items()}
    return Pipeline(
        pack,
        view,
        batch_size,
        {name: value for name, value in options.items() if value is not None},
        calls.get("transform"),
        calls.get("map"),
        calls.get("collate"),
        {name: function.expression for name, function in functions.items()},
        tuple(dict.fromkeys(function.statement for function in functions.values())),
    )


def _ways_to_batch(subject: Pipeline) -> Iterator[tuple[Pipeline, str]]:
    """The pipeline as given, then stand-ins for what samples of unequal size need."""
    yield subject, ""
    kinds, spelled = [field.kind for field in subject.view.fields], subject.spelled
    if kinds[0] == "image" and not spelled:
        steps = transforms.RandomResizedCrop(224), transforms.PILToTensor()
        setup = (
            "from torchvision import transforms as T",
            "transform = T.Compose([T.RandomResizedCrop(224), T.PILToTensor()])",
        )
        yield (
            replace(
                subject,
                transform=transforms.Compose(steps),
                spelled={"transform": "transform"},
                setup=setup,
            ),
            "The images differ in size, so a crop stood in for your own --transform.",
        )
    if kinds[0] != "image":
        yield (
            replace(
                subject, collate=pad_collate, spelled=spelled | {"collate": "readers.pad_collate"}
            ),
            "The samples differ in length, so they were padded.",
        )
    yield (
        replace(subject, collate=list, spelled=spelled | {"collate": "list"}),
        "The samples are not tensors of one size, so batches stayed lists, which workers hand "
        "over slowly. Give your own --transform, --map or --collate.",
    )


def _cannot_batch(error: UsageError) -> bool:
    return any(words in str(error) for words in ("Cannot batch", "pad_collate"))


def _measure(
    subject: Pipeline,
    reading: stages.Reading,
    workers: Sequence[int] | None,
    seconds: float,
    deadline: float,
) -> _Measured:
    share = _STAGE_SHARE * seconds
    ours, steps = stages.time_stages(subject, reading, share)
    found = _Measured({"pack": ours}, steps, [], [])
    loose = _folder(subject, found, share)
    subjects = {"pack": subject}
    given = subject.transform
    if given is not None and stages.is_compose(given) and subject.view.fields[0].kind == "image":
        subjects["fused"] = replace(subject, transform=fuse(given))
    waits = max(ours, key=ours.__getitem__) == "read"
    counts = sorted({0, *workers}) if workers else rates.worker_counts(waits)
    # If time runs out, the runs that are left matter least.
    counts = [counts[0], *reversed(counts[1:])]
    todo = [(source, n) for source in [*subjects, *["folder"] * bool(loose)] for n in counts]
    # A run also waits for its workers to start and to stop, and so for about three more batches.
    each = max(deadline - perf_counter(), seconds / 3) / len(todo) * 0.7
    slowest = max(sum(its.values()) for its in found.stages.values()) / 1000
    batch = max(1, min(subject.batch_size, int(each / 2 / slowest)))
    if batch < subject.batch_size:
        found.notes.append(f"Loaders were timed with batches of {batch}, to finish in time.")
    for number, (source, n) in enumerate(todo, 1):
        if number > 2 and perf_counter() > deadline + seconds:
            found.notes.append("Time ran out before the last runs. --seconds allows more.")
            break
        if source != "folder":
            rate = rates.of_pack(subjects[source], n, batch, each, seed=number)
            found.runs.append(Run(source, n, rate))
        elif loose:
            with _optional(found.notes):
                found.runs.append(Run(source, n, rates.of_folder(subject, loose, n, batch, each)))
    found.runs.sort(key=lambda run: run.workers)
    found.notes[:] = dict.fromkeys(found.notes)
    return found


def _folder(subject: Pipeline, found: _Measured, seconds: float) -> FolderDataset | None:
    if not FolderDataset.exists(subject):
        found.notes.append("The pack's source is not a folder here, so it was not compared.")
        return None
    loose = FolderDataset(subject)
    with _optional(found.notes):
        reading = stages.read(Undecoded(loose), len(loose), seconds)
        found.stages["folder"] = stages.time_stages(subject, reading, seconds, loose.decoders)[0]
        return loose
    return None


@contextmanager
def _optional(notes: list[str]) -> Iterator[None]:
    """The folder may have changed, or hold images of other sizes than the pack does."""
    try:
        yield
    except PackerError as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        notes.append(f"The source folder could not be compared: {cause}.")


def _read(subject: Pipeline, seconds: float, notes: list[str]) -> stages.Reading:
    """A local pack that fits in memory is timed as every epoch but the first finds it."""

    def once(most: int | None = None) -> stages.Reading:
        undecoded = subject.open(decode="bytes", transform=None, map=None)
        loader = Loader(undecoded, subject.batch_size, collate_fn=list)
        return stages.read(loader, most or len(undecoded), seconds)

    view = subject.view
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if view.store.cache:
        notes.append("The pack is behind a URL, so every figure is that of an empty cache.")
    if view.store.cache or view.shards.size > memory / 2:
        return once()
    cached = view.shards.cached(view.locate(np.linspace(0, view.count - 1, 8).astype(int)), [0])
    first = once()
    if cached:
        notes.append("The pack is in the page cache, so reading did not touch the disk.")
        return first
    notes.append(
        f"Reading took {1000 * first.seconds:.3f} ms a sample at first. The pack fits in memory, "
        "so the figures are those of later epochs, which find it in the page cache."
    )
    return once(first.delivered)


@contextmanager
def _like_a_worker() -> Iterator[None]:
    """With one thread, a stage's time is what it costs each worker."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()  # one sweep over all that torch imports would outweigh a short measurement
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(threads)
