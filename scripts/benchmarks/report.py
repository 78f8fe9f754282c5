"""Tables and targets as Markdown, and their blocks in docs/internals/benchmarks.md."""

import datetime
import importlib.metadata
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

from benchmarks.settings import CORES, ROOT, Settings

PAGE = ROOT / "docs" / "internals" / "benchmarks.md"
DISK = "Read from disk, MB"


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)


class Targets(Table):
    """Each target beside what was measured. `None` stands for a figure that is absent."""

    def __init__(self) -> None:
        super().__init__("Targets", ["Work", "Target", "Measured", "Result"])

    def at_least(self, work: str, value: float | None, goal: float, unit: str) -> None:
        self._add(work, value, f"at least {goal:,g}{unit}", unit, (value or 0) >= goal)

    def at_most(self, work: str, value: float | None, goal: float, unit: str) -> None:
        self._add(work, value, f"at most {goal:,g}{unit}", unit, (value or 0) <= goal)

    def _add(self, work: str, value: float | None, goal: str, unit: str, met: bool) -> None:
        if value is None:
            self.rows.append([work, goal, "", "not measured"])
            return
        self.rows.append([work, goal, figure(value) + unit, "met" if met else "**missed**"])


@dataclass(frozen=True)
class Section:
    method: str
    tables: list[Table]
    libraries: Sequence[str] = ()
    runs: int | None = None  # for each figure, if not as many as `--repeats` says


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom


def spread(values: Sequence[float], spec: str) -> list[str]:
    """Return two cells: the median, and the range."""
    return [format(median(values), spec), f"{min(values):{spec}} to {max(values):{spec}}"]


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.1f}"


def render(section: Section, settings: Settings) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in section.libraries if name in installed]
    parts = [
        f"Measured on {datetime.date.today()}: {cpu[1] if cpu else platform.machine()}, "
        f"{CORES} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{file_system(settings.scratch)}; "
        f"{', '.join([f'Python {platform.python_version()}', *versions])}. "
        f"Figures are medians of {section.runs or settings.repeats} runs.",
        section.method,
    ]
    if settings.only:
        parts = []
    for table in section.tables:
        rows = [row for row in table.rows if not (settings.only and row[-1] == "not measured")]
        if rows:
            lines = [table.header, ["---"] * len(table.header), *rows]
            parts += [f"### {table.title}", "\n".join(f"| {' | '.join(r)} |" for r in lines)]
    return "\n\n".join(parts)


def replace_block(name: str, text: str, page: Path = PAGE) -> None:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, rest = page.read_text().split(begin)
    page.write_text(f"{before}{begin}\n{text}\n{end}{rest.split(end)[1]}")


def published(title: str) -> list[list[str]]:
    """Return the rows of a table on the page, or none if it has not been measured."""
    table = re.search(rf"^### {re.escape(title)}\n\n((?:\|.*\n)+)", PAGE.read_text(), re.MULTILINE)
    lines = table[1].splitlines()[2:] if table else []
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def file_system(path: Path) -> str:
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype
