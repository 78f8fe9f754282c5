"""The `array` kind: NumPy's `.npy` and `.npz` files. Nothing in them is ever unpickled."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np

from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.base.system.shortages import raise_if_shortage, require_spare_memory
from packer.media import tiles
from packer.media.kind import DecodeOptions, Kind, Measurement

NPY_MAGIC = b"\x93NUMPY"
_NPZ_MAGIC = b"PK"
_PICKLED = "holds pickled Python objects; save it with a numeric dtype"
_LONGEST_HEADER = 65536
_MOST_LINES = 4  # a matrix with more rows and columns than this is shown as a picture


class ArrayKind(Kind):
    name = "array"
    extensions = ("npy", "npz")
    is_media = stacks = True
    priority = 30
    length_title = "First axis"

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        """The length is that of the first axis. In an `.npz`, the first array counts."""
        header = next(_headers(data, limits), None)
        return Measurement(header.shape[0] if header and header.shape else 0)

    def shape(self, data: bytes, limits: Limits) -> tuple[int, ...] | None:
        """Of an `.npz`, it is the shapes of all arrays, end to end."""
        try:
            return tuple(side for header in _headers(data, limits) for side in header.shape)
        except BadSample:
            return None

    def decode(self, data: bytes, options: DecodeOptions) -> np.ndarray | dict[str, np.ndarray]:
        """Return a writable array, or for an `.npz` its arrays by name."""
        if not data.startswith(_NPZ_MAGIC):
            return load_npy(data)
        with _open_npz(data, options.limits) as archive:
            names = archive.namelist()
            return {name.removesuffix(".npy"): load_npy(archive.read(name)) for name in names}

    def preview(self, data: bytes, limits: Limits) -> tiles.Tile:
        value = self.decode(data, DecodeOptions(limits))
        if isinstance(value, dict):
            lines = (f"{name}: {_describe(array)}" for name, array in value.items())
            return {"text": tiles.shorten("\n".join(lines))}
        return array_tile(value)


KIND = ArrayKind()


def load_npy(data: bytes) -> np.ndarray:
    """Return a writable copy of an `.npy` file's array, in C order and native byte order."""
    header = _read_header(io.BytesIO(data))
    if len(data) - header.size < math.prod(header.shape) * header.dtype.itemsize:
        raise BadSample(f"cut short (its header gives the shape {header.shape})")
    order: Any = "F" if header.fortran_order else "C"
    stored = np.ndarray(header.shape, header.dtype, data, header.size, order=order)
    return stored.astype(header.dtype.newbyteorder("="), order="C")


def is_pickled(data: bytes) -> bool:
    """Return whether an array, or any array in an `.npz`, holds Python objects."""
    try:
        list(_headers(data, Limits(max_file_size=2**62)))
    except BadSample as error:
        return str(error) == _PICKLED
    return False


def array_tile(original: np.ndarray) -> tiles.Tile:
    """Show a series as lines, a matrix or a volume as a picture, and anything else as text."""
    from PIL import Image

    note, array = tiles.shorten(_describe(original)), original.squeeze()
    if array.dtype.kind not in "biuf" or array.size < 2 or array.ndim > 3:
        start = np.array2string(original.ravel()[:20], precision=3)
        return {"text": tiles.shorten(start), "note": note}
    if array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= _MOST_LINES):
        series = array.reshape(len(array), -1)
        series = series if series.shape[0] >= series.shape[1] else series.T
        return {"lines": tiles.polylines(series[:: tiles.stride(len(series))]), "note": note}
    if array.ndim == 3:  # the middle plane across the shortest axis, be that channels or depth
        axis = int(np.argmin(array.shape))
        array = array.take(array.shape[axis] // 2, axis)
    small = array[:: tiles.stride(array.shape[0]), :: tiles.stride(array.shape[1])]
    grey = Image.fromarray((255 * tiles.normalise(small)).astype(np.uint8))
    return {"picture": tiles.picture_url(grey, "JPEG"), "note": note}


def _describe(array: np.ndarray) -> str:
    return f"{array.dtype} {list(array.shape)}"


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    size: int  # of the header itself, after which the values start


def _headers(data: bytes, limits: Limits) -> Iterator[_Header]:
    """Yield the header of an `.npy` file, or of each array in an `.npz`."""
    if not data.startswith(_NPZ_MAGIC):
        yield _read_header(io.BytesIO(data))
        return
    with _open_npz(data, limits) as archive:
        for name in archive.namelist():
            yield _read_header(archive.open(name))


def _read_header(file: IO[bytes]) -> _Header:
    start = file.read(12)
    if len(start) < 12 or not start.startswith(NPY_MAGIC):
        raise BadSample("not a NumPy array")
    text_start = 10 if start[6] == 1 else 12  # version 1 states the text's length in two bytes
    remaining = text_start + int.from_bytes(start[8:text_start], "little") - len(start)
    return _parse_header(start + file.read(max(0, min(remaining, _LONGEST_HEADER))))


@lru_cache(maxsize=4096)  # parsing a header takes far longer than copying a small array
def _parse_header(header: bytes) -> _Header:
    npy = np.lib.format
    parse = npy.read_array_header_1_0 if header[6] == 1 else npy.read_array_header_2_0
    try:
        shape, fortran_order, dtype = parse(io.BytesIO(header[8:]))
    except Exception as error:  # Python's parser raises all kinds
        require_spare_memory()  # a MemoryError alone may mean that the header is nested too deeply
        raise BadSample(f"not a NumPy array ({error})") from None
    if dtype.hasobject:
        raise BadSample(_PICKLED)
    if not dtype.itemsize or not all(0 <= side < 2**40 for side in shape):
        raise BadSample("not a NumPy array (its shape or dtype is impossible)")
    return _Header(shape, fortran_order, dtype, len(header))


@contextmanager
def _open_npz(data: bytes, limits: Limits) -> Iterator[Any]:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.require_decoded_size(sum(member.file_size for member in archive.infolist()))
            yield archive
    except BadSample:
        raise
    except Exception as error:  # each compression method has its own errors
        raise_if_shortage(error)
        raise BadSample(f"not a NumPy archive ({error})") from None
