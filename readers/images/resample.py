"""Resizes uint8 pixels with torch's antialiasing filters, which closely match Pillow's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

# How far each filter reaches to either side, in output pixels when it shrinks an image.
FILTER_RADIUS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}


def can_resample(kernel: str) -> bool:
    """Whether this is the name of a filter that the installed torch has."""
    return kernel in FILTER_RADIUS and _torch_resize(kernel) is not None


def resample(
    pixels: np.ndarray,
    size: tuple[int, int],
    kernel: str,
    scales: tuple[float, float] | tuple[None, None] = (None, None),
) -> np.ndarray:
    """Resize N x H x W x C pixels to a height and a width, with the filter named `kernel`.

    `scales` are the output pixels for each input pixel. By default they follow from the sizes.
    """
    resize = _torch_resize(kernel)
    assert resize is not None
    # torch's quick path needs channels-last strides to the letter, the batch's included.
    channels_last = torch.from_numpy(with_plain_strides(pixels).transpose(0, 3, 1, 2))
    align_corners = False
    return resize(channels_last, size, align_corners, *scales).numpy().transpose(0, 2, 3, 1)


def with_plain_strides(pixels: np.ndarray) -> np.ndarray:
    """Return contiguous pixels whose strides are those of a new array, on every axis.

    NumPy ignores the stride of an axis of length one. torch refuses a negative one, and can take a
    single channel for channels-last, which convolutions then pass on.
    """
    return np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)


def _torch_resize(kernel: str) -> Callable[..., torch.Tensor] | None:
    """Private API of torch: the function behind `interpolate(antialias=True)`, if there is one.

    It takes both a size and a scale, and `interpolate` takes only one of them. We need both, to
    compute a part of a resized image with exactly the weights of the whole.
    """
    return getattr(torch._C._nn, f"_upsample_{kernel}2d_aa", None)
