"""Refuses a `transform` that moves the image's pixels, since it never sees the boxes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from inspect import isfunction
from typing import Any

from PIL import Image

from packer.base.errors import UsageError
from readers.compound.views import Views
from readers.images import Fused, recognise

# The words in the names of transforms that move pixels, in torchvision, timm and albumentations.
_GEOMETRY = (
    *("Flip", "Crop", "Resize", "Rotat", "Affine", "Perspective", "Pad", "Zoom", "Elastic"),
    *("ScaleJitter", "ShortestSize", "Augment", "AugMix", "Transpose"),
)


def require_no_geometry(transform: Any) -> None:
    """Refuse a `transform` that, by its name, moves pixels."""
    for name in _transform_names(transform):
        if any((word.lower() if name.islower() else word) in name for word in _GEOMETRY):
            where = f"the {name} in its views" if isinstance(transform, Views) else f"its {name}"
            raise _boxes_left_behind(f"{where} would move the objects")


def require_same_size(image: Any, target: Mapping[str, Any]) -> None:
    """Refuse a `transform` that has changed an image's size, whatever its name."""
    canvas = tuple(target["boxes"].canvas_size)
    size = image.size[::-1] if isinstance(image, Image.Image) else getattr(image, "shape", canvas)
    if canvas not in (tuple(size[-2:]), tuple(size[:2])):
        raise _boxes_left_behind("it changes the image's size")


def _transform_names(transform: Any) -> Iterator[str]:
    """Yield the names of the classes, and of torchvision's functions, in a pipeline."""
    for step in recognise.flatten(transform.compose if isinstance(transform, Fused) else transform):
        is_function = isfunction(step) and step.__module__.startswith("torchvision.")
        yield step.__name__ if is_function else type(step).__name__
        for inner in [step] if isinstance(step, Fused) else getattr(step, "transforms", ()):
            yield from _transform_names(inner)


def _boxes_left_behind(reason: str) -> UsageError:
    return UsageError(
        f"transform= gets the image without its boxes, and {reason}. Give torchvision's v2 "
        "transforms as map=readers.fuse(...), which moves both."
    )
