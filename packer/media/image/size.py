"""Reads an image's size from its header. A build does that for every file, so it must be quick."""

from __future__ import annotations

import struct
from collections.abc import Iterable

from packer.base.errors import BadSample
from packer.media.image import decode, raw
from packer.media.image.origin import shape_of

# The width and the height of the upright image, and whether its pixels lie on their side.
ImageSize = tuple[int, int, bool]

UNKNOWN: ImageSize = (0, 0, False)

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# Pillow finds a PNG's orientation only in chunks that have one of these names.
_PNG_METADATA = (b"eXIf", b"exif", b"XML:com.adobe.xmp")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xC4))  # their segment has the size
_JPEG_SCAN_MARKERS = frozenset([0xDA])
_JPEG_SEGMENT, _JPEG_FRAME = struct.Struct(">BBH"), struct.Struct(">5xHH")
_SMALL_FILE_BYTES = 4096


def sizes_of(files: Iterable[bytes]) -> list[ImageSize]:
    """Return the `size_of` each file. Small JPEGs mostly repeat the frame header of the last."""
    sizes, size = [], UNKNOWN
    frame, offset = b"", 0  # of the last file, if that was a JPEG without an orientation
    header = b""  # all that precedes that file's pixels, which is quicker still to compare
    for data in files:
        if header and data.startswith(header):
            sizes.append(size)
            continue
        is_plain = len(data) < _SMALL_FILE_BYTES and decode.APP1_MARKER not in data
        if not (is_plain and frame and data.startswith(frame, offset)):
            size = size_of(data)
            offset = (
                _segment_offset(data, _JPEG_FRAME_MARKERS)
                if is_plain and size is not UNKNOWN
                else 0
            )
            frame = data[offset : offset + _JPEG_FRAME.size] if offset else b""
            scan = _segment_offset(data, _JPEG_SCAN_MARKERS) if offset else 0
            header = data[: scan + 2] if scan > offset else b""
        sizes.append(size)
    return sizes


def size_of(data: bytes) -> ImageSize:
    """Return the size that decoding gives, or `UNKNOWN` if the header cannot be read."""
    try:
        return _plain_size(data) or _any_size(data)
    except (BadSample, struct.error):
        return UNKNOWN


def _plain_size(data: bytes) -> ImageSize | None:
    """Parse the commonest headers, which takes Pillow twenty times as long."""
    if offset := _segment_offset(data, _JPEG_FRAME_MARKERS):
        height, width = _JPEG_FRAME.unpack_from(data, offset)
        return (height, width, True) if decode.orientation(data) > 4 else (width, height, False)
    if data.startswith(_PNG_START) and not any(name in data for name in _PNG_METADATA):
        width, height = struct.unpack_from(">II", data, len(_PNG_START))
        return width, height, False
    if predecoded := raw.HEADER.match(data):
        return int(predecoded[2]), int(predecoded[3]), False
    return None


def _segment_offset(data: bytes, markers: frozenset[int]) -> int:
    """Return where a JPEG first has one of these segments, or 0 for an odd JPEG or another file."""
    offset = 2 if data.startswith(decode.JPEG_MAGIC) else len(data)
    while offset + _JPEG_FRAME.size <= len(data):
        start, marker, length = _JPEG_SEGMENT.unpack_from(data, offset)
        if start != 0xFF or marker == 0xFF:  # stray bytes or padding
            break
        if marker in markers:
            return offset
        offset += 2 + length
    return 0


def _any_size(data: bytes) -> ImageSize:
    shape = shape_of(data)
    return shape.width, shape.height, shape.orientation > 4 and not shape.always_upright
