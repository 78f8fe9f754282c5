"""Whether the current code is as fast as the released code, with both measured in one run."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import torch
from torchvision.transforms import v2

from benchmarks import commands, files, ours, recipes, sources
from benchmarks.child import Child, first
from benchmarks.race import Steps, Work, warm_runs
from benchmarks.report import Section, Table, Targets, spread
from benchmarks.settings import CORES, FORMATS, Missing, Settings, log
from benchmarks.sources import Source
from tests.release import COMMIT, CURRENT, PACKAGES, ReleaseUnavailable, Version, extract

TITLE = "Against the release"
HELP = "`packer --help`, ms"
PAIRS_PER_REPEAT = 6  # even, so that each version goes first equally often
ALLOWED_PERCENT = 5
FIRST_BATCH = "first batch"

Timer = Callable[[], float]  # does the work once, and returns its time in the row's unit
Row = Callable[[Version], contextlib.AbstractContextManager[Timer]]  # sets one version up


def packer(version: Version, *arguments: object) -> commands.Run:
    return commands.run([sys.executable, "-m", "packer", *arguments], env=version.environment())


def build(version: Version, source: Source, fmt: str, out: Path, *, files_read: int) -> float:
    """Build or rebuild a pack, check what was done, and return the seconds that it took."""
    result = packer(version, "build", source.path, "--format", fmt, "--out", out, "--json")
    report = json.loads(result.output)
    counts = [report["samples"], report["files_read"]]
    commands.expect(f"samples and files read in {out}", counts, [source.count, files_read])
    return result.seconds


@contextlib.contextmanager
def packing(source: Source, fmt: str, folder: Path, version: Version) -> Iterator[Timer]:
    def time_build() -> float:
        files.remove(folder / "pack")
        os.sync()
        return build(version, source, fmt, folder / "pack", files_read=source.count)

    files.warm(source.path)
    yield time_build
    files.remove(folder / "pack")


@contextlib.contextmanager
def rebuilding(source: Source, fmt: str, folder: Path, version: Version) -> Iterator[Timer]:
    pack = folder / ("current-pack" if version == CURRENT else "released-pack")
    build(version, source, fmt, pack, files_read=source.count)
    yield partial(build, version, source, fmt, pack, files_read=0)
    files.remove(pack)


@contextlib.contextmanager
def showing_help(version: Version) -> Iterator[Timer]:
    yield lambda: 1000 * packer(version, "--help").seconds


@contextlib.contextmanager
def reading(
    work: Work, fmt: str, load: Callable, seconds: float, folder: Path, version: Version
) -> Iterator[Timer]:
    """Both versions read one copy of a pack, since copies can differ in how they lie in memory."""
    pack = folder / f"{work.source.path.name}-{fmt}"
    if not pack.exists():
        build(version, work.source, fmt, pack, files_read=work.source.count)
    files.warm(pack)
    task = partial(_checked_runs, version, work, seconds, partial(load, pack, work.batch))
    with Child(task, Path(sys.executable), version.environment()) as child:
        yield lambda: 1e6 / child.step()


def _checked_runs(
    version: Version, work: Work, seconds: float, load: Callable[[], Iterable]
) -> Steps:
    # No worker's start-up needs leaving out here, because the first run is thrown away.
    for rate in warm_runs(work, seconds, load, workers=0):
        version.check_imports()
        yield rate


@contextlib.contextmanager
def starting(
    source: Source, load: Callable, options: tuple[str, ...], folder: Path, version: Version
) -> Iterator[Timer]:
    """Each version reads a pack that it built itself, since that decides which kernels it loads."""
    pack = folder / "-".join([source.path.name, "current" if version == CURRENT else "released"])
    if not pack.exists():
        packer(version, "build", source.path, "--out", pack, *options)
    files.warm(pack)
    task = partial(_first_batches, version, partial(load, pack))
    with Child(task, Path(sys.executable), version.environment()) as child:
        yield child.step


def _first_batches(version: Version, load: Callable[[], Iterable]) -> Steps:
    """Yield the seconds to a first batch, each in a new fork that has loaded no kernel."""

    def time_first_batch() -> Steps:
        start = time.perf_counter()
        batches = iter(load())
        next(batches)
        seconds = time.perf_counter() - start
        version.check_imports()
        yield seconds

    while True:
        yield first(time_first_batch)


def load_fashion(pack: Path) -> Iterable:
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.286], [0.353])]
    return ours.fused(pack, 256, 0, v2.Compose(steps), mode="L")


def load_recipe(pack: Path) -> Iterable:
    return ours.fused(pack, 32, CORES, recipes.v2_recipe())


def first_batch_rows(settings: Settings, folder: Path) -> dict[str, Row]:
    load_bytes = partial(ours.loader, batch=256, workers=0, decode="bytes")
    cases = {
        "undecoded CIFAR": (sources.cifar, load_bytes, ()),
        "Fashion-MNIST": (sources.fashion, load_fashion, ("--decoded",)),
        "cropped and flipped photos": (sources.photos, partial(load_photos, batch=64), ()),
        "photos with RandAugment": (sources.photos, load_recipe, ()),
    }
    result: dict[str, Row] = {}
    for name, (source, load, options) in cases.items():
        with contextlib.suppress(Missing):
            row = partial(starting, source(settings), load, options, folder / FIRST_BATCH)
            result[f"{FIRST_BATCH} of {name}, s"] = row
    return result


def load_photos(pack: Path, batch: int) -> Iterable:
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    return ours.fused(pack, batch, CORES, transform)


def rows(settings: Settings, folder: Path) -> dict[str, Row]:
    """Return each row by its name, which ends in its unit. Packs go into `folder`."""
    cifar, seconds = sources.cifar(settings), 0.1 if settings.quick else 0.5
    undecoded = Work(TITLE, cifar, 256, "JPEG bytes")
    load_bytes = partial(ours.loader, workers=0, decode="bytes")
    photos = Work(TITLE, sources.photos(settings), 64, "uint8 3x224x224")

    result: dict[str, Row] = {}
    for fmt in FORMATS:
        result[f"packing {fmt}, s"] = partial(packing, cifar, fmt, folder)
    for fmt in FORMATS:
        row = partial(reading, undecoded, fmt, load_bytes, seconds, folder)
        result[f"undecoded reading of {fmt}, µs a sample"] = row
    row = partial(reading, photos, "wds", load_photos, seconds, folder)
    result["photos through `fuse`, µs a sample"] = row
    for fmt in FORMATS:
        result[f"no-change rebuild of {fmt}, s"] = partial(rebuilding, cifar, fmt, folder)
    return result | first_batch_rows(settings, folder) | {HELP: showing_help}


def time_pairs(row: Row, release: Version, repeats: int, pairs: int) -> list[tuple[float, float]]:
    """Return pairs of times, the release's and the current code's, each taken back to back.

    Every repeat sets both versions up anew, since a process can be slow for its whole life.
    """
    times = []
    for _ in range(repeats):
        with row(release) as time_release, row(CURRENT) as time_current:
            time_release()  # thrown away, as it fills caches and starts workers
            time_current()
            for pair in range(pairs):
                order = [time_release, time_current] if pair % 2 else [time_current, time_release]
                measured = {timer: timer() for timer in order}
                times.append((measured[time_release], measured[time_current]))
    return times


def prepare_release(folder: Path) -> Version:
    """Extract and compile the release, and check that each version's commands run its own code."""
    try:
        release = extract(folder)
    except ReleaseUnavailable as reason:
        raise Missing(f"it {reason}") from None
    for version in (release, CURRENT):
        packages = [version.folder / package for package in PACKAGES]
        commands.run([sys.executable, "-m", "compileall", "-q", *packages])
        locate = [sys.executable, "-c", "import packer; print(packer.__path__[0])"]
        imported = commands.run(locate, env=version.environment()).output.strip()
        commands.expect("the imported packer", imported, str(version.folder / "packer"))
    return release


def run(settings: Settings) -> Section:
    folder = settings.scratch / "release"
    files.remove(folder)
    release = prepare_release(folder / "code")
    pairs = 2 if settings.quick else PAIRS_PER_REPEAT
    table = Table(
        TITLE, ["Work", "Release", "Range", "Current", "Range", "Extra time", "Quartiles"]
    )
    targets = Targets()
    for name, row in rows(settings, folder).items():
        if not settings.wants(TITLE, name):
            continue
        log(f"{TITLE}: {name}")
        times = time_pairs(row, release, settings.repeats, pairs)
        released, current = zip(*times)
        percents = [100 * (new / old - 1) for old, new in times]
        low, middle, high = quantiles(percents, method="inclusive")
        extra = [f"{middle:+.1f}%", f"{low:+.1f}% to {high:+.1f}%"]
        table.rows.append([name, *spread(released, ".2f"), *spread(current, ".2f"), *extra])
        work = name.rpartition(", ")[0]
        if name == HELP:
            targets.at_most(work, median(current) / 1000, 0.3, " s")
        elif name.startswith(FIRST_BATCH):
            targets.at_most(f"{work}: delay", median(new - old for old, new in times), 1, " s")
        else:
            targets.at_most(f"{work}: extra time", middle, ALLOWED_PERCENT, "%")
    files.remove(folder)

    method = (
        f"The release is commit {COMMIT}. Each version runs in processes of its own, with a warm "
        "page cache. The two take turns, and swap places after each pair of runs. The extra time "
        "is the median over those pairs, so a slow spell of the machine cancels; half of the "
        "pairs lie between its quartiles. Packing and rebuilding are whole commands on CIFAR's "
        "training images. Reading is whole shuffled epochs through `readers.Loader`: CIFAR's "
        f"bytes without workers, and photos with {CORES}, through random-resized-crop 224 and flip."
        " A first batch is timed from making the transform and opening the pack, in a new process "
        "that has imported torchvision. The kernels' cache is warm."
    )
    return Section(method, [table, targets], ["torch", "torchvision"], settings.repeats * pairs)
