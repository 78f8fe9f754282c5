"""Tells whether a `transform` moves pixels, which would leave a sample's masks and boxes behind.

A `transform` gets only the image. These functions go by the names of its steps, so they also know
the transforms of libraries that `fuse` does not.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from inspect import isfunction
from typing import Any

from readers.images import Fused

# The words in the names of transforms that move pixels, in torchvision, timm and albumentations.
_GEOMETRY = (
    *("Flip", "Crop", "Resize", "Rotat", "Affine", "Perspective", "Pad", "Zoom", "Elastic"),
    *("ScaleJitter", "ShortestSize", "Augment", "AugMix", "Transpose"),
)
# Those of them that move each image in another way have one of these words too.
_AT_RANDOM = ("Random", "Jitter", "Elastic", "Augment", "AugMix")


def moving_steps(transform: Any) -> list[str]:
    """Return the names of the steps of a pipeline that move pixels."""
    return [
        name
        for name in _step_names(transform)
        if any((word.lower() if name.islower() else word) in name for word in _GEOMETRY)
    ]


def warn_if_mask_is_left_behind(transform: Any, mask_field: str) -> None:
    """Warn of a `transform` that moves the image at random, so that its mask no longer fits.

    It is no error, since a program may read the mask and never use it. A fixed resize is fine:
    evaluations often resize only the image, and score against the whole mask.
    """
    for name in moving_steps(transform):
        if any(word in name for word in _AT_RANDOM):
            warnings.warn(
                f"transform= gets the image without its mask, so after {name} the two no longer "
                "match. Give torchvision's v2 transforms as map=readers.fuse(...), which moves "
                f"both. If you do not need the field {mask_field!r}, leave it out with fields=.",
                stacklevel=2,
            )
            return


def _step_names(transform: Any) -> Iterator[str]:
    """Yield the names of the classes, and of torchvision's functions, in a pipeline."""
    from readers.images import recognise  # here, since it imports torchvision

    for step in recognise.flatten(transform.compose if isinstance(transform, Fused) else transform):
        is_function = isfunction(step) and step.__module__.startswith("torchvision.")
        yield step.__name__ if is_function else type(step).__name__
        for inner in [step] if isinstance(step, Fused) else getattr(step, "transforms", ()):
            yield from _step_names(inner)
