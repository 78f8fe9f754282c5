"""A zip or tar archive as a source. No member's name ever becomes a name on disk."""

from __future__ import annotations

import io
import lzma
import os
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from xxhash import xxh3_64_intdigest

from packer.base import limits
from packer.base.errors import PackerError, Unreadable
from packer.base.pool import Pool
from packer.base.problems import Outcome
from packer.base.progress import advance
from packer.base.text import common_prefix, count, decode_path, encode_path, printable
from packer.base.units import show_size
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.splits import is_split
from packer.options import Options
from packer.sources import is_litter
from packer.sources.scratch import Scratch, read_at
from packer.sources.tars import walk

_SUFFIX = re.compile(r"(\.tar)?(\.(zip|tgz|tbz2?|txz|gz|bz2|xz))?\Z", re.IGNORECASE)
_IN_PLACE, SPOOLED, _ZIPPED = range(3)  # a zip member's compression method is added to the last
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, ValueError)
_LINK_HOPS, _LARGEST_HEADER = 16, 1 << 20


class Member(NamedTuple):
    size: int
    stamp: int
    storage: int
    offset: int
    packed: int = 0  # the size and the checksum in a zip file
    crc: int = 0


class Link(NamedTuple):
    target: bytes


Entry = tuple[bytes, Member | Link | str]  # a name, with the reason if it is of no use


class _Header(tarfile.TarInfo):
    """`tarfile` would read an extended header of any size into memory."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.size < 0 or (self.type in b"xgXLK" and self.size > _LARGEST_HEADER):
            raise tarfile.ReadError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


class Archive:
    """Zip files and plain tars are read in place. A compressed tar passes through the spool."""

    def __init__(self, path: str, options: Options, scratch: Scratch, stack: ExitStack) -> None:
        self._shown, self._options, self._scratch = printable(path), options, scratch
        self.identity = decode_path(os.fsencode(os.path.abspath(path)))
        self.name = _SUFFIX.sub("", os.path.basename(path), count=1) or "archive"
        try:
            self._file = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise PackerError(f"Cannot read {self._shown}: {error.strerror}.") from None
        stack.callback(os.close, self._file)
        self._version, self.zipped = self._state(), False

    def scan(self, pool: Pool) -> Listing:
        return self.listing(self.members(pool))

    def members(self, pool: Pool) -> list[Entry]:
        return pool.run_here(self._members, None)

    def content(self, member: Member) -> bytes:
        """The bytes of a tar's member, before the scan has ended."""
        if member.storage == SPOOLED:
            return self._scratch.fetch(member.offset, member.size)
        return read_at(self._file, member.offset, min(member.size, self._options.max_file_size))

    def listing(self, members: list[Entry]) -> Listing:
        listing = ListingBuilder()
        found: dict[bytes, Member | Link | str] = {}
        repeated, ignored = [], set()
        for name, member in members:
            parts = [part for part in name.split(b"/") if part not in (b"", b".")]
            path = b"/".join(parts)
            if name.startswith(b"/") or b".." in parts or b"\0" in name or not parts:
                listing.leave_out(name, Outcome.BAD, "its path leads outside the archive")
            elif litter := [i for i, part in enumerate(parts) if is_litter(part)]:
                ignored.add(b"/".join(parts[: litter[0] + 1]) + b"/" * (litter[0] + 1 < len(parts)))
            else:
                repeated += [path] * (path in found)
                found[path] = member
        if repeated:
            listing.warnings.append(
                f"{self._shown} repeats {count(len(repeated), 'path')}, such as "
                f"{printable(repeated[0])}. The last copy counts, as in extraction."
            )
        wrapper = _wrapper(list(found))
        listing.ignore(path.removeprefix(wrapper) for path in ignored)
        places = []
        for path, member in found.items():
            for _ in range(_LINK_HOPS):
                if isinstance(member, Link):
                    member = found.get(member.target, "a link to no file of the archive")
            if isinstance(member, Member):
                listing.add(path[len(wrapper) :], member.size, member.stamp or 1)
                places.append(member[2:])
            else:
                reason = member if isinstance(member, str) else "a loop of links"
                listing.leave_out(path[len(wrapper) :], Outcome.BAD, reason)
        if places:
            self._scratch.remember(listing.paths, *zip(*places))
        return listing.finish(wrapper=wrapper)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        storage, offset, packed, crc = self._scratch.recall(path)
        if storage == SPOOLED:
            return self._scratch.fetch(offset, size), stamp
        try:
            if storage == _IN_PLACE:
                data = read_at(self._file, offset, size)
            else:
                data = self._unzip(path, storage - _ZIPPED, offset, packed, size, crc)
        except (*_DAMAGE, OSError, NotImplementedError, struct.error) as error:
            self._require_unchanged()
            raise Unreadable(f"cannot be unpacked from the archive ({error})") from None
        self._require_unchanged()
        if len(data) != size:
            raise Unreadable("cut short in the archive")
        return data, stamp

    def _state(self) -> tuple[int, ...]:
        status = os.fstat(self._file)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _require_unchanged(self) -> None:
        # The change time also moves when a new archive replaces this one, which harms nothing.
        if self._state()[:2] != self._version[:2]:
            raise PackerError(f"{self._shown} changed during the build. Run it again.")

    def _members(self, _: None) -> list[Entry]:
        self._total = 0
        with open(self._file, "rb", closefd=False) as file:
            start = read_at(self._file, 0, 512)
            file.seek(0)
            self.zipped = is_zip = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
            stream = None if is_zip else decompressed(file, start)
            if not (is_zip or stream or start[257:262] == b"ustar" or self._shown.endswith(".tar")):
                raise PackerError(
                    f"The source {self._shown} is not a folder, nor a zip or tar archive (plain, "
                    "gzip, bzip2 or xz). Give the folder of files."
                )
            try:
                return list(self._zip(file) if is_zip else self._tar(stream or file, bool(stream)))
            except walk.BadTar as error:
                raise PackerError(f"{self._shown} is damaged: it {error}. Get it again.") from None
            except (*_DAMAGE, OSError, NotImplementedError, RecursionError) as error:
                if isinstance(error, OSError) and error.errno:
                    raise
                raise PackerError(
                    f"{self._shown} is damaged, or not an archive ({error}). Get it again."
                ) from None

    def _zip(self, file: IO[bytes]) -> Iterator[Entry]:
        with zipfile.ZipFile(file) as archive:
            for info in archive.infolist():
                name = info.filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
                if info.create_system != 3 or b"/" not in name:  # written on Windows
                    name = name.replace(b"\\", b"/")
                self._count(info.file_size)
                if info.flag_bits & 1:
                    raise PackerError(f"{self._shown} has a password. Extract it, and pack that.")
                if info.header_offset < 0 or info.compress_size > self._version[0]:
                    raise ValueError("a member lies outside it")
                if stat.S_ISLNK(info.external_attr >> 16) and info.file_size < 4096:
                    yield name, _symlink(name, archive.read(info))
                elif not name.endswith(b"/"):
                    stamp = hash((info.CRC, info.file_size, info.date_time))
                    where = info.header_offset, info.compress_size, info.CRC
                    yield name, Member(info.file_size, stamp, _ZIPPED + info.compress_type, *where)

    def _unzip(self, path: bytes, method: int, at: int, packed: int, size: int, crc: int) -> bytes:
        """Without `ZipFile`, which would read the whole directory again in every worker."""
        name_size, extra_size = struct.unpack("<26xHH", read_at(self._file, at, 30))
        stored = io.BytesIO(read_at(self._file, at + 30 + name_size + extra_size, packed))
        info = zipfile.ZipInfo(printable(path))
        info.compress_type, info.compress_size, info.file_size, info.CRC = method, packed, size, crc
        return zipfile.ZipExtFile(stored, "r", info).read(size)

    def _tar(self, file: IO[bytes], spool: bool) -> list[Entry]:
        def counted(size: int) -> bytes:
            if size > _LARGEST_HEADER:  # before it takes the memory
                self._expand(size)
                return file.read(size)
            self._expand(len(data := file.read(size)))
            return data

        found, limit = list[Entry](), self._options.max_file_size
        members = walk.walk(counted, limit) if spool else walk.walk(file.read, 0, file.seek)
        for name, kind, offset, size, data in members:
            if kind == walk.SPARSE:
                file.seek(0)
                self._total = 0
                return list(self._sparse_tar(file, spool))
            if kind == walk.LINK:
                found.append((name, Link(data or b"")))
            elif kind == walk.OTHER:
                found.append((name, "not a regular file"))
            else:
                found.append((name, self._member(size, offset, data if spool else None)))
            advance(1)
        return found

    def _member(self, size: int, offset: int, data: bytes | None) -> Member:
        if data is not None:
            return Member(size, xxh3_64_intdigest(data) >> 1, SPOOLED, self._scratch.append(data))
        # Equal times prove nothing here, so a changed archive is compared anew.
        return Member(size, hash((self._version, offset)), _IN_PLACE, offset)

    def _sparse_tar(self, file: IO[bytes], spool: bool) -> Iterator[Entry]:
        """`tarfile` is several times slower, but it can fill in the holes."""
        with tarfile.TarFile(fileobj=file, tarinfo=_Header, encoding="utf-8") as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                name = encode_path(info.name)
                self._count(info.size)
                if info.issym():
                    yield name, _symlink(name, encode_path(info.linkname))
                elif info.islnk():
                    yield name, Link(posixpath.normpath(encode_path(info.linkname)))
                elif not info.isfile():
                    yield from () if info.isdir() else [(name, "not a regular file")]
                elif (spool or info.issparse()) and info.size <= self._options.max_file_size:
                    data = archive.extractfile(info).read()  # type: ignore[union-attr]
                    yield name, self._member(info.size, info.offset_data, data)
                else:
                    yield name, self._member(info.size, info.offset_data, None)
            # `tarfile` ends quietly at a header that is cut short or damaged.
            if file.tell() != archive.offset + tarfile.BLOCKSIZE:
                raise ValueError("it ends early")
        while piece := file.read(1 << 20):  # a compressed stream's checksum is at its end
            self._count(len(piece))
            if piece.strip(b"\0"):
                raise ValueError("data follows its last sound header")

    def _count(self, size: int) -> None:
        advance(1)
        self._expand(size + tarfile.BLOCKSIZE)

    def _expand(self, size: int) -> None:
        self._total += size
        ratio, own = self._options.max_expansion, self._version[0]
        if self._total > max(limits.FREE_EXPANSION, ratio * own):
            raise PackerError(
                f"{self._shown} has {show_size(own)} but holds {show_size(self._total)} or more, "
                f"over {ratio} times as much. If that is right, raise --max-expansion."
            )


def decompressed(file: IO[bytes], start: bytes) -> IO[bytes] | None:
    import bz2
    import gzip

    for magic, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ\0", lzma)):
        if start.startswith(magic) and start[257:262] != b"ustar":
            stream: IO[bytes] = module.open(file)
            return stream
    return None


def _symlink(name: bytes, target: bytes) -> Link:
    return Link(posixpath.normpath(posixpath.join(posixpath.dirname(name), target)))


def _wrapper(paths: list[bytes]) -> bytes:
    """The folders that hold everything, down to but without one that names a split."""
    wrapper = b""
    for part in common_prefix(paths).split(b"/")[:-1]:
        if is_split(decode_path(part)):
            break
        wrapper += part + b"/"
    return wrapper
