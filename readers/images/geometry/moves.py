"""*Moves*: the transforms that change where pixels lie, for an image and for its masks.

A move has one method for each thing that it can move, and each takes the same random numbers from
its `draws`. So a mask follows its image if it gets the draws of that image once more. Boxes need
only one more method, which reads the same `Crop` or matrix.

Images are C x H x W. Masks are too, and have any dtype. A mask's values are only ever copied.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from readers.images.augment.steps import Augmentation, run_calls
from readers.images.augment.warp import Sampling, flip, warp
from readers.images.crop import Crop, CropAxis
from readers.images.geometry.step import GeometryStep, UniformDraws
from readers.images.resample import with_plain_strides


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


Move = CropMove | WarpMove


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
