"""`JointLayout`: where a sample has its image, its masks and its boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors

from readers.compound import detection
from readers.compound.entries import Key, Sample, entries_of, with_entries
from readers.images.geometry.moves import Boxes
from readers.images.geometry.step import Pair

Masks = list[np.ndarray | None]  # those of one sample, which may lack some

# These hold any fill that a move can have, so a mask may be converted after it has been moved.
_MASK_DTYPES = (torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64)
_PLAIN_TYPES = (int, float, str, bytes, type(None))  # which v2 leaves alone


@dataclass(frozen=True)
class JointLayout:
    """Where a sample has its image, masks and boxes. v2 must leave its other entries alone."""

    image: Key
    masks: tuple[Key, ...]
    target: Key | None = None  # of a detection sample

    def replaced(self, sample: Sample, image: Any, masks: Sequence[Any]) -> Sample:
        """Return a sample, or a batch, with another image and other masks."""
        return with_entries(sample, dict(zip((self.image, *self.masks), (image, *masks))))

    def with_boxes(self, sample: Sample, corners: np.ndarray, canvas: Pair | None) -> Sample:
        """Return a sample with its boxes moved to these corners; see `detection.with_boxes`."""
        target = detection.with_boxes(sample[self.target], corners, canvas)
        return with_entries(sample, {self.target: target})

    def mask_arrays(self, sample: Sample, size: Pair) -> Masks | None:
        """Return a sample's masks, or None unless all are plain masks of this size."""
        masks = [sample[key] for key in self.masks]
        if not all(mask is None or _is_plain_mask(mask, size) for mask in masks):
            return None
        return [None if mask is None else mask.as_subclass(Tensor).numpy() for mask in masks]

    def box_arrays(self, sample: Sample, size: Pair) -> list[Boxes] | None:
        """Return a list that has the sample's boxes, or is empty if it is no detection sample.

        Return None unless they are plain XYXY boxes on an image of this size.
        """
        if self.target is None:
            return []
        boxes = detection.movable_boxes(sample[self.target], size)
        return None if boxes is None else [(boxes, size)]

    def is_unchanged(self, before: Sample, after: Sample) -> bool:
        """Whether an unknown transform has left a sample's entries in their places."""
        if type(after) is not type(before) or list(entries_of(after)) != list(entries_of(before)):
            return False
        others = set(entries_of(after)) - {self.image, *self.masks, self.target}
        return all(after[key] is before[key] or type(after[key]) in _PLAIN_TYPES for key in others)


def _is_plain_mask(mask: Any, size: Pair) -> bool:
    if type(mask) is not tv_tensors.Mask:
        return False
    ids = mask.as_subclass(Tensor)  # whose attributes are several times quicker
    is_plain = ids.is_cpu and not ids.requires_grad and ids.dtype in _MASK_DTYPES
    return is_plain and ids.ndim in (2, 3) and ids.shape[-2:] == size and ids.numel() > 0
