"""Tells from a video's container whether the file is cut short, which FFmpeg does not report."""

from __future__ import annotations

import struct

_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"


def is_cut(data: bytes) -> bool:
    """Return whether a file is shorter than its container says."""
    if data.startswith(b"RIFF"):  # AVI
        size = int.from_bytes(data[4:8], "little")
        return len(data) < 8 + size and size != 2**32 - 1  # which means that it was streamed
    if data.startswith(_MATROSKA_MAGIC):
        segment = _matroska_element_end(data, 0)
        return segment is not None and len(data) < (_matroska_element_end(data, segment) or 0)
    start = 0
    while start + 8 <= len(data) and data[start + 4 : start + 8].isalpha():  # MP4's boxes
        size, name = struct.unpack_from(">I4s", data, start)
        if size == 1:
            size = int.from_bytes(data[start + 8 : start + 16])
        if size < 8:
            return False
        start += size
        if start > len(data):
            return name in (b"moov", b"moof", b"mdat")  # cameras append other things
    return False


def _matroska_element_end(data: bytes, start: int) -> int | None:
    """Return where a top-level element ends, or None if its writer left that open."""
    size_field = data[start + 4 : start + 12]
    if not size_field or not size_field[0]:
        return None
    length = 9 - size_field[0].bit_length()  # leading zeros count the further bytes
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(size_field[:length]) & unknown
    return None if size == unknown else start + 4 + length + size
