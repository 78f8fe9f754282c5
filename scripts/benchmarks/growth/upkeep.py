"""What a year of snapshots costs `log` and `gc`, and what small files cost `verify`."""

import json
import math
import shutil
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import replace

from benchmarks import commands, files, sources
from benchmarks.growth.table import GrowthTable
from benchmarks.settings import FORMATS, Settings
from benchmarks.sources import Source
from packer.pack import links, snapshot
from packer.pack.history import History, record_name
from packer.pack.snapshot import FileNames, Shard
from packer.storage import Store, open_store

NIGHTS = 365
SHARDS = 1600
NEW_EACH_NIGHT = 0.01  # the share of the shards
DAY = 86400
METHOD = (
    f"`log` and `gc` are whole commands on a wds pack with {NIGHTS} nightly snapshots of "
    f"{SHARDS:,} shards, or of {SHARDS // 10} at a tenth. A build makes the first snapshot, with "
    f"one tiny file in each shard. Each later one has {NEW_EACH_NIGHT:.0%} of the shards stored "
    "again under new names. `gc` either keeps a week and deletes the rest, or deletes only the "
    "oldest snapshot. `verify` follows a first build of a million tiny files, or of 100,000, and "
    "both are whole commands with their defaults."
)
LOG = f"`log`, with {NIGHTS} snapshots of {SHARDS:,} shards"
GC_MOST = "`gc` of that pack, keeping a week"
GC_OLDEST = "`gc` of that pack, keeping all but the oldest snapshot"
VERIFY = "`verify` of small files, against their build, {}"


def measure(settings: Settings, table: GrowthTable) -> None:
    rows = {
        LOG: _log_seconds,
        GC_MOST: lambda pack: _gc_seconds(pack, days=7),
        GC_OLDEST: lambda pack: _gc_seconds(pack, days=NIGHTS - 2),
    }
    if rows := {work: seconds for work, seconds in rows.items() if table.wants(work)}:
        sizes = [sources.tiny(settings, count) for count in [SHARDS // 10, SHARDS]]
        packs = [_nightly_pack(settings, source) for source in sizes]
        for work, seconds in rows.items():
            figures = [median(seconds(pack) for _ in range(settings.repeats)) for pack in packs]
            table.at_most(work, figures, 3, " s")
        for pack in packs:
            files.remove(pack)

    if formats := [fmt for fmt in FORMATS if table.wants(VERIFY.format(fmt))]:
        sizes = [sources.tiny(settings, count) for count in [100_000, 1_000_000]]
        for source in sizes:
            files.warm(source.path)
        for fmt in formats:
            ratios = [_verify_against_build(settings, source, fmt) for source in sizes]
            table.at_most(VERIFY.format(fmt), ratios, 1, "x")


def _nightly_pack(settings: Settings, source: Source) -> Path:
    """Make a pack with a snapshot for each of the last `NIGHTS` days, the latest an hour old."""
    pack = settings.scratch / f"nightly-{source.count}-shards"
    commands.fresh_build(source.path, source.count, pack, "--shard-size", 1)
    store = open_store(pack)
    first = History(store).head
    (split,) = first.content.splits
    shards = list(split.shards)
    commands.expect("shards", len(shards), source.count)

    positions = cycle(range(len(shards)))
    for night in range(1, NIGHTS + 1):
        content = replace(first.content, splits=(replace(split, shards=tuple(shards)),))
        made = time.time() - 3600 - (NIGHTS - night) * DAY
        record = replace(first, number=night, time=made, content=content)
        store.write(record_name(night), snapshot.encode(record), durable=False)
        if night < NIGHTS:
            for i in islice(positions, math.ceil(NEW_EACH_NIGHT * len(shards))):
                shards[i] = _stored_again(store, shards[i], FileNames(night, {}))
    links.update(store)
    files.warm(pack)
    return pack


def _stored_again(store: Store, shard: Shard, names: FileNames) -> Shard:
    copy = shard.moved(names.rename(shard.file), names.rename(shard.index))
    for old, new in zip(shard.names, copy.names):
        shutil.copyfile(store.path(old), store.path(new))
    return copy


def _log_seconds(pack: Path) -> float:
    seconds, entries = _packer("log", pack)
    commands.expect("snapshots", [entry["snapshot"] for entry in entries], [*range(NIGHTS, 0, -1)])
    return seconds


def _gc_seconds(original: Path, days: int) -> float:
    """Time `gc` on a copy of the pack, and check that exactly the kept snapshots' files stay."""
    pack = original.with_name("nightly-copy")
    files.remove(pack)
    commands.run(["cp", "-a", original, pack])
    files.warm(pack)
    seconds, result = _packer("gc", pack, "--keep", f"{days}d")

    kept = [*range(NIGHTS - days, NIGHTS + 1)]
    commands.expect("kept snapshots", result["snapshots_kept"], kept)
    history = History(open_store(pack))
    needed = {shard for number in kept for shard in history.resolve(number).content.shards}
    stored = [f"{kind}/{n}" for kind in ["shards", "indexes"] for n in history.store.names(kind)]
    wrong = {name for shard in needed for name in shard.names}.symmetric_difference(stored)
    commands.expect("files lost or left by gc", len(wrong), 0)
    files.remove(pack)
    return seconds


def _verify_against_build(settings: Settings, source: Source, fmt: str) -> float:
    pack = settings.scratch / "growth-verified"
    builds, checks = [], []
    for _ in range(settings.repeats):
        builds.append(
            commands.fresh_build(source.path, source.count, pack, "--format", fmt).seconds
        )
        seconds, result = _packer("verify", pack)
        commands.expect("verified samples", (result["ok"], result["samples"]), (True, source.count))
        checks.append(seconds)
    files.remove(pack)
    return median(checks) / median(builds)


def _packer(*arguments: object) -> tuple[float, Any]:
    """Run a command, and return its seconds and its result."""
    run = commands.run([commands.PACKER, *arguments, "--json"])
    return run.seconds, json.loads(run.output)
