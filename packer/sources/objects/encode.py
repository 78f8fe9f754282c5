"""Turns a Python value into a file that decodes to the same value."""

from __future__ import annotations

import io
import json
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from packer import media
from packer.base.errors import BadSample
from packer.base.system.shortages import raise_if_shortage
from packer.media.image.recode import PNG_MODES, without_metadata
from packer.sources.objects.values import is_a, is_array, plain_value, to_numpy

_MOST_CHANNELS = 4


class EncodedValue(NamedTuple):
    """The file that holds one value."""

    kind: media.Kind
    extension: str
    data: bytes


def encode(value: Any, is_mask: bool = False) -> EncodedValue:
    """Return the file for a value. `is_mask` makes an image or an array a segmentation mask."""
    if is_a(value, "PIL.Image"):
        return _encode_image(value, media.MASK if is_mask else media.IMAGE)
    if isinstance(value, str):
        return _encode_text(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return EncodedValue(media.FILE, "bin", bytes(value))
    if is_array(value):
        return _encode_array(value, is_mask or is_a(value, "torchvision.Mask"))
    return EncodedValue(media.JSON, "json", json.dumps(plain_value(value)).encode())


def _encode_text(text: str) -> EncodedValue:
    # A reader drops one byte-order mark, and takes leading NULs for UTF-16. A mark prevents both.
    needs_mark = text.startswith("\ufeff") or "\0" in text[:4]
    try:
        return EncodedValue(media.TEXT, "txt", text.encode("utf-8-sig" if needs_mark else "utf-8"))
    except UnicodeEncodeError as error:
        raise BadSample(f"is not valid text ({error})") from None


def _encode_array(value: Any, is_mask: bool) -> EncodedValue:
    """Store masks and torchvision's images as PNG if that can hold them, and the rest as `.npy`."""
    array = to_numpy(value)
    holds_bytes = array.dtype == np.uint8 and array.size > 0
    if is_mask:
        if holds_bytes and array.ndim == 2:
            return _encode_image(_to_pil(array), media.MASK)
        return EncodedValue(media.MASK, "npy", _npy(array))
    has_image_shape = array.ndim == 3 and len(array) <= _MOST_CHANNELS
    if is_a(value, "torchvision.Image") and holds_bytes and has_image_shape:
        pixels = array[0] if len(array) == 1 else array.transpose(1, 2, 0)
        return _encode_image(_to_pil(pixels), media.IMAGE)
    return EncodedValue(media.ARRAY, "npy", _npy(array))


def _encode_image(image: Any, kind: media.Kind) -> EncodedValue:
    """Store a PIL image as PNG, or as TIFF if PNG does not have its mode."""
    from PIL import Image

    out = io.BytesIO()
    fits_png = image.mode in PNG_MODES
    try:
        # The pixels are stored as they are, so no EXIF orientation may come along.
        bare = without_metadata(image)
        if fits_png:
            bare.save(out, format="PNG", compress_level=1)
        else:
            bare.save(out, format="TIFF")
            if Image.open(io.BytesIO(out.getvalue())).mode != image.mode:
                raise ValueError("no file type keeps it")
    except (OSError, ValueError, KeyError, SystemError) as error:
        raise_if_shortage(error)
        raise BadSample(
            f"is an image in mode {image.mode} that cannot be saved ({error})"
        ) from None
    return EncodedValue(kind, "png" if fits_png else "tif", out.getvalue())


def _to_pil(pixels: np.ndarray) -> Any:
    from PIL import Image

    return Image.fromarray(np.ascontiguousarray(pixels))


def _npy(array: np.ndarray) -> bytes:
    """Return what `np.save` writes, which for small arrays spends most of its time on headers."""
    if array.dtype.hasobject:
        raise BadSample("is an array of Python objects, which only a pickle could hold")
    return _npy_header(array.shape, array.dtype) + array.tobytes()


@lru_cache(maxsize=4096)
def _npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    out = io.BytesIO()
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(out, header)
    return out.getvalue()
