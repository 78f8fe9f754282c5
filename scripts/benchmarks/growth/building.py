"""What each further file, and each further row of a label table, costs a build."""

import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks import commands, files, sources
from benchmarks.growth.table import GrowthTable
from benchmarks.settings import Settings
from benchmarks.sources import Source

METHOD = (
    "Under Growth, the memory for a further file is the slope of the peak between wds builds of "
    "100,000 and 1,000,000 files, or of 10,000 and 100,000 at a tenth. The rebuild follows one "
    "added file. The label table is a CSV of each file's path and class, and its memory is what "
    "it adds to the slope of a first build."
)
BUILD = "a build's memory for each further file"
REBUILD = "a rebuild's memory for each further file"
TABLE = "a label table's memory for each further row"
NO_CHANGE = "a no-change rebuild with a table, against one without"


@dataclass(frozen=True)
class Costs:
    """What one source costs, with or without its table."""

    build_peak: int
    rebuild_peak: int
    no_change_seconds: float


def measure(settings: Settings, table: GrowthTable) -> None:
    if not any(map(table.wants, [BUILD, REBUILD, TABLE, NO_CHANGE])):
        return
    sizes = [sources.tiny(settings, count) for count in [10_000, 100_000, 1_000_000]]
    plain, labelled = [], []
    for source in sizes:
        plain.append(_costs(settings, source))
        labelled.append(_costs(settings, source, "--labels", _label_table(settings, source)))

    def slopes(peaks: list[int]) -> list[float]:
        points = pairwise(zip((source.count for source in sizes), peaks))
        return [(high - low) / (many - few) for (few, low), (many, high) in points]

    table.at_most(BUILD, slopes([costs.build_peak for costs in plain]), 120, " bytes")
    table.at_most(REBUILD, slopes([costs.rebuild_peak for costs in plain]), 120, " bytes")
    added = [a.build_peak - b.build_peak for a, b in zip(labelled, plain)]
    table.at_most(TABLE, slopes(added), 200, " bytes")
    ratios = [a.no_change_seconds / b.no_change_seconds for a, b in zip(labelled, plain)]
    table.at_most(NO_CHANGE, ratios[1:], 1.3, "x")


def _costs(settings: Settings, source: Source, *options: object) -> Costs:
    pack = settings.scratch / "growth-pack"
    files.warm(source.path)
    build = commands.fresh_build(source.path, source.count, pack, *options, memory=True)
    no_change = [commands.build(source.path, pack, *options) for _ in range(settings.repeats)]
    rebuild_peak = 0
    if not options:  # the table has no row for a new file
        jpeg = (source.path / "00" / "0000000.jpg").read_bytes()
        (source.path / "00" / f"{sources.ADDED}0.jpg").write_bytes(sources.stamp(jpeg))
        rebuild = commands.build(source.path, pack, memory=True)
        commands.expect("samples", json.loads(rebuild.output)["samples"], source.count + 1)
        sources.drop_added(source.path)
        rebuild_peak = rebuild.peak
    files.remove(pack)
    return Costs(build.peak, rebuild_peak, median(run.seconds for run in no_change))


def _label_table(settings: Settings, source: Source) -> Path:
    path = settings.scratch / f"{source.path.name}.csv"
    rows = (f"{sources.tiny_path(n)},{n % 100:02}\n" for n in range(source.count))
    path.write_text("path,label\n" + "".join(rows))
    return path
