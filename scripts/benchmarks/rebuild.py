"""What it costs to run the same build again after the source has changed."""

import json
import random
from collections import defaultdict
from statistics import median

from benchmarks import commands, deferred, files, sources
from benchmarks.report import DISK, Section, Table, Targets, file_system, megabytes, spread
from benchmarks.settings import FORMATS, Settings, log
from benchmarks.sources import Source, change

FIND = "`find -printf '%s %T@'`"
START = "start-up: no change in a one-file pack"
FULL = "full build"
SAME = "no change"
ADD = "add 1%"
EDIT_ONE = "edit one file"
EDIT_MANY = "edit 1% at random"
COUNTS = ["files_read", "shards_written", "bytes_written"]

Steps = dict[str, commands.Run]


def nights(settings: Settings, source: Source, paths: list[str], fmt: str, seed: int) -> Steps:
    """Build once, then rebuild after each kind of change."""
    pack, single = settings.scratch / "out", sources.tiny(settings, 1)
    share, pick = source.count // 100, random.Random(seed).sample

    def rebuild(added: int = 0, edited: int = 0) -> commands.Run:
        run = commands.build(source.path, pack, "--format", fmt)
        report = json.loads(run.output)
        found = [report[key] for key in ["added", "edited", "deleted", "moved"]]
        commands.expect("added, edited, deleted and moved", found, [added, edited, 0, 0])
        return run

    commands.fresh_build(single.path, single.count, pack, "--format", fmt)
    steps = {START: commands.build(single.path, pack, "--format", fmt)}
    steps[FULL] = commands.fresh_build(source.path, source.count, pack, "--format", fmt)
    steps[FIND] = commands.run(["find", source.path, "-printf", "%s %T@\n"], quiet=True)
    steps[SAME] = rebuild()
    change(pick(paths, share), sources.ADDED)
    steps[ADD] = rebuild(added=share)
    change(pick(paths, 1))
    steps[EDIT_ONE] = rebuild(edited=1)
    change(pick(paths, share))
    steps[EDIT_MANY] = rebuild(edited=share)
    sources.drop_added(source.path)
    files.remove(pack)
    return steps


def summarise(table: Table, targets: Targets, name: str, share: int, rounds: list[Steps]) -> None:
    seconds, counts = {}, {}
    for step in rounds[0]:
        times = [steps[step].seconds for steps in rounds]
        seconds[step], cells = median(times), ["", "", ""]
        if step not in (FIND, START):
            reports = [json.loads(steps[step].output) for steps in rounds]
            counts[step] = {key: max(report[key] for report in reports) for key in COUNTS}
            read, shards, written = counts[step].values()
            cells = [f"{read:,}", f"{shards:,}", megabytes(written)]
        disk = megabytes(median(steps[step].disk for steps in rounds))
        table.rows.append([name, step, *spread(times, ".2f"), disk, *cells])

    scan = 2 * seconds[FIND] + seconds[START]
    for step, allowance, words in [
        (SAME, scan, "twice `find`, plus start-up"),
        (ADD, scan + 0.03 * seconds[FULL], "that, plus 3% of a full build"),
        (EDIT_MANY, seconds[FULL] / 2, "half a full build"),
    ]:
        targets.at_most(f"{name}, {step}: time against {words}", seconds[step] / allowance, 1, "x")
    targets.at_most(
        f"{name}, {EDIT_ONE}: shards written", counts[EDIT_ONE]["shards_written"], 1, ""
    )
    targets.at_most(f"{name}, {EDIT_MANY}: files read", counts[EDIT_MANY]["files_read"], share, "")


def run(settings: Settings) -> Section:
    header = [
        "Pack",
        "Step",
        "Seconds",
        "Range",
        DISK,
        "Files read",
        "Shards written",
        "MB written",
    ]
    table, targets = Table("Rebuilding", header), Targets()
    for name, make, formats in [
        ("CIFAR", lambda: sources.cifar(settings, "cifar-edited"), FORMATS),
        ("million", lambda: sources.tiny(settings, 1_000_000), FORMATS[:1]),
    ]:
        formats = [fmt for fmt in formats if settings.wants(name, f"packer {fmt}")]
        if not formats:
            continue
        source = make()
        files.warm(source.path)
        paths = [path for path, _ in files.listing(source.path)]
        rounds = defaultdict(list)
        for seed in range(settings.repeats):
            for fmt in formats:
                log(f"{name}: packer {fmt}, run {seed + 1}")
                rounds[fmt].append(nights(settings, source, paths, fmt, seed))
        for fmt in formats:
            summarise(table, targets, f"{name} {fmt}", source.count // 100, rounds[fmt])
    method = (
        "The sources are CIFAR's training images and, on "
        f"{file_system(settings.tiny)}, the million tiny files. Both are read once beforehand; "
        "what the page cache did not keep shows as read from disk. "
        "Each time is the whole `packer build` command. The steps follow one another on "
        "one pack, and each report must count exactly the changes that were made. The last "
        "three columns are the highest of all runs. What a rebuild writes takes that much more "
        "disk until `packer gc` frees the shards that it replaced."
    )
    tables = [table]
    if settings.wants(deferred.TITLE, "packer"):
        its_method, its_tables = deferred.run(settings, targets)
        method, tables = f"{method}\n\n{its_method}", tables + its_tables
    return Section(method, [*tables, targets], libraries=["pylance"])
