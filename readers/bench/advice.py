"""From measurements to a verdict, the code to use, and what else to try."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from packer.base.errors import BadSample
from packer.base.units import show_size
from packer.media.image import decode
from readers.bench.pipeline import Pipeline
from readers.bench.stages import STAGES

_WORTHWHILE = 1.1  # a costlier setting has to be this much faster
_HEADROOM = 1.2  # over the step's rate, since a real loop also takes some of the processor
_NEGLIGIBLE = 0.05  # a share of time spent waiting
_SMALL, _LARGE = 128 * 128, 768  # pixels of a small image; the longer side of a large one
_DOING = dict(zip(STAGES, ("reading", "decoding", "transforming", "collating")))


@dataclass(frozen=True)
class Run:
    source: str  # pack, fused or folder
    workers: int
    rate: float

    def waiting(self, demand: float) -> float:
        """The share of a loop's time. Without workers, loading and the step take turns."""
        if not self.workers:
            return demand / (demand + self.rate)
        return max(0.0, 1 - self.rate / demand)


def choose(runs: list[Run], demand: float | None) -> Run:
    """The plainest setting with the fewest workers that is about as good as the best."""

    def worth(run: Run) -> float:
        if demand is None:
            return run.rate
        return min(run.rate, _HEADROOM * demand) if run.workers else 1 / (1 / run.rate + 1 / demand)

    ours = [run for run in runs if run.source != "folder"]
    if demand:  # where loading costs next to nothing, workers would only add their start-up
        idle = [run for run in ours if not run.workers and run.waiting(demand) < 0.02]
        ours = idle or ours
    best = max(map(worth, ours))
    good = [run for run in ours if worth(run) * _WORTHWHILE >= best]
    good = [run for run in good if keeps_up(run, demand)] or good
    return min(good, key=lambda run: (run.workers, run.source != "pack"))


def show_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def keeps_up(run: Run, demand: float | None) -> bool:
    return demand is not None and run.waiting(demand) < _NEGLIGIBLE


def verdict(
    stages: dict[str, float], runs: list[Run], best: Run, demand: float | None
) -> tuple[str, str]:
    """The bottleneck of the pipeline as it was given, and a few sentences about it."""
    slowest, second = sorted(stages, key=stages.__getitem__, reverse=True)[:2]
    share, next_share = (stages[name] / sum(stages.values()) for name in (slowest, second))
    blame = f"{_DOING[slowest].capitalize()} takes {share:.0%} of the loading time"
    blame += f", and {_DOING[second]} {next_share:.0%}." if next_share > share / 2 else "."
    given = choose([run for run in runs if run.source == "pack"], demand)
    if best.source == "fused":
        blame += f" readers.fuse makes the loader {best.rate / given.rate:.1f} times as fast."
    if demand is None:
        return slowest, f"{blame} Give --step-ms to see whether loading holds your model back."
    takes, gives = show_rate(demand), show_rate(best.rate)
    rates = f"The step takes {takes} samples/s and the code below gives {gives}"
    if not keeps_up(best, demand):
        return (
            slowest,
            f"{blame} {rates}, so the loop waits {best.waiting(demand):.0%} of the time.",
        )
    rates += ", so it keeps up."
    return ("step", rates) if keeps_up(given, demand) else (slowest, f"{blame} {rates}")


def code(subject: Pipeline, best: Run) -> str:
    spelled = dict(subject.spelled)
    if best.source == "fused":
        spelled["transform"] = f"readers.fuse({spelled['transform']})"
    dataset = [repr(subject.view.store.given), *(f"{k}={v!r}" for k, v in subject.options.items())]
    dataset += [
        "shuffle=True",
        *(f"{k}={spelled[k]}" for k in ("transform", "map") if k in spelled),
    ]
    loader = ["ds", f"batch_size={subject.batch_size}", f"num_workers={best.workers}"]
    loader += ["persistent_workers=True"] * (best.workers > 0)
    loader += [f"collate_fn={spelled['collate']}"] if "collate" in spelled else []
    loader += ['device="cuda"'] * torch.cuda.is_available()
    return "\n".join(
        [
            "import readers",
            *subject.setup,
            f"ds = readers.open_dataset({', '.join(dataset)})",
            f"loader = readers.Loader({', '.join(loader)})",
        ]
    )


def build_options(
    subject: Pipeline, samples: list[Any], stages: dict[str, float], bottleneck: str
) -> tuple[list[str], str]:
    """Options to add to the pack's build command, and why."""
    view, used = subject.view, subject.view.snapshot.options
    images = [at for at, field in enumerate(view.fields) if field.kind == "image"]
    found = [h for sample in samples[:64] for at in images if (h := _size(sample[at]))]
    if bottleneck == "step":
        return [], "The build options can stay as they are."
    if not found:
        return [], "Build options would not help, since they only change images."
    pixels = median(width * height for width, height in found)
    side = median(max(width, height) for width, height in found)
    decoding = stages["decode"] > 0.15 * sum(stages.values()) and bottleneck != "read"
    if not decoding and bottleneck != "read":
        return [], "Build options would not help, since decoding is a small part."
    if pixels <= _SMALL:
        if not decoding or used.get("decoded"):
            return [], "Build options would not help: the images are small already."
        size = show_size(3 * pixels * view.snapshot.samples)
        return ["--decoded"], f"It stores pixels, about {size} of them, so nothing is decoded."
    options = ["--max-side 512"] * (side > _LARGE)
    if "quality" not in used:
        options.append("--quality 90")
    if decoding and not used.get("tiled"):
        options.append("--tiled")
    if not options:
        return [], "The pack has the fastest build options already."
    why = [
        "Smaller files read and decode faster, but their pixels change." * (options != ["--tiled"]),
        "With --tiled, readers.fuse decodes only what a crop needs." * ("--tiled" in options),
        "Leave out --decoded." * bool(used.get("decoded")),
    ]
    return options, " ".join(filter(None, why))


def tips(subject: Pipeline, bottleneck: str, best: Run, runs: list[Run]) -> Iterator[str]:
    kinds = {field.kind for field in subject.view.fields}
    if bottleneck == "read":
        yield "Bring the pack to a faster disk, with `packer copy` or the dataset's cache_dir=."
    if bottleneck in ("read", "decode") and len(subject.view.fields) > 1:
        yield "Read only the fields that you need, with fields=[...]."
    if bottleneck == "decode" and "sample_rate" in subject.options:
        yield "Resampling is part of decoding. Store the audio at the rate that you train on."
    if bottleneck == "transform":
        yield "Move random work on tensors to the GPU, with Loader(device=, device_transform=)."
        yield "Do deterministic work once, by packing its results with packer.build(dataset)."
    if bottleneck == "collate" and "collate" in subject.spelled and kinds & {"audio", "array"}:
        yield "Loader(bucket_by_length=True) leaves less to pad."
    elif bottleneck == "collate":
        yield "Keep samples small, such as uint8, and convert batches with device_transform=."
    tried = [run.workers for run in runs if run.source == best.source]
    if bottleneck != "step" and best.workers == max(tried) > 0:
        yield f"The most workers tried did best. Try --workers {best.workers},{2 * best.workers}."


def _size(data: bytes | None) -> tuple[int, int] | None:
    try:
        with decode.pillow(data or b"") as image:
            return image.size
    except BadSample:
        return None
