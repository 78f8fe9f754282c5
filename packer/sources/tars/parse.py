"""Reads the members of a tar in one pass. Unlike `tarfile`, it never takes damage for the end.

A tar is a sequence of blocks of 512 bytes. Each *member* (a file, a folder or a link) has one
header block, and then its data, padded to whole blocks. A block of zeros marks the end.

A header has no room for a long name or a size of 8 GiB. Such values come in an *extended header*,
which looks like a member, and whose data overrides the header of the next real member.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from zlib import adler32

BLOCK_SIZE = 512
PIECE_SIZE = 1 << 20  # of the reads that only pass over data
MAX_EXTENDED_HEADER_SIZE = 1 << 20
MAX_LINK_HOPS = 16  # a longer chain of links counts as a loop

# The types of member. A sparse file is stored without its runs of zeros.
FILE, SPARSE, SYMLINK, HARD_LINK, OTHER = range(5)
LINKS = (SYMLINK, HARD_LINK)

# The name, the type, the offset and the size of the data, and the data itself unless it is over
# the limit. A link's data is the name of its target. A plain tuple is the quickest to make.
ParsedMember = tuple[bytes, int, int, int, bytes | None]

# The fields of a header. Text ends at a zero byte, and numbers are text in octal.
_NAME = slice(0, 100)
_SIZE = slice(124, 136)
_CHECKSUM = slice(148, 156)
_TYPE_FLAG = 156
_LINK_TARGET = slice(157, 257)
_MAGIC = slice(257, 263)
_NAME_PREFIX = slice(345, 500)  # the folders of a long name; GNU tar has other fields here
_POSIX_MAGIC = b"ustar\0"  # GNU tar writes a space in place of the zero
_BINARY_SIZE_MARK = 0x80  # as the first byte of the size: the others are a big-endian number

# The map of an old GNU sparse file may go on in further blocks. These bytes say whether it does.
_HEADER_CONTINUES = 482
_MAP_BLOCK_CONTINUES = 504

# The values of the type flag.
_FILE_FLAGS = b"0\x007"  # regular, regular in the oldest tars, and "contiguous"
_LINK_FLAGS = b"12"  # hard and symbolic
_HARD_LINK_FLAG = ord("1")
_DEVICE_AND_PIPE_FLAGS = b"346"
_FOLDER = ord("5")
_OLD_GNU_SPARSE = ord("S")
_GNU_LONG_NAME = ord("L")
_GNU_LONG_TARGET = ord("K")
_PAX_GLOBAL = ord("g")
EXTENDED_HEADER_FLAGS = b"xXgLK"  # the first two are PAX headers for one member

_END_MARK = bytes(BLOCK_SIZE)
_ADLER_MODULUS = 65521
_BLANK_CHECKSUM = b" " * 8  # what stands in the checksum's place while a header is added up
_BLANK_CHECKSUM_SUM = sum(_BLANK_CHECKSUM)

_Read = Callable[[int], bytes]
_Seek = Callable[[int], object]


class BadTar(Exception):
    """A tar is damaged. The text lacks its subject, as in `is cut short`; callers add the name."""


def read_members(read: _Read, max_size: int, seek: _Seek | None = None) -> Iterator[ParsedMember]:
    """Yield each member but the folders. The data of one over `max_size` is passed over.

    `read` must give fewer bytes than it is asked for only at the end of the file. With `seek`,
    data is passed over without reading it.
    """
    offset = 0  # of the next byte that `read` gives
    overrides: dict[bytes, bytes] = {}  # for the next member, under PAX's keys
    while (header := read(BLOCK_SIZE)) != _END_MARK:
        size = _check_header(header, offset)
        flag = header[_TYPE_FLAG]
        offset += BLOCK_SIZE
        if flag in EXTENDED_HEADER_FLAGS:
            offset += _read_extended_header(read, flag, size, offset, overrides)
            continue

        name = header[_NAME].partition(b"\0")[0]
        if header[_NAME_PREFIX.start] and header[_MAGIC] == _POSIX_MAGIC:
            name = header[_NAME_PREFIX].partition(b"\0")[0] + b"/" + name
        member_type = FILE if flag in _FILE_FLAGS else OTHER
        long_target = None
        if overrides:
            name = overrides.get(b"GNU.sparse.name") or overrides.get(b"path") or name
            size = int(overrides.get(b"size", size))
            long_target = overrides.get(b"linkpath")
            if any(key.startswith(b"GNU.sparse.") for key in overrides):
                member_type = SPARSE
            overrides = {}

        if flag in _LINK_FLAGS:
            link_type = HARD_LINK if flag == _HARD_LINK_FLAG else SYMLINK
            yield name, link_type, offset, 0, _link_target(header, name, long_target)
        elif flag in _DEVICE_AND_PIPE_FLAGS:
            yield name, OTHER, offset, 0, None
        elif flag == _FOLDER or (size == 0 and name.endswith(b"/")):  # the oldest tars' folders
            continue
        else:
            if flag == _OLD_GNU_SPARSE:
                member_type = SPARSE
                offset += _skip_sparse_map(read, header, offset)
            padded_size = size + -size % BLOCK_SIZE
            data = None
            if size <= max_size:
                data = _read_exactly(read, padded_size, offset)[:size]
            elif seek:
                seek(min(offset + padded_size, 2**62))  # a damaged size must not overflow
            else:
                _skip(read, padded_size, offset)
            yield name, member_type, offset, size, data
            offset += padded_size
    _require_only_zeros(read, offset)


def is_header(block: bytes) -> bool:
    """Return whether a tar can start with this block."""
    if block != _END_MARK:
        try:
            _check_header(block, 0)
        except BadTar:
            return False
    return True


def has_tar_magic(block: bytes) -> bool:
    """Return whether a block has the mark of a POSIX or GNU header, even if it is damaged."""
    return block[_MAGIC].startswith(b"ustar")


def symlink_target(name: bytes, target: bytes) -> bytes:
    """Return the member that a symbolic link points to. It is stored relative to the link."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target))


def _link_target(header: bytes, name: bytes, long_target: bytes | None) -> bytes:
    target = long_target or header[_LINK_TARGET].partition(b"\0")[0]
    if header[_TYPE_FLAG] == _HARD_LINK_FLAG:
        return posixpath.normpath(target)
    return symlink_target(name, target)


def _check_header(header: bytes, offset: int) -> int:
    """Check the header that lies at `offset`, and return the size that it gives."""
    if len(header) < BLOCK_SIZE:
        raise BadTar(f"is cut short at byte {offset + len(header):,}")
    try:
        # The checksum is the sum of the header's bytes, with blanks in its own place. The low half
        # of Adler-32 is 1 plus the sum of the bytes as they are, and is far quicker than sum().
        checksum_field = header[_CHECKSUM]
        checksum = int(checksum_field.partition(b"\0")[0], 8)
        expected_sum = checksum - _BLANK_CHECKSUM_SUM + sum(checksum_field)
        sum_is_right = (1 + expected_sum) % _ADLER_MODULUS == adler32(header) & 0xFFFF
        if not sum_is_right and checksum != _signed_checksum(header):
            raise ValueError
        size_field = header[_SIZE]
        if size_field[0] == _BINARY_SIZE_MARK:
            return int.from_bytes(size_field[1:], "big")
        size = int(size_field.partition(b"\0")[0].strip() or b"0", 8)
        if size < 0:
            raise ValueError
        return size
    except ValueError:
        if offset == 0:
            raise BadTar("is not a tar") from None
        raise _damaged_header(offset) from None


def _signed_checksum(header: bytes) -> int:
    """Return the checksum as some old programs compute it, from signed bytes."""
    blanked = header[: _CHECKSUM.start] + _BLANK_CHECKSUM + header[_CHECKSUM.stop :]
    return sum(memoryview(blanked).cast("b"))


def _damaged_header(offset: int) -> BadTar:
    return BadTar(f"has a damaged header at byte {offset:,}")


def _read_extended_header(
    read: _Read, flag: int, size: int, offset: int, overrides: dict[bytes, bytes]
) -> int:
    """Read an extended header's data, at `offset`, into `overrides`. Return the bytes read."""
    if size > MAX_EXTENDED_HEADER_SIZE:
        raise _damaged_header(offset - BLOCK_SIZE)
    data = _read_exactly(read, size + -size % BLOCK_SIZE, offset)
    if flag == _GNU_LONG_NAME:
        overrides[b"path"] = data.partition(b"\0")[0]
    elif flag == _GNU_LONG_TARGET:
        overrides[b"linkpath"] = data.partition(b"\0")[0]
    elif flag != _PAX_GLOBAL:
        # Many tars have a PAX header for each member with only its time. That is not parsed.
        matters = b"path=" in data or b"size=" in data or b"sparse" in data
        if matters:
            overrides |= _parse_pax_records(data[:size], offset - BLOCK_SIZE)
    return len(data)


def _parse_pax_records(data: bytes, header_offset: int) -> dict[bytes, bytes]:
    """Parse a PAX header: lines of `<length> <key>=<value>`, whose length counts the whole line."""
    values = {}
    start = 0
    while start < len(data) and data[start] != 0:
        digits = data[start : start + 20].partition(b" ")[0]
        end = start + int(digits) if digits.isdigit() else start
        key, equals, rest = data[start + len(digits) + 1 : end].partition(b"=")
        value = rest[:-1]
        is_whole_line = equals and rest.endswith(b"\n")
        if not is_whole_line or (key == b"size" and not value.isdigit()):
            raise _damaged_header(header_offset)
        values[key] = value
        start = end
    return values


def _skip_sparse_map(read: _Read, header: bytes, offset: int) -> int:
    """Pass over the blocks in which an old GNU sparse file's map goes on. Return the bytes read."""
    skipped = 0
    continues = header[_HEADER_CONTINUES]
    while continues:
        continues = _read_exactly(read, BLOCK_SIZE, offset + skipped)[_MAP_BLOCK_CONTINUES]
        skipped += BLOCK_SIZE
    return skipped


def _skip(read: _Read, size: int, offset: int) -> None:
    for done in range(0, size, PIECE_SIZE):
        _read_exactly(read, min(PIECE_SIZE, size - done), offset + done)


def _read_exactly(read: _Read, size: int, offset: int) -> bytes:
    data = read(size)
    if len(data) < size:
        raise BadTar(f"is cut short at byte {offset + len(data):,}")
    return data


def _require_only_zeros(read: _Read, end_mark_offset: int) -> None:
    """Read the rest of the file, in which other programs would overlook any further members."""
    while piece := read(PIECE_SIZE):
        if piece.count(0) < len(piece):
            raise BadTar(
                f"goes on after an end mark at byte {end_mark_offset:,}, so a header was wiped or "
                "tars were joined with cat"
            )
