"""`Archive`, the source that opens a zip or tar archive, tells its format and reads its members."""

from __future__ import annotations

import lzma
import os
import re
import struct
import tarfile
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

from packer.base.errors import PackerError, Unreadable
from packer.base.pool import Pool, shared_with_workers
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import decode_path, printable
from packer.layout.listing import Listing
from packer.options import Options
from packer.sources.archive import zips
from packer.sources.archive.entries import IN_PLACE, SPOOLED, Entry, ExpansionLimit, Member
from packer.sources.archive.listing import list_files
from packer.sources.archive.tarballs import TarballScan
from packer.sources.scratch import Scratch
from packer.sources.tars import parse
from packer.sources.tars.compression import decompressed
from packer.storage.local.files import read_at

_SUFFIX = re.compile(r"(\.tar)?(\.(zip|tgz|tbz2?|txz|gz|bz2|xz))?\Z", re.IGNORECASE)

# What the libraries raise for bytes that they cannot make sense of.
_DAMAGE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,  # an unknown compression method
    OSError,  # from gzip and bzip2, without an `errno`
    ValueError,
)


class Archive:
    """The `Source` for one zip or tar archive. `stack` closes the file, which workers inherit."""

    def __init__(self, path: str, options: Options, scratch: Scratch, stack: ExitStack) -> None:
        self._shown = printable(path)
        self._options = options
        self._scratch = scratch
        self.identity = decode_path(os.fsencode(os.path.abspath(path)))
        self.name = _SUFFIX.sub("", os.path.basename(path), count=1) or "archive"
        try:
            self._file = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise_if_shortage(error, f"read {self._shown}")
            raise PackerError(f"Cannot read {self._shown}: {error.strerror}.") from None
        stack.callback(os.close, self._file)
        stack.enter_context(shared_with_workers(self._file))
        status = os.fstat(self._file)
        self._size = status.st_size
        self._mtime = status.st_mtime_ns
        self._ctime = status.st_ctime_ns
        self.zipped = False  # whether it is a zip file; `members` finds that out

    def scan(self, pool: Pool) -> Listing:
        return self.listing(self.members(pool))

    def members(self, pool: Pool) -> list[Entry]:
        """Return the archive's entries in their stored order. This is the first half of a scan."""
        return pool.run_here(lambda _: self._read_entries(), None)

    def listing(self, members: list[Entry]) -> Listing:
        """Return the files that these entries stand for. This is the second half of a scan."""
        listing = list_files(members, self._shown, self._scratch)
        if self.zipped and (garbled := zips.not_utf8(listing.paths)):
            warning = (
                f"{self._shown} has names that are not UTF-8, such as {printable(min(garbled))}. "
                "They are kept as bytes. To read them as text, give --encoding, such as shift_jis, "
                "gbk or cp437."
            )
            return replace(listing, warnings=(*listing.warnings, warning))
        return listing

    def content(self, member: Member) -> bytes:
        """Return the bytes of a tar's member, before the scan has ended and `read` can."""
        if member.storage == SPOOLED:
            return self._scratch.fetch(member.offset, member.size)
        return read_at(self._file, member.offset, min(member.size, self._options.max_file_size))

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        location = self._scratch.location_of(path)
        storage, offset, _, _ = location
        if storage == SPOOLED:
            return self._scratch.fetch(offset, size), stamp
        try:
            if storage == IN_PLACE:
                data = read_at(self._file, offset, size)
            else:
                data = zips.unzip(self._file, path, size, location)
        except (*_DAMAGE_ERRORS, struct.error) as error:
            raise_if_shortage(error)
            self._require_unchanged()
            raise Unreadable(f"cannot be unpacked from the archive ({error})") from None
        self._require_unchanged()
        if len(data) != size:
            raise Unreadable("cut short in the archive")
        return data, stamp

    def _require_unchanged(self) -> None:
        # Not the change time: it also moves when a new archive takes this one's name, which does
        # no harm to the file that we have open.
        status = os.fstat(self._file)
        if status.st_size != self._size or status.st_mtime_ns != self._mtime:
            raise PackerError(f"{self._shown} changed during the build. Run it again.")

    def _read_entries(self) -> list[Entry]:
        """Read the entries, and explain any damage."""
        with open(self._file, "rb", closefd=False) as file:
            start = read_at(self._file, 0, parse.BLOCK_SIZE)
            file.seek(0)
            try:
                return self._entries_by_format(file, start)
            except parse.BadTar as error:
                raise PackerError(f"{self._shown} is damaged: it {error}. Get it again.") from None
            except (*_DAMAGE_ERRORS, RecursionError) as error:
                raise_if_shortage(error, f"read {self._shown}")
                if isinstance(error, OSError) and error.errno:  # the disk's fault
                    raise
                raise PackerError(
                    f"{self._shown} is damaged, or not an archive ({error}). Get it again."
                ) from None

    def _entries_by_format(self, file: IO[bytes], start: bytes) -> list[Entry]:
        """Tell the format from the file's first bytes, and list it accordingly."""
        limit = ExpansionLimit(self._shown, self._size, self._options.max_expansion)
        self.zipped = start.startswith(zips.MAGIC)
        if self.zipped:
            return list(zips.list_zip(file, self._size, self._shown, limit, self._options.encoding))
        stream = decompressed(file, start)
        # The oldest tars have no magic bytes.
        if not (stream or parse.has_tar_magic(start) or self._shown.endswith(".tar")):
            raise PackerError(
                f"The source {self._shown} is not a folder, nor a zip or tar archive (plain, "
                "gzip, bzip2 or xz). Give the folder of files."
            )
        scan = TarballScan(
            file=stream or file,
            is_compressed=stream is not None,
            version=(self._size, self._mtime, self._ctime),
            max_file_size=self._options.max_file_size,
            scratch=self._scratch,
            limit=limit,
        )
        entries = scan.entries()
        # Without a pattern for their labels, inner tars are samples themselves.
        return scan.with_inner_tars_opened(entries) if self._options.label_pattern else entries
