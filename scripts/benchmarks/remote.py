"""How fast packs stream from an S3 server that is 30 ms away."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import s3fs  # noqa: F401  (imports are not timed, for any contender)

from benchmarks import files, ours, peers, sources, stores
from benchmarks.child import Child, first
from benchmarks.commands import expect
from benchmarks.race import Contender, Work, race
from benchmarks.report import Section, Table, Targets, megabytes, ratio, spread
from benchmarks.settings import FORMATS, WORKERS, Missing, Settings, log
from benchmarks.sources import Source
from tests.support import servers

DELAY, BATCH, RANKS, THREADS = 0.03, 64, 4, 16
DOWNLOAD = "plain parallel download"

# It takes the URL, an empty cache folder and the worker count.
Load = Callable[[str, Path, int], Iterable]


def _proxy(port: int) -> Generator[int, None, None]:
    """Yield its port, and then at each step the bytes that it has passed on since the last."""
    with servers.Proxy(port, DELAY) as proxy:
        yield proxy.port
        while True:
            total, proxy.requests = proxy.bytes(), []
            yield total


def _upload(port: int, folder: Path) -> str:
    client = servers.s3_client(port)
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            key = f"{folder.name}/{path.relative_to(folder)}"
            client.put_object(Bucket="open", Key=key, Body=path.read_bytes())
    return f"s3://open/{folder.name}"


def _ours(url: str, cache: Path, workers: int, **options: object) -> Iterable:
    return ours.loader(url, BATCH, workers, decode="bytes", cache_dir=cache, **options)


def _webdataset(folder: Path, url: str, cache: Path, workers: int) -> Iterable:
    base = url.replace("s3:/", os.environ["AWS_ENDPOINT_URL"])
    return peers.web_dataset(folder, BATCH, workers, base=base)


def _litdata(url: str, cache: Path, workers: int) -> Iterable:
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    return peers.lit_data(url, BATCH, workers, cache_dir=str(cache))


def _download(folder: Path, count: int, url: str, cache: Path, workers: int) -> Iterable:
    client = servers.s3_client(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))

    def fetch(path: Path) -> None:
        reply = client.get_object(Bucket="open", Key=f"{folder.name}/{path.relative_to(folder)}")
        with open(cache / path.name, "wb") as file:
            shutil.copyfileobj(reply["Body"], file, 1 << 20)

    with ThreadPoolExecutor(THREADS) as threads:
        list(
            threads.map(
                fetch, [*folder.glob(".packer/shards/*"), *folder.glob(".packer/indexes/*")]
            )
        )
    return [(None, range(count))]


def _epoch(load: Load, url: str, cache: Path, workers: int) -> Generator[tuple, None, None]:
    """Yield the samples of a first epoch, its seconds, and those until the first batch."""
    start, seen, waited = time.perf_counter(), 0, 0.0
    loader = load(url, cache, workers)
    for batch in loader:
        seen, waited = seen + len(batch[1]), waited or time.perf_counter() - start
    yield seen, time.perf_counter() - start, waited


def _cold(settings: Settings, load: Load, url: str, workers: int) -> tuple[int, float, float]:
    with tempfile.TemporaryDirectory(dir=settings.scratch) as cache:
        return first(partial(_epoch, load, url, Path(cache), workers))


def _cold_table(
    settings: Settings, title: str, source: Source, entries: dict[str, tuple[Load, str]]
) -> tuple[Table, dict[str, float]]:
    entries = {name: entry for name, entry in entries.items() if settings.wants(title, name)}
    best, runs = {}, {name: [] for name in entries}
    for name, entry in entries.items():
        counts = (0,) if name == DOWNLOAD else WORKERS
        seconds = {n: _cold(settings, *entry, n)[1] for n in counts}
        log(f"{title}: {name}: " + ", ".join(f"{s:.2f} s with {n}" for n, s in seconds.items()))
        best[name] = min(seconds, key=seconds.__getitem__)
    for _ in range(settings.repeats):
        for name, entry in entries.items():
            runs[name].append(_cold(settings, *entry, best[name]))
            expect("samples in an epoch", runs[name][-1][0], source.count)
    rates = {name: [seen / seconds for seen, seconds, _ in its] for name, its in runs.items()}
    rows = [
        [name, *spread(rates[name], ",.0f"), str(best[name]), f"{median(r[2] for r in its):.2f}"]
        for name, its in runs.items()
    ]
    header = ["Contender", "Samples/s", "Range", "Workers", "First batch, s"]
    return Table(title, header, rows), {name: median(its) for name, its in rates.items()}


def _measure(
    settings: Settings, what: str, source: Source, port: int, proxy: Child, targets: Targets
) -> list[Table]:
    packs = {fmt: stores.pack(source, fmt) for fmt in FORMATS}
    urls = {fmt: _upload(port, pack) for fmt, pack in packs.items()}
    entries = {f"packer {fmt}": (_ours, url) for fmt, url in urls.items()}
    entries[DOWNLOAD] = partial(_download, packs["wds"], source.count), urls["wds"]
    tars = stores.peer("webdataset", source)
    entries["webdataset"] = partial(_webdataset, tars), _upload(port, tars)
    try:
        entries["LitData"] = _litdata, _upload(port, stores.peer("litdata", source))
    except Missing as reason:
        log(str(reason))
    cold_table, cold = _cold_table(settings, f"{what}, first epoch from S3", source, entries)
    for peer, goal in (("LitData", 1), ("webdataset", 2), (DOWNLOAD, 0.7)):
        speed = ratio(cold.get("packer wds"), cold.get(peer))
        targets.at_least(f"{what}: first epoch, wds against {peer}", speed, goal, "x")

    title = f"{what}, later epochs"
    with tempfile.TemporaryDirectory(dir=settings.scratch) as cache:

        def filled(_: Source) -> Path:
            first(partial(_epoch, _ours, urls["wds"], Path(cache), 0))
            return Path(cache)

        contenders = [
            Contender("packer wds, cached", filled, lambda at, _, n: _ours(urls["wds"], at, n)),
            Contender(
                "packer wds, local", lambda _: packs["wds"], partial(ours.loader, decode="bytes")
            ),
        ]
        warm_table, warm = race(settings, Work(title, source, BATCH, "JPEG bytes"), contenders)
    speed = ratio(*(warm.get(contender.name) for contender in contenders))
    targets.at_least(f"{what}: cached against local", speed, 0.9, "x")

    shared = Table(f"{what}, fetched by {RANKS} ranks", ["Format", "Pack, MB", "Fetched, MB"])
    for fmt in (fmt for fmt in FORMATS if settings.wants(shared.title, fmt)):
        proxy.step()
        loads = (partial(_ours, rank=rank, world_size=RANKS) for rank in range(RANKS))
        seen = sum(_cold(settings, load, urls[fmt], 2)[0] for load in loads)
        expect("samples of all ranks", seen, source.count)
        fetched = proxy.step()
        size = sum(files.size(packs[fmt] / ".packer" / part) for part in ("shards", "indexes"))
        shared.rows.append([fmt, megabytes(size), megabytes(fetched)])
        targets.at_most(f"{what}: {fmt} fetched by {RANKS} ranks", fetched / size, 1.3, "x")
    return [cold_table, warm_table, shared]


def run(settings: Settings) -> Section:
    if not shutil.which("weed"):
        raise Missing("SeaweedFS's `weed` is not on the PATH")
    targets, tables = Targets(), []
    sets = {"Photos": sources.photos(settings), "CIFAR": sources.cifar(settings)}
    with (
        tempfile.TemporaryDirectory(dir=settings.scratch) as folder,
        servers.s3_server(folder) as port,
        Child(partial(_proxy, port)) as proxy,
    ):
        os.environ.update(servers.aws_environment(proxy.step()))
        for what, source in sets.items():
            tables += _measure(settings, what, source, port, proxy, targets)
    method = (
        f"SeaweedFS runs on the same machine, behind a proxy that adds {1000 * DELAY:.0f} ms to "
        "each request. Both share the cores with the contenders, so the processor limits, not a "
        f"network. Samples stay undecoded, in shuffled batches of {BATCH}. A first epoch runs in "
        "a new process with an empty cache, at the contender's best worker count, and is timed "
        "from opening the dataset. webdataset reads the tars over HTTP, unsigned. The plain "
        f"download writes the wds pack's files to disk with {THREADS} threads of botocore. Each "
        f"of the {RANKS} ranks has 2 workers and a cache of its own."
    )
    return Section(
        method, [*tables, targets], ["torch", "s3fs", "webdataset", "litdata", "obstore"]
    )
