"""Turns measurements into a verdict, the code to use, and what else to try. It measures nothing.

The *demand* is the number of samples a second that the user's model can take, if that is known.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import torch

from packer import media
from packer.base.errors import BadSample
from packer.base.units import show_size
from readers.batches.read import RawBatch
from readers.bench.pipeline import Pipeline

_WORTHWHILE = 1.1  # a costlier setting has to be this much faster
_HEADROOM = 1.2  # over the demand, since a real loop also takes some of the processor
_NEGLIGIBLE_WAIT = 0.05  # a fraction of the loop's time
_WAIT_WORTH_WORKERS = 0.02  # below this fraction, workers would only add their start-up
_NOTABLE_DECODING = 0.15  # a fraction of the loading time
_SMALL_IMAGE_PIXELS = 128 * 128
_LARGE_IMAGE_SIDE = 768
_ACTIVITIES = {
    "read": "reading",
    "decode": "decoding",
    "transform": "transforming",
    "collate": "collating",
}


@dataclass(frozen=True)
class Throughput:
    """The samples a second that one run of a whole loader delivered."""

    source: str  # pack, fused or folder
    workers: int
    rate: float

    def waiting(self, demand: float) -> float:
        """Return the fraction of its time that a training loop would wait for this loader."""
        if not self.workers:  # loading and the model's step take turns
            return demand / (demand + self.rate)
        return max(0.0, 1 - self.rate / demand)

    def useful_rate(self, demand: float | None) -> float:
        """Return as much of the rate as a training loop would gain from."""
        if demand is None:
            return self.rate
        if not self.workers:
            return 1 / (1 / self.rate + 1 / demand)
        return min(self.rate, _HEADROOM * demand)


def keeps_up(run: Throughput, demand: float | None) -> bool:
    return demand is not None and run.waiting(demand) < _NEGLIGIBLE_WAIT


def choose(runs: list[Throughput], demand: float | None) -> Throughput:
    """Return the plainest setting with the fewest workers that is about as good as the best."""
    candidates = [run for run in runs if run.source != "folder"]
    if demand:
        in_process = [run for run in candidates if not run.workers]
        ample = [run for run in in_process if run.waiting(demand) < _WAIT_WORTH_WORKERS]
        candidates = ample or candidates
    best_rate = max(run.useful_rate(demand) for run in candidates)
    good = [run for run in candidates if run.useful_rate(demand) * _WORTHWHILE >= best_rate]
    keeping_up = [run for run in good if keeps_up(run, demand)]
    return min(keeping_up or good, key=lambda run: (run.workers, run.source != "pack"))


def show_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def verdict(
    stages: dict[str, float], runs: list[Throughput], best: Throughput, demand: float | None
) -> tuple[str, str]:
    """Return the bottleneck of the pipeline as it was given, and a few sentences about it."""
    slowest, finding = _slowest_stage(stages)
    best_as_given = choose([run for run in runs if run.source == "pack"], demand)
    if best.source == "fused":
        gain = best.rate / best_as_given.rate
        finding += f" readers.fuse makes the loader {gain:.1f} times as fast."
    if demand is None:
        return slowest, f"{finding} Give --step-ms to see whether loading holds your model back."
    rates = (
        f"The step takes {show_rate(demand)} samples/s and the code below gives "
        f"{show_rate(best.rate)}"
    )
    if not keeps_up(best, demand):
        waiting = best.waiting(demand)
        return slowest, f"{finding} {rates}, so the loop waits {waiting:.0%} of the time."
    if keeps_up(best_as_given, demand):
        return "step", f"{rates}, so it keeps up."
    return slowest, f"{finding} {rates}, so it keeps up."


def _slowest_stage(stages: dict[str, float]) -> tuple[str, str]:
    """Return the slowest stage, and a sentence that also names the next if that comes close."""
    slowest, second = sorted(stages, key=stages.__getitem__, reverse=True)[:2]
    total = sum(stages.values())
    fraction, second_fraction = stages[slowest] / total, stages[second] / total
    sentence = f"{_ACTIVITIES[slowest].capitalize()} takes {fraction:.0%} of the loading time"
    if second_fraction > fraction / 2:
        sentence += f", and {_ACTIVITIES[second]} {second_fraction:.0%}"
    return slowest, f"{sentence}."


def code(pipeline: Pipeline, best: Throughput) -> str:
    """Return a program that makes the loader of the best run."""
    expressions = dict(pipeline.expressions)
    if best.source == "fused" and pipeline.fusable:
        expressions[pipeline.fusable] = f"readers.fuse({expressions[pipeline.fusable]})"

    dataset = [repr(pipeline.part.store.given)]
    dataset += [f"{name}={value!r}" for name, value in pipeline.arguments.items()]
    dataset.append("shuffle=True")
    dataset += [
        f"{name}={expressions[name]}" for name in ("transform", "map") if name in expressions
    ]

    loader = ["ds", f"batch_size={pipeline.batch_size}", f"num_workers={best.workers}"]
    if best.workers:
        loader.append("persistent_workers=True")
    if "collate" in expressions:
        loader.append(f"collate_fn={expressions['collate']}")
    if torch.cuda.is_available():
        loader.append('device="cuda"')
    return "\n".join(
        [
            "import readers",
            *pipeline.setup_code,
            f"ds = readers.open_dataset({', '.join(dataset)})",
            f"loader = readers.Loader({', '.join(loader)})",
        ]
    )


def build_options(
    pipeline: Pipeline, examples: RawBatch, stages: dict[str, float], bottleneck: str
) -> tuple[list[str], str]:
    """Return the options to add to the pack's build command, and why, judging by some samples."""
    if bottleneck == "step":
        return [], "The build options can stay as they are."
    sizes = list(_image_sizes(pipeline, examples))
    if not sizes:
        return [], "Build options would not help, since they only change images."
    slow_reading = bottleneck == "read"
    slow_decoding = not slow_reading and stages["decode"] > _NOTABLE_DECODING * sum(stages.values())
    if not (slow_reading or slow_decoding):
        return [], "Build options would not help, since decoding is a small part."

    snapshot = pipeline.part.snapshot
    pixels = median(width * height for width, height in sizes)
    if pixels > _SMALL_IMAGE_PIXELS:
        longer_side = median(map(max, sizes))
        has_entry_points = any(column.holds_entry_points for column in pipeline.part.columns)
        needs_tiles = slow_decoding and not has_entry_points  # which save the same work
        return _options_for_photos(snapshot.options, longer_side, needs_tiles)
    if slow_reading or snapshot.options.get("decoded"):
        return [], "Build options would not help: the images are small already."
    size = show_size(3 * pixels * snapshot.samples)
    return ["--decoded"], f"It stores pixels, about {size} of them, so nothing is decoded."


def _options_for_photos(
    in_use: dict[str, object], longer_side: float, needs_tiles: bool
) -> tuple[list[str], str]:
    options, reasons = [], []
    if longer_side > _LARGE_IMAGE_SIDE:
        options.append("--max-side 512")
    if "quality" not in in_use:
        options.append("--quality 90")
    if options:
        reasons.append("Smaller files read and decode faster, but their pixels change.")
    if needs_tiles and not in_use.get("tiled"):
        options.append("--tiled")
        reasons.append("With --tiled, readers.fuse decodes only what a crop needs.")
    if not options:
        return [], "The pack has the fastest build options already."
    if in_use.get("decoded"):
        reasons.append("Leave out --decoded.")
    return options, " ".join(reasons)


def _image_sizes(pipeline: Pipeline, examples: RawBatch) -> Iterator[tuple[int, int]]:
    """Yield the width and the height of every image that has a readable header."""
    for kind, files in zip(pipeline.kinds, examples.files):
        if kind is not media.IMAGE:
            continue
        for data in filter(None, files):
            try:
                header = media.IMAGE.header(data)
            except BadSample:
                continue
            yield header.width, header.height


def tips(
    pipeline: Pipeline, bottleneck: str, best: Throughput, runs: list[Throughput]
) -> Iterator[str]:
    """Yield what else may help against a bottleneck."""
    kinds = pipeline.kinds
    if bottleneck == "read":
        yield "Bring the pack to a faster disk, with `packer copy` or the dataset's cache_dir=."
    if bottleneck in ("read", "decode") and len(kinds) > 1:
        yield "Read only the fields that you need, with fields=[...]."
    if bottleneck == "decode" and "sample_rate" in pipeline.arguments:
        yield "Resampling is part of decoding. Store the audio at the rate that you train on."
    if bottleneck == "transform":
        yield "Move random work on tensors to the GPU, with Loader(device=, device_transform=)."
        yield "Do deterministic work once, and store its results with packer.derive."
    if bottleneck == "collate":
        has_sequences = any(k.stacks and not isinstance(k, media.ImageKind) for k in kinds)
        if has_sequences and "collate" in pipeline.expressions:
            yield "Loader(bucket_by_length=True) leaves less to pad."
        else:
            yield "Keep samples small, such as uint8, and convert batches with device_transform=."
    most_tried = max(run.workers for run in runs if run.source == best.source)
    if bottleneck != "step" and best.workers == most_tried > 0:
        yield f"The most workers tried did best. Try --workers {best.workers},{2 * best.workers}."
