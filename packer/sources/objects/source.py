"""`DatasetSource`, the source for a Python object that yields samples."""

from __future__ import annotations

import re
from typing import Any

from packer.base.errors import UsageError
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.layout.listing import Listing
from packer.options import Options
from packer.sources.objects import PYTHON_SOURCE
from packer.sources.objects.collect import ValueCollector
from packer.sources.objects.datasets import class_names, samples_of
from packer.sources.scratch import Scratch


class DatasetSource:
    """Goes through a dataset once, in this process, and keeps its values as files in the spool.

    A sample has no path of its own, so it is named for its position.
    """

    def __init__(self, dataset: Any, options: Options, scratch: Scratch) -> None:
        its_type = type(dataset)
        if not (hasattr(its_type, "__iter__") or hasattr(its_type, "__getitem__")):
            raise UsageError(
                f"Cannot pack an object of type {its_type.__name__}. "
                "Give a path, a dataset, an iterable or an array."
            )
        self.name = re.sub(r"\W", "", its_type.__name__.lower())
        self.identity = PYTHON_SOURCE + its_type.__name__
        self._dataset = dataset
        self._options = options
        self._scratch = scratch
        self._listing: Listing | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Workers only `read`, for which they need neither the dataset nor the listing."""
        return {**vars(self), "_dataset": None, "_listing": None}

    def scan(self, pool: Pool) -> Listing:
        if self._listing is None:  # a build may start over, but a generator cannot
            self._listing = pool.run_here(lambda _: self._collect(), None)
        return self._listing

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        (offset,) = self._scratch.location_of(path)
        return self._scratch.fetch(offset, size), stamp

    def _collect(self) -> Listing:
        collector = ValueCollector(self._scratch, self._options.label_type)
        for sample in samples_of(self._dataset):
            collector.add(sample)
            advance(1)
        return collector.finish(class_names(self._dataset))
