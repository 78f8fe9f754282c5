"""The kinds of field that a sample can have, and which file extensions belong to each.

Every module here that defines `KIND` adds one kind; `kind.Kind` says how. Other code asks a `Kind`
what it needs to know, and does not compare the names of kinds.
"""

from __future__ import annotations

import pkgutil
import re
from functools import cache, lru_cache
from importlib import import_module

from packer.media.array import KIND as ARRAY
from packer.media.audio import KIND as AUDIO
from packer.media.file import KIND as FILE
from packer.media.image import KIND as IMAGE
from packer.media.image import ImageKind
from packer.media.json import KIND as JSON
from packer.media.kind import DecodeOptions, Kind, Measurement
from packer.media.mask import KIND as MASK
from packer.media.text import KIND as TEXT
from packer.media.video import KIND as VIDEO

__all__ = [
    "ARRAY",
    "AUDIO",
    "FILE",
    "IMAGE",
    "JSON",
    "MASK",
    "TEXT",
    "VIDEO",
    "DecodeOptions",
    "ImageKind",
    "Kind",
    "Measurement",
    "all_kinds",
    "extension_of",
    "kind_joined_by",
    "kind_named",
    "kind_of_extension",
]

# `cls` is taken: it is the extension of the class id in a shard.
_ALIASES = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg", "tiff": "tif", "cls": "bin"}


@cache
def all_kinds() -> tuple[Kind, ...]:
    """Return every kind, in the order of their priority."""
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    kinds = [module.KIND for module in modules if hasattr(module, "KIND")]
    return tuple(sorted(kinds, key=lambda kind: (kind.priority, kind.name)))


@lru_cache(maxsize=256)
def kind_named(name: str) -> Kind:
    """Return the kind that a snapshot names. One that a later release added is read as bytes."""
    return next((kind for kind in all_kinds() if kind.name == name), FILE)


@lru_cache(maxsize=1024)
def kind_of_extension(extension: str) -> Kind:
    """Return the kind of files whose extension, as `extension_of` spells it, is this."""
    return next((kind for kind in all_kinds() if extension in kind.extensions), FILE)


def kind_joined_by(extension: str) -> Kind | None:
    """Return the kind that has this among its `joining_extensions`, or None."""
    return next((kind for kind in all_kinds() if extension in kind.joining_extensions), None)


def extension_of(path: bytes) -> str:
    """Return the extension that a file gets in a shard: short, lower case and ASCII."""
    _, dot, suffix = path.rpartition(b".")
    return _normalise(suffix) if dot else "bin"


@lru_cache(maxsize=1024)
def _normalise(suffix: bytes) -> str:
    if not re.fullmatch(rb"[A-Za-z0-9]{1,10}", suffix):
        return "bin"
    name = suffix.decode().lower()
    return _ALIASES.get(name, name)
