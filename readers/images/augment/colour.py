"""The operations of `ColorJitter` and `Grayscale`.

Kernels work on whole planes in float32, which is what both libraries use. That also lets the
compiler handle eight pixels at a time.
"""

from __future__ import annotations

import numpy as np
from numpy import float32, float64, int32, uint8

from packer.base.system.compiled import kernel

# A pixel's grey is red, green, blue and 1 times these, rounded down. Pillow's are exact in float32.
_PILLOW_GREY = np.array([19595, 38470, 7471, 32768], float32) / 65536
_TORCH_GREY = np.array([0.2989, 0.587, 0.114, 0], float32)


def brightness(pixels: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    """Multiply every value by a factor."""
    _scale_around(pixels.reshape(-1), 0.0, factor)
    return pixels


def contrast(pixels: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    """Multiply every value's distance from the image's mean grey by a factor."""
    plane = _grey_plane(pixels, like_pillow)
    mean = _total(plane) / len(plane)
    _scale_around(pixels.reshape(-1), float(int(mean + 0.5)) if like_pillow else mean, factor)
    return pixels


def saturation(pixels: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    """Multiply every value's distance from its pixel's grey by a factor."""
    if len(pixels) == 3:
        _scale_around_grey(pixels.reshape(3, -1), _grey_plane(pixels, like_pillow), factor)
    return pixels


def hue(pixels: np.ndarray, turns: float, like_pillow: bool) -> np.ndarray:
    """Turn every pixel around the colour wheel, by -0.5 to 0.5 of a full turn."""
    if len(pixels) == 3:
        red, green, blue = pixels.reshape(3, -1)
        _turn_hue(red, green, blue, turns, like_pillow)
    return pixels


def grey(pixels: np.ndarray, channels: int | None, like_pillow: bool) -> np.ndarray:
    """Remove all colour. The result has `channels` equal channels, or as many as before."""
    result = pixels
    if channels is not None and channels != len(pixels):
        result = np.empty((channels, *pixels.shape[1:]), uint8)
    result[:] = _grey_plane(pixels, like_pillow).reshape(pixels.shape[1:])
    return result


def _grey_plane(pixels: np.ndarray, like_pillow: bool) -> np.ndarray:
    """Return the grey of each pixel, as a flat array."""
    if len(pixels) == 1:
        return pixels.reshape(-1)
    plane = np.empty(pixels.size // 3, uint8)
    _weigh_channels(pixels.reshape(3, -1), _PILLOW_GREY if like_pillow else _TORCH_GREY, plane)
    return plane


@kernel
def _weigh_channels(planes: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    of_red, of_green, of_blue, bias = weights[0], weights[1], weights[2], weights[3]
    for i in range(len(out)):
        red, green, blue = float32(planes[0, i]), float32(planes[1, i]), float32(planes[2, i])
        out[i] = int32(red * of_red + green * of_green + blue * of_blue + bias)


@kernel
def _total(values: np.ndarray) -> int:
    total = 0
    for i in range(len(values)):
        total += values[i]
    return total


@kernel
def _scale_around(values: np.ndarray, centre: float, factor: float) -> None:
    centre32, factor32 = float32(centre), float32(factor)
    for i in range(len(values)):
        scaled = centre32 + factor32 * (float32(values[i]) - centre32)
        values[i] = int32(min(max(scaled, float32(0)), float32(255)))


@kernel
def _scale_around_grey(planes: np.ndarray, greys: np.ndarray, factor: float) -> None:
    factor32 = float32(factor)
    for channel in range(len(planes)):
        values = planes[channel]
        for i in range(len(values)):
            centre = float32(greys[i])
            scaled = centre + factor32 * (float32(values[i]) - centre)
            values[i] = int32(min(max(scaled, float32(0)), float32(255)))


@kernel
def _turn_hue(
    reds: np.ndarray, greens: np.ndarray, blues: np.ndarray, turns: float, like_pillow: bool
) -> None:
    """Convert each pixel to hue, saturation and value, add to the hue, and convert it back.

    Pillow cuts hue and saturation down to whole numbers below 256. One step of that hue is worth
    six levels, so the float32 and float64 here are those of Pillow's own arithmetic.
    """
    zero, one, four, six = float32(0), float32(1), float32(4), float32(6)
    whole_steps = int32(turns * 255)
    added_sixths = float32(turns % 1 * 6)
    rounding = float32(0.5 if like_pillow else 0.001)
    for i in range(len(reds)):
        red, green, blue = float32(reds[i]), float32(greens[i]), float32(blues[i])
        value = max(red, green, blue)
        spread = value - min(red, green, blue)

        # The hue lies near the strongest channel's, between those of the two others.
        if red == value:
            nearest, before, after = zero, blue, green
        elif green == value:
            nearest, before, after = float32(2), red, blue
        else:
            nearest, before, after = four, green, red
        towards_after = (value - before) / max(spread, one)
        towards_before = (value - after) / max(spread, one)
        sixths = float32(float64(nearest) + towards_after - towards_before)

        if like_pillow:
            turn = sixths * (1 / 6)
            steps = int32(float32(turn + 1 if turn < 0 else turn) * 255.0)
            sixths = float32(uint8(steps + whole_steps)) * float32(6 / 255)
            saturation_steps = int32(spread / max(value, one) * 255.0)
            spread = value * float32(saturation_steps) * float32(1 / 255)
        else:
            sixths += added_sixths
            sixths += six if sixths < zero else zero
            sixths -= six if sixths >= six else zero

        # A channel is full within a sixth of its own hue, and empty from two sixths away.
        from_red = float32(3) - abs(sixths - float32(3))
        from_green = float32(3) - abs(abs(sixths - float32(2)) - float32(3))
        from_blue = float32(3) - abs(abs(sixths - four) - float32(3))
        value += rounding
        reds[i] = int32(value - spread * min(max(from_red - one, zero), one))
        greens[i] = int32(value - spread * min(max(from_green - one, zero), one))
        blues[i] = int32(value - spread * min(max(from_blue - one, zero), one))
