"""Resizes uint8 pixels with antialiasing filters. The result is torch's, and close to Pillow's.

An output pixel is a weighted sum of neighbouring input pixels, its *taps*. Rows are filtered first
and columns second, with weights in fixed point, and each pass is rounded to bytes. The first pass
also separates the channels, and a flip only reverses the table of weights. So one call writes a
crop straight into its place in a batch.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from packer.base.system.compiled import inner_kernel, kernel
from readers.images.resample.weighted_sums import (
    BLOCK,
    GROUP,
    LANE,
    STRIP,
    sum_along_rows,
    sum_down_columns,
)

# How far each filter reaches to either side, in output pixels when it shrinks an image.
FILTER_RADIUS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}

_MOST_PRECISION = 22  # bits after a weight's binary point, so that a sum fits in 32
_CUBIC_SLOPE = -0.5
_ROWS_AT_ONCE = 16  # which stay in the processor's first cache


class AxisPlan(NamedTuple):
    """How to make one axis of a result from the decoded pixels that it needs.

    The filter is placed as for a whole resize: from `skipped` pixels before the needed ones. Only
    the outputs from `start` to `stop` are computed.
    """

    needed: tuple[int, int]  # the start and the stop of the pixels to decode
    skipped: int
    scale: float  # input pixels for each output pixel
    start: int
    stop: int
    flipped: bool

    @classmethod
    def whole(cls, length: int, size: int) -> AxisPlan:
        return cls((0, length), 0, length / size, 0, size, False)


def can_resample(kernel: str) -> bool:
    return kernel in FILTER_RADIUS


def resample(pixels: np.ndarray, size: tuple[int, int], kernel: str) -> np.ndarray:
    """Resize N x H x W x C pixels to a height and a width, with the filter named `kernel`."""
    count, height, width, channels = pixels.shape
    rows, columns = AxisPlan.whole(height, size[0]), AxisPlan.whole(width, size[1])
    out = np.empty((count, channels, *size), np.uint8)
    if channels not in (1, 3) or not pixels.size:
        raise ValueError(f"Cannot resize {pixels.shape} pixels.")
    flat = _flat(pixels.reshape(count * height, width, channels))
    _resample(flat, width * channels, FILTER_RADIUS[kernel], _axis(rows), _axis(columns), out)
    return out.transpose(0, 2, 3, 1)


def resample_into(
    out: np.ndarray,
    pixels: np.ndarray,
    corner: tuple[int, int],
    rows: AxisPlan,
    columns: AxisPlan,
    kernel: str,
) -> None:
    """Fill contiguous C x H x W `out` from grey or RGB H x W x C pixels that start at `corner`."""
    if not pixels.flags.c_contiguous:  # copy no more of them than is needed
        pixels = needed_pixels(pixels, corner, rows, columns)
        corner = rows.needed[0], columns.needed[0]
    height, width, channels = pixels.shape
    y_axis, x_axis = _axis(rows), _axis(columns)
    top, left = rows.needed[0] - corner[0], columns.needed[0] - corner[1]
    is_inside = 0 <= top < top + y_axis[0] <= height and 0 <= left < left + x_axis[0] <= width
    kept = (channels, rows.stop - rows.start, columns.stop - columns.start)
    if not (is_inside and out.shape == kept and out.flags.c_contiguous and channels in (1, 3)):
        raise ValueError(f"Cannot resize {pixels.shape} pixels to {out.shape} with these plans.")
    flat = _flat(pixels)[(top * width + left) * channels :]
    _resample(flat, width * channels, FILTER_RADIUS[kernel], y_axis, x_axis, out[None])


def needed_pixels(
    pixels: np.ndarray, corner: tuple[int, int], rows: AxisPlan, columns: AxisPlan
) -> np.ndarray:
    """Return the part that the plans need of H x W x C pixels, which start at `corner`."""
    (top, bottom), (left, right), (y, x) = rows.needed, columns.needed, corner
    return pixels[top - y : bottom - y, left - x : right - x]


def _flat(pixels: np.ndarray) -> np.ndarray:
    """Return H x W x C pixels as one row of bytes, of the one type that is compiled for."""
    if not pixels.flags.c_contiguous:
        pixels = np.stack(list(pixels.transpose(2, 0, 1)), -1)  # four times faster than a `copy`
    flat = pixels.ravel()
    flat.setflags(write=False)
    return flat


def with_plain_strides(pixels: np.ndarray) -> np.ndarray:
    """Return contiguous pixels whose strides are those of a new array, on every axis.

    NumPy ignores the stride of an axis of length one. torch refuses a negative one, and can take a
    single channel for channels-last, which convolutions then pass on.
    """
    return np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)


# An `AxisPlan` with the number of needed pixels in place of their span. Numba takes a plain tuple
# several times faster than a named one.
_Axis = tuple[int, int, float, int, int, bool]


def _axis(plan: AxisPlan) -> _Axis:
    return plan.needed[1] - plan.needed[0], *plan[1:]


@kernel
def _resample(
    pixels: np.ndarray, row_bytes: int, radius: int, rows: _Axis, columns: _Axis, out: np.ndarray
) -> None:
    count, channels, _, width = out.shape
    padded_width = -(-width // STRIP) * STRIP
    planes = np.empty(3 * count * rows[0] * padded_width, np.uint8)
    _filter_rows(pixels, row_bytes, channels, radius, columns, planes, padded_width)
    _filter_columns(planes, padded_width, radius, rows, out)


@inner_kernel(allocates=True)
def _filter_rows(
    pixels: np.ndarray,
    row_bytes: int,
    channels: int,
    radius: int,
    columns: _Axis,
    planes: np.ndarray,
    width: int,
) -> None:
    """Resize each row to `width`, into three planes. Only the first counts for grey pixels."""
    starts, weights, precision = _weights(radius, columns, width, np.int64(GROUP))
    table, groups = _as_blocks(weights), weights.shape[1] // GROUP
    plane, length = len(planes) // 3, columns[0]
    reach = 3 * (length + weights.shape[1]) + LANE  # the bytes of a row that may be loaded
    copies = np.zeros(_ROWS_AT_ONCE * reach, np.uint8)
    for top in range(0, plane // width, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, plane // width - top)
        rgb, stride = pixels[top * row_bytes :], row_bytes
        if channels == 1 or (count - 1) * stride + reach > len(rgb):
            for y in range(count):
                row, copy = rgb[y * stride :], copies[y * reach :]
                if channels == 1:
                    for x in range(length):
                        copy[3 * x] = row[x]
                else:
                    for i in range(3 * length):
                        copy[i] = row[i]
            rgb, stride = copies, reach
        out = planes[top * width :]
        for x in range(0, width, BLOCK):
            sum_along_rows(
                rgb, stride, count, starts, table, groups, precision, out, width, plane, x
            )


@inner_kernel(allocates=True)
def _filter_columns(
    planes: np.ndarray, width: int, radius: int, rows: _Axis, out: np.ndarray
) -> None:
    """Resize each column of the planes, whose rows have `width` bytes, into `out`."""
    count, channels, height, kept_width = out.shape
    starts, weights, precision = _weights(radius, rows, height, np.int64(2))
    table, taps, image_bytes = weights.reshape(-1), weights.shape[1], rows[0] * width
    line = np.empty(width, np.uint8)
    for image in range(count):
        for channel in range(channels):
            top = (channel * count + image) * image_bytes
            last = top + image_bytes - width
            for y in range(height):
                first = top + starts[y] * width
                for x in range(0, width, STRIP):
                    sum_down_columns(planes, first, last, width, table, y, taps, precision, line, x)
                for x in range(kept_width):
                    out[image, channel, y, x] = line[x]


@inner_kernel(allocates=True)
def _weights(
    radius: int, axis: _Axis, count: int, multiple: np.int64
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return `count` outputs' first taps and their weights, and the bits after the binary point.

    The number of taps is rounded up to a `multiple`, which is no plain constant so that this is
    compiled only once. Those taps have no weight, and neither do outputs beyond the kept ones.
    """
    length, skipped, scale, start, stop, flipped = axis
    stretch = max(scale, 1.0)
    reach, step = radius * stretch, 1.0 / stretch
    exact = np.zeros((stop, 2 * math.ceil(reach) + 1), np.float64)
    first_taps = np.empty(stop, np.int64)
    largest, most_taps = 0.0, 1
    for i in range(stop):
        centre = scale * (i + 0.5)
        first = first_taps[i] = max(int(centre - reach + 0.5), 0)
        taps = min(min(int(centre + reach + 0.5), skipped + length) - first, exact.shape[1])
        total = 0.0
        for tap in range(taps):
            exact[i, tap] = _filter(radius, abs((first + tap - centre + 0.5) * step))
            total += exact[i, tap]
        for tap in range(taps if total else 0):
            exact[i, tap] /= total
            largest = max(largest, exact[i, tap])
        most_taps = max(most_taps, taps)

    precision = 1
    while precision < _MOST_PRECISION and int(0.5 + largest * (2 << precision)) < 1 << 15:
        precision += 1
    starts = np.zeros(count, np.int64)
    weights = np.zeros((count, -(-most_taps // multiple) * multiple), np.int16)
    for place in range(stop - start):
        i = stop - 1 - place if flipped else start + place
        starts[place] = min(max(first_taps[i] - skipped, 0), length - 1)
        for tap in range(most_taps):
            weight = exact[i, tap] * (1 << precision)
            weights[place, tap] = int(weight + math.copysign(0.5, weight))
    return starts, weights, precision


@inner_kernel
def _filter(radius: int, distance: float) -> float:
    """Return the weight of a tap at this distance, for the filter with this radius."""
    if distance >= radius:
        return 0.0
    if radius == 1:
        return 1.0 - distance
    if radius == 2:
        slope = _CUBIC_SLOPE
        if distance < 1:
            return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
        return ((slope * distance - 5 * slope) * distance + 8 * slope) * distance - 4 * slope
    angle = math.pi * distance
    return math.sin(angle) / angle * (math.sin(angle / 3) / (angle / 3)) if angle else 1.0


@inner_kernel(allocates=True)
def _as_blocks(weights: np.ndarray) -> np.ndarray:
    """Arrange the weights of a row's outputs as `sum_along_rows` takes them."""
    count, taps = weights.shape
    table = np.zeros((count // BLOCK, taps // 2, BLOCK, 4, 2), np.int16)
    for x in range(count):
        for tap in range(taps):
            for channel in range(3):
                table[x // BLOCK, tap // 2, x % BLOCK, channel, tap % 2] = weights[x, tap]
    return table.reshape(-1)
