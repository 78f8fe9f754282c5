"""*Moves*: the transforms that change where pixels lie, for an image, its masks and its boxes.

A move has one method for each thing that it can move, and each takes the same random numbers from
its `draws`. So masks and boxes follow their image if they get the draws of that image once more.

Images are C x H x W. Masks are too, and have any dtype. A mask's values are only ever copied.
Boxes are N x 4, as XYXY. Like torchvision, a move cuts them to the new image, and drops none.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from packer.pack.boxes import cut_to
from readers.images.augment.steps import Augmentation, run_calls
from readers.images.augment.warp import Matrix, Sampling, flip, warp
from readers.images.crop import Crop, CropAxis
from readers.images.geometry.crops import FixedCrop
from readers.images.geometry.pad import Pad
from readers.images.geometry.step import GeometryStep, Pair, UniformDraws
from readers.images.resample import with_plain_strides

Boxes = tuple[np.ndarray, Pair]  # with the height and the width of their image


class RepeatableDraws(UniformDraws):
    """Hands out the numbers of another source, and the same ones again after each `rewind`."""

    def __init__(self, source: UniformDraws) -> None:
        self._source = source
        self._numbers: list[float] = []
        self._used = 0

    def rewind(self) -> None:
        self._used = 0

    def one(self) -> float:
        if self._used == len(self._numbers):
            self._numbers.append(self._source.one())
        self._used += 1
        return self._numbers[self._used - 1]

    def many(self, count: int) -> np.ndarray:
        return np.array([self.one() for _ in range(count)])


@dataclass(frozen=True)
class CropMove:
    """A crop, a resize, padding or a flip. The two steps differ only in their fill."""

    image_step: GeometryStep
    mask_step: GeometryStep

    def move_image(self, pixels: np.ndarray, draws: UniformDraws) -> np.ndarray:
        return self.image_step.apply(pixels[None], draws)[0]

    def move_mask(self, ids: np.ndarray, draws: UniformDraws) -> np.ndarray:
        # Each step gets a crop of its own, since the nearest pixel depends on the order of steps.
        crop = Crop(*ids.shape[1:])
        padding_step = self.mask_step.fold(crop, draws)
        ids = _nearest(_nearest(ids, 1, crop.y), 2, crop.x)
        return ids if padding_step is None else padding_step.apply(ids[None], draws)[0]

    def move_boxes(self, boxes: np.ndarray, size: Pair, draws: UniformDraws) -> Boxes:
        crop = Crop(*size)
        padding_step = self.image_step.fold(crop, draws)
        size, shift = (crop.y.length, crop.x.length), (0, 0)
        if isinstance(padding_step, FixedCrop):
            size, shift = padding_step.size, (-padding_step.corner[0], -padding_step.corner[1])
        elif isinstance(padding_step, Pad):
            (top, bottom), (left, right) = padding_step.padding
            size, shift = (top + size[0] + bottom, left + size[1] + right), (top, left)
        moved = np.empty_like(boxes)
        moved[:, 0::2] = _moved_edges(boxes[:, 0::2], crop.x) + shift[1]
        moved[:, 1::2] = _moved_edges(boxes[:, 1::2], crop.y) + shift[0]
        return cut_to(moved, size), size


@dataclass(frozen=True)
class WarpMove:
    """An affine map, or a random choice among those, flips and colour changes.

    The two augmentations differ only in their fill.
    """

    image_step: Augmentation
    mask_step: Augmentation

    def move_image(self, pixels: np.ndarray, draws: UniformDraws) -> np.ndarray:
        calls = self.image_step.draw((pixels.shape[1], pixels.shape[2]), draws)
        return run_calls(calls, with_plain_strides(pixels))

    def move_mask(self, ids: np.ndarray, draws: UniformDraws) -> np.ndarray:
        for operation, arguments in self.mask_step.draw((ids.shape[1], ids.shape[2]), draws):
            if operation is flip:
                ids = flip(ids, *arguments)
            elif operation is warp:
                matrix, sampling = arguments
                ids = warp(ids.copy(), matrix, Sampling("nearest", sampling.fill, False))
        return ids

    def move_boxes(self, boxes: np.ndarray, size: Pair, draws: UniformDraws) -> Boxes:
        for operation, arguments in self.image_step.draw(size, draws):
            if operation is flip or operation is warp:
                matrix = _flip_matrix(size, *arguments) if operation is flip else arguments[0]
                boxes = cut_to(_around_warped_corners(boxes, matrix), size)
        return boxes, size


Move = CropMove | WarpMove


def _moved_edges(edges: np.ndarray, axis: CropAxis) -> np.ndarray:
    """Crop, resize and flip the first and the last edge that each box has on one axis."""
    edges = (edges - axis.source_start) * (axis.resized_length / axis.source_length) - axis.start
    return axis.length - edges[:, ::-1] if axis.flipped else edges


def _flip_matrix(size: Pair, vertical: bool) -> Matrix:
    return (1, 0, 0, 0, -1, size[0]) if vertical else (-1, 0, size[1], 0, 1, 0)


def _around_warped_corners(boxes: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Return the upright boxes around where a warp takes the corners of these."""
    to_source = np.array(matrix, np.float64).reshape(2, 3)
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    moved = (corners - to_source[:, 2]) @ np.linalg.inv(to_source[:, :2]).T
    return np.concatenate([moved.min(axis=1), moved.max(axis=1)], axis=1)


def _nearest(ids: np.ndarray, position: int, axis: CropAxis) -> np.ndarray:
    """Crop, resize and flip one axis of a mask, with the pixels that torch's "nearest" picks."""
    direction = -1 if axis.flipped else 1
    if axis.resized_length == axis.source_length:
        start = axis.source_start + axis.start
        kept = ids.swapaxes(0, position)[start : start + axis.length][::direction]
        return kept.swapaxes(0, position)
    outputs = np.arange(axis.start, axis.start + axis.length, dtype=np.float32)[::direction]
    scale = np.float32(axis.source_length) / np.float32(axis.resized_length)
    inputs = np.minimum((outputs * scale).astype(np.intp), axis.source_length - 1)
    return ids.take(axis.source_start + inputs, position)
