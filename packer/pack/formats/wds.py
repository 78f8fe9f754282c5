"""WebDataset shards: USTAR files with no owner and no time, so equal samples give equal bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from packer.pack.formats import Sample

_BLOCK = 512
_PADDING = [bytes(-size % _BLOCK) for size in range(_BLOCK)]
_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
# What follows the checksum's six digits.
_TAIL = (b"\0 0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 154, b"\0")
_FIXED_SUM = sum(b" " * 8 + _TAIL[2:])


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    return (_BLOCK + sizes + -sizes % _BLOCK).sum(axis=1) + 2 * _BLOCK * labelled


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> list[int]:
    offsets, at = [], 0
    with open(path, "wb", buffering=1 << 20) as file:
        for key, label, members in samples:
            name, parts = key.encode(), list[bytes]()
            total, room = sum(name), 100 - len(name)
            for member in members:
                if member:
                    data = member[1]
                    middle, rest, padding = _entry(member[0], len(data), room)
                    parts += name, middle, b"%06o" % (total + rest), _TAIL, data, padding
                    offsets.append(at + _BLOCK)
                    at += _BLOCK + len(data) + len(padding)
            if label is not None:
                data = b"%d" % label
                middle, rest, padding = _entry("cls", len(data), room)
                parts += name, middle, b"%06o" % (total + rest), _TAIL, data, padding
                at += 2 * _BLOCK
            file.write(b"".join(parts))
        file.write(bytes(2 * _BLOCK))
    return offsets


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    import tarfile  # what webdataset reads with; webdataset itself would import torch

    with tarfile.open(path, "r:") as archive:
        for member in archive:
            if content := archive.extractfile(member):
                yield member.name.partition(".")[0], content.read()


@lru_cache(maxsize=8192)
def _entry(extension: str, size: int, room: int) -> tuple[bytes, int, bytes]:
    """The header between key and checksum, the checksum but for the key, and the padding."""
    middle = f".{extension}".encode().ljust(room, b"\0") + _OWNER + b"%011o\0" % size + _TIME
    return middle, _FIXED_SUM + sum(middle), _PADDING[size % _BLOCK]
