"""What edits to photos cost with `--defer-rewrites`, in one night and over sixty, beside Lance."""

import importlib.util
import json
import os
import random
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import packer
from benchmarks import commands, files, lance_peer, ours, sources
from benchmarks.child import first
from benchmarks.costs import Cost, CountingEmbedder, measured
from benchmarks.race import Contender, Work, race
from benchmarks.report import Table, Targets, megabytes, ratio
from benchmarks.settings import Settings, log
from benchmarks.sources import Source, change

TITLE = "Deferred rewrites"
READING = "Reading after the deferred nights"
STEPS = {
    "build": "full build",
    "relabel": "1% relabelled and 1% deleted",
    "relabel by merge": "the same, by a `merge_insert` that rewrites the column",
    "edit": "1% edited",
    "derive": "first embeddings",
    "derive again": "embeddings after 1% was added",
}
METHOD = (
    "Deferred rewrites are measured on {count:,} distinct copies of the ImageNet photos, in wds. "
    "Written bytes are those of all new files, indexes and records included. The labels are fixed "
    "by `--corrections`. Lance holds a photo in each row, in 16 fragments; it uses `update` and "
    "`delete`, `merge_insert` for edits, and `add_columns`, and fills that column for new rows "
    "by a filter for nulls. Its times leave out start-up, and it is told which rows changed. The "
    "embedding is a thumbnail. Our builds' times include a fixed start-up, so the ratio of the two "
    "is higher for a smaller pack. Lance, the embeddings and the {nights} nights run once. Each "
    "night edits 1% of {fewer:,} photos at random. The disk is measured after its build and before "
    "its `gc`, which keeps the latest snapshot and seven more. Reading is of shuffled bytes."
)

_KEPT = 8  # snapshots: the latest, and those that were superseded within a week


def run(settings: Settings, targets: Targets) -> tuple[str, list[Table]]:
    """Add to the targets, and return the method and the tables."""
    original = sources.distinct_photos(settings, 1 if settings.quick else 20)
    folder = settings.scratch / "photos-edited"
    pack, share = settings.scratch / "deferred", original.count // 100
    nights = 12 if settings.quick else 60

    rounds = []
    for seed in range(settings.repeats):
        log(f"{TITLE}: packer, run {seed + 1}")
        source = _copy(original, folder)
        rounds.append(_one_night(source, pack, _choose(source, seed)))
    costs = {
        step: Cost(median(r[step].seconds for r in rounds), max(r[step].written for r in rounds))
        for step in rounds[0]
    }
    costs |= first(partial(_derive, source, pack))
    by_name = {"packer": costs}
    if importlib.util.find_spec("lance"):
        log(f"{TITLE}: Lance")
        chosen = _choose(_copy(original, folder), 0)
        lance_costs = partial(lance_peer.costs, settings.scratch / "lance", _paths(source), chosen)
        by_name["Lance"] = first(lance_costs)

    log(f"{TITLE}: {nights} nights")
    fewer = _copy(sources.distinct_photos(settings, 1 if settings.quick else 4), folder)
    disk = first(partial(_nights, fewer, pack, nights))
    reading, speed = _read_speed(settings, fewer, pack)
    files.remove(pack)
    files.remove(folder)

    def percent_written(step: str) -> float:
        return 100 * costs[step].written / costs["build"].written

    for step, goal in [("relabel", 1), ("edit", 3)]:
        work = f"photos, {STEPS[step]}, deferred: share of the pack written"
        targets.at_most(work, percent_written(step), goal, "%")
    edit_time = costs["edit"].seconds / costs["build"].seconds
    targets.at_most("photos, 1% edited, deferred: time against a full build", edit_time, 0.25, "x")
    work = f"photos, {nights} nights of 1% edits with a week kept, deferred: most disk"
    targets.at_most(f"{work} against the pack", max(disk), 1.7, "x")
    targets.at_least("photos, read speed after those nights against a fresh pack", speed, 0.95, "x")
    work = f"photos, `derive` after {share:,} were added: samples that the function sees"
    targets.at_most(work, costs["derive again"].seen, share, "")
    method = METHOD.format(count=source.count, nights=nights, fewer=fewer.count)
    return method, [_table(by_name), reading]


def _paths(source: Source) -> list[str]:
    return [path for path, _ in files.listing(source.path)]


def _copy(original: Source, path: Path) -> Source:
    """Return a new copy that may be changed."""
    files.remove(path)
    shutil.copytree(original.path, path)
    os.sync()
    return Source(path, original.count)


def _choose(source: Source, seed: int) -> list[list[str]]:
    """Return four draws of 1% of the photos, with none in two."""
    drawn = random.Random(seed).sample(_paths(source), 4 * (source.count // 100))
    return [drawn[start::4] for start in range(4)]


def _build(source: Source, pack: Path, *options: object, **expected: int) -> Cost:
    """Build, and check that the report counts exactly the `expected` changes."""
    with measured(pack) as cost:
        result = commands.build(source.path, pack, "--defer-rewrites", *options)
    report, kinds = json.loads(result.output), ["added", "edited", "deleted", "moved", "relabelled"]
    commands.expect("changes", {kind: report[kind] for kind in kinds if report[kind]}, expected)
    cost.seconds = result.seconds
    return cost


def _one_night(source: Source, pack: Path, chosen: list[list[str]]) -> dict[str, Cost]:
    relabelled, deleted, edited, _ = chosen
    classes, share = sorted(os.listdir(source.path)), len(edited)
    files.remove(pack)
    costs = {"build": _build(source, pack, added=source.count)}

    lines = ["path,label"]
    for path in map(Path, relabelled):
        other_class = classes[classes.index(path.parent.name) - 1]
        lines.append(f"{path.relative_to(source.path)},{other_class}")
    _corrections(pack).write_text("\n".join(lines))
    for path in deleted:
        os.remove(path)
    options = "--corrections", _corrections(pack)
    costs["relabel"] = _build(source, pack, *options, relabelled=share, deleted=share)
    change(edited)
    costs["edit"] = _build(source, pack, *options, edited=share)
    return costs


def _corrections(pack: Path) -> Path:
    return pack.with_name("corrections.csv")


def _derive(source: Source, pack: Path) -> Iterator[dict[str, Cost]]:
    """Yield, once, the costs of a derived field for the pack that `_one_night` has left."""

    def derive() -> Cost:
        embedder, start = CountingEmbedder(), time.perf_counter()
        with measured(pack) as cost:
            packer.derive(pack, "embedding", embedder)
            cost.seconds, cost.seen = time.perf_counter() - start, embedder.seen
        return cost

    costs, share = {"derive": derive()}, source.count // 100
    change(random.Random(0).sample(_paths(source), share), sources.ADDED)
    _build(source, pack, "--corrections", _corrections(pack), added=share)
    costs["derive again"] = derive()
    commands.expect("every added photo was embedded", costs["derive again"].seen >= share, True)
    yield costs


def _nights(source: Source, pack: Path, nights: int) -> Iterator[list[float]]:
    """Yield, once, the disk that the pack takes each night, against that of its first snapshot."""
    paths, share, pick = _paths(source), source.count // 100, random.Random(0).sample
    files.remove(pack)
    size, disk = _build(source, pack, added=source.count).written, []
    for night in range(nights):
        # These nights take seconds, so tags keep the snapshots that `--keep 7d` would.
        commands.run([commands.PACKER, "tag", pack, f"night-{night % _KEPT}", "--move"])
        commands.run([commands.PACKER, "gc", pack, "--keep", "0s"])
        change(pick(paths, share))
        report = packer.build(source.path, out=pack, defer_rewrites=True, workers=1)
        commands.expect("edited photos", report.edited, share)
        disk.append(files.size(pack) / size)
    log(f"{TITLE}: disk by night: {' '.join(f'{each:.2f}' for each in disk)}")
    yield disk


def _read_speed(settings: Settings, source: Source, pack: Path) -> tuple[Table, float | None]:
    fresh = pack.with_name("fresh")
    commands.fresh_build(source.path, source.count, fresh)
    load = partial(ours.loader, decode="bytes")
    contenders = [
        Contender("packer, after the nights", lambda _: pack, load),
        Contender("packer, fresh", lambda _: fresh, load),
    ]
    table, rates = race(settings, Work(READING, source, 64, "JPEG bytes"), contenders)
    files.remove(fresh)
    return table, ratio(*(rates.get(contender.name) for contender in contenders))


def _table(by_name: dict[str, dict[str, Cost]]) -> Table:
    header = ["Step", "Contender", "Seconds", "MB written", "Share written", "Photos embedded"]
    table = Table(TITLE, header)
    for step, title in STEPS.items():
        for name, costs in by_name.items():
            if cost := costs.get(step):
                written = megabytes(cost.written), f"{cost.written / costs['build'].written:.2%}"
                seen = f"{cost.seen:,}" if step.startswith("derive") else ""
                table.rows.append([title, name, f"{cost.seconds:.2f}", *written, seen])
    if "Lance" not in by_name:
        table.rows.append(["all", "Lance", "not measured: pylance is not installed", "", "", ""])
    return table
