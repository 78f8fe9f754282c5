"""Checks that each new mask lines up with its image."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from packer import media
from packer.base.errors import BadSample
from packer.media.image import ImageHeader
from packer.pack.snapshot import Field


class MaskCheck:
    """Compares the masks of a shard's samples with their first field, if that holds images."""

    def __init__(self, fields: Sequence[Field]) -> None:
        kinds = [media.kind_named(field.kind) for field in fields]
        has_images = kinds[0] is media.IMAGE
        self.mask_fields = [i for i, kind in enumerate(kinds) if has_images and kind is media.MASK]
        self._orientations: dict[tuple[int, int], int] = {}  # by sample and field

    def note_source_file(self, sample: int, field: int, data: bytes) -> None:
        """Remember a file's EXIF orientation, which the image options would remove."""
        if (field == 0 or field in self.mask_fields) and (header := _header(data)):
            self._orientations[sample, field] = header.orientation

    def remark(self, sample: int, field: int, image: bytes, mask: bytes) -> str | None:
        """Say why a mask may not line up with its image, given the bytes that are stored."""
        image_header, mask_header = _header(image), _header(mask)
        if image_header is None or mask_header is None:
            return None
        image_orientation = self._orientations.get((sample, 0), image_header.orientation)
        mask_orientation = self._orientations.get((sample, field), mask_header.orientation)
        sizes = [f"{header.width} x {header.height}" for header in (mask_header, image_header)]
        if image_orientation != 1 and mask_orientation == 1:
            return (
                "its image is turned upright by an EXIF orientation, and this mask is not. If it "
                "was drawn on the stored pixels, use no image options and read with exif=False"
            )
        if sizes[0] != sizes[1]:
            return f"this mask is {sizes[0]}, but its image is {sizes[1]}"
        return None


def _header(data: bytes) -> ImageHeader | None:
    with suppress(BadSample):  # a mask may be an array
        return media.IMAGE.header(bytes(data))
    return None
