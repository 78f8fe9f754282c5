"""Affine maps with a bilinear or a bicubic filter.

Pillow repeats the edge for its filter, shows the fill wherever a pixel's middle lies outside the
source, and rounds down. torch fades to the fill over one pixel, and rounds to the nearest level.
"""

from __future__ import annotations

import numpy as np
from numpy import float32, float64, int32, uint8, uint32, uint64

from packer.base.system.compiled import inner_kernel, kernel
from readers.images.augment.warp.nearest import PixelMatrix

# A filter has four taps, at -1, 0, 1 and 2 pixels from the one before the wanted place. Each row is
# a tap's weight, as the factors of 1, t, t^2 and t^3, where t is how far past that pixel it lies.
_FILTERS = {
    "bilinear": np.array([[0, 0, 0, 0], [1, -1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], float32),
    "bicubic": np.array([[0, -1, 2, -1], [1, 0, -2, 1], [0, 1, 1, -1], [0, 0, -1, 1]], float32),
}
_TAPS_WITH_WEIGHT = {"bilinear": (1, 3), "bicubic": (0, 4)}
_MARGIN = 3  # the pixels around an image that the taps can reach
_PILLOW_ROUNDING = 0.001  # keeps float32's errors from darkening a flat area by one level


def warp_interpolated(
    pixels: np.ndarray,
    matrix: PixelMatrix,
    name: str,
    fills: np.ndarray,
    like_pillow: bool,
    has_fill: bool,
) -> None:
    """Warp uint8 pixels in place, with the filter of this name."""
    channels, height, width = pixels.shape
    a, b, c, d, e, f = matrix
    if like_pillow and (a, d, e, f) == (1, 0, 1, 0.5):
        _slide_rows(pixels, b, c, _FILTERS[name], fills, np.empty(width + 4, float32))
    elif like_pillow and (a, b, c, e) == (1, 0, 0.5, 1):
        transposed = pixels.transpose(0, 2, 1).copy()
        _slide_rows(transposed, d, f, _FILTERS[name], fills, np.empty(height + 4, float32))
        pixels[:] = transposed.transpose(0, 2, 1)
    else:
        padded = _with_margin(pixels, repeat_edge=like_pillow)
        windows = np.empty((channels, padded[0].size), uint32)
        _pack_windows(padded.reshape(-1), windows.reshape(-1))
        rows = np.empty((2, width), uint32), np.empty((11, width), float32)
        taps = _FILTERS[name], _TAPS_WITH_WEIGHT[name]
        _interpolate(windows, matrix, *taps, fills, like_pillow, has_fill, *rows, pixels)


@kernel(fastmath={"contract"})
def _slide_rows(
    pixels: np.ndarray,
    per_row: float,
    start: float,
    polynomials: np.ndarray,
    fills: np.ndarray,
    line: np.ndarray,
) -> None:
    """Move each row sideways, as Pillow does. All of a row's pixels then have the same weights.

    The first pixel of row y shows the source at `per_row * y + start`.
    """
    channels, height, width = pixels.shape
    for y in range(height):
        wanted = per_row * y + start
        wanted = min(wanted, width + 1.0) if wanted > -width else -width - 1.0
        # The pixels from `first` to `stop` show the source, and the others the fill.
        first, stop = max(-int(np.floor(wanted)), 0), min(width - int(np.floor(wanted)), width)
        before = np.floor(wanted - 0.5)
        t = float32(wanted - 0.5 - before)
        weight0, weight1 = _weight(polynomials, 0, t), _weight(polynomials, 1, t)
        weight2, weight3 = _weight(polynomials, 2, t), _weight(polynomials, 3, t)
        for channel in range(channels):
            row, fill = pixels[channel, y], fills[channel]
            line[0] = line[1] = row[0]
            line[-2] = line[-1] = row[-1]
            for x in range(width):
                line[x + 2] = row[x]
                row[x] = fill
            taps, shown = line[first + int(before) + 1 :], row[first:]
            for x in range(stop - first):
                value = float32(_PILLOW_ROUNDING) + weight0 * taps[x] + weight1 * taps[x + 1]
                value += weight2 * taps[x + 2] + weight3 * taps[x + 3]
                shown[x] = int32(min(max(value, float32(0)), float32(255)))


@inner_kernel
def _weight(polynomials: np.ndarray, tap: int, t: float32) -> float32:
    constant, linear = polynomials[tap, 0], polynomials[tap, 1]
    return constant + t * (linear + t * (polynomials[tap, 2] + t * polynomials[tap, 3]))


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
def _pack_windows(values: np.ndarray, windows: np.ndarray) -> None:
    """Join each value and the next three into a *window* of 32 bits, which is fetched at once."""
    for i in range(len(values) - 3):
        windows[i] = values[i] | values[i + 1] << 8 | values[i + 2] << 16 | values[i + 3] << 24


@kernel(fastmath={"contract"})
def _interpolate(
    windows: np.ndarray,
    matrix: PixelMatrix,
    polynomials: np.ndarray,
    taps_down: tuple[int, int],
    fills: np.ndarray,
    like_pillow: bool,
    has_fill: bool,
    integer_rows: np.ndarray,
    float_rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` from the windows of a source with a margin.

    Each loop along a row does one small job, so that the compiler can handle several pixels at a
    time in all but the one that fetches.
    """
    channels, height, width = out.shape
    padded_width = width + 2 * _MARGIN
    places, fetched = integer_rows[0], integer_rows[1]
    weights, fractions = float_rows[:8], float_rows[8]  # four across, and four down
    coverage, sums = float_rows[9], float_rows[10]  # `coverage` is how little of the fill shows
    rounding = float32(_PILLOW_ROUNDING if like_pillow else 0.5)
    zero, one = float32(0), float32(1)
    for y in range(height):
        for x in range(width):
            places[x] = (_MARGIN - 2) * (padded_width + 1)
            coverage[x] = one
        for axis in range(2):
            per_x, start = matrix[3 * axis], matrix[3 * axis + 1] * y + matrix[3 * axis + 2]
            length, stride = float64(height if axis else width), padded_width if axis else 1
            for x in range(width):
                wanted = per_x * int32(x) + start
                inside = one if (wanted >= 0) & (wanted < length) else zero
                # 0 is the middle of the last pixel before the image.
                place = min(wanted + 0.5 if wanted > -0.5 else 0.0, length + 1)
                faded = float32(min(place, length + 1 - place, 1.0)) if has_fill else one
                coverage[x] *= inside if like_pillow else faded
                fractions[x] = place - int32(place)
                places[x] += int32(place) * stride
            for tap in range(4):
                weight = weights[4 * axis + tap]
                for x in range(width):
                    weight[x] = _weight(polynomials, tap, fractions[x])

        for channel in range(channels):
            for x in range(width):
                sums[x] = 0
            for tap in range(taps_down[0], taps_down[1]):
                offset, down = uint64(tap * padded_width), uint64(4 + tap)
                for x in range(width):
                    fetched[x] = windows[channel, places[x] + offset]
                for x in range(width):
                    taps = fetched[x]
                    sums[x] += weights[down, x] * (
                        weights[0, x] * float32(int32(taps & 255))
                        + weights[1, x] * float32(int32(taps >> 8 & 255))
                        + weights[2, x] * float32(int32(taps >> 16 & 255))
                        + weights[3, x] * float32(int32(taps >> 24))
                    )
            fill = float32(fills[channel])
            for x in range(width):
                value = (sums[x] - fill) * coverage[x] + fill + rounding
                out[channel, y, x] = int32(min(max(value, zero), float32(255)))
