"""The table of costs at a tenth of the size and at the full size, beside their targets."""

from collections.abc import Sequence

from benchmarks.report import Table, figure
from benchmarks.settings import Settings, log


class GrowthTable(Table):
    """`figures` is always a pair: at a tenth of the size, and at the full size that is judged."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("Growth", ["Work", "At a tenth", "At full size", "Target", "Result"])
        self._settings = settings

    def wants(self, work: str) -> bool:
        """Return whether `--only` lets this row be measured."""
        return self._settings.wants(self.title, work)

    def at_most(self, work: str, figures: Sequence[float], goal: float, unit: str) -> None:
        self._add(work, figures, unit, f"at most {goal:,g}{unit}", figures[1] <= goal)

    def at_least(self, work: str, figures: Sequence[float], goal: float, unit: str) -> None:
        self._add(work, figures, unit, f"at least {goal:,g}{unit}", figures[1] >= goal)

    def _add(self, work: str, figures: Sequence[float], unit: str, goal: str, met: bool) -> None:
        cells = [figure(value) + unit for value in figures]
        log(f"{self.title}: {work}: {', '.join(cells)}")
        self.rows.append([work, *cells, goal, "met" if met else "**missed**"])
