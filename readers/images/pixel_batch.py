"""`PixelBatch`: images of one shape in one tensor, which can become single samples again."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from readers.images.resample import with_plain_strides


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

    @property
    def dtype(self) -> torch.dtype | None:
        """The dtype of the samples, or None for Pillow images."""
        return None if self.sample_type is SampleType.PIL else self.pixels.dtype

    @property
    def are_images(self) -> bool:
        """Whether the samples are grey or RGB images in plain memory, as kernels need them."""
        pixels = self.pixels
        has_shape = pixels.ndim == 4 and pixels.shape[1] in (1, 3) and pixels.numel() > 0
        return has_shape and pixels.is_cpu and not pixels.requires_grad

    @property
    def are_uint8_images(self) -> bool:
        return self.are_images and self.pixels.dtype == torch.uint8

    def samples(self) -> list[Any]:
        """Return the single samples, as that type."""
        if self.sample_type is SampleType.PIL:
            return [to_pil(pixels) for pixels in self.pixels.numpy()]
        if self.sample_type is SampleType.TV_IMAGE:
            from torchvision import tv_tensors

            return [tv_tensors.Image(pixels) for pixels in self.pixels]
        return list(self.pixels)


# A batch on its way through a pipeline. Each item is a `PixelBatch`, or one sample of any type.
Images = list[Any]


def from_arrays(pixels: np.ndarray | list[np.ndarray], sample_type: SampleType) -> list[PixelBatch]:
    """Return N x C x H x W pixels as one batch, or a list of C x H x W as a batch for each."""
    parts = [image[None] for image in pixels] if isinstance(pixels, list) else [pixels]
    return [PixelBatch(torch.from_numpy(with_plain_strides(part)), sample_type) for part in parts]


def as_samples(images: Images) -> list[Any]:
    """Return the single samples."""
    samples = []
    for part in images:
        samples += part.samples() if isinstance(part, PixelBatch) else [part]
    return samples


def as_batches(images: Images) -> Images:
    """Return the images as one `PixelBatch` if they are alike, or else as one for each.

    Samples that are neither images nor tensors stay as they are.
    """
    if not any(isinstance(part, PixelBatch) for part in images) and (batch := stack(images)):
        return [batch]
    parts = [part if isinstance(part, PixelBatch) else stack([part]) or part for part in images]
    if len(parts) > 1 and all(_are_alike(parts[0], part) for part in parts):
        return [PixelBatch(torch.cat([part.pixels for part in parts]), parts[0].sample_type)]
    return parts


def as_one_batch(images: Images) -> PixelBatch | None:
    """Return the images as one `PixelBatch`, or None unless they are alike."""
    if not any(isinstance(part, PixelBatch) for part in images):
        return stack(images)
    parts = as_batches(images)
    return parts[0] if len(parts) == 1 else None


def _are_alike(first: Any, second: Any) -> bool:
    return (
        isinstance(first, PixelBatch)
        and isinstance(second, PixelBatch)
        and (first.sample_type, first.dtype) == (second.sample_type, second.dtype)
        and first.pixels.shape[1:] == second.pixels.shape[1:]
    )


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
