"""The steps that resize: `Resize`, `ResizeKeepRatio` and `RandomResizedCrop`.

A `Crop` holds only one resize, because merging two would lose the blur of the first. So a second
one is applied to the pixels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from packer.base.errors import UsageError
from readers.images.crop import Crop
from readers.images.geometry.step import GeometryStep, Pair, UniformDraws
from readers.images.resample import resample

_BOX_ATTEMPTS = 10  # as in torchvision


@dataclass(frozen=True)
class Resize:
    """Resizes to a fixed size, or keeps the aspect ratio and fixes the length of one side."""

    size: tuple[int, ...]  # height and width, the shorter side, or nothing
    max_size: int | None  # of the longer side
    kernel: str

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        if crop.kernel:
            return self
        crop.resize(*self._output_size(crop.y.length, crop.x.length), self.kernel)
        return None

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        size = self._output_size(*batch.shape[2:])
        return resample(batch.transpose(0, 2, 3, 1), size, self.kernel).transpose(0, 3, 1, 2)

    def _output_size(self, height: int, width: int) -> Pair:
        if len(self.size) == 2:
            return self.size[0], self.size[1]
        short, long = sorted((height, width))
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size is not None and (long > self.max_size or not self.size):
            short, long = int(self.max_size * short / long), self.max_size
        if short < 1:
            raise UsageError(
                f"max_size={self.max_size} leaves nothing of {height}x{width} pixels. "
                "Raise it, or leave out such narrow images."
            )
        return (long, short) if width <= height else (short, long)


@dataclass(frozen=True)
class ResizeKeepRatio(Resize):
    """timm's resize. It keeps the aspect ratio, and fits the image around or into `size`."""

    inside: float  # 0 covers that height and width, 1 fits into them, and others lie between

    def _output_size(self, height: int, width: int) -> Pair:
        least, most = sorted((height / self.size[0], width / self.size[1]))
        shrink = most * self.inside + least * (1.0 - self.inside)
        return max(1, round(height / shrink)), max(1, round(width / shrink))


@dataclass(frozen=True)
class RandomResizedCrop:
    """Cuts out a random box, and resizes it to `size`."""

    size: Pair
    scale: tuple[float, float]  # the range of the box's area, as a fraction of the image's
    ratio: tuple[float, float]  # the range of its width divided by its height
    kernel: str

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        if crop.kernel:
            return self
        top, left, height, width = self._draw_box(crop.y.length, crop.x.length, draws)
        crop.y.crop(top, height)
        crop.x.crop(left, width)
        crop.resize(*self.size, self.kernel)
        return None

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        count, channels, height, width = batch.shape
        out = np.empty((count, channels, *self.size), np.uint8)
        for i, image in enumerate(batch.transpose(0, 2, 3, 1)):
            crop = Crop(height, width)
            self.fold(crop, draws)
            out[i] = crop.render_from_whole(image)
        return out

    def _draw_box(self, height: int, width: int, draws: UniformDraws) -> tuple[int, int, int, int]:
        """Return the top, left, height and width of a random box in an image of this size."""
        min_scale, max_scale = self.scale
        min_ratio, max_ratio = self.ratio
        for _ in range(_BOX_ATTEMPTS):
            area = height * width * (min_scale + (max_scale - min_scale) * draws.one())
            ratio = min_ratio * (max_ratio / min_ratio) ** draws.one()  # uniform in its logarithm
            box_height = round(math.sqrt(area / ratio))
            box_width = round(math.sqrt(area * ratio))
            if 0 < box_height <= height and 0 < box_width <= width:
                top = int(draws.one() * (height - box_height + 1))
                left = int(draws.one() * (width - box_width + 1))
                return top, left, box_height, box_width

        # None of them fitted, so take the largest central box of an allowed ratio.
        box_height, box_width = height, width
        if width / height < min_ratio:
            box_height = max(1, round(width / min_ratio))
        elif width / height > max_ratio:
            box_width = max(1, round(height * max_ratio))
        return (height - box_height) // 2, (width - box_width) // 2, box_height, box_width
