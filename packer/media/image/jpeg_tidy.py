"""Tidies a JPEG's header, so that a harmless oddity in it cannot hide damage in the pixels."""

from __future__ import annotations

import re

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_SCAN = 0xDA
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_METADATA = range(0xE0, 0xF0)
_ALL_COEFFICIENTS = bytes([0, 63, 0])  # how the header of a sequential scan must end


def tidied(data: bytes) -> bytes | None:
    """Return the file without metadata, stray bytes and wrong scan parameters; None if no scan.

    The result is only for checking. Without its metadata, it may have other colours.
    """
    kept, position, is_sequential = [data[:2]], 2, False
    while found := _MARKER.search(data, position):
        marker, start = found[0][1], found.start()
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        segment = data[start:position]
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _SCAN:
            header = segment[:-3] + _ALL_COEFFICIENTS if is_sequential else segment
            return b"".join([*kept, header, data[position:]])
        if marker not in _METADATA:
            kept.append(segment)
    return None
