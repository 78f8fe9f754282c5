"""Tiles, the small squares in which `packer preview` shows one file, and helpers to draw them.

Pictures and sounds are always encoded afresh, so no stored bytes reach the browser.
"""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from packer.base.units import show_size

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE = 112  # pixels
_CHARACTERS = 300


class Tile(TypedDict, total=False):
    """A tile has one of `picture`, `strip`, `lines` and `text`. The others appear below that."""

    picture: str  # from `picture_url`
    strip: list[str]  # several such pictures, side by side
    lines: list[str]  # from `polylines`
    text: str  # from `shorten`
    sound: str  # from `data_url`
    note: str


def bytes_tile(data: bytes) -> Tile:
    """Show a file's first bytes, and its size."""
    start = data[:32].hex(" ")
    return {"text": start if len(data) <= 32 else f"{start} …", "note": show_size(len(data))}


def shorten(text: str) -> str:
    return text if len(text) <= _CHARACTERS else text[:_CHARACTERS] + "…"


def stride(length: int) -> int:
    """Return the step at which to take values, so that an axis of this length fits in a tile."""
    return -(-length // SIDE)


def polylines(series: np.ndarray) -> list[str]:
    """Return the points of an SVG polyline for each column, in a square of 100."""
    xs = np.linspace(0, 100, len(series))
    return [
        " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(xs, 95 - 90 * column))
        for column in normalise(series).T
    ]


def normalise(array: np.ndarray) -> np.ndarray:
    """Scale values to lie between 0 and 1. Whatever is not a finite number becomes 0.5."""
    halves = array.astype(np.float64) / 2  # so that their range cannot overflow
    finite = np.isfinite(halves)
    if not finite.any() or not (spread := np.ptp(halves[finite])):
        return np.full(array.shape, 0.5)
    return np.where(finite, (halves - halves[finite].min()) / spread, 0.5)


def picture_url(image: Image, format: str) -> str:
    image.info.clear()  # comments and colour profiles can be far larger than the picture
    encoded = io.BytesIO()
    image.save(encoded, format, quality=70, optimize=True)
    return data_url(f"image/{format.lower()}", encoded.getvalue())


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
