"""Reads an image's size from its header. A build does that for every file, so it must be quick."""

from __future__ import annotations

import struct

from packer.base.errors import BadSample
from packer.media.image import decode, raw

# The width and the height of the upright image, and whether its pixels lie on their side.
ImageSize = tuple[int, int, bool]

UNKNOWN: ImageSize = (0, 0, False)

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# Pillow finds a PNG's orientation only in chunks that have one of these names.
_PNG_METADATA = (b"eXIf", b"exif", b"XML:com.adobe.xmp")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xC4))  # their segment has the size
_jpeg_segment = struct.Struct(">BBH").unpack_from
_jpeg_frame = struct.Struct(">5xHH").unpack_from


def size_of(data: bytes) -> ImageSize:
    """Return the size that decoding gives, or `UNKNOWN` if the header cannot be read."""
    try:
        return _plain_size(data) or _size_from_pillow(data)
    except (BadSample, struct.error):
        return UNKNOWN


def _plain_size(data: bytes) -> ImageSize | None:
    """Parse the commonest headers, which takes Pillow twenty times as long."""
    if data.startswith(decode.JPEG_MAGIC):
        return _jpeg_size(data)
    if data.startswith(_PNG_START) and not any(name in data for name in _PNG_METADATA):
        width, height = struct.unpack_from(">II", data, len(_PNG_START))
        return width, height, False
    if predecoded := raw.HEADER.match(data):
        return int(predecoded[2]), int(predecoded[3]), False
    return None


def _jpeg_size(data: bytes) -> ImageSize | None:
    offset = 2
    while True:
        start, marker, length = _jpeg_segment(data, offset)
        if start != 0xFF or marker == 0xFF:  # stray bytes or padding
            return None
        if marker in _JPEG_FRAME_MARKERS:
            height, width = _jpeg_frame(data, offset)
            return (height, width, True) if decode.orientation(data) > 4 else (width, height, False)
        offset += 2 + length


def _size_from_pillow(data: bytes) -> ImageSize:
    with decode.pillow(data) as image:
        # Pillow turns a TIFF upright by itself.
        on_its_side = image.format != "TIFF" and decode.image_orientation(image) > 4
        width, height = image.size[::-1] if on_its_side else image.size
        return width, height, on_its_side
