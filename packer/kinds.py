"""What a file is, by its extension."""

from __future__ import annotations

import re
from functools import lru_cache

MEDIA = ("image", "audio", "array")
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


def kind(extension: str) -> str:
    return _KINDS.get(extension, "file")


@lru_cache(maxsize=1024)
def _normalise(suffix: bytes) -> str:
    if not re.fullmatch(rb"[A-Za-z0-9]{1,10}", suffix):
        return "bin"
    name = suffix.decode().lower()
    return _ALIASES.get(name, name)
