"""Reads and writes pre-decoded images, which `--decoded` stores.

They are binary PPM (colour) and PGM (grey) files, whose pixels follow a short text header.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

# The format (5 for grey, 6 for colour), the width and the height.
HEADER = re.compile(rb"P([56])\s([1-9]\d{0,8})\s([1-9]\d{0,8})\s255\s")


class FileMatrix(Sequence[bytes]):
    """Files of one size, held as the rows of a writable array that nothing else uses.

    It stands in for a list of bytes, and `stack` needs no copy to take the pixels from it.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: Any) -> Any:
        return self.rows[operator.index(position)].tobytes()


def header(height: int, width: int, channels: int) -> bytes:
    """Return what precedes the pixels of a grey or RGB image."""
    return b"P%d\n%d %d\n255\n" % (5 if channels == 1 else 6, width, height)


def stack(images: Sequence[bytes], mode: str = "RGB") -> np.ndarray | None:
    """Return writable N x H x W x C pixels if all images are pre-decoded to one shape, or None.

    The result is a strided view of one new buffer. These formats have no EXIF orientation.
    """
    first_header = HEADER.match(images[0]) if images else None
    if first_header is None:
        return None
    channels = 1 if first_header[1] == b"5" else 3
    can_give_mode = mode in ("RGB", "unchanged") or (mode == "L" and channels == 1)
    if not can_give_mode:
        return None
    width, height = int(first_header[2]), int(first_header[3])
    header_size = first_header.end()
    file_size = header_size + height * width * channels
    count = len(images)

    if isinstance(images, FileMatrix):
        if len(images[0]) != file_size:
            return None
        files = images.rows
    else:
        if set(map(len, images)) != {file_size}:
            return None
        files = np.frombuffer(bytearray().join(images), np.uint8).reshape(count, -1)
    if files[:, :header_size].tobytes() != first_header[0] * count:
        return None

    pixels = files[:, header_size:].reshape(count, height, width, channels)
    if mode == "RGB" and channels == 1:
        # Whole planes copy many times faster than single bytes.
        return pixels.transpose(0, 3, 1, 2).repeat(3, axis=1).transpose(0, 2, 3, 1)
    return pixels
