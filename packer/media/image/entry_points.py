"""Computes a JPEG's *entry points*: the places from which its coded pixels can be read.

A build stores them in a column, and with them `jpeg.decode` decodes only the units under a crop.
`scan` says how. They depend on nothing but the file, so `verify` can compute them again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from packer.media.image import jpeg
from packer.media.image.scan import walk

# How a snapshot declares the column. Any change to what `compute` returns needs a new version.
KIND, VERSION = "entry-points", "1"
NONE = b""  # the value of a file that has none

MIN_FILE_BYTES = 8192  # a smaller file decodes about as quickly whole

# These keep a file's entry points, with their row in the column's index, under 6% of its size.
_BYTES_PER_POINT, _UNCOUNTED_BYTES = 144, 2560
_MAX_SIDE = 65500  # that libjpeg-turbo decodes


def compute(data: bytes) -> bytes:
    """Return a file's entry points, or `NONE` unless it is a sequential JPEG of a useful size.

    This reads every code of the scan, and gives libjpeg-turbo the header and the first unit.
    So a file that gets entry points has passed all that `decode.check` looks for, but its limit.
    """
    header = jpeg.parse(data) if MIN_FILE_BYTES <= len(data) <= walk.MAX_FILE_BYTES else None
    if header is None or not header.sequential or max(header.height, header.width) > _MAX_SIDE:
        return NONE
    most = (len(data) - _UNCOUNTED_BYTES) // _BYTES_PER_POINT
    points = walk.note_entry_points(np.frombuffer(data, np.uint8), header.geometry, most).tobytes()
    return points if points and jpeg.can_splice(data, header, points) else NONE


def attach(files: Sequence[bytes | None], values: Sequence[bytes | None]) -> list[bytes | None]:
    """Return the files, each as a `JpegWithEntryPoints` if it has some."""
    return [
        jpeg.JpegWithEntryPoints.of(data, points) if data and points else data
        for data, points in zip(files, values, strict=True)
    ]
