"""Recognises a compressed tar by its first bytes, and decompresses it."""

from __future__ import annotations

from importlib import import_module
from typing import IO

from packer.sources.tars.parse import has_tar_magic

_MODULE_BY_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}


def decompressed(file: IO[bytes], start: bytes) -> IO[bytes] | None:
    """Return a file's decompressed stream, or None if it is plain. `start` is its first block."""
    if has_tar_magic(start):  # a plain tar starts with a member's name, which may be `BZh.jpg`
        return None
    for magic, module in _MODULE_BY_MAGIC.items():
        if start.startswith(magic):
            stream: IO[bytes] = import_module(module).open(file)
            return stream
    return None
