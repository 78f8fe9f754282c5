"""The *target* of a detection sample: the dict that torchvision's models and v2 transforms take.

- `target` makes it from a stored label. docs/reference/packing/boxes.md lists its entries.
- `objects` moves and drops its objects.
- `guards` refuses transforms that would move the image without it.

This imports torchvision, which takes seconds. So import it only for a pack that has boxes.
"""

from readers.compound.detection.guards import require_no_geometry, require_same_size
from readers.compound.detection.objects import (
    SanitizeObjects,
    movable_boxes,
    sanitizing_objects,
    with_boxes,
)
from readers.compound.detection.target import make_target, resized_and_cropped

__all__ = [
    "SanitizeObjects",
    "make_target",
    "movable_boxes",
    "require_no_geometry",
    "require_same_size",
    "resized_and_cropped",
    "sanitizing_objects",
    "with_boxes",
]
