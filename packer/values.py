"""Turn the bytes of text, JSON, array and audio files into values.

Every function raises `BadSample` for data that it cannot decode.
"""

from __future__ import annotations

import codecs
import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

import numpy as np

from packer.errors import BadSample, PackerError
from packer.limits import OverLimit

NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_BOMS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
WESTERN = "Windows-1252"
_PICKLED = "holds pickled Python objects; save it with a numeric dtype"
_UNKNOWN_WAV_SIZE = 0x7FFF0000  # programs that write to a pipe leave about this, or more


def text(data: bytes) -> tuple[str, str]:
    """The text and its encoding: that of a byte-order mark, else UTF-8, else Windows-1252."""
    encodings = [name for mark, name in _BOMS if data.startswith(mark)] or ["utf-8", WESTERN]
    if len(encodings) > 1 and data[:4].count(0) == 2 and data[0:4:2].count(0) in (0, 2):
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings:
        try:
            return data.decode(encoding), encoding
        except UnicodeDecodeError:
            continue
    raise BadSample("not text in UTF-8, UTF-16 or Windows-1252")


def parsed(data: bytes) -> Any:
    try:
        return json.loads(text(data)[0])
    except (ValueError, RecursionError) as error:
        raise BadSample(f"not valid JSON ({error})") from None


def arrays(data: bytes, limit: int) -> np.ndarray | dict[str, np.ndarray]:
    """A writable array, or the arrays of an `.npz` by name. Nothing is ever unpickled."""
    if not data.startswith(_ZIP_MAGIC):
        return _array(data)
    with _npz(data, limit) as archive:
        return {
            name.removesuffix(".npy"): _array(archive.read(name)) for name in archive.namelist()
        }


def array_rows(data: bytes, limit: int) -> int:
    """The length of the first array's first axis, from its header."""
    if not data.startswith(_ZIP_MAGIC):
        return next(iter(_header(_head(io.BytesIO(data)))[0]), 0)
    with _npz(data, limit) as archive:
        for name in archive.namelist()[:1]:
            return next(iter(_header(_head(archive.open(name)))[0]), 0)
    return 0


def pickled(data: bytes) -> bool:
    """Whether an array, or any in an `.npz`, holds Python objects."""
    try:
        if not data.startswith(_ZIP_MAGIC):
            _header(_head(io.BytesIO(data)))
            return False
        with _npz(data, 2**62) as archive:
            for name in archive.namelist():
                _header(_head(archive.open(name)))
    except BadSample as error:
        return str(error) == _PICKLED
    return False


def _array(data: bytes) -> np.ndarray:
    head = _head(io.BytesIO(data))
    shape, fortran, dtype = _header(head)
    if len(data) - len(head) < math.prod(shape) * dtype.itemsize:
        raise BadSample(f"cut short (its header gives the shape {shape})")
    stored = np.ndarray(shape, dtype, data, len(head), order="F" if fortran else "C")
    return stored.astype(dtype.newbyteorder("="), order="C")


def _head(file: IO[bytes]) -> bytes:
    start = file.read(12)
    if len(start) < 12 or not start.startswith(NPY_MAGIC):
        raise BadSample("not a NumPy array")
    at = 10 if start[6] == 1 else 12
    return start + file.read(max(0, min(int.from_bytes(start[8:at], "little") + at - 12, 65536)))


@lru_cache(maxsize=4096)  # parsing a header takes far longer than copying a small array
def _header(head: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy, file = np.lib.format, io.BytesIO(head[8:])
    try:
        found = npy.read_array_header_1_0(file) if head[6] == 1 else npy.read_array_header_2_0(file)
    except Exception as error:  # Python's parser raises all kinds
        raise BadSample(f"not a NumPy array ({error})") from None
    if found[2].hasobject:
        raise BadSample(_PICKLED)
    if not found[2].itemsize or not all(0 <= side < 2**40 for side in found[0]):
        raise BadSample("not a NumPy array (its shape or dtype is impossible)")
    return found


@contextmanager
def _npz(data: bytes, limit: int) -> Iterator[Any]:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _within(sum(member.file_size for member in archive.infolist()), limit)
            yield archive
    except BadSample:
        raise
    except Exception as error:  # each compression method has its own errors
        raise BadSample(f"not a NumPy archive ({error})") from None


def audio(data: bytes, limit: int) -> tuple[np.ndarray, int]:
    """Frames as float32 `[T]` or `[T, C]`, and their rate."""
    with _sound(data, limit) as sound:
        frames = sound.read(sound.frames, dtype="float32")
        # An MP3 without a length tag has only an estimate.
        exact = sound.format != "MP3" or b"Xing" in data[:4096] or b"Info" in data[:4096]
        if not len(frames):
            raise BadSample("holds no sound")
        if (exact and len(frames) < sound.frames) or _lacks_its_end(data):
            raise BadSample("cut short")
        return frames, sound.samplerate


def audio_header(data: bytes, limit: int) -> tuple[int, int]:
    """The number of frames, and their rate."""
    with _sound(data, limit) as sound:
        return sound.frames, sound.samplerate


def resample(frames: np.ndarray, rate: int, wanted: int) -> np.ndarray:
    result: np.ndarray = audio_library("soxr").resample(frames, rate, wanted)
    return result


def audio_library(name: str = "soundfile") -> Any:
    try:
        return __import__(name)
    except (ImportError, OSError) as error:
        raise PackerError(
            f"Audio needs {name}, which cannot be loaded ({error}). "
            "Run `pip install 'packer[audio]'`."
        ) from None


@contextmanager
def _sound(data: bytes, limit: int) -> Iterator[Any]:
    soundfile = audio_library()
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            if sound.frames >= 2**62:
                raise BadSample("cut short (its length is unknown)")
            _within(4 * sound.frames * sound.channels, limit)
            yield sound
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadSample(f"not audio that can be decoded ({cause})") from None


def _lacks_its_end(data: bytes) -> bool:
    """libsndfile plays what there is of a WAV or Ogg file, without a word."""
    if data.startswith(b"OggS"):
        at = last = 0
        while data[at : at + 4] == b"OggS" and at + 27 <= len(data):
            table = data[at + 27 : at + 27 + data[at + 26]]
            at, last = at + 27 + data[at + 26] + sum(table), data[at + 5] & 4
        return at > len(data) or not last
    at = 12
    while data.startswith(b"RIFF") and at + 8 <= len(data):
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        if data[at : at + 4] == b"data":
            return len(data) - at < size < _UNKNOWN_WAV_SIZE
        at += 8 + size + size % 2
    return False


def _within(size: int, limit: int) -> None:
    if size > limit:
        raise OverLimit.size("decodes to", size, limit)
