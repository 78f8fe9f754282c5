"""Makes the tile of an image that has boxes. It is larger than others, so that they can be seen."""

from __future__ import annotations

from typing import Any

from xxhash import xxh3_64_intdigest

from packer.media import tiles
from packer.media.image import decode
from packer.pack.boxes import BoxPlacement, NamedObjects, malformed

_SIDE = 280  # pixels
_MOST_OBJECTS = 200
TILES_IN_ONE = (_SIDE // tiles.SIDE + 1) ** 2  # about the usual tiles that take as much room


def tile_with_boxes(data: bytes, label: NamedObjects) -> dict[str, Any]:
    """Return the upright picture, and for each object its name and its place as a CSS style."""
    image = decode.to_pil(data)
    width, height = image.size
    image.thumbnail((_SIDE, _SIDE))
    try:
        boxes = BoxPlacement.on_image(label, data, exif=True).boxes(label)
    except (ValueError, TypeError, LookupError) as error:
        raise malformed(error) from None
    percentages = (100 * boxes / [width, height, width, height]).tolist()
    objects = []
    for name, (left, top, right, bottom) in zip(label["labels"][:_MOST_OBJECTS], percentages):
        hue = xxh3_64_intdigest(ascii(name).encode()) % 360
        place = f"inset:{top:.1f}% {100 - right:.1f}% {100 - bottom:.1f}% {left:.1f}%"
        objects.append({"name": name, "style": f"{place};--class:hsl({hue} 100% 65%)"})
    return {
        "picture": tiles.picture_url(image, "JPEG"),
        "width": round(_SIDE * width / max(width, height)),
        "objects": objects,
        "note": f"{width} x {height}",
    }
