"""What a file is, by its extension."""

from __future__ import annotations

import re
from functools import lru_cache

MEDIA = ("image", "audio", "array")
RESERVED = ("path", "key", "keys", "meta", "cls")
_EXTENSIONS = {
    "image": "jpg png webp tif bmp gif ppm pgm pbm",
    "audio": "wav flac ogg mp3",
    "array": "npy npz",
    "text": "txt",
    "json": "json",
}
_KINDS = {extension: kind for kind, names in _EXTENSIONS.items() for extension in names.split()}
# `cls` is the label's own extension in a shard.
_ALIASES = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg", "tiff": "tif", "cls": "bin"}


def extension(path: bytes) -> str:
    """The extension that a file gets in a shard: short, lower case and ASCII."""
    _, dot, suffix = path.rpartition(b".")
    return _normalise(suffix) if dot else "bin"


def is_field_name(name: str) -> bool:
    """It is part of member names in tar and LMDB, a group in HDF5, and a key of dict samples."""
    return bool(re.fullmatch("[a-z][a-z0-9_]{0,39}", name)) and name not in RESERVED


def kind(extension: str) -> str:
    return _KINDS.get(extension, "file")


@lru_cache(maxsize=1024)
def _normalise(suffix: bytes) -> str:
    if not re.fullmatch(rb"[A-Za-z0-9]{1,10}", suffix):
        return "bin"
    name = suffix.decode().lower()
    return _ALIASES.get(name, name)
