"""Finds the faster *equivalent* that a transform of torchvision or timm may have here.

Only those libraries' exact classes count, since a subclass may do anything. If a transform has
arguments that no equivalent supports, or invalid ones, the functions return None, and it runs as
it is.

`dtype` is that of the tensor which a transform would receive, or None for a Pillow image.

- `conversions`, `geometry`, `augmentations` and `policies` each know one family of transforms.
- `arguments` and `sampling` read what several of them share.
- `joint` tells what a transform does to an image and what to its masks.
- `stages` collects a transform's equivalents for all its possible inputs.
"""

from readers.images.recognise.arguments import flatten
from readers.images.recognise.augmentations import as_augmentation, is_erasing
from readers.images.recognise.conversions import as_conversion, dtype_after
from readers.images.recognise.geometry import as_geometry, leading_geometry
from readers.images.recognise.joint import slow_with_masks
from readers.images.recognise.stages import as_stage

__all__ = [
    "as_augmentation",
    "as_conversion",
    "as_geometry",
    "as_stage",
    "dtype_after",
    "flatten",
    "is_erasing",
    "leading_geometry",
    "slow_with_masks",
]
