"""The part of the `scale` section that measures each cost at two sizes, to show how it grows.

Each module has a `METHOD` for the page, and a function `measure(settings, table)` that adds its
rows to the `GrowthTable`.
"""

from benchmarks.growth import building, reading, remote, upkeep
from benchmarks.growth.table import GrowthTable
from benchmarks.settings import Settings

MODULES = [building, reading, upkeep, remote]
METHOD = "\n\n".join(module.METHOD for module in MODULES)


def measure(settings: Settings) -> GrowthTable:
    table = GrowthTable(settings)
    for module in MODULES:
        module.measure(settings, table)
    return table
