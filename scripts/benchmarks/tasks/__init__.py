"""Work other than classification. Each module here measures one kind.

A module's `run(settings, targets)` adds to the targets, and returns its method and its tables.
"""

import importlib
import pkgutil

from benchmarks import race
from benchmarks.report import Section, Targets
from benchmarks.settings import Settings


def run(settings: Settings) -> Section:
    methods, tables, targets = [race.METHOD], [], Targets()
    libraries = ["torch", "torchvision", "pillow"]
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        method, own_tables = module.run(settings, targets)
        methods.append(method)
        tables += own_tables
        libraries += getattr(module, "LIBRARIES", [])
    return Section("\n\n".join(methods), [*tables, targets], libraries)
