"""The operations that move pixels: affine maps and flips.

A `Matrix` (a, b, c, d, e, f) says that the result at (x, y) shows the source at
(a x + b y + c, d x + e y + f). As in Pillow, the middle of the first pixel is (0.5, 0.5).

Kernels make a row in two passes. The first computes where each pixel comes from, and limits that
to the source. The second fetches the pixels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, int32, uint8, uint32, uint64

from packer.base.errors import UsageError
from packer.base.system.compiled import kernel

Matrix = tuple[float, float, float, float, float, float]

# A filter has four taps, at -1, 0, 1 and 2 pixels from the one before the wanted place. Each row is
# a tap's weight, as the factors of 1, t, t^2 and t^3, where t is how far past that pixel it lies.
_FILTERS = {
    "bilinear": np.array([[0, 0, 0, 0], [1, -1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], float32),
    "bicubic": np.array([[0, -1, 2, -1], [1, 0, -2, 1], [0, 1, 1, -1], [0, 0, -1, 1]], float32),
}
_TAPS_WITH_WEIGHT = {"bilinear": (1, 3), "bicubic": (0, 4)}
_MARGIN = 3  # the pixels around an image that the taps can reach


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
        raise UsageError(f"fill={fill} does not suit an image of {len(pixels)} channel(s).")
    fills = np.array(fill * (len(pixels) // len(fill)), pixels.dtype)
    a, b, c, d, e, f = map(float, matrix)
    of_middles = (a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5)  # from whole x and y
    if sampling.filter == "nearest":
        _warp_nearest(pixels, of_middles, fills, sampling.like_pillow)
    else:
        _warp_filtered(pixels, of_middles, fills, sampling)
    return pixels


def _warp_nearest(pixels: np.ndarray, matrix: Matrix, fills: np.ndarray, like_pillow: bool) -> None:
    channels, height, width = pixels.shape
    only_scales = matrix[1] == matrix[3] == 0
    if like_pillow and not only_scales:  # Pillow then computes with 16 binary places
        a, b, c, d, e, f = (math.floor(entry * 65536 + 0.5) / 65536 for entry in matrix)
        matrix = (a, b, c, d, e, f)
    source = np.empty((channels, height * width + 1), pixels.dtype)
    source[:, :-1] = pixels.reshape(channels, -1)
    source[:, -1] = fills
    _fetch_nearest(source, matrix, np.empty(width, uint32), pixels)


@kernel
def _fetch_nearest(source: np.ndarray, matrix: Matrix, places: np.ndarray, out: np.ndarray) -> None:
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


def _warp_filtered(
    pixels: np.ndarray, matrix: Matrix, fills: np.ndarray, sampling: Sampling
) -> None:
    """Warp with a filter of 4 x 4 taps.

    Four taps along one axis are fetched at once, as a *window* of 32 bits. The filter takes up to
    four windows, which lie side by side across the other axis. A shear or a shift moves pixels
    along one axis only, and so needs only one.
    """
    channels, height, width = pixels.shape
    padded = _with_margin(pixels, repeat_edge=sampling.like_pillow)
    keeps_columns, keeps_rows = matrix[:3] == (1, 0, 0.5), matrix[3:] == (0, 1, 0.5)
    lengths, strides = (width, height), (1, padded.shape[2])
    if keeps_columns:  # the windows then run down
        matrix = matrix[3:] + matrix[:3]
        lengths, strides = (height, width), (padded.shape[2], 1)
    windows_used = (1, 2) if keeps_columns or keeps_rows else _TAPS_WITH_WEIGHT[sampling.filter]

    windows = np.empty(padded.size, uint32)
    _pack_windows(padded.reshape(-1), strides[0], windows)
    _fetch_filtered(
        windows.reshape(channels, -1),
        matrix,
        lengths,
        strides,
        _FILTERS[sampling.filter],
        windows_used,
        fills,
        sampling.like_pillow,
        sampling.fill is not None,
        np.empty((2, width), uint32),
        np.empty((12, width), float32),
        pixels,
    )


def _with_margin(pixels: np.ndarray, repeat_edge: bool) -> np.ndarray:
    """Return an image with a margin that is black, or repeats its edge. `np.pad` is slower."""
    channels, height, width = pixels.shape
    padded = np.zeros((channels, height + 2 * _MARGIN, width + 2 * _MARGIN), uint8)
    inner = slice(_MARGIN, -_MARGIN)
    padded[:, inner, inner] = pixels
    if repeat_edge:
        for i in range(_MARGIN):
            padded[:, inner, i] = pixels[:, :, 0]
            padded[:, inner, -1 - i] = pixels[:, :, -1]
        padded[:, :_MARGIN] = padded[:, _MARGIN, None]
        padded[:, -_MARGIN:] = padded[:, -_MARGIN - 1, None]
    return padded


@kernel
def _pack_windows(values: np.ndarray, stride: int, windows: np.ndarray) -> None:
    """Make each window of a value and the next three, `stride` apart. The last few stay unset."""
    step = uint64(stride)
    for i in range(len(values) - 3 * stride):
        second = uint64(i) + step
        third = second + step
        fourth = third + step
        windows[i] = values[i] | values[second] << 8 | values[third] << 16 | values[fourth] << 24


@kernel
def _fetch_filtered(
    windows: np.ndarray,
    matrix: Matrix,
    lengths: tuple[int, int],
    strides: tuple[int, int],
    polynomials: np.ndarray,
    windows_used: tuple[int, int],
    fills: np.ndarray,
    like_pillow: bool,
    has_fill: bool,
    integer_rows: np.ndarray,
    float_rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` from windows. `matrix`, `lengths` and `strides` are along those, then across.

    Pillow shows the fill wherever a pixel's middle lies outside the source, and rounds down. torch
    fades to the fill over the width of a pixel, and rounds to the nearest level.
    """
    channels, height, width = out.shape
    a, b, c, d, e, f = matrix
    places, fetched = integer_rows[0], integer_rows[1]
    weights, fractions = float_rows[:8], float_rows[8:10]  # both along, then across
    coverage, sums = float_rows[10], float_rows[11]
    rounding = float32(0.001 if like_pillow else 0.5)
    for y in range(height):
        for x in range(width):
            u, v = a * x + (b * y + c), d * x + (e * y + f)
            inside = (u >= 0) & (u < lengths[0]) & (v >= 0) & (v < lengths[1])
            # From here on, 0 is the middle of the last pixel before the image.
            u = min(u + 0.5, lengths[0] + 1.0) if u > -0.5 else 0.0
            v = min(v + 0.5, lengths[1] + 1.0) if v > -0.5 else 0.0
            faded = min(u, lengths[0] + 1.0 - u, 1.0) * min(v, lengths[1] + 1.0 - v, 1.0)
            coverage[x] = float32(inside) if like_pillow else faded if has_fill else 1.0
            fractions[0, x] = u - int32(u)
            fractions[1, x] = v - int32(v)
            first_u, first_v = int32(u) + (_MARGIN - 2), int32(v) + (_MARGIN - 2)
            places[x] = first_u * strides[0] + first_v * strides[1]

        for row in range(4 + windows_used[1]):
            tap, axis = row % 4, row // 4
            constant, linear = polynomials[tap, 0], polynomials[tap, 1]
            square, cube = polynomials[tap, 2], polynomials[tap, 3]
            for x in range(width):
                t = fractions[axis, x]
                weights[row, x] = constant + t * (linear + t * (square + t * cube))

        for channel in range(channels):
            for x in range(width):
                sums[x] = 0
            for window in range(windows_used[0], windows_used[1]):
                offset, across = uint64(window * strides[1]), uint64(4 + window)
                for x in range(width):
                    fetched[x] = windows[channel, places[x] + offset]
                for x in range(width):
                    taps = fetched[x]
                    sums[x] += weights[across, x] * (
                        weights[0, x] * float32(int32(taps & 255))
                        + weights[1, x] * float32(int32(taps >> 8 & 255))
                        + weights[2, x] * float32(int32(taps >> 16 & 255))
                        + weights[3, x] * float32(int32(taps >> 24))
                    )
            fill = float32(fills[channel])
            for x in range(width):
                value = (sums[x] - fill) * coverage[x] + fill + rounding
                out[channel, y, x] = int32(min(max(value, float32(0)), float32(255)))
