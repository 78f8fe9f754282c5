"""`diagnose`: measures a pack with the user's functions, and returns the bench's report."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision import transforms

from packer import media
from packer.base.errors import UsageError
from packer.base.system.cores import cores
from packer.base.text import printable
from packer.pack.history import History
from packer.pack.snapshot import Snapshot
from packer.storage import Store, open_store
from readers.batches.padding import pad_collate
from readers.batches.read import RawBatch
from readers.bench import advice, clock
from readers.bench.measure import Measurements, TimeBudget, measure, time_pack_reading
from readers.bench.pack import PackStages
from readers.bench.pipeline import Pipeline
from readers.selection.part import SelectionPart

_EXAMPLES = 64  # samples whose images decide the advice on build options


class Function(NamedTuple):
    """One of the user's functions, with the code that names it and the line that imports it."""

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
    """Return what `packer bench --json` prints.

    `functions` may have a `transform`, a `map` and a `collate`.
    """
    budget = TimeBudget(seconds, deadline=clock.now() + seconds)
    given = _make_pipeline(pack, split, snapshot, functions, batch_size)
    with _like_a_worker():
        stages = PackStages(given)
        reading, reading_notes = time_pack_reading(given, stages, budget)
        examples = stages.read(np.arange(min(reading.samples, _EXAMPLES)))
        for pipeline, fallback_notes in _ways_to_batch(given):
            try:
                measured = measure(pipeline, stages, reading, workers, budget)
            except UsageError as error:
                is_last_way = pipeline.collate is list or given.collate is not None
                if is_last_way or not _is_about_batching(error):
                    raise
            else:
                measured.notes = [*fallback_notes, *reading_notes, *measured.notes]
                break
    return _report(pipeline, measured, examples, step_ms)


def _make_pipeline(
    pack: str,
    split: str | None,
    requested_snapshot: int | str | None,
    functions: dict[str, Function],
    batch_size: int,
) -> Pipeline:
    store = open_store(pack)
    snapshot = History(store).resolve(requested_snapshot)
    part = SelectionPart(store, snapshot, _choose_split(store, snapshot, split))
    arguments: dict[str, Any] = {}
    if part.split.name:
        arguments["split"] = part.split.name
    if requested_snapshot is not None:
        arguments["snapshot"] = requested_snapshot
    rates_by_field = [part.sample_rates(field) for field in range(len(part.fields))]
    if any(len(rates) > 1 for rates in rates_by_field):  # a dataset would refuse that
        arguments["sample_rate"] = max(rate for rates in rates_by_field for rate in rates)
    calls = {name: function.call for name, function in functions.items()}
    return Pipeline(
        pack,
        part,
        batch_size,
        arguments,
        transform=calls.get("transform"),
        map=calls.get("map"),
        collate=calls.get("collate"),
        expressions={name: function.expression for name, function in functions.items()},
        setup_code=tuple(dict.fromkeys(function.statement for function in functions.values())),
    )


def _choose_split(store: Store, snapshot: Snapshot, requested: str | None) -> str:
    """Return the requested split, or else `train`, or else the largest."""
    sizes = {split.name: split.samples for split in snapshot.content.splits}
    if requested is None:
        return "train" if "train" in sizes else max(sizes, key=sizes.__getitem__)
    if requested not in sizes:
        known = ", ".join(map(printable, sizes)) or "no splits"
        raise UsageError(f"{store.name} has no split {requested!r}. It has {known}.")
    return requested


def _ways_to_batch(given: Pipeline) -> Iterator[tuple[Pipeline, list[str]]]:
    """Yield the pipeline as given, and then fallbacks that can batch samples of unequal size.

    Each comes with the notes that tell the user so.
    """
    yield given, []
    if given.kinds[0] is not media.IMAGE:
        expressions = given.expressions | {"collate": "readers.pad_collate"}
        padded = replace(given, collate=pad_collate, expressions=expressions)
        yield padded, ["The samples differ in length, so they were padded."]
    elif not given.expressions:
        crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.PILToTensor()])
        setup_code = (
            "from torchvision import transforms as T",
            "transform = T.Compose([T.RandomResizedCrop(224), T.PILToTensor()])",
        )
        expressions = {"transform": "transform"}
        cropped = replace(given, transform=crop, expressions=expressions, setup_code=setup_code)
        yield cropped, ["The images differ in size, so a crop stood in for your own --transform."]
    note = (
        "The samples are not tensors of one size, so batches stayed lists, which workers hand "
        "over slowly. Give your own --transform, --map or --collate."
    )
    yield replace(given, collate=list, expressions=given.expressions | {"collate": "list"}), [note]


def _is_about_batching(error: UsageError) -> bool:
    return "Cannot batch" in str(error) or "pad_collate" in str(error)


def _report(
    pipeline: Pipeline, measured: Measurements, examples: RawBatch, step_ms: float | None
) -> dict[str, Any]:
    part, stages, runs = pipeline.part, measured.stages["pack"], measured.runs
    demand = 1000 * pipeline.batch_size / step_ms if step_ms else None
    best = advice.choose(runs, demand)
    bottleneck, verdict = advice.verdict(stages, runs, best, demand)
    remaining = "step" if advice.keeps_up(best, demand) else bottleneck  # once `best` is in use
    build_options, build_advice = advice.build_options(pipeline, examples, stages, remaining)
    return {
        "pack": part.store.given,
        "format": part.snapshot.content.format,
        "snapshot": part.snapshot.number,
        "split": part.split.name or None,
        "samples": part.count,
        "source": part.snapshot.source if "folder" in measured.stages else None,
        "cores": cores(),
        "batch_size": pipeline.batch_size,
        "step_ms": step_ms,
        "ms_per_sample": measured.stages,
        "transform_steps": measured.transform_steps,
        "slow_steps": measured.slow_steps,
        "throughput": [
            {
                "source": run.source,
                "workers": run.workers,
                "samples_per_second": run.rate,
                "waiting": run.waiting(demand) if demand else None,
            }
            for run in runs
        ],
        "bottleneck": bottleneck,
        "verdict": verdict,
        "num_workers": best.workers,
        "fuse": best.source == "fused",
        "code": advice.code(pipeline, best),
        "build_options": build_options,
        "build_advice": build_advice,
        "tips": list(advice.tips(pipeline, remaining, best, runs)),
        "notes": measured.notes,
    }


@contextmanager
def _like_a_worker() -> Iterator[None]:
    """Run with one thread, so that a stage's time is what it costs each worker."""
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
