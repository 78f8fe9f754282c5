"""WebDataset shards: USTAR files with no owner and no time, so equal samples give equal bytes.

A member is named `<key>.<extension>`. It is a header of one block, then its data padded to whole
blocks. Headers are joined from ready-made pieces, which is much quicker than `tarfile`:

    key | `_header_middle`: extension, mode, owner, size, time | checksum | `_HEADER_END`

The checksum is the sum of the header's bytes, so it is the sum of the pieces' sums.
"""

from __future__ import annotations

import io
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import BinaryIO
from zlib import adler32

import numpy as np

from packer.base.errors import DamagedPack
from packer.pack.formats import Sample

SUFFIX = ".tar"

_BLOCK = 512
_NAME_BYTES = 100
_WRITE_BYTES = 512 << 10
_MOST_CACHED = 8192
_PADDING = [bytes(-size % _BLOCK) for size in range(_BLOCK)]
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
# From the end of the checksum's six digits at byte 154: its terminator, the type "regular file",
# an empty link name and the magic.
_HEADER_END = (b"\0 0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 154, b"\0")
_HEADER_END_SUM = sum(b" " * 8 + _HEADER_END[2:])  # the checksum's own eight bytes count as spaces

_HEADER_PARTS = re.compile(
    rb"(?P<key>[0-9a-f]{20})(?P<extension_to_owner>\..{103})(?P<size>[0-7]{11})\0(?P<time>.{12})"
    rb"(?P<checksum>[0-7]{6})\0(?P<end>.{357})",
    re.DOTALL,
)


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return each sample's bytes: a header and whole blocks for each file and for a class id."""
    padded = sizes + -sizes % _BLOCK
    return (_BLOCK + padded).sum(axis=1) + 2 * _BLOCK * labelled


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> Sequence[int]:
    """Write a tar, and return the offset of each file's data."""
    offsets = array("q")
    position = written = 0
    parts: list[bytes] = []  # what follows the bytes that are `written`
    checksums, class_members = _Checksums(), _ClassMembers()
    with open(path, "wb") as tar:
        for key, class_id, files in samples:
            name = key.encode()
            name_sum = adler32(name, 0) & 0xFFFF  # that is `sum(name)`, several times faster
            room = _NAME_BYTES - len(name)
            for file in files:
                if file:
                    extension, data = file
                    middle, rest_sum, padding = _header_middle(extension, len(data), room)
                    parts += name, middle, checksums[name_sum + rest_sum], data, padding
                    offsets.append(position + _BLOCK)
                    position += _BLOCK + len(data) + len(padding)
            if class_id is not None:
                middle, rest_sum, block = class_members[class_id, room]
                parts += name, middle, checksums[name_sum + rest_sum], block
                position += 2 * _BLOCK
            if position - written >= _WRITE_BYTES:
                tar.write(b"".join(parts))
                parts, written = [], position
        tar.write(b"".join(parts))
        tar.write(bytes(2 * _BLOCK))  # the end of the archive
    return offsets


def write_named(path: str, files: Iterable[tuple[str, bytes]]) -> Sequence[int]:
    """Like `write`, but slower, for members whose names may be of any length and any bytes."""
    import tarfile

    offsets = array("q")
    with tarfile.open(path, "w", encoding="utf-8") as tar:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
            offsets.append(tar.offset - len(data) - len(_PADDING[len(data) % _BLOCK]))
    return offsets


class _Checksums(dict[int, bytes]):
    """For a header's checksum, the header's bytes from there on."""

    def __missing__(self, checksum: int) -> bytes:
        self[checksum] = b"%06o" % checksum + _HEADER_END
        return self[checksum]


class _ClassMembers(dict[tuple[int, int], tuple[bytes, int, bytes]]):
    """Caches the `.cls` member for a class id and a `room`.

    A value is what `_header_middle` returns, with the member's data in front of the padding.
    """

    def __missing__(self, key: tuple[int, int]) -> tuple[bytes, int, bytes]:
        class_id, room = key
        data = b"%d" % class_id  # as `labels.class_id_file`
        middle, rest_sum, padding = _header_middle("cls", len(data), room)
        if len(self) >= _MOST_CACHED:
            self.clear()
        self[key] = middle, rest_sum, data + padding
        return self[key]


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each member's sample key and bytes, as `tarfile` sees them."""
    import tarfile  # what webdataset reads with; webdataset itself would import torch

    with open(path, "rb", buffering=1 << 16) as tar:
        yield from _plain_members(tar)
        try:  # in a sound shard, only the end of the archive is left
            with tarfile.open(fileobj=tar, mode="r:") as archive:
                for member in archive:
                    if content := archive.extractfile(member):
                        yield member.name.partition(".")[0], content.read()
        except (tarfile.TarError, KeyError) as error:  # the second is for a link to nothing
            raise DamagedPack(f"{path} is not a sound tar: {error}") from None


def _plain_members(tar: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Yield members while they are plain files, and leave `tar` at the first other block.

    `tarfile` takes longer to parse a header than a build takes to pack a small file. But most
    headers differ only in their key and size, and in what those add to the checksum. We call the
    rest a header's *template*, and ask `tarfile` about each template once.
    """
    accepted = set()
    position, tar_size = 0, os.fstat(tar.fileno()).st_size
    while parts := _HEADER_PARTS.fullmatch(header := tar.read(_BLOCK)):
        key, extension_to_owner, size_digits, time, checksum, end = parts.groups()
        template = extension_to_owner, time, end, int(checksum, 8) - sum(key + size_digits)
        if template not in accepted:
            if not _is_plain_file(header, key.decode()):
                break
            accepted.add(template)
        size = int(size_digits, 8)
        padding = -size % _BLOCK
        if position + _BLOCK + size + padding > tar_size:
            break
        yield key.decode(), tar.read(size)
        tar.read(padding)
        position += _BLOCK + size + padding
    tar.seek(position)


def _is_plain_file(header: bytes, key: str) -> bool:
    """Return whether `tarfile` takes this header for a regular file of the sample with this key."""
    import tarfile

    try:
        member = tarfile.TarInfo.frombuf(header, tarfile.ENCODING, "surrogateescape")
    except tarfile.HeaderError:
        return False
    return member.type == tarfile.REGTYPE and member.name.partition(".")[0] == key


@lru_cache(maxsize=_MOST_CACHED)
def _header_middle(extension: str, size: int, room: int) -> tuple[bytes, int, bytes]:
    """Return the header between key and checksum, the checksum less the key's, and the padding.

    `room` is the bytes that the key leaves of the header's name.
    """
    rest_of_name = f".{extension}".encode().ljust(room, b"\0")
    middle = rest_of_name + _MODE_AND_OWNER + b"%011o\0" % size + _TIME
    return middle, sum(middle) + _HEADER_END_SUM, _PADDING[size % _BLOCK]
