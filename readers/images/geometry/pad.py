"""The step for `Pad`, and the borders that it shares with crops that reach outside an image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from packer.base.errors import UsageError
from readers.images.crop import Crop
from readers.images.geometry.step import GeometryStep, Pair, UniformDraws

Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)


@dataclass(frozen=True)
class Border:
    """What lies outside an image: torchvision's `padding_mode` and `fill`."""

    mode: Any = "constant"  # or edge, reflect, symmetric
    fill: tuple[int, ...] = (0,)  # one value, or one for each channel

    def pad(self, batch: np.ndarray, padding: Padding) -> np.ndarray:
        """Return N x C x H x W pixels with this much of the border around each image."""
        (top, bottom), (left, right) = padding
        if not (top or bottom or left or right):
            return batch
        if self.mode != "constant":
            return np.pad(batch, ((0, 0), (0, 0), *padding), self.mode)
        count, channels, height, width = batch.shape
        if len(self.fill) not in (1, channels):
            raise UsageError(
                f"fill={self.fill} does not suit an image of {channels} channel(s). "
                "Give one number, or one for each channel."
            )
        out = np.empty((count, channels, top + height + bottom, left + width + right), batch.dtype)
        for channel in range(channels):
            out[:, channel] = self.fill[channel % len(self.fill)]
        out[:, :, top : top + height, left : left + width] = batch
        return out


@dataclass(frozen=True)
class Pad:
    """Adds a border. A `Crop` cannot describe that, so it always needs the pixels."""

    padding: Padding
    border: Border

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep:
        return self

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        return self.border.pad(batch, self.padding)
