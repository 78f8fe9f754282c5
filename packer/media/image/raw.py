"""Pre-decoded images: binary PPM and PGM, whose pixels follow a short text header."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_HEADER = re.compile(rb"P([56])\s([1-9]\d{0,8})\s([1-9]\d{0,8})\s255\s")


class FileMatrix(Sequence[bytes]):
    """Files of one size, held as the rows of a writable array that nothing else uses."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: Any) -> Any:
        return self.rows[operator.index(place)].tobytes()


def header(height: int, width: int, channels: int) -> bytes:
    """Return what precedes the pixels of a grey or RGB image."""
    return b"P%d\n%d %d\n255\n" % (5 if channels == 1 else 6, width, height)


def stack(images: Sequence[bytes], mode: str = "RGB", exif: bool = True) -> np.ndarray | None:
    """Return writable N x H x W x C pixels if all images are pre-decoded to one shape.

    The result is a strided view of one new buffer. These formats have no orientation,
    so `exif` changes nothing.
    """
    match = _HEADER.match(images[0]) if images else None
    if match is None:
        return None
    channels = 1 if match[1] == b"5" else 3
    if mode not in ("RGB", "unchanged") and (mode, channels) != ("L", 1):
        return None
    count, height, width, start = len(images), int(match[3]), int(match[2]), match.end()
    sizes = {len(images[0])} if isinstance(images, FileMatrix) else set(map(len, images))
    if sizes != {start + height * width * channels}:
        return None
    if isinstance(images, FileMatrix):
        rows = images.rows
    else:
        rows = np.frombuffer(bytearray().join(images), np.uint8).reshape(count, -1)
    if rows[:, :start].tobytes() != match[0] * count:
        return None
    pixels = rows[:, start:].reshape(count, height, width, channels)
    if mode == "RGB" and channels == 1:
        # Whole planes copy many times faster than single bytes.
        return pixels.transpose(0, 3, 1, 2).repeat(3, axis=1).transpose(0, 2, 3, 1)
    return pixels
