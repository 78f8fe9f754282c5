"""`FolderDataset`: the pack's source folder, read as a user's own dataset would read it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from packer import media
from packer.base.errors import PackerError
from packer.base.text import encode_path, printable
from packer.media.image import decode as image_decoding
from packer.storage import HIDDEN
from readers.batches.decoders.base import FieldDecoder
from readers.batches.maker import BatchMaker, CollateFunction
from readers.batches.options import SampleOptions
from readers.batches.read import RawBatch
from readers.batches.samples import SampleDecoder, raise_bad_sample
from readers.bench.pipeline import Pipeline, unfused
from readers.selection.selection import Selection

_MOST_SAMPLES = 50_000
_MOST_MISSING = 20  # in a row, before the folder counts as gone
_READ_SAMPLES = 16  # between two looks at the clock


def has_source_folder(pipeline: Pipeline) -> bool:
    """Return whether the pack was built from loose files that lie on this machine."""
    if pipeline.part.split.shards[0].adopted:  # its source is tars
        return False
    source = encode_path(pipeline.part.snapshot.source)
    is_pack = os.path.exists(source + b"/" + HIDDEN.encode())
    return os.path.isdir(source) and not is_pack


class FolderDataset(Dataset[Any]):
    """A random choice of the pack's samples, from their source files. It is a `StageSource` too.

    It makes a `RawBatch` of loose files, and decodes that as the readers do, with none of their
    shortcuts: a sample at a time, images with Pillow, and no fused transform.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        part = pipeline.part
        count = min(part.count, _MOST_SAMPLES)
        rows = part.locate(np.random.default_rng(0).choice(part.count, count, replace=False))
        self._selection = Selection([part])
        self._root = encode_path(part.snapshot.source) + b"/"
        self._paths = [paths for paths, _ in part.shards.paths_and_metadata(rows)]
        self._labels = part.labels(rows) if part.label_type else None
        options = pipeline.sample_options(unfused(pipeline.transform), unfused(pipeline.map))
        self._decoder = self.decoder(options)
        self.collate_fn = pipeline.collate or self._decoder.collate_samples

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        return next(self._decoder.samples(self.read([index]), raise_bad_sample))

    def read_pass(self) -> Iterator[int]:
        for start in range(0, len(self), _READ_SAMPLES):
            positions = range(start, min(start + _READ_SAMPLES, len(self)))
            self.read(positions)
            yield len(positions)

    def read(self, positions: Iterable[int], by_column: bool = False) -> RawBatch:
        indices, files = zip(*map(self._read_sample, positions))
        labels = None if self._labels is None else [self._labels[index] for index in indices]
        return RawBatch(list(map(list, zip(*files))), labels, {})

    def decoder(self, options: SampleOptions) -> SampleDecoder:
        decoder = BatchMaker(self._selection, [options]).decoders[0]
        decoder.field_decoders = [
            _ImageFolderDecoder(d.kind, d.options, d.transform) if d.kind is media.IMAGE else d
            for d in decoder.field_decoders
        ]
        return decoder

    def works_by_column(self, collate_fn: CollateFunction | None) -> bool:
        return False

    def _read_sample(self, index: int) -> tuple[int, list[bytes | None]]:
        """Return a sample's index and its files. If one has gone, the next sample stands in."""
        for _ in range(_MOST_MISSING):
            try:
                paths = self._paths[index]
                return index, [_read_file(self._root, path) if path else None for path in paths]
            except OSError as error:
                problem = f"{printable(error.filename or self._root)}: {error.strerror}"
                index = (index + 1) % len(self)
        raise PackerError(problem)


class _ImageFolderDecoder(FieldDecoder):
    """Decodes an image as torchvision's `ImageFolder` does. Without a transform, it is a tensor."""

    def decode(self, data: bytes) -> Any:
        mode = self.options.mode
        with image_decoding.pillow(data) as image:
            converted = image.convert(image.mode if mode == "unchanged" else mode)
        return pil_to_tensor(converted) if self.transform is None else converted


def _read_file(root: bytes, path: bytes) -> bytes:
    if b".." in path.split(b"/"):
        raise PackerError(f"{printable(path)} lies outside the source folder")
    # Whatever took the file's place, this neither blocks nor reads without end.
    file = os.open(root + path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(file, os.fstat(file).st_size)
    finally:
        os.close(file)
