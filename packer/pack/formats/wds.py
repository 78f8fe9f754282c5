"""WebDataset shards: USTAR files with no owner and no time, so equal samples give equal bytes.

A member is named `<key>.<extension>`. It is a header of one block, then its data padded to whole
blocks. Headers are joined from ready-made pieces, which is much quicker than `tarfile`:

    key | `_header_middle`: extension, mode, owner, size, time | checksum | `_HEADER_END`

The checksum is the sum of the header's bytes, so it is the sum of the pieces' sums.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from packer.pack.formats import Sample

SUFFIX = ".tar"

_BLOCK = 512
_NAME_BYTES = 100
_PADDING = [bytes(-size % _BLOCK) for size in range(_BLOCK)]
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
# From the end of the checksum's six digits at byte 154: its terminator, the type "regular file",
# an empty link name and the magic.
_HEADER_END = (b"\0 0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 154, b"\0")
_HEADER_END_SUM = sum(b" " * 8 + _HEADER_END[2:])  # the checksum's own eight bytes count as spaces


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return each sample's bytes: a header and whole blocks for each file and for a class id."""
    padded = sizes + -sizes % _BLOCK
    return (_BLOCK + padded).sum(axis=1) + 2 * _BLOCK * labelled


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> list[int]:
    """Write a tar, and return the offset of each file's data."""
    offsets = []
    position = 0
    with open(path, "wb", buffering=1 << 20) as tar:
        for key, class_id, files in samples:
            name = key.encode()
            name_sum = sum(name)
            room = _NAME_BYTES - len(name)
            parts: list[bytes] = []
            for file in files:
                if file:
                    extension, data = file
                    middle, rest_sum, padding = _header_middle(extension, len(data), room)
                    checksum = b"%06o" % (name_sum + rest_sum)
                    parts += name, middle, checksum, _HEADER_END, data, padding
                    offsets.append(position + _BLOCK)
                    position += _BLOCK + len(data) + len(padding)
            if class_id is not None:
                data = b"%d" % class_id  # `labels.class_id_file`, without the cost of a call
                middle, rest_sum, padding = _header_middle("cls", len(data), room)
                checksum = b"%06o" % (name_sum + rest_sum)
                parts += name, middle, checksum, _HEADER_END, data, padding
                position += 2 * _BLOCK
            tar.write(b"".join(parts))
        tar.write(bytes(2 * _BLOCK))  # the end of the archive
    return offsets


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each member's sample key and bytes."""
    import tarfile  # what webdataset reads with; webdataset itself would import torch

    with tarfile.open(path, "r:") as archive:
        for member in archive:
            if content := archive.extractfile(member):
                yield member.name.partition(".")[0], content.read()


@lru_cache(maxsize=8192)
def _header_middle(extension: str, size: int, room: int) -> tuple[bytes, int, bytes]:
    """Return the header between key and checksum, the checksum less the key's, and the padding.

    `room` is the bytes that the key leaves of the header's name.
    """
    rest_of_name = f".{extension}".encode().ljust(room, b"\0")
    middle = rest_of_name + _MODE_AND_OWNER + b"%011o\0" % size + _TIME
    return middle, sum(middle) + _HEADER_END_SUM, _PADDING[size % _BLOCK]
