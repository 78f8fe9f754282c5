"""`PixelBatch`: images of one shape in one tensor, which can become single samples again."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor


class SampleType(Enum):
    """The type that an image would have at some point of the original pipeline.

    Transforms behave differently on each.
    """

    PIL = "a Pillow image"
    TENSOR = "a plain tensor"
    TV_IMAGE = "a tv_tensors.Image"


class PixelBatch(NamedTuple):
    """Stacked samples, as a rule N x C x H x W, and the type that each of them stands for."""

    pixels: Tensor
    sample_type: SampleType

    def samples(self) -> list[Any]:
        """Return the single samples, as that type."""
        if self.sample_type is SampleType.PIL:
            return [to_pil(pixels) for pixels in self.pixels.numpy()]
        if self.sample_type is SampleType.TV_IMAGE:
            from torchvision import tv_tensors

            return [tv_tensors.Image(pixels) for pixels in self.pixels]
        return list(self.pixels)


def to_pil(pixels: np.ndarray) -> Image.Image:
    """Return contiguous uint8 C x H x W pixels as a grey or RGB Pillow image."""
    _, height, width = pixels.shape
    planes = [Image.frombytes("L", (width, height), plane.data) for plane in pixels]
    return planes[0] if len(planes) == 1 else Image.merge("RGB", planes)


def stack(samples: list[Any]) -> PixelBatch | None:
    """Join alike tensors, or alike grey or RGB Pillow images. Return None for anything else."""
    first = samples[0]
    if isinstance(first, Image.Image) and first.mode in ("L", "RGB"):
        return _stack_pil(samples)
    return _stack_tensors(samples)


def _stack_pil(samples: list[Any]) -> PixelBatch | None:
    mode, (width, height) = samples[0].mode, samples[0].size
    for sample in samples:
        if not isinstance(sample, Image.Image):
            return None
        if sample.mode != mode or sample.size != (width, height):
            return None
    channels = 1 if mode == "L" else 3
    pixels = np.empty((len(samples), channels, height, width), np.uint8)
    for out, sample in zip(pixels, samples):
        out[:] = np.atleast_3d(np.asarray(sample)).transpose(2, 0, 1)
    return PixelBatch(torch.from_numpy(pixels), SampleType.PIL)


def _stack_tensors(samples: list[Any]) -> PixelBatch | None:
    from torchvision import tv_tensors

    first = samples[0]
    if type(first) is Tensor:
        sample_type = SampleType.TENSOR
    elif type(first) is tv_tensors.Image:
        sample_type = SampleType.TV_IMAGE
    else:
        return None
    for sample in samples:
        if type(sample) is not type(first):
            return None
        if sample.shape != first.shape or sample.dtype != first.dtype:
            return None
    pixels = torch.stack([sample.as_subclass(Tensor) for sample in samples]).contiguous()
    return PixelBatch(pixels, sample_type)
