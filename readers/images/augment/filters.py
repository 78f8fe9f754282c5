"""The operations that mix each pixel with its neighbours: blur and sharpness.

An index that is a sum is unsigned here. Numba would otherwise test it for being negative, and then
could not handle several pixels at a time.
"""

from __future__ import annotations

import math

import numpy as np
from numpy import float32, int32, uint16, uint64

from packer.base.system.compiled import kernel
from readers.images.geometry.step import Pair

# The taps further out weigh under 1/10,000 together, and are left out.
_RADIUS_IN_SIGMAS = 4


def blur(pixels: np.ndarray, sigma: float, taps: Pair) -> np.ndarray:
    """Blur with a Gaussian of at most this many taps down and across. Edges are mirrored."""
    down, across = _half_gaussian(sigma, taps[0]), _half_gaussian(sigma, taps[1])
    if len(down) == len(across) == 1:
        return pixels
    _, height, width = pixels.shape
    rows, columns = _mirrored(height, len(down) - 1), _mirrored(width, len(across) - 1)
    line, sums = np.empty(len(columns), float32), np.empty(width, float32)
    for plane in pixels:
        _blur_plane(plane.copy(), rows, columns, down, across, line, sums, plane)
    return pixels


def sharpness(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Multiply every value's distance from a smoothed image by a factor. The edge stays."""
    _, height, width = pixels.shape
    if height > 2 and width > 2:
        source = pixels.copy()
        for plane, out in zip(source, pixels):
            _sharpen_plane(plane.reshape(-1), width, factor, out.reshape(-1))
        pixels[:, :, :: width - 1] = source[:, :, :: width - 1]
    return pixels


def _half_gaussian(sigma: float, taps: int) -> np.ndarray:
    """Return the weights of a Gaussian from its middle outwards."""
    radius = min(taps // 2, int(_RADIUS_IN_SIGMAS * sigma + 0.5))
    weights = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(radius + 1)]
    total = 2 * sum(weights) - weights[0]
    return np.array([weight / total for weight in weights], float32)


def _mirrored(length: int, margin: int) -> np.ndarray:
    """Return the pixel that each place along an axis shows, with a margin at both ends."""
    period = max(2 * (length - 1), 1)
    places = np.arange(-margin, length + margin) % period
    return np.minimum(places, period - places)


@kernel
def _blur_plane(
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    line: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Blur each row: down into `line`, which has a margin, and then across into `sums`."""
    height, width = source.shape
    top, left = len(down) - 1, len(across) - 1
    start = uint64(left)
    for y in range(height):
        weight = down[0]
        for x in range(width):
            line[start + uint64(x)] = weight * float32(source[y, x])
        for distance in range(1, len(down)):
            above, below = uint64(rows[top + y - distance]), uint64(rows[top + y + distance])
            weight = down[distance]
            for x in range(width):
                pair = uint16(source[above, x] + source[below, x])
                line[start + uint64(x)] += weight * float32(pair)
        for x in range(left):
            line[x] = line[left + columns[x]]
            line[left + width + x] = line[left + columns[left + width + x]]

        weight = across[0]
        for x in range(width):
            sums[x] = weight * line[start + uint64(x)] + float32(0.5)
        for distance in range(1, len(across)):
            before, after = line[left - distance :], line[left + distance :]
            weight = across[distance]
            for x in range(width):
                sums[x] += weight * (before[x] + after[x])
        for x in range(width):
            out[y, x] = int32(sums[x])


@kernel
def _sharpen_plane(source: np.ndarray, width: int, factor: float, out: np.ndarray) -> None:
    """Sharpen all rows of a flat plane but the first and the last. Their ends come out wrong."""
    factor32 = float32(factor)
    one, two, row = uint64(1), uint64(2), uint64(width)
    for i in range(len(source) - 2 * width - 2):
        above = uint64(i)
        level = above + row
        below = level + row
        value = source[level + one]
        total = uint16(
            source[above] + source[above + one] + source[above + two]
            + source[level] + uint16(5) * value + source[level + two]
            + source[below] + source[below + one] + source[below + two]
        )  # fmt: skip
        smooth = float32(int32(float32(total) * float32(1 / 13) + float32(0.5)))
        scaled = smooth + factor32 * (float32(value) - smooth)
        out[level + one] = int32(min(max(scaled, float32(0)), float32(255)))
