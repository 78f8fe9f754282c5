"""Lists the members of a tar archive, which may be compressed.

Of a plain tar only the headers are read, and its members are later read in place. A compressed tar
can be read only from start to end, so the scan copies its members to the spool (see `Scratch`).
So it does with a *sparse* member, whose runs of zeros the tar leaves out.
"""

from __future__ import annotations

import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from xxhash import xxh3_64_intdigest

from packer.base.progress import advance
from packer.base.text import encode_path
from packer.sources.archive.entries import IN_PLACE, SPOOLED, Entry, ExpansionLimit, Link, Member
from packer.sources.scratch import Scratch
from packer.sources.tars import parse

_NOT_A_FILE = "not a regular file"


@dataclass(frozen=True)
class TarballScan:
    """One scan of a tar archive."""

    file: IO[bytes]  # it gives the decompressed bytes
    is_compressed: bool
    version: tuple[int, ...]  # numbers that change whenever the archive does
    max_file_size: int  # larger members are listed, but not copied
    scratch: Scratch
    limit: ExpansionLimit

    def entries(self) -> list[Entry]:
        if self.is_compressed:
            members = parse.read_members(self._read_within_limit, self.max_file_size)
        else:
            members = parse.read_members(self.file.read, 0, self.file.seek)
        entries: list[Entry] = []
        for name, member_type, offset, size, data in members:
            if member_type == parse.FILE:
                to_spool = data if self.is_compressed else None
                entries.append((name, self._member(size, offset, to_spool)))
            elif member_type in parse.LINKS:
                entries.append((name, Link(data or b"", member_type == parse.HARD_LINK)))
            elif member_type == parse.SPARSE:
                return list(self._start_over_with_tarfile())
            else:
                entries.append((name, _NOT_A_FILE))
            advance(1)
        return entries

    def with_inner_tars_opened(self, entries: list[Entry]) -> list[Entry]:
        """Replace each plain tar in a plain tar by its files, as if it were a folder of that name.

        ImageNet's training set comes so, with a tar for each class.
        """
        opened: list[Entry] = []
        for name, member in entries:
            if name.endswith(b".tar") and isinstance(member, Member) and not self.is_compressed:
                opened += self._inner_entries(name, member)
            else:
                opened.append((name, member))
        return opened

    def _inner_entries(self, tar_name: bytes, tar: Member) -> Iterator[Entry]:
        def read(size: int) -> bytes:
            return self.file.read(max(0, min(size, tar.offset + tar.size - self.file.tell())))

        def seek(offset: int) -> int:
            return self.file.seek(tar.offset + offset)

        seek(0)
        for name, member_type, offset, size, _ in parse.read_members(read, 0, seek):
            is_file = member_type == parse.FILE
            member = self._member(size, tar.offset + offset, None) if is_file else _NOT_A_FILE
            advance(1)
            yield tar_name + b"/" + name, member

    def _read_within_limit(self, size: int) -> bytes:
        if size > parse.PIECE_SIZE:  # count it before it takes the memory
            self.limit.add_bytes(size)
            return self.file.read(size)
        data = self.file.read(size)
        self.limit.add_bytes(len(data))
        return data

    def _member(self, size: int, offset: int, to_spool: bytes | None) -> Member:
        if to_spool is not None:
            stamp = xxh3_64_intdigest(to_spool) >> 1  # it must fit an int64
            return Member(size, stamp, SPOOLED, self.scratch.append(to_spool))
        # A member's own time proves nothing, so every member of a changed archive is compared anew.
        return Member(size, hash((self.version, offset)), IN_PLACE, offset)

    def _start_over_with_tarfile(self) -> Iterator[Entry]:
        """List the tar with `tarfile`. It is several times slower, but can expand sparse files."""
        self.file.seek(0)
        self.limit.start_over()
        with tarfile.TarFile(fileobj=self.file, tarinfo=_BoundedInfo, encoding="utf-8") as archive:
            for info in _checked_infos(archive, self.file):
                self.limit.add_member(info.size)
                if not info.isdir():
                    yield self._entry(archive, info)
        while piece := self.file.read(parse.PIECE_SIZE):  # a compressed stream ends with a checksum
            self.limit.add_member(len(piece))
            if piece.strip(b"\0"):
                raise ValueError("data follows its last intact header")

    def _entry(self, archive: tarfile.TarFile, info: tarfile.TarInfo) -> Entry:
        name = encode_path(info.name)
        if info.issym():
            return name, Link(parse.symlink_target(name, encode_path(info.linkname)))
        if info.islnk():
            return name, Link(posixpath.normpath(encode_path(info.linkname)), is_hard=True)
        if not info.isfile():
            return name, _NOT_A_FILE
        to_spool = None
        if (self.is_compressed or info.issparse()) and info.size <= self.max_file_size:
            to_spool = archive.extractfile(info).read()  # type: ignore[union-attr]
        return name, self._member(info.size, info.offset_data, to_spool)


def _checked_infos(archive: tarfile.TarFile, file: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """Yield each member's header, and raise unless the tar then ends properly.

    Private API of Python: `TarFile.members` would keep every header in memory. `tarfile` ends
    quietly at a header that is cut short or damaged, which only `TarFile.offset` shows.
    """
    while info := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        yield info
    if file.tell() != archive.offset + tarfile.BLOCKSIZE:
        raise ValueError("it ends early")


class _BoundedInfo(tarfile.TarInfo):
    """A `TarInfo` that refuses impossible sizes.

    Private API of Python: `tarfile` would read an extended header of any size into memory, and
    `_proc_member` is the only hook that comes before that.
    """

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        is_extended = self.type in parse.EXTENDED_HEADER_FLAGS
        if self.size < 0 or (is_extended and self.size > parse.MAX_EXTENDED_HEADER_SIZE):
            raise tarfile.ReadError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]
