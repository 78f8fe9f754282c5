"""The operations that move pixels: affine maps and flips.

A `Matrix` (a, b, c, d, e, f) says that the result at (x, y) shows the source at
(a x + b y + c, d x + e y + f). As in Pillow, the middle of the first pixel is (0.5, 0.5).

`nearest` and `interpolate` have the kernels.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.errors import UsageError
from readers.images.augment.warp.interpolate import warp_interpolated
from readers.images.augment.warp.nearest import warp_nearest

Matrix = tuple[float, float, float, float, float, float]


class Sampling(NamedTuple):
    """How a warp makes pixels between those of its source, and outside it."""

    filter: str  # nearest, bilinear or, only like Pillow, bicubic
    fill: tuple[int, ...] | None  # one value, or one for each channel; None is black
    like_pillow: bool


def flip(pixels: np.ndarray, vertical: bool) -> np.ndarray:
    """Mirror an image of any dtype."""
    return np.flip(pixels, 1 if vertical else 2).copy()


def warp(pixels: np.ndarray, matrix: Matrix, sampling: Sampling) -> np.ndarray:
    """Apply an affine map. With the nearest filter, the pixels may have any dtype."""
    fill = sampling.fill or (0,)
    if len(fill) not in (1, len(pixels)):
        raise UsageError(
            f"fill={fill} does not suit an image of {len(pixels)} channel(s). "
            "Give one number, or one for each channel."
        )
    fills = np.array(fill * (len(pixels) // len(fill)), pixels.dtype)
    a, b, c, d, e, f = map(float, matrix)
    of_middles = (a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5)  # from whole x and y
    if sampling.filter == "nearest":
        warp_nearest(pixels, of_middles, fills, sampling.like_pillow)
    else:
        has_fill = sampling.fill is not None
        warp_interpolated(
            pixels, of_middles, sampling.filter, fills, sampling.like_pillow, has_fill
        )
    return pixels
