"""A local folder of files as a source. Symbolic links are followed.

A folder is named by its *prefix*: its path within the source, with a final `/`. The source itself
has the empty prefix. `Folder.read` and `_FolderScan._add_entries` run for each of millions of
files, so they make as few calls as they can.
"""

from __future__ import annotations

import errno
import math
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packer.base.errors import PackerError, Unreadable
from packer.base.limits import MAX_FILE_SIZE
from packer.base.pool import Pool
from packer.base.problems import Outcome
from packer.base.progress import advance
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import decode_path, printable
from packer.layout.listing import Listing, ListingBuilder
from packer.sources import is_hidden_or_system
from packer.storage import HIDDEN

# Times are in nanoseconds. A *tick* is the step in which a file system's clock advances. It is
# coarse where times are whole seconds.
_SECOND = 10**9
_FINE_TICK = _SECOND // 50
_COARSE_TICK = 2 * _SECOND

_FILES_BEFORE_WORKERS = 500  # a small source is done before any process has to start
_FILES_PER_TASK = 20_000
_TASKS_PER_WORKER = 8
_HEAD_START_SECONDS = 0.25  # about as long as importing NumPy and the rest of a build takes
_FILES_PER_PROGRESS_UPDATE = 8192

# Without O_NONBLOCK, opening a pipe that took a file's place would block forever.
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK

_FolderId = tuple[int, int]  # the device and the inode, which are the same through any link


class _ScanTask(NamedTuple):
    """Some folders to list, with all that lies in them."""

    prefixes: list[bytes]
    max_files: int  # after about so many, the task hands back the folders that it has not listed
    max_seconds: float = math.inf  # likewise


class _ScanResult(NamedTuple):
    """What one `_ScanTask` has listed, and what is left of it."""

    listing: ListingBuilder
    unlisted: list[bytes]  # prefixes
    last_change: int  # the latest change time of any listed file


class Folder:
    """The `Source` for a local folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._shown = printable(path)
        self._root = os.fsencode(os.path.abspath(path)) + b"/"
        self.identity = decode_path(self._root[:-1])
        self.name = os.path.basename(os.path.abspath(path))
        self._head_start: Callable[[], _ScanResult] | None = None
        if not os.path.isdir(path):
            problem = "is not a folder" if os.path.exists(path) else "does not exist"
            raise PackerError(f"The source {self._shown} {problem}. Give the folder of files.")

    def start_scan(self, pool: Pool, stack: ExitStack) -> None:
        """Have another process begin the next `scan`, while this one does something else."""
        task = _ScanTask([b""], sys.maxsize, _HEAD_START_SECONDS)
        self._head_start = stack.enter_context(pool.running(self._run_scan, task))

    def scan(self, pool: Pool) -> Listing:
        """List the files in rounds. Each shares out the folders that the last one left unlisted."""
        head_start, self._head_start = self._head_start, None
        top_only = _ScanTask([b""], max_files=1)
        first_result = head_start() if head_start else pool.run_here(self._run_scan, top_only)
        listing, unlisted, last_change = first_result
        if top_problems := [problem for problem in listing.problems if not problem.path]:
            reason = top_problems[0].reason or "it is a pack"
            raise PackerError(f"Cannot pack {self._shown}: {reason}. Check the source's path.")

        may_be_small = head_start is None
        while unlisted:
            if may_be_small:
                tasks = [_ScanTask(unlisted, _FILES_BEFORE_WORKERS)]
            else:
                count = min(len(unlisted), _TASKS_PER_WORKER * pool.workers)
                tasks = [_ScanTask(unlisted[i::count], _FILES_PER_TASK) for i in range(count)]
            unlisted, may_be_small = [], False
            for result in pool.map(self._run_scan, tasks):
                listing.extend(result.listing)
                unlisted += result.unlisted
                last_change = max(last_change, result.last_change)
        _wait_for_next_tick(last_change)
        return listing.finish()

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        """Return a file's bytes and their stamp, which is new if it was edited since the scan."""
        try:
            file = os.open(self._root + path, _OPEN_FLAGS)
            try:
                data = os.read(file, size)
                if len(data) < size:
                    data += _read_up_to(file, size - len(data))
                status = os.fstat(file)  # after the read, so that it shows an edit during it
                stamp_now = _stamp(status)
                if stamp_now != stamp and _can_read_edited(status):
                    stamp, size = stamp_now, status.st_size
                    os.lseek(file, 0, os.SEEK_SET)
                    data = _read_up_to(file, size)
                    stamp_now = _stamp(os.fstat(file))
            finally:
                os.close(file)
        except OSError as error:
            raise_if_shortage(error, f"read {printable(self._root + path)}")
            raise Unreadable(_reason(error)) from None
        if stamp_now != stamp or len(data) != size:
            raise Unreadable("changed while it was being read; the next build takes it")
        return data, stamp

    def stamp(self, path: bytes) -> int:
        """Return the stamp that a file or folder has now, or 0 if it cannot be opened."""
        try:
            file = os.open(self._root + path, _OPEN_FLAGS)
        except OSError as error:
            raise_if_shortage(error)
            return 0
        try:
            return _stamp(os.fstat(file))
        finally:
            os.close(file)

    def _run_scan(self, task: _ScanTask) -> _ScanResult:
        return _FolderScan(self._root).run(task)


@dataclass
class _FolderEntries:
    """What lies directly in one folder."""

    listing: ListingBuilder
    subfolders: list[bytes]  # prefixes
    ancestors: tuple[_FolderId, ...] = ()  # those of the subfolders
    last_change: int = 0


class _FolderScan:
    """Runs one `_ScanTask`, depth first.

    A folder's *ancestors* are the folders around it, up to `/`. A link to one of them is not
    followed: it would loop, or bring in all of the source's neighbours. Each task looks ancestors
    up for itself, because device numbers differ between the nodes of a cluster.
    """

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._ancestors_by_parent: dict[bytes | None, tuple[_FolderId, ...]] = {}

    def run(self, task: _ScanTask) -> _ScanResult:
        listing = ListingBuilder()
        last_change = 1  # not a whole second, so a source without files waits for no coarse tick
        files_left, deadline = task.max_files, time.monotonic() + task.max_seconds
        # Each folder to list, with its ancestors if this task has come through them.
        stack: list[tuple[bytes, tuple[_FolderId, ...] | None]]
        stack = [(prefix, None) for prefix in task.prefixes]
        while stack and files_left > 0:
            prefix, ancestors = stack.pop()
            try:
                if ancestors is None:
                    ancestors = self._ancestors(prefix)
                entries = self._list(prefix, ancestors)
            except OSError as error:
                raise_if_shortage(error, f"list {printable(self._root + prefix)}")
                listing.leave_out(prefix[:-1], Outcome.UNREADABLE, _reason(error))
                continue
            listing.extend(entries.listing)
            for subfolder in entries.subfolders:
                stack.append((subfolder, entries.ancestors))
            last_change = max(last_change, entries.last_change)
            files_left -= len(entries.listing.paths) + 1  # the folder counts too
            if time.monotonic() > deadline:
                break
        return _ScanResult(listing, [prefix for prefix, _ in stack], last_change)

    def _ancestors(self, prefix: bytes) -> tuple[_FolderId, ...]:
        """Look up a folder's ancestors, once for all the folders that have the same parent."""
        parent = prefix[: prefix.rfind(b"/", 0, -1) + 1] if prefix else None
        if parent not in self._ancestors_by_parent:
            if parent is None:
                ancestors = _folder_ids(Path(os.fsdecode(self._root)).resolve().parents)
            else:
                ends = [0, *(at + 1 for at, byte in enumerate(parent) if byte == ord("/"))]
                within_source = [self._root + parent[:end] for end in ends]
                ancestors = self._ancestors(b"") + _folder_ids(within_source)
            self._ancestors_by_parent[parent] = ancestors
        return self._ancestors_by_parent[parent]

    def _list(self, prefix: bytes, ancestors: tuple[_FolderId, ...]) -> _FolderEntries:
        """List one folder, without going into its subfolders."""
        listing = ListingBuilder()
        entries = _FolderEntries(listing, [])
        folder = os.open(self._root + prefix, os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(folder)
            folder_id = status.st_dev, status.st_ino
            if folder_id in ancestors:
                listing.leave_out(prefix[:-1], Outcome.BAD, "a link to a folder that contains it")
                return entries
            entries.ancestors = (*ancestors, folder_id)
            names = os.listdir(self._root + prefix)
            if not names:
                listing.empty_folders.append(prefix)
            if HIDDEN.encode() in names:  # it is a pack
                listing.leave_out(prefix, Outcome.IGNORED)
                return entries
            for start in range(0, len(names), _FILES_PER_PROGRESS_UPDATE):
                some_names = names[start : start + _FILES_PER_PROGRESS_UPDATE]
                self._add_entries(folder, prefix, some_names, entries)
                advance(len(some_names))
        finally:
            os.close(folder)
        return entries

    def _add_entries(
        self, folder: int, prefix: bytes, names: list[bytes], entries: _FolderEntries
    ) -> None:
        """Sort names in an open folder into files, subfolders and what is left out."""
        listing = entries.listing
        paths, sizes, stamps = [], [], []  # of the files, which are quicker to add together
        for name in names:
            path = prefix + name
            if is_hidden_or_system(name):
                is_folder = os.path.isdir(self._root + path)
                listing.leave_out(path + b"/" if is_folder else path, Outcome.IGNORED)
                continue
            try:
                status = os.stat(name, dir_fd=folder)
            except OSError as error:
                raise_if_shortage(error, f"list {printable(self._root + prefix)}")
                just_deleted = error.errno == errno.ENOENT and not os.path.islink(self._root + path)
                if not just_deleted:
                    listing.leave_out(path, Outcome.UNREADABLE, _reason(error))
                continue
            if stat.S_ISREG(status.st_mode):
                paths.append(path)
                sizes.append(status.st_size)
                stamps.append(_stamp(status))
                if status.st_ctime_ns > entries.last_change:
                    entries.last_change = status.st_ctime_ns
            elif stat.S_ISDIR(status.st_mode):
                entries.subfolders.append(path + b"/")
                if prefix.count(b"/") < 2:  # a listing names the folders of the top two levels
                    listing.folders.append(path)
            else:
                listing.leave_out(path, Outcome.BAD, "not a regular file")
        listing.add_all(paths, sizes, stamps)


def _stamp(status: os.stat_result) -> int:
    """Return a file's stamp; see `Listing`. Ledgers store stamps, so their values must stay."""
    # The change time also moves when a tool restores the mtime, or a permission changes.
    # The inode tells apart like files that were written together, and then swapped folders.
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)) or 1


def _folder_ids(folders: Iterable[bytes | Path]) -> tuple[_FolderId, ...]:
    return tuple((status.st_dev, status.st_ino) for status in map(os.stat, folders))


def _wait_for_next_tick(last_change: int) -> None:
    """Sleep until the file system's clock has moved on from the latest change.

    A second edit within the same tick would keep the stamp, so files are read only after it.
    """
    has_fractions = last_change % _SECOND != 0
    tick = _FINE_TICK if has_fractions else _COARSE_TICK
    remaining = last_change + tick - time.time_ns()
    time.sleep(min(tick, max(0, remaining)) / _SECOND)  # the change may be dated in the future


def _read_up_to(file: int, size: int) -> bytes:
    """Read `size` bytes, or fewer if the file ends. One `os.read` may return fewer anyway."""
    data = os.read(file, size)
    while len(data) < size and (more := os.read(file, size - len(data))):
        data += more
    return data


def _can_read_edited(status: os.stat_result) -> bool:
    """Return whether a file that was edited since the scan can be packed as it is now."""
    tick_is_over = time.time_ns() - status.st_ctime_ns > _COARSE_TICK
    return tick_is_over and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_SIZE


def _reason(error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return "unreadable: it is gone, or a link to nothing"
    return f"unreadable: {error.strerror}"
