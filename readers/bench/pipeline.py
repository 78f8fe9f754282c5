"""The pipeline under test: a pack, and the user's functions."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from typing import Any

from packer.base import limits
from readers.batches.decoders import Decoder, Transform, decoder
from readers.datasets.dataset import PackDataset, open_dataset
from readers.images import Fused
from readers.selection.view import View


@dataclass(frozen=True)
class Pipeline:
    pack: str
    view: View
    batch_size: int
    options: dict[str, Any]  # for `open_dataset`
    transform: Transform | None
    map: Transform | None
    collate: Transform | None
    spelled: dict[str, str] = field(default_factory=dict)  # those three as source code
    setup: tuple[str, ...] = ()  # the lines that define them

    @property
    def unfused(self) -> Transform | None:
        return self.transform.compose if isinstance(self.transform, Fused) else self.transform

    def open(self, **changes: Any) -> PackDataset:
        options = {**self.options, "transform": self.transform, "map": self.map, **changes}
        options |= {"snapshot": self.view.snapshot.number, "rank": 0, "world_size": 1}
        if not self.view.store.cache:
            return open_dataset(self.pack, shuffle=True, **options)
        empty = tempfile.mkdtemp(prefix="packer-bench-")
        dataset = open_dataset(self.pack, shuffle=True, cache_dir=empty, **options)
        weakref.finalize(dataset, shutil.rmtree, empty, ignore_errors=True)
        return dataset

    def decoders(self) -> list[Decoder]:
        """The ones that the dataset uses, but with a fused pipeline's original in its place."""
        rate = self.options.get("sample_rate")
        limit = self.view.snapshot.options.get("max_file_size", limits.MAX_FILE_SIZE)
        return [
            decoder(its, "auto", None, True, None if place else self.unfused, rate, limit)
            for place, its in enumerate(self.view.fields)
        ]
