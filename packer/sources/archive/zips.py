"""Lists and unpacks the members of a zip file.

A zip file ends with a directory that gives each member's name, sizes, checksum and offset. At that
offset lies the member's *local header*, and after it its bytes, compressed on their own. So a scan
reads only the directory, and any member can be read without the others.
"""

from __future__ import annotations

import io
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.sources.archive.entries import ZIPPED, Entry, ExpansionLimit, Link, Member
from packer.sources.tars.parse import symlink_target
from packer.storage.local.files import read_at

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # a first member, or the end of an empty directory

_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800
_MADE_ON_UNIX = 3
_UNICODE_PATH_FIELD = 0x7075
_EXTRA_HEADER = struct.Struct("<HH")  # the id and the size of one of the extra fields
_UNIX_MODE_SHIFT = 16  # the mode is the upper half of `external_attr`
_MAX_LINK_SIZE = 4096  # a link's content is the path of its target

# A local header ends with the lengths of the name and the extra field, which follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


def list_zip(
    file: IO[bytes], size: int, shown: str, limit: ExpansionLimit, encoding: str | None
) -> Iterator[Entry]:
    """Yield the entries of a zip file that has `size` bytes, and is called `shown` in messages.

    `encoding` is that of the names which are not UTF-8.
    """
    with zipfile.ZipFile(file) as archive:
        uses_slashes = any("/" in info.orig_filename for info in archive.infolist())
        for info in archive.infolist():
            name = _with_slashes(_name(info, encoding, shown), info, uses_slashes)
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


def not_utf8(names: Iterable[bytes]) -> list[bytes]:
    return [
        name
        for name in names
        if not name.isascii() and name.decode(errors="ignore").encode() != name
    ]


def _name(info: zipfile.ZipInfo, encoding: str | None, shown: str) -> bytes:
    """Return a member's name in UTF-8 if that is possible, and otherwise as it is stored."""
    is_utf8 = info.flag_bits & _UTF8_NAME_FLAG
    stored = info.orig_filename.encode("utf-8" if is_utf8 else "cp437")  # as `zipfile` decoded it
    name = _unicode_path(info.extra, stored) or stored.partition(b"\0")[0]
    if not encoding or not not_utf8([name]):
        return name
    try:
        return name.decode(encoding).encode()
    except UnicodeError:
        raise PackerError(
            f"{shown} has the name {printable(name)}, which is not in {encoding}. Give another "
            "--encoding."
        ) from None


def _unicode_path(extra: bytes, stored_name: bytes) -> bytes | None:
    """Return the name in UTF-8 that some programs add, unless the member was renamed since."""
    while len(extra) >= _EXTRA_HEADER.size:
        field_id, size = _EXTRA_HEADER.unpack_from(extra)
        field, extra = extra[_EXTRA_HEADER.size :][:size], extra[_EXTRA_HEADER.size + size :]
        version_and_checksum = struct.pack("<BI", 1, zlib.crc32(stored_name))
        if field_id == _UNICODE_PATH_FIELD and field.startswith(version_and_checksum):
            return field.removeprefix(version_and_checksum)
    return None


def _with_slashes(name: bytes, info: zipfile.ZipInfo, archive_uses_slashes: bool) -> bytes:
    """Replace the backslashes that some Windows programs put between folders."""
    if b"\\" not in name or (info.create_system == _MADE_ON_UNIX and b"/" in name):
        return name
    if archive_uses_slashes and not_utf8([name]):
        # In Shift-JIS, GBK and Big5, a backslash can be the second byte of a letter.
        return re.sub(rb"(?<![\x80-\xff])\\", b"/", name)
    return name.replace(b"\\", b"/")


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
