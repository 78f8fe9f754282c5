"""`Pipeline`: what the bench measures, which is a pack and the user's functions."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torchvision import transforms
from torchvision.transforms import v2

from packer import media
from readers.batches.maker import CollateFunction
from readers.batches.options import SampleOptions, Transform
from readers.compound.views import Views
from readers.datasets.pack import PackDataset, open_dataset
from readers.images import Fused, fuse
from readers.selection.part import SelectionPart


@dataclass(frozen=True)
class Pipeline:
    """One split of a pack, and how its batches are made."""

    pack: str
    part: SelectionPart  # the whole split
    batch_size: int
    arguments: dict[str, Any]  # those that `open_dataset` needs beside the functions
    transform: Transform | None
    map: Transform | None
    collate: CollateFunction | None
    expressions: dict[str, str] = field(default_factory=dict)  # those three as code, by name
    setup_code: tuple[str, ...] = ()  # the lines that the expressions need

    @property
    def kinds(self) -> list[media.Kind]:
        """The kind of each field."""
        return [media.kind_named(field.kind) for field in self.part.fields]

    @property
    def fusable(self) -> str | None:
        """The name of the function that `readers.fuse` could make faster, if there is one."""
        if self.transform is not None:
            return (
                "transform" if is_compose(self.transform) and self.kinds[0] is media.IMAGE else None
            )
        return "map" if is_compose(self.map) and media.IMAGE in self.kinds else None

    def fused(self) -> Pipeline:
        """Return this pipeline with its `fusable` function inside `readers.fuse`."""
        if self.fusable == "transform" and self.transform is not None:
            return replace(self, transform=fuse(self.transform))
        if self.fusable == "map" and self.map is not None:
            return replace(self, map=fuse(self.map))
        return self

    def open(self, seed: int = 0) -> PackDataset:
        """Open the pack as a training job would. A remote pack gets an empty cache of its own."""
        arguments = {
            **self.arguments,
            "snapshot": self.part.snapshot.number,
            "transform": self.transform,
            "map": self.map,
            "shuffle": True,
            "seed": seed,
            "rank": 0,
            "world_size": 1,
        }
        if not self.part.store.cache:
            return open_dataset(self.pack, **arguments)
        cache_dir = tempfile.mkdtemp(prefix="packer-bench-")
        dataset = open_dataset(self.pack, cache_dir=cache_dir, **arguments)
        weakref.finalize(dataset, shutil.rmtree, cache_dir, ignore_errors=True)
        return dataset

    def sample_options(self, transform: Transform | None, map: Transform | None) -> SampleOptions:
        """Return the options that `open` gives a dataset, with these functions."""
        return SampleOptions(
            transform=transform,
            target_transform=None,
            map=map,
            fields=None,
            as_dict=False,
            decode="auto",
            mode=None,
            exif=True,
            on_error="raise",
            sample_rate=self.arguments.get("sample_rate"),
        )


def unfused(function: Transform | None) -> Transform | None:
    """Return a function as it would be without `readers.fuse` and `readers.views`."""
    if isinstance(function, Views):
        return partial(Views.__call__, function)
    return function.compose if isinstance(function, Fused) else function


def is_compose(transform: object) -> bool:
    """Return whether a transform only calls its steps in turn. A subclass may do more."""
    return type(transform) in (transforms.Compose, v2.Compose)
