"""What entry points cost a build, and where the time of a photo's crop goes."""

import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import simplejpeg
import torch
from torchvision.transforms import v2

from benchmarks import commands, files, ours, release, sources, stores
from benchmarks.released import NAME as RELEASE
from benchmarks.report import Section, Table, Targets, figure, megabytes, spread
from benchmarks.settings import Settings, log
from benchmarks.sources import Source
from packer.media.image.scan import splice
from readers.batches.read import PackReader
from readers.images import resample
from readers.images.render import EncodedImage
from tests.release import CURRENT

OURS = "packer, with entry points"
FORMAT_1 = ["--format-version", "1"]
TILED = ["--tiled", "--quality", "90"]

# Each stage is the time in these functions.
STAGES = {
    "read and check the file": [(PackReader, "read")],
    "header, EXIF, drawing and planning the crop": [(EncodedImage, "open"), (EncodedImage, "plan")],
    "splice": [(splice, "splice_units"), (splice, "splice_tiles")],
    "libjpeg-turbo": [(simplejpeg, "decode_jpeg")],
    "resize and flip, into the batch": [(resample, "_resample")],
}
REST, TOTAL = "other Python", "**total**"
PROFILES = {
    "Original": ([], {}),
    "Scale 0.8 to 1": ([], {"scale": (0.8, 1.0)}),
    "Bicubic": ([], {"interpolation": v2.InterpolationMode.BICUBIC}),
    "No entry points": (FORMAT_1, {}),
    "`--tiled --quality 90`": (TILED, {}),
}


def packing(settings: Settings, source: Source, targets: Targets) -> Table:
    released = release.prepare_release(settings.scratch / "release-for-photos")
    contenders = {
        OURS: (CURRENT, []),
        "packer, `--format-version 1`": (CURRENT, FORMAT_1),
        RELEASE: (released, []),
    }
    out, times, sizes = settings.scratch / "out", defaultdict(list), {}
    for run in range(1 + settings.repeats):
        for name, (version, options) in contenders.items():
            files.remove(out)
            os.sync()
            result = release.packer(version, "build", source.path, "--out", out, "--json", *options)
            commands.expect(f"samples in {out}", json.loads(result.output)["samples"], source.count)
            log(f"Packing photos: {name}: {result.seconds:.2f} s")
            sizes[name] = files.size(out)
            if run:  # the first may have compiled the kernels
                times[name].append(result.seconds)
    files.remove(out)
    files.remove(released.folder)

    work = "packing photos with entry points"
    cost = median(times[OURS]) / median(times[RELEASE])
    targets.at_most(f"{work}, time against {RELEASE}", cost, 1.5, "x")
    targets.at_most(f"{work}, more bytes", 100 * (sizes[OURS] / sizes[RELEASE] - 1), 6, "%")
    rows = [[name, *spread(times[name], ".2f"), megabytes(sizes[name])] for name in contenders]
    return Table("Packing photos", ["Contender", "Seconds", "Range", "Size, MB"], rows)


@contextmanager
def timed_stages() -> Iterator[Counter[str]]:
    """Within the block, add up the processor time of each stage."""
    seconds, running = Counter[str](), []

    def timed(stage: str, function: Callable) -> Callable:
        def run(*arguments: object, **named: object) -> object:
            running.append(stage)
            start = time.thread_time()
            try:
                return function(*arguments, **named)
            finally:
                running.pop()
                if not running:  # opening a small file decodes it
                    seconds[stage] += time.thread_time() - start

        return run

    with ExitStack() as stack:
        for stage, functions in STAGES.items():
            for owner, name in functions:
                stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        yield seconds


def profile(settings: Settings, source: Source) -> Table:
    torch.set_num_threads(1)
    packs: dict[tuple[str, ...], Path] = {}
    loaders, runs = {}, defaultdict(list)
    for name, (options, crop) in PROFILES.items():
        if tuple(options) not in packs:
            packs[tuple(options)] = stores.pack(source, "wds", *options)
        steps = [v2.RandomResizedCrop(224, **crop), v2.RandomHorizontalFlip(), v2.PILToTensor()]
        loaders[name] = ours.fused(packs[tuple(options)], 64, 0, v2.Compose(steps))
        next(iter(loaders[name]))  # loads the kernels
    for _ in range(settings.repeats):
        for name, loader in loaders.items():
            with timed_stages() as seconds:
                start = time.thread_time()
                count = sum(len(images) for images, _ in loader)
                total = time.thread_time() - start
            commands.expect(f"photos in an epoch of {name}", count, source.count)
            seconds.update({REST: total - seconds.total(), TOTAL: total})
            runs[name].append(seconds)

    def microseconds(name: str, stage: str) -> str:
        return figure(median(run[stage] for run in runs[name]) / source.count * 1e6)

    stages = [*STAGES, REST, TOTAL]
    rows = [[stage, *(microseconds(name, stage) for name in PROFILES)] for stage in stages]
    return Table("Random-resized-crop 224 and flip, µs for each photo", ["Stage", *PROFILES], rows)


def run(settings: Settings) -> Section:
    source, targets = sources.photos(settings), Targets()
    files.warm(source.path)
    tables = [packing(settings, source, targets), profile(settings, source), targets]
    method = (
        f"The photos are 500 from ImageNet, copied to make {source.count:,}, in a warm page cache. "
        "A build is a whole command with its defaults, start-up and loading the kernels included. "
        "Contenders take turns, after one round that is not timed. The stages are the processor "
        "time of one `Loader` without workers, which delivers `uint8` in batches of 64."
    )
    return Section(method, tables, ["numba", "simplejpeg"])
