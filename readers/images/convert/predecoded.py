"""Reads, checks and converts a batch of `--decoded` images in one pass.

Importing this module imports Numba.
"""

from __future__ import annotations

import numpy as np
import torch
from numba.types import boolean, float32, int64, uint8
from torch import Tensor

from packer.base.system.compiled import kernel
from packer.media.image import raw
from packer.pack.index import Rows
from packer.pack.reading.compiled.kernels import FILES, copy_checked
from packer.pack.reading.shards import ShardReader
from readers.images.convert.to_float import Scaling, scale_plane
from readers.images.recycling import recycled_empty


class FloatImageReader:
    """Gives a pack's first field as float32 batches, for images with the header of `example`."""

    def __init__(
        self, shards: ShardReader, example: bytes, shape: tuple[int, ...], scaling: Scaling
    ) -> None:
        self._shards, self._shape, self._scaling = shards, shape, scaling
        self._file_size = len(example)
        _, height, width = shape
        self._stored_channels = 1 if example.startswith(raw.header(height, width, 1)) else 3
        header_size = len(example) - height * width * self._stored_channels
        self._header = np.frombuffer(example, np.uint8, header_size).copy()

    @classmethod
    def like(
        cls, shards: ShardReader, example: bytes, mode: str, scaling: Scaling
    ) -> FloatImageReader | None:
        """Return a reader for images like this one, if it is pre-decoded and fits the arguments."""
        pixels = raw.stack([example], mode)
        if pixels is None:
            return None
        _, height, width, channels = pixels.shape
        is_grey_or_rgb = any(example.startswith(raw.header(height, width, n)) for n in (1, 3))
        if is_grey_or_rgb and {len(scaling.scales), len(scaling.shifts)} <= {1, channels}:
            return cls(shards, example, (channels, height, width), scaling)
        return None

    def read(self, rows: Rows) -> Tensor | None:
        """Return N x C x H x W floats, or None if an image has another shape or fails its check."""
        batch = recycled_empty((len(rows), *self._shape), torch.float32)
        planes = batch.numpy().reshape(len(rows), self._shape[0], -1)
        layout = np.empty(self._file_size, np.uint8), self._header, self._stored_channels
        if self._shards.run_kernel(_read_as_floats, rows, 0, *layout, *self._scaling, planes):
            return batch
        return None


_LAYOUT = uint8[::1], uint8[::1], int64
_SCALING = float32[::1], boolean, float32[::1]


@kernel(signature=(*FILES, *_LAYOUT, *_SCALING, float32[:, :, ::1]))
def _read_as_floats(
    regions: np.ndarray,
    files: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    checksums: np.ndarray,
    file: np.ndarray,
    header: np.ndarray,
    stored_channels: int,
    scales: np.ndarray,
    divides: bool,
    shifts: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Copy each image into `file`, check it there, and convert it while it is in the cache."""
    for i in range(len(out)):
        if not copy_checked(regions, files, offsets, sizes, checksums, i, file):
            return False
        for at in range(len(header)):
            if file[at] != header[at]:
                return False
        for channel in range(out.shape[1]):
            if stored_channels == 1:  # grey serves for all channels
                scale_plane(file, len(header), 1, scales, divides, shifts, out, i, channel)
            else:
                first = len(header) + channel
                scale_plane(file, first, 3, scales, divides, shifts, out, i, channel)
    return True
