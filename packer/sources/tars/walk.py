"""Read a tar's members in one pass. Unlike `tarfile`, it never takes damage for the end."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from zlib import adler32

FILE, SPARSE, LINK, OTHER = range(4)

# The name, one of the kinds above, the offset and the size of the data, and the data itself,
# unless it is over the limit. A link's data is the name of its target.
Member = tuple[bytes, int, int, int, bytes | None]

_BLOCK, _PIECE, _LARGEST_HEADER = 512, 1 << 20, 1 << 20
_END = bytes(_BLOCK)


class BadTar(Exception):
    """The cause alone. Callers add the name."""


def walk(
    read: Callable[[int], bytes], limit: int, seek: Callable[[int], object] | None = None
) -> Iterator[Member]:
    """`read` gives fewer bytes than asked for only at the end. `seek` passes over large members."""
    at, extended = 0, dict[bytes, bytes]()
    while (header := read(_BLOCK)) != _END:
        size, flag = _size(header, at), header[156:157]
        start, at = at, at + _BLOCK
        if flag in b"xXgLK":
            if size > _LARGEST_HEADER:
                raise BadTar(f"has a damaged header at byte {start:,}")
            data = _exactly(read, size + -size % _BLOCK, at)
            at += len(data)
            if flag in b"LK":
                extended[b"path" if flag == b"L" else b"linkpath"] = data.partition(b"\0")[0]
            elif flag != b"g" and (b"path=" in data or b"size=" in data or b"sparse" in data):
                extended |= _records(data[:size], start)
            continue

        name, kind = header[:100].partition(b"\0")[0], FILE if flag in b"0\x007" else OTHER
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
        given, extended = extended, {} if extended else extended
        if given:
            name = given.get(b"GNU.sparse.name") or given.get(b"path") or name
            size = int(given.get(b"size", size))
            if any(key.startswith(b"GNU.sparse.") for key in given):
                kind = SPARSE
        if flag in b"12":
            target = given.get(b"linkpath") or header[157:257].partition(b"\0")[0]
            if flag == b"2":
                target = posixpath.join(posixpath.dirname(name), target)
            yield name, LINK, at, 0, posixpath.normpath(target)
        elif flag in b"346":
            yield name, OTHER, at, 0, None
        elif flag != b"5" and (size or not name.endswith(b"/")):
            if flag == b"S":
                kind, more = SPARSE, header[482]
                while more:
                    more = _exactly(read, _BLOCK, at)[504]
                    at += _BLOCK
            padded, content = size + -size % _BLOCK, None
            if size <= limit:
                content = _exactly(read, padded, at)[:size]
            elif seek:
                seek(min(at + padded, 2**62))
            else:
                for done in range(0, padded, _PIECE):
                    _exactly(read, min(_PIECE, padded - done), at + done)
            yield name, kind, at, size, content
            at += padded
    while piece := read(_PIECE):
        if piece.count(0) < len(piece):
            raise BadTar(
                f"goes on after an end mark at byte {at:,}, so a header was wiped or tars were "
                "joined with cat"
            )


def is_header(block: bytes) -> bool:
    try:
        return block == _END or _size(block, 0) >= 0
    except BadTar:
        return False


def _size(header: bytes, at: int) -> int:
    """Check a header, and return the size that it gives."""
    if len(header) < _BLOCK:
        raise BadTar(f"is cut short at byte {at + len(header):,}")
    try:
        stated = int(header[148:156].partition(b"\0")[0], 8)
        # Adler-32's low half is 1 plus the sum of the bytes, and far quicker than sum().
        if (stated + sum(header[148:156]) - 255) % 65521 != adler32(header) & 0xFFFF:
            signed = memoryview(header[:148] + b" " * 8 + header[156:]).cast("b")
            if stated != sum(signed):  # as some old programs add them
                raise ValueError
        if header[124] == 0x80:
            return int.from_bytes(header[125:136], "big")
        if (size := int(header[124:136].partition(b"\0")[0].strip() or b"0", 8)) < 0:
            raise ValueError
        return size
    except ValueError:
        raise BadTar(f"has a damaged header at byte {at:,}" if at else "is not a tar") from None


def _exactly(read: Callable[[int], bytes], size: int, at: int) -> bytes:
    data = read(size)
    if len(data) < size:
        raise BadTar(f"is cut short at byte {at + len(data):,}")
    return data


def _records(data: bytes, start: int) -> dict[bytes, bytes]:
    """A PAX header is lines of `<length> <key>=<value>`."""
    found, at = {}, 0
    while at < len(data) and data[at]:
        digits = data[at : at + 20].partition(b" ")[0]
        length = int(digits) if digits.isdigit() else 0
        key, equals, value = data[at + len(digits) + 1 : at + length].partition(b"=")
        if not (equals and value.endswith(b"\n")) or (key == b"size" and not value[:-1].isdigit()):
            raise BadTar(f"has a damaged header at byte {start:,}")
        found[key], at = value[:-1], at + length
    return found
