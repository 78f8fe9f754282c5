"""Affine maps in which each pixel shows the nearest one of the source."""

from __future__ import annotations

import math

import numpy as np
from numpy import int32, uint32

from packer.base.system.compiled import kernel

# The result's pixel in column x and row y shows the source at (a x + b y + c, d x + e y + f).
PixelMatrix = tuple[float, float, float, float, float, float]


def warp_nearest(
    pixels: np.ndarray, matrix: PixelMatrix, fills: np.ndarray, like_pillow: bool
) -> None:
    """Warp pixels of any dtype in place. `fills` has a value for each channel."""
    channels, height, width = pixels.shape
    only_scales = matrix[1] == matrix[3] == 0
    if like_pillow and not only_scales:  # Pillow then computes with 16 binary places
        a, b, c, d, e, f = (math.floor(entry * 65536 + 0.5) / 65536 for entry in matrix)
        matrix = (a, b, c, d, e, f)
    if matrix[0] == 1 and matrix[3] == 0:
        _shift_rows(pixels.copy(), matrix, fills, pixels)
        return
    source = np.empty((channels, height * width + 1), pixels.dtype)
    source[:, :-1] = pixels.reshape(channels, -1)
    source[:, -1] = fills
    _fetch_nearest(source, matrix, np.empty(width, uint32), pixels)


@kernel
def _shift_rows(
    source: np.ndarray, matrix: PixelMatrix, fills: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` by a map under which each row is a piece of one row of the source."""
    channels, height, width = out.shape
    _, b, c, _, e, f = matrix
    for y in range(height):
        row, shift = e * y + f, np.floor(b * y + c)
        is_visible = 0 <= row < height and -width < shift < width
        for channel in range(channels):
            target, fill = out[channel, y], fills[channel]
            for x in range(width):
                target[x] = fill
            if is_visible:
                piece = source[channel, int(row), max(int(shift), 0) :]
                target = target[max(-int(shift), 0) :]
                for x in range(width - abs(int(shift))):
                    target[x] = piece[x]


@kernel
def _fetch_nearest(
    source: np.ndarray, matrix: PixelMatrix, places: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` from flat planes, each of which is followed by its fill value."""
    channels, height, width = out.shape
    a, b, c, d, e, f = matrix
    for y in range(height):
        for x in range(width):
            column, row = a * int32(x) + (b * y + c), d * int32(x) + (e * y + f)
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            places[x] = int32(row) * width + int32(column) if inside else height * width
        for channel in range(channels):
            for x in range(width):
                out[channel, y, x] = source[channel, places[x]]
