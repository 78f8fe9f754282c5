"""The catalog: the SQLite database that says which ranges of which files lie in which segment.

A process enters a segment before it downloads the bytes, so that no other asks for the same ones.
The catalog also keeps the cache within its size, by evicting the least recently used segments.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from packer.storage.cache import segments
from packer.storage.cache.segments import SegmentWriter
from packer.storage.local.files import explained
from packer.storage.local.temporary import user_folder
from packer.storage.remote.settings import timeout_seconds
from packer.storage.store import CacheSettings

R = TypeVar("R")

FileRange = tuple[bytes, int, int]  # a file's digest, and the start and end of a range in it
ExtentRow = tuple[int, int, int, int]  # start and end in the file, segment, offset in the segment

_DEFAULT_SIZE = 10 * 10**9
# What is not data counts towards the cache's size too.
_BYTES_PER_EXTENT, _BYTES_PER_SEGMENT, _EMPTY_CATALOG_BYTES = 200, 4096, 96 << 10

# Reading goes on without the cache while one of these lasts.
_TRANSIENT_ERRORS = (errno.ETIMEDOUT, errno.ENOSPC, errno.EDQUOT, errno.EIO)
_ERRNO_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,  # also for a quota
    sqlite3.SQLITE_CANTOPEN: errno.EIO,  # such as its journal, for lack of inodes or descriptors
}

# `used` is the time of a segment's last use, and `at` is an extent's offset in its segment.
_SCHEMA = """
BEGIN;
CREATE TABLE segments (id INTEGER PRIMARY KEY, size, used);
CREATE INDEX by_use ON segments (used);
CREATE TABLE extents (file, start, stop, segment, at, PRIMARY KEY (file, start, segment))
    WITHOUT ROWID;
CREATE INDEX by_segment ON extents (segment);
CREATE INDEX by_length ON extents (file, stop - start);
CREATE TABLE total (size);
INSERT INTO total VALUES (0);
PRAGMA user_version = 1;
COMMIT;
"""
# The second line changes no result. It gives `start` a lower bound, so that few rows are scanned.
_OVERLAPPING_EXTENTS = """
SELECT start, stop, segment, at FROM extents WHERE file = ?1 AND start < ?3 AND stop > ?2
AND start > ?2 - (SELECT max(stop - start) FROM extents WHERE file = ?1)
"""

# SQLite must not be in use at a fork. So a connection lasts for one transaction, which holds this
# lock, and a fork waits for the lock.
_sqlite_lock = threading.RLock()

_timed_out_folders: set[str] = set()  # those whose lock file was last waited for in vain


def _renew_sqlite_lock() -> None:
    """Give a forked child a lock of its own, since the inherited one is held."""
    global _sqlite_lock
    _sqlite_lock = threading.RLock()


os.register_at_fork(
    before=lambda: _sqlite_lock.acquire(),  # not the bound method, which would miss a renewal
    after_in_parent=lambda: _sqlite_lock.release(),
    after_in_child=_renew_sqlite_lock,
)


class Catalog:
    """The catalog of one cache folder. All work on it goes through `transact`."""

    def __init__(self, settings: CacheSettings) -> None:
        given = settings.folder or os.environ.get("PACKER_CACHE_DIR")
        with explained("use the cache, whose place is set by cache_dir= or PACKER_CACHE_DIR"):
            root = os.path.expanduser(given) if given else user_folder("cache")
            self.folder = os.path.join(os.path.abspath(root), "ranges-1")
            try:
                self.transact(lambda _: None)  # so that a folder that cannot work is named now
            except OSError as error:
                if error.errno not in _TRANSIENT_ERRORS:
                    raise
            self.size = settings.size or min(_DEFAULT_SIZE, _disk_size(self.folder) // 10)

    def transact(self, work: Callable[[Transaction], R]) -> R:
        """Run `work` while no other thread or process uses the catalog, and return its result.

        If the catalog is damaged, the cache is emptied and `work` runs once more.
        """
        os.makedirs(self.folder, exist_ok=True)
        with _sqlite_lock, open(f"{self.folder}/lock", "ab") as lock_file:
            self._acquire(lock_file)
            with suppress(sqlite3.Error):  # which by now can only be about the catalog itself
                return self._connect_and_run(work)
            self._remove_files(r"catalog.*")
            try:
                return self._connect_and_run(work)
            except sqlite3.Error as error:
                raise OSError(None, str(error), self.folder) from None

    def _acquire(self, lock_file: IO[bytes]) -> None:
        """Take the lock that keeps other processes out, or raise `TimeoutError`.

        Its holder may be suspended, as by Ctrl-Z. So the wait is limited, and after one timeout
        there is no more waiting until the lock is found free.
        """
        started = time.monotonic()
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _timed_out_folders.discard(self.folder)
                return
            waited = time.monotonic() - started
            if self.folder in _timed_out_folders or waited > 2 * timeout_seconds():
                _timed_out_folders.add(self.folder)
                raise TimeoutError(errno.ETIMEDOUT, "another process holds its lock")
            time.sleep(min(0.01, 0.0002 + waited / 10))

    def _connect_and_run(self, work: Callable[[Transaction], R]) -> R:
        path = Path(self.folder, "catalog")
        if not path.exists():
            path.touch()  # SQLite would not let the user's group write, whatever the umask
        uri = path.as_uri() + "?nolock=1"  # we hold the lock file
        with _machine_errors_as_os_errors(), closing(sqlite3.connect(uri, uri=True)) as db:
            db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE")
            is_new = db.execute("PRAGMA user_version").fetchone() != (1,)
            if is_new:
                self._remove_files(segments.NAME_PATTERN)  # nothing says what they hold
                db.executescript(_SCHEMA)
            with db:
                return work(Transaction(self, db))

    def _remove_files(self, pattern: str) -> None:
        for name in os.listdir(self.folder):
            if re.fullmatch(pattern, name):
                Path(self.folder, name).unlink(missing_ok=True)


@contextmanager
def _machine_errors_as_os_errors() -> Iterator[None]:
    """Keep a lack of space or descriptors from being taken for a damaged catalog."""
    try:
        yield
    except sqlite3.Error as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code in _ERRNO_BY_SQLITE_CODE:
            raise OSError(_ERRNO_BY_SQLITE_CODE[primary_code], str(error)) from None
        raise


def _disk_size(folder: str) -> int:
    """Return the size of a folder's disk, which may have had no room to make the folder."""
    existing = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
    return shutil.disk_usage(existing).total


class Transaction:
    """What can be done with the catalog inside `Catalog.transact`."""

    def __init__(self, catalog: Catalog, db: sqlite3.Connection) -> None:
        self._catalog = catalog
        self._folder = catalog.folder
        self._db = db

    def find(self, ranges: Iterable[FileRange], mark_used: bool) -> list[list[ExtentRow]]:
        """Return for each range the extents that overlap it. Segments that are lost are dropped.

        With `mark_used`, their segments become the last to be evicted.
        """
        by_range = [self._db.execute(_OVERLAPPING_EXTENTS, one).fetchall() for one in ranges]
        ids = {segment for extents in by_range for _, _, segment, _ in extents}
        lost = {segment for segment in ids if not segments.exists(self._folder, segment)}
        self.drop(lost)
        if mark_used:
            times = [(time.time(), segment) for segment in ids - lost]
            self._db.executemany("UPDATE segments SET used = ? WHERE id = ?", times)
        return [[extent for extent in extents if extent[2] not in lost] for extents in by_range]

    def add_segment(self, ranges: Sequence[FileRange]) -> SegmentWriter | None:
        """Enter a new segment for these ranges, end to end. Return None if there is no room."""
        size = _BYTES_PER_SEGMENT + sum(end - start + _BYTES_PER_EXTENT for _, start, end in ranges)
        if not self._make_room(size):
            return None
        segment = SegmentWriter(self._folder)
        self._db.execute("INSERT INTO segments VALUES (?, ?, ?)", (segment.id, size, time.time()))
        self._db.execute("UPDATE total SET size = size + ?", (size,))
        offset = 0
        for digest, start, end in ranges:
            row = digest, start, end, segment.id, offset
            self._db.execute("INSERT INTO extents VALUES (?, ?, ?, ?, ?)", row)
            offset += end - start
        return segment

    def drop(self, ids: Iterable[int]) -> None:
        """Remove these segments from the disk and from the catalog."""
        for segment in ids:
            segments.remove(self._folder, segment)
            for statement in (
                "UPDATE total SET size = size - (SELECT total(size) FROM segments WHERE id = ?)",
                "DELETE FROM extents WHERE segment = ?",
                "DELETE FROM segments WHERE id = ?",
            ):
                self._db.execute(statement, (segment,))

    def _make_room(self, size: int) -> bool:
        """Evict the least recently used segments until `size` more bytes fit.

        Segments that are being filled stay. If it cannot be done, evict none and return False.
        """
        allowed = self._catalog.size - _EMPTY_CATALOG_BYTES - size
        if allowed < 0:
            return False
        (total,) = self._db.execute("SELECT size FROM total").fetchone()
        evicted = []
        with closing(self._db.execute("SELECT id, size FROM segments ORDER BY used")) as oldest:
            while total > allowed:
                row = oldest.fetchone()
                if row is None:
                    return False
                segment, segment_size = row
                if not segments.is_filling(self._folder, segment):
                    evicted.append(segment)
                    total -= segment_size
        self.drop(evicted)
        return True
