"""Lists and unpacks the members of a zip file.

A zip file ends with a directory that gives each member's name, sizes, checksum and offset. At that
offset lies the member's *local header*, and after it its bytes, compressed on their own. So a scan
reads only the directory, and any member can be read without the others.
"""

from __future__ import annotations

import io
import stat
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.sources.archive.entries import ZIPPED, Entry, ExpansionLimit, Link, Member
from packer.sources.scratch import read_at
from packer.sources.tars.parse import symlink_target

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # a first member, or the end of an empty directory

_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800
_MADE_ON_UNIX = 3
_UNIX_MODE_SHIFT = 16  # the mode is the upper half of `external_attr`
_MAX_LINK_SIZE = 4096  # a link's content is the path of its target

# A local header ends with the lengths of the name and the extra field, which follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


def list_zip(file: IO[bytes], size: int, shown: str, limit: ExpansionLimit) -> Iterator[Entry]:
    """Yield the entries of a zip file that has `size` bytes, and is called `shown` in messages."""
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = _stored_name(info)
            limit.add_member(info.file_size)
            if info.flag_bits & _ENCRYPTED_FLAG:
                raise PackerError(f"{shown} has a password. Extract it, and pack that.")
            if info.header_offset < 0 or info.compress_size > size:
                raise ValueError("a member lies outside it")
            is_symlink = stat.S_ISLNK(info.external_attr >> _UNIX_MODE_SHIFT)
            if is_symlink and info.file_size < _MAX_LINK_SIZE:
                yield name, Link(symlink_target(name, archive.read(info)))
            elif not name.endswith(b"/"):
                stamp = hash((info.CRC, info.file_size, info.date_time))
                storage = ZIPPED + info.compress_type
                location = storage, info.header_offset, info.compress_size, info.CRC
                yield name, Member(info.file_size, stamp, *location)


def _stored_name(info: zipfile.ZipInfo) -> bytes:
    """Return a member's name as the bytes that `zipfile` has decoded, with `/` between folders."""
    name = info.filename.encode("utf-8" if info.flag_bits & _UTF8_NAME_FLAG else "cp437")
    may_be_from_windows = info.create_system != _MADE_ON_UNIX or b"/" not in name
    return name.replace(b"\\", b"/") if may_be_from_windows else name


def unzip(file: int, path: bytes, size: int, location: tuple[int, ...]) -> bytes:
    """Return one member's bytes, checked against its CRC.

    Private API of Python: `zipfile.ZipExtFile` is undocumented. `ZipFile`, the documented way to
    it, would read the whole directory again in every worker.
    """
    storage, offset, compressed_size, crc = location
    name_size, extra_size = _LOCAL_HEADER.unpack(read_at(file, offset, _LOCAL_HEADER.size))
    start = offset + _LOCAL_HEADER.size + name_size + extra_size
    compressed = io.BytesIO(read_at(file, start, compressed_size))
    info = zipfile.ZipInfo(printable(path))
    info.compress_type = storage - ZIPPED
    info.compress_size = compressed_size
    info.file_size = size
    info.CRC = crc
    return zipfile.ZipExtFile(compressed, "r", info).read(size)
