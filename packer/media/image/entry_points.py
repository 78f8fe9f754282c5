"""Computes a JPEG's *entry points*: the places from which its coded pixels can be read.

A build stores them in a column, and with them `jpeg` decodes only the units under a crop.
`scan` says how. They depend on nothing but the file, so `verify` can compute them again. For
the same reason, any change to what `compute` returns needs a new version of the column.
"""

from __future__ import annotations

import numpy as np

from packer.base.limits import MAX_PIXELS
from packer.media.image import jpeg
from packer.media.image.scan import walk

NONE = b""  # the value of a file that has none

MIN_FILE_BYTES = 8192  # a smaller file decodes about as quickly whole

# These keep a file's entry points, with their row in the column's index, under 6% of its size.
_BYTES_PER_POINT, _UNCOUNTED_BYTES = 144, 2560
_MAX_SIDE = 65500  # that libjpeg-turbo decodes


def compute(data: bytes, max_pixels: int = MAX_PIXELS) -> bytes:
    """Return a file's entry points, or `NONE` unless it is a sequential JPEG of a useful size.

    This reads every code of the scan, and gives libjpeg-turbo the header and the first unit.
    So a file that gets entry points has passed all that `decode.check` looks for.
    """
    header = jpeg.parse(data) if MIN_FILE_BYTES <= len(data) <= walk.MAX_FILE_BYTES else None
    if header is None or not header.sequential or max(header.height, header.width) > _MAX_SIDE:
        return NONE
    if header.height * header.width > max_pixels:
        return NONE
    most = (len(data) - _UNCOUNTED_BYTES) // _BYTES_PER_POINT
    points = walk.note_entry_points(np.frombuffer(data, np.uint8), header.geometry, most).tobytes()
    return points if points and jpeg.can_splice(data, header, points) else NONE


def attached(data: bytes, points: bytes | None) -> bytes:
    """Return a file as a `JpegWithEntryPoints`, if it has some."""
    return jpeg.JpegWithEntryPoints.of(data, points) if data and points else data


def of(data: bytes) -> bytes:
    """Return the entry points that are attached to a file, or else compute them."""
    return data.entry_points if isinstance(data, jpeg.JpegWithEntryPoints) else compute(data)
