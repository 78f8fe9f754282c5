"""WebDataset shards: USTAR files with no owner and no time, so equal samples give equal bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from packer.formats import Sample

_BLOCK = 512
_PADDING = [bytes(-size % _BLOCK) for size in range(_BLOCK)]
_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_TAIL = (b"0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 156, b"\0")
_FIXED_SUM = sum(_OWNER + _TIME + b" " * 8 + _TAIL)


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    return (_BLOCK + sizes + -sizes % _BLOCK).sum(axis=1) + 2 * _BLOCK * labelled


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> list[int]:
    offsets, at = [], 0
    with open(path, "wb", buffering=1 << 20) as file:
        for key, label, members in samples:
            for member in members:
                if member:
                    offsets.append(at + _BLOCK)
                    at += file.write(_entry(key, *member))
            if label is not None:
                at += file.write(_entry(key, "cls", b"%d" % label))
        file.write(bytes(2 * _BLOCK))
    return offsets


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    import tarfile  # what webdataset reads with; webdataset itself would import torch

    with tarfile.open(path, "r:") as archive:
        for member in archive:
            if content := archive.extractfile(member):
                yield member.name.partition(".")[0], content.read()


def _entry(key: str, extension: str, data: bytes) -> bytes:
    name = f"{key}.{extension}".encode()
    middle, total = _middle(len(data))
    checksum = b"%06o\0 " % (total + sum(name))
    padding = _PADDING[len(data) % _BLOCK]
    return b"".join((name.ljust(100, b"\0"), middle, checksum, _TAIL, data, padding))


@lru_cache(maxsize=4096)
def _middle(size: int) -> tuple[bytes, int]:
    """The header between name and checksum, and the checksum but for the name."""
    digits = b"%011o\0" % size
    return _OWNER + digits + _TIME, _FIXED_SUM + sum(digits)
