"""How fast packs stream from an S3 server that is 30 ms away."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import files, ours, s3, sources, stores
from benchmarks.child import Child, first
from benchmarks.commands import expect
from benchmarks.race import Contender, Work, race
from benchmarks.report import Section, Table, Targets, megabytes, ratio, spread
from benchmarks.s3 import BATCH, DOWNLOAD, Load
from benchmarks.settings import FORMATS, WORKERS, Missing, Settings, log
from benchmarks.sources import Source

RANKS = 4


def _cold_table(
    settings: Settings, title: str, source: Source, entries: dict[str, tuple[Load, str]]
) -> tuple[Table, dict[str, float]]:
    entries = {name: entry for name, entry in entries.items() if settings.wants(title, name)}
    best, runs = {}, {name: [] for name in entries}
    for name, entry in entries.items():
        counts = (0,) if name == DOWNLOAD else WORKERS
        seconds = {n: s3.first_epoch(settings, *entry, n).seconds for n in counts}
        log(f"{title}: {name}: " + ", ".join(f"{s:.2f} s with {n}" for n, s in seconds.items()))
        best[name] = min(seconds, key=seconds.__getitem__)
    for _ in range(settings.repeats):
        for name, entry in entries.items():
            runs[name].append(s3.first_epoch(settings, *entry, best[name]))
            expect("samples in an epoch", runs[name][-1].samples, source.count)
    rates = {name: [seen / seconds for seen, seconds, _ in its] for name, its in runs.items()}
    rows = [
        [
            name,
            *spread(rates[name], ",.0f"),
            str(best[name]),
            f"{median(r.waited for r in its):.2f}",
        ]
        for name, its in runs.items()
    ]
    header = ["Contender", "Samples/s", "Range", "Workers", "First batch, s"]
    return Table(title, header, rows), {name: median(its) for name, its in rates.items()}


def _measure(
    settings: Settings,
    what: str,
    source: Source,
    port: int,
    proxy: Child,
    targets: Targets,
    goals: dict[str, float],
) -> list[Table]:
    """`goals` has the least speed of a first epoch, against each peer that it names."""
    packs = {fmt: stores.pack(source, fmt) for fmt in FORMATS}
    urls = {fmt: s3.upload(port, pack) for fmt, pack in packs.items()}
    entries = {f"packer {fmt}": (s3.load_ours, url) for fmt, url in urls.items()}
    entries[DOWNLOAD] = partial(s3.download, packs["wds"], source.count), urls["wds"]
    tars = stores.peer("webdataset", source)
    entries["webdataset"] = partial(s3.load_webdataset, tars), s3.upload(port, tars)
    try:
        entries["LitData"] = s3.load_litdata, s3.upload(port, stores.peer("litdata", source))
    except Missing as reason:
        log(str(reason))
    cold_table, cold = _cold_table(settings, f"{what}, first epoch from S3", source, entries)
    for peer, goal in goals.items():
        speed = ratio(cold.get("packer wds"), cold.get(peer))
        targets.at_least(f"{what}: first epoch, wds against {peer}", speed, goal, "x")

    title = f"{what}, later epochs"
    with tempfile.TemporaryDirectory(dir=settings.scratch) as cache:

        def filled(_: Source) -> Path:
            first(partial(s3.epoch, s3.load_ours, urls["wds"], Path(cache), 0))
            return Path(cache)

        contenders = [
            Contender(
                "packer wds, cached", filled, lambda at, _, n: s3.load_ours(urls["wds"], at, n)
            ),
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
        loads = (partial(s3.load_ours, rank=rank, world_size=RANKS) for rank in range(RANKS))
        seen = sum(s3.first_epoch(settings, load, urls[fmt], 2).samples for load in loads)
        expect("samples of all ranks", seen, source.count)
        fetched = proxy.step()
        size = sum(files.size(packs[fmt] / ".packer" / part) for part in ("shards", "indexes"))
        shared.rows.append([fmt, megabytes(size), megabytes(fetched)])
        targets.at_most(f"{what}: {fmt} fetched by {RANKS} ranks", fetched / size, 1.3, "x")
    return [cold_table, warm_table, shared]


def run(settings: Settings) -> Section:
    targets, tables = Targets(), []
    # The first epoch on photos is judged in `growth.remote`, on a pack that takes longer to fetch.
    sets = [
        ("Photos", sources.photos(settings), {}),
        ("CIFAR", sources.cifar(settings), {"LitData": 1, "webdataset": 2, DOWNLOAD: 0.7}),
    ]
    with s3.distant_server(settings) as (port, proxy):
        for what, source, goals in sets:
            tables += _measure(settings, what, source, port, proxy, targets, goals)
    method = (
        f"{s3.METHOD} Each of the {RANKS} ranks has 2 workers and a cache of its own. These packs "
        "are small, so much of a first epoch is its start. [Scale](#scale) has a large one."
    )
    return Section(
        method, [*tables, targets], ["torch", "s3fs", "webdataset", "litdata", "obstore"]
    )
