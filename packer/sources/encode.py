"""Turn a Python value into a file that decodes to the same value."""

from __future__ import annotations

import io
import json
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from packer.base.errors import BadSample
from packer.media.image.recode import PNG_MODES


class Encoded(NamedTuple):
    kind: str
    extension: str
    data: bytes


def encode(value: Any, is_mask: bool = False) -> Encoded:
    """Libraries are recognised by their types' names, so that none is imported for it."""
    types = _type_names(value.__class__)
    if "PIL.Image" in types:
        return _image(value, "mask" if is_mask else "image")
    if isinstance(value, str):
        # A reader drops one byte-order mark, and takes leading NULs for UTF-16.
        marked = value.startswith("\ufeff") or "\0" in value[:4]
        try:
            return Encoded("text", "txt", value.encode("utf-8-sig" if marked else "utf-8"))
        except UnicodeEncodeError as error:
            raise BadSample(f"is not valid text ({error})") from None
    if isinstance(value, bytes | bytearray | memoryview):
        return Encoded("file", "bin", bytes(value))
    if is_array(value):
        array = to_numpy(value)
        if is_mask or "torchvision.Mask" in types:
            plain = array.dtype == np.uint8 and array.ndim == 2 and array.size
            return (
                _image(_from_array(array), "mask") if plain else Encoded("mask", "npy", _npy(array))
            )
        picture = array.dtype == np.uint8 and array.ndim == 3 and len(array) <= 4 and array.size
        if "torchvision.Image" in types and picture:
            pixels = array[0] if len(array) == 1 else array.transpose(1, 2, 0)
            return _image(_from_array(pixels), "image")
        return Encoded("array", "npy", _npy(array))
    return Encoded("json", "json", json.dumps(plain_value(value), ensure_ascii=True).encode())


def is_a(value: Any, *names: str) -> bool:
    """A name is a top-level package and a class, such as `torch.Tensor`."""
    return not _type_names(value.__class__).isdisjoint(names)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_a(value, "torch.Tensor")


def is_image(value: Any) -> bool:
    return is_a(value, "PIL.Image", "torchvision.Mask")


def to_numpy(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    try:
        array: np.ndarray = value.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise BadSample(f"has no NumPy form ({error})") from None
    return array


def plain_value(value: Any) -> Any:
    """The value as JSON has it."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, dict):
        return {str(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if isinstance(value, np.generic) or is_array(value):
        return plain_value((value if isinstance(value, np.generic) else to_numpy(value)).tolist())
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    raise BadSample(f"has the type {type(value).__name__}, which only a pickle could hold")


def _image(image: Any, kind: str) -> Encoded:
    """PNG where it has the mode, and otherwise TIFF."""
    from PIL import Image

    out, png = io.BytesIO(), image.mode in PNG_MODES
    try:
        # The pixels are stored as they are, so no orientation may come along.
        bare = image.copy()
        bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
        bare.save(out, **{"format": "PNG", "compress_level": 1} if png else {"format": "TIFF"})
        if not png and Image.open(io.BytesIO(out.getvalue())).mode != image.mode:
            raise ValueError("no file type keeps it")
    except (OSError, ValueError, KeyError, SystemError) as error:
        raise BadSample(
            f"is an image in mode {image.mode} that cannot be saved ({error})"
        ) from None
    return Encoded(kind, "png" if png else "tif", out.getvalue())


def _from_array(pixels: np.ndarray) -> Any:
    from PIL import Image

    return Image.fromarray(np.ascontiguousarray(pixels))


def _npy(array: np.ndarray) -> bytes:
    if array.dtype.hasobject:
        raise BadSample("is an array of Python objects, which only a pickle could hold")
    return _npy_header(array.shape, array.dtype) + array.tobytes()


@lru_cache(maxsize=4096)
def _npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    out, npy = io.BytesIO(), np.lib.format
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(out, header)
    return out.getvalue()


@lru_cache(maxsize=256)
def _type_names(kind: type) -> frozenset[str]:
    return frozenset(
        f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__
    )
