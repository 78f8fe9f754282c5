"""Refuses a `transform` that moves the image's pixels, since it never sees the boxes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from PIL import Image

from packer.base.errors import UsageError
from readers.compound.image_only import moving_steps
from readers.compound.views import Views


def require_no_geometry(transform: Any) -> None:
    """Refuse a `transform` that, by its name, moves pixels."""
    if names := moving_steps(transform):
        name = names[0]
        where = f"the {name} in its views" if isinstance(transform, Views) else f"its {name}"
        raise _boxes_left_behind(f"{where} would move the objects")


def require_same_size(image: Any, target: Mapping[str, Any]) -> None:
    """Refuse a `transform` that has changed an image's size, whatever its name."""
    canvas = tuple(target["boxes"].canvas_size)
    size = image.size[::-1] if isinstance(image, Image.Image) else getattr(image, "shape", canvas)
    if canvas not in (tuple(size[-2:]), tuple(size[:2])):
        raise _boxes_left_behind("it changes the image's size")


def _boxes_left_behind(reason: str) -> UsageError:
    return UsageError(
        f"transform= gets the image without its boxes, and {reason}. Give torchvision's v2 "
        "transforms as map=readers.fuse(...), which moves both."
    )
