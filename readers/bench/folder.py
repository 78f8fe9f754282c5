"""The pack's source folder, read as a dataset of one's own would read it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from packer.base.errors import PackerError
from packer.base.text import encode_path, printable
from packer.media.image import decode
from packer.storage import HIDDEN
from readers.batches.decoders import collate
from readers.bench.pipeline import Pipeline
from readers.bench.stages import Sample
from readers.selection import labels

_SAMPLES, _TRIES = 50_000, 20


class FolderDataset(Dataset[Any]):
    """A random choice of the pack's samples, from their source files."""

    def __init__(self, subject: Pipeline) -> None:
        view = subject.view
        ids = np.random.default_rng(0).choice(view.count, min(view.count, _SAMPLES), replace=False)
        rows = view.locate(ids)
        self._root = encode_path(view.snapshot.source) + b"/"
        self._paths = [paths for paths, _ in view.shards.paths_and_metadata(rows)]
        self._labels = labels.reader(view)._targets(rows) if view.split.labelled else None
        self._transform = subject.unfused
        self._map = subject.map
        self._joins = [*(its.join for its in subject.decoders()), collate]
        self.decoders: list[Callable[[bytes], Any]] = [
            partial(_with_pillow, field.mode, place > 0 or subject.transform is None)
            if field.kind == "image"
            else its.decode
            for place, (field, its) in enumerate(zip(view.fields, subject.decoders()))
        ]

    @staticmethod
    def exists(subject: Pipeline) -> bool:
        source = encode_path(subject.view.snapshot.source)
        if subject.view.split.shards[0].adopted:  # the source is tars, not loose files
            return False
        return os.path.isdir(source) and not os.path.exists(source + b"/" + HIDDEN.encode())

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, at: int) -> Any:
        values = list(self.read(at))
        for place, one in enumerate(self.decoders):
            if values[place] is not None:
                values[place] = one(values[place])
        if self._transform is not None and values[0] is not None:
            values[0] = self._transform(values[0])
        return tuple(values) if self._map is None else self._map(tuple(values))

    def collate(self, samples: list[Any]) -> Any:
        """As the readers do, which leave text, JSON and bytes in lists."""
        if self._map is not None:
            return collate(samples)
        return [join(list(column)) for join, column in zip(self._joins, zip(*samples))]

    def read(self, at: int) -> Sample:
        """A file that has gone since the build gives way to the next sample."""
        for _ in range(_TRIES):
            try:
                files = [_read(self._root, path) if path else None for path in self._paths[at]]
                return (*files, self._labels[at]) if self._labels else tuple(files)
            except OSError as error:
                problem = f"{printable(error.filename or self._root)}: {error.strerror}"
                at = (at + 1) % len(self)
        raise PackerError(problem)


class Undecoded:
    """The samples of a `FolderDataset` as bytes, in small batches."""

    def __init__(self, loose: FolderDataset) -> None:
        self._loose = loose

    def __iter__(self) -> Iterator[list[Sample]]:
        for start in range(0, len(self._loose), 16):
            yield list(map(self._loose.read, range(start, min(start + 16, len(self._loose)))))


def _read(root: bytes, path: bytes) -> bytes:
    if b".." in path.split(b"/"):
        raise PackerError(f"{printable(path)} lies outside it")
    # Whatever took the file's place, this neither blocks nor reads without end.
    file = os.open(root + path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(file, os.fstat(file).st_size)
    finally:
        os.close(file)


def _with_pillow(mode: str, tensor: bool, data: bytes) -> Any:
    """As `ImageFolder` decodes."""
    with decode.pillow(data) as image:
        picture = image.convert(image.mode if mode == "unchanged" else mode)
    return pil_to_tensor(picture) if tensor else picture
