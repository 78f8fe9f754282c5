"""Turns image bytes into pixels, with libjpeg-turbo for plain JPEGs and Pillow for the rest.

The bytes choose the decoder, never the file name. Every function raises `BadSample` for data that
it cannot decode. `mode` is one of Pillow's modes, or "unchanged". `exif` says whether to turn an
image upright, as its EXIF orientation asks.
"""

from __future__ import annotations

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, cast

import numpy as np
import simplejpeg

from packer.base.errors import BadSample, NeedsExtra
from packer.base.limits import MAX_PIXELS, OverLimit
from packer.base.system.shortages import raise_if_shortage, require_spare_memory
from packer.media.image import jpeg_tidy

if TYPE_CHECKING:
    from PIL.Image import Image

JPEG_MAGIC = b"\xff\xd8\xff"
_POSTSCRIPT_MAGIC = (b"%!PS", b"\xc5\xd0\xd3\xc6")

# Two-byte markers that start a segment of a JPEG.
APP1_MARKER = b"\xff\xe1"  # holds EXIF or XMP, either of which can give an orientation
_SCAN_MARKER = b"\xff\xda"  # the coded pixels follow
_PADDED_MARKER = b"\xff\xff"

_EXIF_START = b"Exif\0\0"
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_XMP_TURNED = re.compile(rb'tiff:Orientation(="|>)[2-9]')
_ORIENTATION_TAG = 0x0112
_UPRIGHT_ENTRY = (_ORIENTATION_TAG, 3, 1, 1)  # one number of type 3, 16 bits, which is 1
_BITS_TAG, _BANDS_TAG = 258, 277  # of a TIFF
_PNG_DEPTH_OFFSET = 24
_DECODER_BYTES_PER_PIXEL = 16  # an estimate of what a decoder needs beside the image
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftyphevc", b"ftypmif1")
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\.|pillow_heif|packer\.media\."), 0)
# For each orientation but 1, the member of Pillow's `Transpose` that turns the image upright.
_UPRIGHT_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

_TURBO_COLORSPACES = {"RGB": "RGB", "L": "GRAY"}  # by Pillow's mode


def allow(pixels: int) -> None:
    """Let this process decode images of that many pixels. Pillow has only one, global, limit."""
    if pixels > MAX_PIXELS:
        from PIL import Image

        if Image.MAX_IMAGE_PIXELS is not None:  # it refuses twice this number
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, -(-pixels // 2))


def check(data: bytes, limit: int | None = None) -> str | None:
    """Decode an image to prove that it is intact. Return a remark if it is odd but usable.

    An image of more than `limit` pixels is refused.
    """
    remark = None
    if data.startswith(JPEG_MAGIC):
        try:
            # All coded data is read at any scale, so the smallest proves as much.
            buffer = _check_buffer(limit)
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, buffer=buffer)
            return None
        except ValueError as error:
            remark = _raise_if_damaged(error)
            _recheck_with_tidy_header(data, limit)
    with pillow(data) as image:
        if limit and image.width * image.height > limit:
            raise OverLimit.pixels(limit)
        # A JPEG within the limit can outgrow the buffer once it is rounded up to whole blocks.
        # Pillow would not notice lost pixels, so libjpeg-turbo gets another try with more room.
        had_small_buffer = limit is not None and limit < MAX_PIXELS
        try_again = had_small_buffer and image.format == "JPEG" and not remark
        if not try_again:
            lost = lost_part(image, data)
            image.load()
            return remark or lost
    return check(data)


def lost_part(image: Image, data: bytes) -> str | None:
    """Say what part of an opened file its decoded pixels lack, if any."""
    # The further pictures in a camera's MPO file are previews of the first.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        return "it has several pages or frames, and only the first is decoded"
    tiff_tags = getattr(image, "tag_v2", {})
    bands, stored_bands = len(image.getbands()), tiff_tags.get(_BANDS_TAG, 1)
    if stored_bands > bands:
        return f"only {bands} of its {stored_bands} bands are decoded"
    bits = data[_PNG_DEPTH_OFFSET] if image.format == "PNG" else tiff_tags.get(_BITS_TAG, (8,))[0]
    if bits > 8 and bands > 1:
        return f"only 8 of the {bits} bits of each colour are decoded"
    return None


def _recheck_with_tidy_header(data: bytes, limit: int | None) -> None:
    """Check a JPEG again with a tidy header, since libjpeg-turbo stops at its first complaint."""
    if tidy := jpeg_tidy.tidied(data):
        try:
            buffer = _check_buffer(limit)
            simplejpeg.decode_jpeg(tidy, "GRAY", min_height=1, min_width=1, buffer=buffer)
        except ValueError as error:
            _raise_if_damaged(error)


@lru_cache(maxsize=2)
def _check_buffer(limit: int | None) -> np.ndarray:
    """Return room for one grey byte for each 8x8 block of the largest image. It is never read.

    A larger image does not fit, so it is refused before it takes any memory.
    """
    pixels = min(limit or MAX_PIXELS, 2**32)
    return np.empty(max(1, pixels // 64), np.uint8)


def to_array(data: bytes, mode: str = "RGB", exif: bool = True) -> np.ndarray:
    """Return writable pixels as height x width x channels."""
    pixels = _decode_with_turbo(data, mode, exif)
    if pixels is None:
        pixels = np.array(_decode_with_pillow(data, mode, exif))
        if pixels.dtype == bool:  # Pillow's true is the byte 255, which torch miscounts
            pixels = pixels.view(np.uint8) > 0
    return pixels if pixels.ndim == 3 else pixels[:, :, None]


def to_pil(data: bytes, mode: str = "RGB", exif: bool = True) -> Image:
    """Return the pixels of `to_array` as a Pillow image."""
    from PIL import Image

    pixels = _decode_with_turbo(data, mode, exif)
    if pixels is None:
        return _decode_with_pillow(data, mode, exif)
    return Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.data)


def orientation(data: bytes) -> int:
    """Return a JPEG's EXIF orientation, from 1 to 8, where 1 is upright.

    Opening it with Pillow is slow, so that is done only if it may have another than 1.
    """
    if len(data) < 4096 and APP1_MARKER not in data:  # quicker than going through the segments
        return 1
    offset, metadata = 2, []
    while (marker := data[offset : offset + 2]) != _SCAN_MARKER:
        if marker[:1] != b"\xff" or marker == _PADDED_MARKER:
            break
        end = offset + 2 + int.from_bytes(data[offset + 2 : offset + 4], "big")
        if marker == APP1_MARKER:
            metadata.append(data[offset + 4 : end])
        offset = end
    else:
        if _is_plainly_upright(metadata):
            return 1
    with pillow(data) as image:
        return image_orientation(image)


def _is_plainly_upright(segments: list[bytes]) -> bool:
    """Return whether a JPEG's EXIF and XMP segments are sure to give no orientation but 1."""
    exif = [segment[len(_EXIF_START) :] for segment in segments if segment.startswith(_EXIF_START)]
    if len(exif) > 1 or any(map(_XMP_TURNED.search, segments)):
        return False
    if not exif:
        return True
    # EXIF is a TIFF file: its byte order, the offset of its first table, and entries of 12 bytes.
    (tiff,), order = exif, _TIFF_BYTE_ORDERS.get(exif[0][:4])
    if order is None:
        return False
    try:
        (table,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, table)
        entries = struct.iter_unpack(f"{order}HHIHxx", tiff[table + 2 : table + 2 + 12 * count])
    except struct.error:
        return False
    return all(entry == _UPRIGHT_ENTRY for entry in entries if entry[0] == _ORIENTATION_TAG)


def image_orientation(image: Image) -> int:
    """Return an opened image's EXIF orientation, or 1 if it has no valid one."""
    try:
        value = image.getexif().get(_ORIENTATION_TAG, 1)
    except Exception as error:  # broken metadata does not spoil the pixels
        raise_if_shortage(error)
        return 1
    return int(value) if value in range(1, 9) else 1


def _decode_with_turbo(data: bytes, mode: str, exif: bool) -> np.ndarray | None:
    """Decode a JPEG that needs no conversion or rotation. Return None for any other image."""
    if mode not in _TURBO_COLORSPACES or not data.startswith(JPEG_MAGIC):
        return None
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(data)
        same_as_pillow = colorspace == "Gray" or (colorspace == "YCbCr" and mode == "RGB")
        if not same_as_pillow or height * width > MAX_PIXELS:
            return None
        if exif and orientation(data) != 1:
            return None
        return simplejpeg.decode_jpeg(data, _TURBO_COLORSPACES[mode])
    except ValueError as error:
        _raise_if_damaged(error)
    except KeyError:  # a chroma layout that simplejpeg has no name for
        pass
    return None


def _raise_if_damaged(error: ValueError) -> str | None:
    """Raise if libjpeg-turbo's error means lost pixels, which Pillow would fill in silently.

    Otherwise Pillow may try. Return the message if it is worth a remark.
    """
    raise_if_shortage(error)
    message = str(error)
    if "extraneous bytes" in message:
        return message
    if "Premature end" in message or "Corrupt JPEG data" in message:
        raise BadSample(f"cut short or corrupt ({message})") from None
    return None


def _decode_with_pillow(data: bytes, mode: str, exif: bool) -> Image:
    from PIL import Image

    with pillow(data) as image:
        image.load()
        orientation = image_orientation(image) if exif else 1  # Pillow has turned a TIFF by now
        if orientation != 1:
            image = image.transpose(Image.Transpose[_UPRIGHT_TRANSPOSES[orientation]])
        if mode in ("unchanged", image.mode):
            return image
        if image.mode.startswith("I") and not mode.startswith(("I", "F")):
            # Pillow would clip 16-bit values to white instead of scaling them.
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        return image.convert(mode)


@contextmanager
def pillow(data: bytes) -> Iterator[Image]:
    """Open an image with Pillow. In the block, warnings are muted and errors are `BadSample`."""
    from PIL import Image, UnidentifiedImageError

    if not data:
        raise BadSample("the file is empty")
    if data.startswith(_POSTSCRIPT_MAGIC):  # Pillow would run it in Ghostscript
        raise BadSample("PostScript, not an image")
    if data[4:12] in _HEIC_BRANDS and b"avif" not in data[:64]:
        _register_heic_plugin()
    pixels = 0
    try:
        with _pillow_muted():
            image = Image.open(io.BytesIO(data))
            pixels = image.width * image.height
            yield image
    except UnidentifiedImageError:
        require_spare_memory()  # Pillow passes over a plugin that it could not load
        raise BadSample("not an image") from None
    except Image.DecompressionBombError:
        raise OverLimit.pixels(2 * int(Image.MAX_IMAGE_PIXELS or 0)) from None
    except BadSample:
        raise
    except Exception as error:  # Pillow's plugins raise all kinds, SyntaxError included
        raise_if_shortage(error)
        require_spare_memory(_DECODER_BYTES_PER_PIXEL * pixels)
        raise BadSample(f"cannot be decoded ({error})") from None


@contextmanager
def _pillow_muted() -> Iterator[None]:
    """Ignore Pillow's warnings. In threads, `catch_warnings` would leave its filter behind."""
    filters = cast(list[object], warnings.filters)
    filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    finally:
        with suppress(ValueError):  # someone has reset the filters
            filters.remove(_IGNORE_PILLOW)


@cache
def _register_heic_plugin() -> None:
    try:
        import pillow_heif
    except ImportError as error:
        raise_if_shortage(error, "load pillow_heif")
        raise NeedsExtra("HEIC images need the `heic` extra: pip install 'packer[heic]'") from None
    pillow_heif.register_heif_opener()
