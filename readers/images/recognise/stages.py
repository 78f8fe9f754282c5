"""Collects the fast equivalents of a transform that runs after decoding."""

from __future__ import annotations

from typing import Any

import torch

from readers.images.augment.stage import TransformStage
from readers.images.recognise.arguments import is_v1
from readers.images.recognise.augmentations import as_augmentation
from readers.images.recognise.geometry import as_geometry


def as_stage(transform: Any) -> TransformStage:
    """Describe any transform but a conversion. An unknown one has no equivalents."""
    augmentations, geometry = {}, {}
    for dtype in (None, torch.uint8, torch.float32):
        if (augmentation := as_augmentation(transform, dtype)) is not None:
            augmentations[dtype] = augmentation
        elif dtype != torch.float32 and (step := as_geometry(transform, dtype)) is not None:
            geometry[dtype] = step
    return TransformStage(transform, augmentations, geometry, keeps_tv_image=not is_v1(transform))
