"""A folder of files as a source. Symbolic links are followed."""

from __future__ import annotations

import errno
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from packer.base.errors import PackerError, Unreadable
from packer.base.limits import MAX_FILE_SIZE
from packer.base.pool import Pool
from packer.base.problems import Outcome
from packer.base.progress import advance
from packer.base.text import decode_path, printable
from packer.layout.listing import Listing, ListingBuilder
from packer.sources import is_litter
from packer.storage import HIDDEN

_SECOND = 10**9
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_FILES_PER_TASK = 20_000


_Ancestors = tuple[tuple[int, int], ...]


class _Pending(NamedTuple):
    prefix: bytes
    ancestors: _Ancestors | None = None  # never from another task: device numbers differ by node


class _Walk(NamedTuple):
    listing: ListingBuilder
    rest: list[bytes]
    newest: int


def _stamp(status: os.stat_result) -> int:
    # The change time also moves when a tool restores the mtime, or a permission changes.
    # The inode tells apart like files that were written together, and then swapped folders.
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)) or 1


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = printable(path)
        self._root = os.fsencode(os.path.abspath(path)) + b"/"
        self.identity = decode_path(self._root[:-1])
        self.name = os.path.basename(os.path.abspath(path))
        if not os.path.isdir(path):
            problem = "is not a folder" if os.path.exists(path) else "does not exist"
            raise PackerError(f"The source {self._name} {problem}. Give the folder of files.")

    def scan(self, pool: Pool) -> Listing:
        listing, rest, newest = pool.run_here(self._walk, ([b""], 1))
        if at_top := [problem for problem in listing.problems if not problem.path]:
            reason = at_top[0].reason or "it is a pack"
            raise PackerError(f"Cannot pack {self._name}: {reason}. Check the source's path.")
        budget = 500  # a small source is done before any process has to start
        while rest:
            count = 1 if budget < _FILES_PER_TASK else min(len(rest), 8 * pool.workers)
            walks = pool.map(self._walk, [(rest[i::count], budget) for i in range(count)])
            rest, budget = [], _FILES_PER_TASK
            for walk in walks:
                listing.extend(walk.listing)
                rest += walk.rest
                newest = max(newest, walk.newest)
        # An edit within the clock tick of the last one keeps the stamp, so read only after it.
        tick = _FINE_TICK if newest % _SECOND else _COARSE_TICK
        time.sleep(min(tick, max(0, newest + tick - time.time_ns())) / _SECOND)
        return listing.finish()

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        try:
            # O_NONBLOCK, or a pipe that took the file's place would block forever.
            file = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                data, status = _read(file, size), os.fstat(file)
                if _stamp(status) != stamp and _settled(status):  # edited since the scan
                    stamp, size = _stamp(status), status.st_size
                    os.lseek(file, 0, os.SEEK_SET)
                    data, status = _read(file, size), os.fstat(file)
            finally:
                os.close(file)
        except OSError as error:
            raise Unreadable(_reason(error)) from None
        if _stamp(status) != stamp or len(data) != size:
            raise Unreadable("changed while it was being read; the next build takes it")
        return data, stamp

    def stamp(self, path: bytes) -> int:
        """The stamp that a file or folder has now, or 0 if it cannot be opened."""
        try:
            file = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return 0
        try:
            return _stamp(os.fstat(file))
        finally:
            os.close(file)

    def _above(self, prefix: bytes, known: dict[bytes | None, _Ancestors]) -> _Ancestors:
        """The folders around one. A link to any would bring in all of its neighbours."""
        parent = prefix[: prefix.rfind(b"/", 0, -1) + 1] if prefix else None
        if parent not in known:
            if parent is None:
                above: _Ancestors = ()
                statuses = map(os.stat, Path(os.fsdecode(self._root)).resolve().parents)
            else:
                ends = [0, *(at + 1 for at, byte in enumerate(parent) if byte == ord("/"))]
                above = self._above(b"", known)
                statuses = map(os.stat, (self._root + parent[:end] for end in ends))
            known[parent] = (*above, *((status.st_dev, status.st_ino) for status in statuses))
        return known[parent]

    def _walk(self, task: tuple[list[bytes], int]) -> _Walk:
        """List folders until the budget of entries is spent, and hand back the others."""
        pending, budget = [_Pending(prefix) for prefix in task[0]], task[1]
        listing, newest, known = ListingBuilder(), 1, dict[bytes | None, _Ancestors]()
        while pending and budget > 0:
            (prefix, above), found, inner = pending.pop(), ListingBuilder(), list[_Pending]()
            try:
                above = self._above(prefix, known) if above is None else above
                newest = max(newest, self._list(prefix, above, found, inner))
            except OSError as error:
                listing.leave_out(prefix[:-1], Outcome.UNREADABLE, _reason(error))
                continue
            listing.extend(found)
            pending += inner
            budget -= len(found.paths) + 1
        return _Walk(listing, [folder.prefix for folder in pending], newest)

    def _list(
        self, prefix: bytes, above: _Ancestors, found: ListingBuilder, inner: list[_Pending]
    ) -> int:
        newest = 1
        handle = os.open(self._root + prefix, os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(handle)
            if (identity := (status.st_dev, status.st_ino)) in above:
                found.leave_out(prefix[:-1], Outcome.BAD, "a link to a folder that contains it")
                return newest
            names = os.listdir(self._root + prefix)
            if not names:
                found.empty_folders.append(prefix)
            if HIDDEN.encode() in names:
                found.leave_out(prefix, Outcome.IGNORED)
                return newest
            for start in range(0, len(names), 8192):
                for name in (some := names[start : start + 8192]):
                    path = prefix + name
                    if is_litter(name):
                        found.leave_out(
                            path + b"/" * os.path.isdir(self._root + path), Outcome.IGNORED
                        )
                        continue
                    try:
                        status = os.stat(name, dir_fd=handle)
                    except OSError as error:
                        if error.errno != errno.ENOENT or os.path.islink(self._root + path):
                            found.leave_out(path, Outcome.UNREADABLE, _reason(error))
                        continue
                    if stat.S_ISREG(status.st_mode):
                        found.add(path, status.st_size, _stamp(status))
                        if status.st_ctime_ns > newest:
                            newest = status.st_ctime_ns
                    elif stat.S_ISDIR(status.st_mode):
                        inner.append(_Pending(path + b"/", (*above, identity)))
                        if prefix.count(b"/") < 2:
                            found.folders.append(path)
                    else:
                        found.leave_out(path, Outcome.BAD, "not a regular file")
                advance(len(some))
        finally:
            os.close(handle)
        return newest


def _read(file: int, size: int) -> bytes:
    data = os.read(file, size)
    while len(data) < size and (more := os.read(file, size - len(data))):
        data += more
    return data


def _settled(status: os.stat_result) -> bool:
    quiet = time.time_ns() - status.st_ctime_ns > _COARSE_TICK
    return quiet and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_SIZE


def _reason(error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return "unreadable: it is gone, or a link to nothing"
    return f"unreadable: {error.strerror}"
