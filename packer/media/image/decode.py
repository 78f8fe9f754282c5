"""Turn image bytes into pixels: libjpeg-turbo for plain JPEGs, Pillow for the rest.

The bytes choose the decoder, never the file name. Every function raises `BadSample`
for data that it cannot decode.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import simplejpeg

from packer.base.errors import BadSample
from packer.base.limits import MAX_PIXELS, OverLimit

if TYPE_CHECKING:
    from PIL.Image import Image

JPEG_MAGIC = b"\xff\xd8\xff"

_TURBO_MODES = {"RGB": "RGB", "L": "GRAY"}


def allow(pixels: int) -> None:
    """Let this process decode images of that size. Pillow has only the one global limit."""
    if pixels > MAX_PIXELS:
        from PIL import Image

        if Image.MAX_IMAGE_PIXELS is not None:  # it refuses twice this number
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, -(-pixels // 2))


def check(data: bytes, limit: int | None = None) -> str | None:
    """Decode an image to prove it whole. Return a remark if it is odd but usable."""
    remark = None
    if data.startswith(JPEG_MAGIC):
        try:
            # All coded data is read at any scale, so the smallest proves as much.
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, buffer=_room(limit))
            return None
        except ValueError as error:
            remark = _judge(error)
    with pillow(data) as image:
        if limit and image.width * image.height > limit:
            raise OverLimit.pixels(limit)
        if limit is None or limit >= MAX_PIXELS or remark or image.format != "JPEG":
            image.load()
            return remark
    return check(data)  # rounding up to whole blocks took it past the limit


@lru_cache(maxsize=2)
def _room(limit: int | None) -> np.ndarray:
    """One grey byte for each 8x8 block of the largest image. What is written is never read.

    A larger image does not fit, so it is refused before it takes any memory.
    """
    return np.empty(max(1, min(limit or MAX_PIXELS, 2**32) // 64), np.uint8)


def to_array(data: bytes, mode: str = "RGB", exif: bool = True) -> np.ndarray:
    """Return writable pixels as height x width x channels."""
    pixels = _turbo(data, mode, exif)
    if pixels is None:
        pixels = np.array(_convert(data, mode, exif))
        if pixels.dtype == bool:  # Pillow's true is the byte 255, which torch miscounts
            pixels = pixels.view(np.uint8) > 0
    return pixels if pixels.ndim == 3 else pixels[:, :, None]


def to_pil(data: bytes, mode: str = "RGB", exif: bool = True) -> Image:
    """Return the pixels of `to_array` as a Pillow image."""
    from PIL import Image

    pixels = _turbo(data, mode, exif)
    if pixels is None:
        return _convert(data, mode, exif)
    return Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.data)


def orientation(data: bytes) -> int:
    """Return a JPEG's EXIF orientation, where 1 is upright."""
    if len(data) < 4096 and b"\xff\xe1" not in data:  # quicker than walking the segments
        return 1
    at = 2
    while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] not in (b"\xe1", b"\xff"):
        if data[at + 1 : at + 2] == b"\xda":
            return 1
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    with pillow(data) as image:
        return image_orientation(image)


def image_orientation(image: Image) -> int:
    try:
        value = image.getexif().get(0x0112, 1)
    except Exception:  # broken metadata does not spoil the pixels
        return 1
    return int(value) if value in range(1, 9) else 1


def _turbo(data: bytes, mode: str, exif: bool) -> np.ndarray | None:
    """Decode a JPEG that needs no conversion or rotation; otherwise return None."""
    if mode not in _TURBO_MODES or not data.startswith(JPEG_MAGIC):
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        plain = space == "Gray" or (space == "YCbCr" and mode == "RGB")
        if not plain or height * width > MAX_PIXELS or (exif and orientation(data) != 1):
            return None
        return simplejpeg.decode_jpeg(data, _TURBO_MODES[mode])
    except ValueError as error:
        _judge(error)
    except KeyError:  # a chroma layout that simplejpeg has no name for
        pass
    return None


def _judge(error: ValueError) -> str | None:
    """Raise if libjpeg-turbo found lost pixels, which Pillow would fill in silently."""
    message = str(error)
    if "extraneous bytes" in message:
        return message
    if "Premature end" in message or "Corrupt JPEG data" in message:
        raise BadSample(f"cut short or corrupt ({message})") from None
    return None


def _convert(data: bytes, mode: str, exif: bool) -> Image:
    from PIL import Image

    with pillow(data) as image:
        image.load()
        turn = image_orientation(image) if exif else 1  # Pillow has turned a TIFF by now
        if turn != 1:
            t = Image.Transpose
            ways = (t.FLIP_LEFT_RIGHT, t.ROTATE_180, t.FLIP_TOP_BOTTOM, t.TRANSPOSE)
            image = image.transpose((*ways, t.ROTATE_270, t.TRANSVERSE, t.ROTATE_90)[turn - 2])
        if mode in ("unchanged", image.mode):
            return image
        if image.mode.startswith("I") and not mode.startswith(("I", "F")):
            # Pillow would clip 16-bit values to white instead of scaling them.
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        return image.convert(mode)


@contextmanager
def pillow(data: bytes) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    if not data:
        raise BadSample("the file is empty")
    if data.startswith((b"%!PS", b"\xc5\xd0\xd3\xc6")):  # Pillow would run it in Ghostscript
        raise BadSample("PostScript, not an image")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise BadSample("not an image") from None
    except Image.DecompressionBombError:
        raise OverLimit.pixels(2 * int(Image.MAX_IMAGE_PIXELS or 0)) from None
    except BadSample:
        raise
    except Exception as error:  # Pillow's plugins raise all kinds, SyntaxError included
        raise BadSample(f"cannot be decoded ({error})") from None
