"""Crops, one resize and flips, folded into a description of the pixels that they need."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from packer.media.image.jpeg import Span

# How far each filter reaches, in output pixels.
REACH = {"bilinear": 1, "bicubic": 2, "lanczos": 3}

# The least shrinking that is left to the filter after decoding at reduced scale.
_REDUCING_GAP = 2


class Cut(NamedTuple):
    """How to produce one axis of a view from decoded pixels."""

    needed: Span  # what to decode
    skipped: int  # pixels before those, which place the filter but reach no kept output
    size: int  # what to resize both to
    scale: float
    kept: slice


class Axis:
    """Take `length` stored pixels from `start`, resize to `scaled`, keep `count` from `offset`."""

    __slots__ = ("count", "flipped", "length", "offset", "scaled", "start", "stored")

    def __init__(self, size: int, flipped: bool) -> None:
        self.stored = self.length = self.scaled = self.count = size
        self.start = self.offset = 0
        self.flipped = flipped

    def crop(self, at: int, count: int) -> None:
        self.offset += self.count - at - count if self.flipped else at
        self.count = count

    def resize(self, size: int) -> None:
        self.start += self.offset
        self.length, self.offset = self.count, 0
        self.scaled = self.count = size

    def cut(self, reach: int, reduce: int) -> Cut:
        end = self.offset + self.count
        if self.scaled == self.length:
            needed = (self.start + self.offset, self.start + end)
            return Cut(needed, 0, self.count, 1.0, slice(None))
        start = (self.start + (reduce - 1) // 2) // reduce
        length = min(-(-self.length // reduce), -(-self.stored // reduce) - start)
        step = self.length / reduce / self.scaled
        margin = reach * max(step, 1) + 1
        first = max(0, int(self.offset * step - margin))
        stop = min(length, math.ceil(end * step + margin))
        if stop == end:  # torch skips an axis whose size stays the same, whatever the scale
            stop, end = length, self.scaled
        kept = slice(self.offset, self.offset + self.count)
        return Cut((start + first, start + stop), first, end, 1 / step, kept)


class View:
    """A part of a stored image. `y` and `x` are the axes as the viewer sees them."""

    __slots__ = ("kernel", "transposed", "x", "y")

    def __init__(self, height: int, width: int, orientation: int = 1) -> None:
        self.transposed = orientation > 4
        if self.transposed:
            height, width = width, height
        self.y = Axis(height, orientation in (3, 4, 7, 8))
        self.x = Axis(width, orientation in (2, 3, 6, 7))
        self.kernel: str | None = None

    def resize(self, height: int, width: int, kernel: str) -> None:
        if (height, width) != (self.y.count, self.x.count):
            self.y.resize(height)
            self.x.resize(width)
            self.kernel = kernel

    def reduction(self) -> int:
        """Return the largest JPEG scale divisor that still leaves enough detail."""
        shrink = min(self.y.length / self.y.scaled, self.x.length / self.x.scaled) / _REDUCING_GAP
        return 8 if shrink >= 8 else 4 if shrink >= 4 else 2 if shrink >= 2 else 1

    def cuts(self, reduce: int = 1) -> tuple[Cut, Cut]:
        """Return the cuts for the stored rows and columns."""
        reach = REACH[self.kernel] if self.kernel else 0
        y, x = self.y.cut(reach, reduce), self.x.cut(reach, reduce)
        return (x, y) if self.transposed else (y, x)

    def of(self, pixels: np.ndarray) -> np.ndarray:
        """Return this view, C x H x W, of a whole decoded H x W x C image."""
        rows, columns = self.cuts()
        return self.render(pixels[slice(*rows.needed), slice(*columns.needed)], rows, columns)

    def render(self, pixels: np.ndarray, rows: Cut, columns: Cut) -> np.ndarray:
        """Return this view, C x H x W with any strides, from the pixels that the cuts need."""
        if self.kernel:
            if rows.skipped or columns.skipped:
                height, width, channels = pixels.shape
                shape = (rows.skipped + height, columns.skipped + width, channels)
                canvas = np.empty(shape, np.uint8)
                canvas[rows.skipped :, columns.skipped :] = pixels
                pixels = canvas
            size, scales = (rows.size, columns.size), (rows.scale, columns.scale)
            pixels = resample(pixels[None], size, self.kernel, scales)[0, rows.kept, columns.kept]
        pixels = pixels.transpose(2, 1, 0) if self.transposed else pixels.transpose(2, 0, 1)
        return pixels[:, :: -1 if self.y.flipped else 1, :: -1 if self.x.flipped else 1]


def operator(kernel: str) -> Callable[..., torch.Tensor] | None:
    """Return the resize behind `interpolate`, which takes both a size and a scale."""
    return getattr(torch._C._nn, f"_upsample_{kernel}2d_aa", None)


def resample(
    pixels: np.ndarray,
    size: tuple[int, int],
    kernel: str,
    scales: tuple[float, float] | tuple[None, None] = (None, None),
) -> np.ndarray:
    """Resize N x H x W x C pixels as Pillow would."""
    # torch's quick path needs channels-last strides to the letter, the batch's included.
    packed = np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)
    resize = operator(kernel)
    assert resize is not None
    out = resize(torch.from_numpy(packed.transpose(0, 3, 1, 2)), size, False, *scales)
    return out.numpy().transpose(0, 2, 3, 1)
