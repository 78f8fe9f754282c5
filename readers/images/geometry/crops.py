"""The steps that crop without resizing: `CenterCrop` and `RandomCrop`.

For one image, each of them chooses a place and leaves the rest to a `FixedCrop`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from packer.base.errors import UsageError
from readers.images.crop import Crop, CropAxis
from readers.images.geometry.pad import Border, Padding
from readers.images.geometry.step import GeometryStep, Pair, UniformDraws


@dataclass(frozen=True)
class FixedCrop:
    """Cuts out a box at a fixed place, which may reach outside the image."""

    corner: Pair  # top and left
    size: Pair
    border: Border

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        top, left = self.corner
        height, width = self.size
        corner = (_narrow_to_box(crop.y, top, height), _narrow_to_box(crop.x, left, width))
        if corner == (0, 0) and (crop.y.length, crop.x.length) == self.size:
            return None
        return FixedCrop(corner, self.size, self.border)  # it needs some of the border

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        top, left = self.corner
        height, width = self.size
        rows_outside = (max(0, -top), max(0, top + height - batch.shape[2]))
        columns_outside = (max(0, -left), max(0, left + width - batch.shape[3]))
        padded = self.border.pad(batch, (rows_outside, columns_outside))
        top, left = max(0, top), max(0, left)
        return padded[:, :, top : top + height, left : left + width]


def _narrow_to_box(axis: CropAxis, box_start: int, box_length: int) -> int:
    """Crop an axis to the pixels that a box shows, or that its border may mirror or repeat.

    Return where the box starts among those.
    """
    last = axis.length - 1
    box_last = box_start + box_length - 1
    mirrored_start = -box_start  # reflected in the axis's first pixel
    mirrored_last = 2 * last - box_last  # reflected in its last pixel
    start = max(0, min(box_start, last, mirrored_last))
    stop = min(last, max(box_last, 0, mirrored_start)) + 1
    axis.crop(start, stop - start)
    return box_start - start


@dataclass(frozen=True)
class CenterCrop:
    """Cuts out the middle of an image, and pads one that is too small."""

    size: Pair
    border: Border = Border()  # noqa: RUF009  it is immutable

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        return self._place(crop.y.length, crop.x.length).fold(crop, draws)

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        return self._place(*batch.shape[2:]).apply(batch, draws)

    def _place(self, height: int, width: int) -> FixedCrop:
        corner = (_centred_start(height, self.size[0]), _centred_start(width, self.size[1]))
        return FixedCrop(corner, self.size, self.border)


def _centred_start(image_length: int, box_length: int) -> int:
    """Return where a centred box starts on one axis, rounded as torchvision does."""
    if box_length <= image_length:
        return round((image_length - box_length) / 2)
    return -((box_length - image_length) // 2)


@dataclass(frozen=True)
class RandomCrop:
    """Pads an image, and cuts out a box at a random place."""

    size: Pair
    padding: Padding
    pad_if_needed: bool
    border: Border

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        return self._place(crop.y.length, crop.x.length, draws).fold(crop, draws)

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        count, _, height, width = batch.shape
        if count == 1:
            return self._place(height, width, draws).apply(batch, draws)
        padding = (self._axis_padding(0, height), self._axis_padding(1, width))
        boxes = _all_boxes(self.border.pad(batch, padding), self.size)
        corners = draws.many(2 * count).reshape(count, 2) * boxes.shape[1:3]
        tops, lefts = corners.astype(np.intp).T
        chosen = np.ascontiguousarray(boxes[np.arange(count), tops, lefts])
        return chosen.view(np.uint8).reshape(*batch.shape[:2], *self.size)

    def _place(self, height: int, width: int, draws: UniformDraws) -> FixedCrop:
        top = self._draw_start(0, height, draws)
        left = self._draw_start(1, width, draws)
        return FixedCrop((top, left), self.size, self.border)

    def _draw_start(self, axis: int, length: int, draws: UniformDraws) -> int:
        """Return where the box starts on one axis of the image. In the padding, that is below 0."""
        before, after = self._axis_padding(axis, length)
        choices = before + length + after - self.size[axis] + 1
        return int(draws.one() * choices) - before

    def _axis_padding(self, axis: int, length: int) -> Pair:
        """Return the padding before and after an image's rows (axis 0) or columns (axis 1)."""
        before, after = self.padding[axis]
        missing = self.size[axis] - (before + length + after)
        if missing <= 0:
            return before, after
        if not self.pad_if_needed:
            direction = "high" if axis == 0 else "wide"
            raise UsageError(
                f"RandomCrop{self.size} is larger than an image that is {length} pixels "
                f"{direction}. Resize first, or pass pad_if_needed=True."
            )
        return before + missing, after + missing


def _all_boxes(batch: np.ndarray, size: Pair) -> np.ndarray:
    """Return every box of this size in a batch, as a view indexed by image, top, left, C and row.

    Each row of a box is one opaque item, so that NumPy copies it whole.
    """
    batch = np.ascontiguousarray(batch)
    count, channels, height, width = batch.shape
    box_height, box_width = size
    image_stride, channel_stride, row_stride, _ = batch.strides
    shape = (count, height - box_height + 1, width - box_width + 1, channels, box_height)
    strides = (image_stride, row_stride, 1, channel_stride, row_stride)
    return np.ndarray(shape, f"V{box_width}", batch, 0, strides)
