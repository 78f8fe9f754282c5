"""Runs one transform after decoding, on its fast path if the images allow it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from readers.images.augment.steps import Augmentation, augment
from readers.images.geometry.step import GeometryStep, UniformDraws
from readers.images.pixel_batch import (
    Images,
    PixelBatch,
    SampleType,
    as_batches,
    as_samples,
    from_arrays,
)
from readers.images.resample import with_plain_strides

# The dtype of the tensors that a transform receives, or None for Pillow images.
InputDtype = torch.dtype | None


@dataclass(frozen=True)
class TransformStage:
    """A transform, and its fast equivalent for each type of input that has one.

    An unknown transform may return anything, so the equivalent is chosen when the images arrive.
    """

    transform: Callable[[Any], Any]
    augmentations: dict[InputDtype, Augmentation]
    geometry: dict[InputDtype, GeometryStep]
    keeps_tv_image: bool  # v1 makes a plain tensor of a `tv_tensors.Image`

    def is_fast_for(self, dtype: InputDtype) -> bool:
        return dtype in self.augmentations or dtype in self.geometry

    def __call__(self, images: Images) -> Images:
        """Transform some images, whose pixels this may overwrite."""
        if not (self.augmentations or self.geometry):
            return [self.transform(sample) for sample in as_samples(images)]
        results = []
        for part in as_batches(images):
            if isinstance(part, PixelBatch) and part.are_images and self.is_fast_for(part.dtype):
                results += self._run_equivalent(part)
            else:
                results += map(self.transform, as_samples([part]))
        return results

    def _run_equivalent(self, batch: PixelBatch) -> list[PixelBatch]:
        pixels = batch.pixels.numpy()
        result: np.ndarray | list[np.ndarray]
        if batch.dtype in self.geometry:
            result = self.geometry[batch.dtype].apply(pixels, UniformDraws())
        else:
            result = augment(self.augmentations[batch.dtype], with_plain_strides(pixels))
        sample_type = batch.sample_type
        if sample_type is SampleType.TV_IMAGE and not self.keeps_tv_image:
            sample_type = SampleType.TENSOR
        return from_arrays(result, sample_type)
