"""How long it takes to pack CIFAR's training images."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import commands, files, sources
from benchmarks.report import Section, Table, Targets, megabytes, ratio, spread
from benchmarks.settings import CORES, FORMATS, WORKERS, Missing, Settings, log
from benchmarks.sources import Source
from benchmarks.stores import write_peer

TITLE = "Packing CIFAR"
SHARD_WRITER = "webdataset.ShardWriter"
SHARD_WRITERS = "webdataset.ShardWriter, one per core"
Writer = Callable[[Source, Path, int], float]


def gnu_tar(source: Source, out: Path, workers: int) -> float:
    if shutil.which("tar") is None:
        raise Missing("`tar` is not installed")
    seconds = commands.run(["tar", "-cf", out / "data.tar", "-C", source.path, "."]).seconds
    names = commands.run(["tar", "-tf", out / "data.tar"]).output
    commands.expect("files in the tar", names.count(".jpg\n"), source.count)
    return seconds


def packer(options: list[str], source: Source, out: Path, workers: int) -> float:
    options = [*options, "--workers", str(workers)]
    return commands.fresh_build(source.path, source.count, out, *options).seconds


def contenders() -> dict[str, tuple[Writer, tuple[int, ...]]]:
    writers = {}
    for fmt in FORMATS:
        for name, options in [("", []), (", `--check none`", ["--check", "none"])]:
            writer = partial(packer, ["--format", fmt, *options])
            writers[f"packer {fmt}{name}"] = writer, WORKERS[1:]
    return writers | {
        "GNU tar": (gnu_tar, (1,)),
        SHARD_WRITER: (partial(write_peer, "webdataset"), (1,)),
        SHARD_WRITERS: (partial(write_peer, "webdataset"), (CORES,)),
        "plain lmdb": (partial(write_peer, "lmdb"), (1,)),
        "plain h5py": (partial(write_peer, "h5py"), (1,)),
        "LitData": (partial(write_peer, "litdata"), WORKERS[1:]),
    }


def time_writers(settings: Settings, source: Source) -> tuple[Table, dict[str, list[float]]]:
    """Return the table, and the seconds of each contender's runs at its best worker count."""
    out = settings.scratch / "out"
    wanted = {name: c for name, c in contenders().items() if settings.wants(TITLE, name)}
    times = defaultdict(lambda: defaultdict(list))
    sizes, absent = {}, {}
    for _ in range(settings.repeats):
        for name, (write, counts) in wanted.items():
            for workers in counts:
                files.remove(out)
                out.mkdir()
                os.sync()
                try:
                    seconds = write(source, out, workers)
                except Missing as reason:
                    absent[name] = [name, f"not measured: {reason}", "", "", ""]
                    break
                log(f"{TITLE}: {name}: {seconds:.2f} s with {workers}")
                times[name][workers].append(seconds)
                sizes[name, workers] = files.size(out)
    files.remove(out)

    rows, best_runs = [], {}
    for name, runs in times.items():
        _, best = min((median(seconds), n) for n, seconds in runs.items())
        best_runs[name] = runs[best]
        rows.append([name, *spread(runs[best], ".2f"), str(best), megabytes(sizes[name, best])])
    header = ["Contender", "Seconds", "Range", "Workers", "Size, MB"]
    return Table(TITLE, header, [*rows, *absent.values()]), best_runs


def run(settings: Settings) -> Section:
    source = sources.cifar(settings)
    files.warm(source.path)
    table, runs = time_writers(settings, source)
    seconds = {name: median(times) for name, times in runs.items()}

    targets = Targets()
    for fmt in FORMATS:
        checked = seconds.get(f"packer {fmt}")
        for peer in [SHARD_WRITER, SHARD_WRITERS]:
            speed = ratio(seconds.get(peer), checked)
            targets.at_least(f"{fmt}, checks on: speed against {peer}", speed, 3, "x")
        rounds = zip(runs.get(f"packer {fmt}, `--check none`", []), runs.get("GNU tar", []))
        cost = max((ours / tar for ours, tar in rounds), default=None)
        targets.at_most(f"{fmt}, `--check none`: time against GNU tar, worst run", cost, 3, "x")
    if settings.wants("Start-up", "packer --help"):
        helps = [commands.run([commands.PACKER, "--help"]) for _ in range(settings.repeats)]
        targets.at_most("`packer --help`", median(run.seconds for run in helps), 0.3, " s")

    method = (
        f"The source is {source.count:,} JPEGs, {megabytes(files.size(source.path))} MB in all, "
        "in a warm page cache. Each figure is a whole command, start-up included, at its best "
        "worker count; webdataset and LitData import torch. Contenders take turns, and every "
        "run's sample count is checked. Only packer decodes the images to check them, and only "
        "packer and plain lmdb wait for the disk. ShardWriter has no workers of its own, so its "
        "second row splits the files among processes. The worst run is the highest ratio to GNU "
        "tar's time in the same turn."
    )
    return Section(method, [table, targets], ["webdataset", "lmdb", "h5py", "litdata"])
