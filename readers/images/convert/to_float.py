"""Kernels that turn uint8 pixels into scaled floats in one pass, where torch takes three."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.system.compiled import inner_kernel, kernel


class Scaling(NamedTuple):
    """The arithmetic `pixel * scale + shift`, or `pixel / scale + shift`, in float32.

    Each operation rounds as it does in torch, so the results have the same bits.
    """

    scales: np.ndarray  # one for each channel, or one for all
    divides: bool
    shifts: np.ndarray  # likewise


@kernel(signature="void(uint8[::1], float32[::1], boolean, float32[::1], float32[:, :, ::1])")
def scale_batch(
    pixels: np.ndarray, scales: np.ndarray, divides: bool, shifts: np.ndarray, out: np.ndarray
) -> None:
    """Apply a `Scaling` to flat N x C x H x W pixels. `out` is N x C x the pixels of a plane."""
    images, channels, size = out.shape
    for image in range(images):
        for channel in range(channels):
            start = (image * channels + channel) * size
            scale_plane(pixels, start, 1, scales, divides, shifts, out, image, channel)


@inner_kernel
def scale_plane(
    pixels: np.ndarray,
    start: int,
    step: int,
    scales: np.ndarray,
    divides: bool,
    shifts: np.ndarray,
    out: np.ndarray,
    image: int,
    channel: int,
) -> None:
    """Fill `out[image, channel]` from `pixels[start::step]`. A constant step is fastest."""
    scale, shift = scales[min(channel, len(scales) - 1)], shifts[min(channel, len(shifts) - 1)]
    for i in range(out.shape[2]):
        # An unsigned index needs no test for being negative, so the loop is vectorised.
        value = np.float32(pixels[np.uint64(start + i * step)])
        out[image, channel, i] = (value / scale if divides else value * scale) + shift
