"""The first epoch from S3, on a pack of photos that takes ten seconds or more to download."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import files, s3, sources, stores
from benchmarks.commands import expect
from benchmarks.growth.table import GrowthTable
from benchmarks.s3 import DOWNLOAD, Load
from benchmarks.settings import WORKERS, Missing, Settings, log
from benchmarks.sources import Source

COPIES = 150  # of each photo; a multiple of ten
LEAST_SECONDS = 10
CACHE_SIZE = "100GB"  # as LitData's is by default
OURS = "packer"
GOALS = {DOWNLOAD: 0.7, "webdataset": 1, "LitData": 1}

METHOD = (
    f"The first epoch from S3 reads {COPIES} distinct copies of each of the 500 photos, with the "
    "server and the contenders of [Object storage](#object-storage). Our cache has room for the "
    "whole pack, as LitData's has. Each format is read from a new server, just after its "
    "upload. Every worker count is tried at a tenth, and the best two of them at full size."
)


def measure(settings: Settings, table: GrowthTable) -> None:
    peers = [peer for peer in GOALS if table.wants(_work(peer))]
    if not peers:
        return
    copies = 10 if settings.quick else COPIES
    counts = dict.fromkeys([OURS, *peers], WORKERS) | {DOWNLOAD: (0,)}
    try:
        tenth, counts = _race(settings, copies // 10, counts)
        full, _ = _race(settings, copies, counts)
    except Missing as reason:
        log(f"The first epoch from S3 is not measured: {reason}")
        return

    for peer in filter(full.__contains__, peers):
        speeds = [seconds[peer] / seconds[OURS] for seconds in (tenth, full)]
        table.at_least(_work(peer), speeds, GOALS[peer], "x")
    # If this is missed, the pack is too small for this machine, and `COPIES` must rise.
    seconds = [tenth[DOWNLOAD], full[DOWNLOAD]]
    table.at_least("the time that this plain download takes", seconds, LEAST_SECONDS, " s")


def _work(peer: str) -> str:
    return f"first epoch from S3 on photos, against {peer}"


def _race(
    settings: Settings, copies: int, counts: dict[str, Sequence[int]]
) -> tuple[dict[str, float], dict[str, Sequence[int]]]:
    """Try each contender at its worker `counts`. Return its seconds, and its two best counts."""
    source = sources.distinct_photos(settings, copies)
    seconds, best_counts = {}, {}

    def time_epochs(folder: Path, loads: dict[str, Load]) -> None:
        with s3.distant_server(settings) as (port, _):
            url = s3.upload(port, folder)
            for name, load in loads.items():
                run = partial(_seconds, settings, source, name, load, url)
                seconds[name], best_counts[name] = _at_best(run, counts[name], settings.repeats)
        files.remove(folder)  # all formats together might not fit on the disk

    pack = stores.pack(source, "wds", "--check", "none")
    download = partial(s3.download, pack, source.count)
    time_epochs(pack, {DOWNLOAD: download, OURS: partial(s3.load_ours, cache_size=CACHE_SIZE)})
    if "webdataset" in counts:
        tars = stores.peer("webdataset", source)
        time_epochs(tars, {"webdataset": partial(s3.load_webdataset, tars)})
    if "LitData" in counts:
        try:
            time_epochs(stores.peer("litdata", source), {"LitData": s3.load_litdata})
        except Missing as reason:
            log(str(reason))
    files.remove(source.path)
    return seconds, best_counts


def _at_best(
    run: Callable[[int], float], counts: Sequence[int], repeats: int
) -> tuple[float, list[int]]:
    """Return the median seconds of `run` at the best worker count, and the two best counts."""
    trials = {workers: run(workers) for workers in counts}
    best, *others = sorted(trials, key=trials.__getitem__)
    runs = [trials[best], *(run(best) for _ in range(repeats - 1))]
    return median(runs), [best, *others[:1]]


def _seconds(
    settings: Settings, source: Source, name: str, load: Load, url: str, workers: int
) -> float:
    epoch = s3.first_epoch(settings, load, url, workers)
    expect(f"samples in an epoch of {name}", epoch.samples, source.count)
    log(
        f"{source.count:,} photos from S3: {name}, {workers} workers: {epoch.seconds:.2f} s, "
        f"first batch after {epoch.waited:.2f} s"
    )
    return epoch.seconds
