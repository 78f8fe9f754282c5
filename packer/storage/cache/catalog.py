"""The cache's folder: segment files, and a SQLite table of which bytes of which file lie in them.

Files are known by the digest of their content. A process enters a segment before it downloads
it, so that no other asks for the same bytes. Until it is whole, the segment has a `.part` name
and a lock that dies with its owner. Nothing here is synced or trusted: readers check all bytes.
"""

from __future__ import annotations

import errno
import fcntl
import mmap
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

from packer.storage import CacheSettings, explained, map_file, spare
from packer.storage.remote.client import timeout_seconds

R = TypeVar("R")

_DEFAULT_SIZE = 10 * 10**9
_ROW_BYTES, _FILE_BYTES, _CATALOG_BYTES = 200, 4096, 96 << 10  # what is not data counts too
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
_OVERLAPPING = """
SELECT start, stop, segment, at FROM extents WHERE file = ?1 AND start < ?3 AND stop > ?2
AND start > ?2 - (SELECT max(stop - start) FROM extents WHERE file = ?1)
"""

# SQLite must not be in use at a fork, so a connection lasts for one transaction under this lock.
_turn = threading.RLock()
os.register_at_fork(
    before=_turn.acquire,
    after_in_parent=_turn.release,
    after_in_child=_turn._at_fork_reinit,  # type: ignore[attr-defined]
)

_stuck: set[str] = set()  # the folders whose lock was last waited for in vain

Span = tuple[bytes, int, int]  # a file's digest, and where some bytes of it start and stop


class Segment:
    """A new file that holds some spans end to end."""

    def __init__(self, folder: str) -> None:
        self.id = int.from_bytes(os.urandom(8)) >> 2
        self._path = _path(folder, self.id)
        self._file = open(self._path + ".part", "xb")  # noqa: SIM115  late writers keep it open
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def write(self, at: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, at)
            rest, at = rest[written:], at + written

    @contextmanager
    def filling(self) -> Iterator[None]:
        try:
            yield
            with suppress(FileNotFoundError):  # a rival has given up on us
                os.rename(self._path + ".part", self._path)
        except BaseException:
            Path(self._path + ".part").unlink(missing_ok=True)
            fcntl.flock(self._file, fcntl.LOCK_UN)
            raise
        self._file.close()


class Catalog:
    def __init__(self, settings: CacheSettings) -> None:
        given = settings.folder or os.environ.get("PACKER_CACHE_DIR")
        with explained("use the cache, whose place is set by cache_dir= or PACKER_CACHE_DIR"):
            root = os.path.expanduser(given) if given else spare.folder("cache")
            self.folder = os.path.join(os.path.abspath(root), "ranges-1")
            with suppress(TimeoutError):
                self.transact(lambda _: None)
            self.size = settings.size or min(_DEFAULT_SIZE, shutil.disk_usage(root).total // 10)

    def transact(self, work: Callable[[Transaction], R]) -> R:
        """Run `work` with the catalog to itself. A damaged catalog empties the cache."""
        os.makedirs(self.folder, exist_ok=True)
        with _turn, open(f"{self.folder}/lock", "ab") as lock:
            self._take(lock)
            with suppress(sqlite3.Error):
                return self._attempt(work)
            self._remove(r"catalog.*")
            try:
                return self._attempt(work)
            except sqlite3.Error as error:
                raise OSError(None, str(error), self.folder) from None

    def _take(self, lock: IO[bytes]) -> None:
        """The holder may be suspended, as by Ctrl-Z, so wait for a while and only once."""
        started = time.monotonic()
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _stuck.discard(self.folder)
                return
            waited = time.monotonic() - started
            if self.folder in _stuck or waited > 2 * timeout_seconds():
                _stuck.add(self.folder)
                raise TimeoutError(errno.ETIMEDOUT, "another process holds its lock")
            time.sleep(min(0.01, 0.0002 + waited / 10))

    def _attempt(self, work: Callable[[Transaction], R]) -> R:
        address = Path(self.folder, "catalog").as_uri() + "?nolock=1"
        with closing(sqlite3.connect(address, uri=True)) as db:
            db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE")
            if db.execute("PRAGMA user_version").fetchone() != (1,):
                self._remove(r"[0-9a-f]{16}(\.part)?")
                db.executescript(_SCHEMA)
            with db:
                return work(Transaction(self, db))

    def _remove(self, pattern: str) -> None:
        for name in filter(re.compile(pattern).fullmatch, os.listdir(self.folder)):
            Path(self.folder, name).unlink(missing_ok=True)

    def open(self, segment: int) -> mmap.mmap:
        """Wait for a segment that is being filled. Raise `LookupError` if it will not come."""
        path, deadline = _path(self.folder, segment), time.monotonic() + 2 * timeout_seconds()
        while _is_filling(path) and time.monotonic() < deadline:
            time.sleep(0.002)
        try:
            return map_file(path)
        except (FileNotFoundError, ValueError):
            raise LookupError(segment) from None


class Transaction:
    def __init__(self, catalog: Catalog, db: sqlite3.Connection) -> None:
        self._catalog, self._db = catalog, db

    def find(self, spans: Iterable[Span], keep: bool) -> list[list[tuple[int, int, int, int]]]:
        """For each span, the extents that touch it: start, stop, segment and place in that.

        With `keep` they count as used. A pack that does not fit is better off without: what it
        fetched first, it has read first.
        """
        found = [self._db.execute(_OVERLAPPING, span).fetchall() for span in spans]
        segments = {extent[2] for extents in found for extent in extents}
        lost = {segment for segment in segments if not self._is_there(segment)}
        self.drop(lost)
        used = [(time.time(), segment) for segment in segments - lost if keep]
        self._db.executemany("UPDATE segments SET used = ? WHERE id = ?", used)
        return [[extent for extent in extents if extent[2] not in lost] for extents in found]

    def claim(self, spans: Sequence[Span]) -> Segment | None:
        """Enter a segment for these spans in place of the least recently used, if there is room."""
        size = sum(stop - start + _ROW_BYTES for _, start, stop in spans) + _FILE_BYTES
        if not self._make_room(size):
            return None
        segment, at = Segment(self._catalog.folder), 0
        self._db.execute("INSERT INTO segments VALUES (?, ?, ?)", (segment.id, size, time.time()))
        self._db.execute("UPDATE total SET size = size + ?", (size,))
        for file, start, stop in spans:
            row = file, start, stop, segment.id, at
            self._db.execute("INSERT INTO extents VALUES (?, ?, ?, ?, ?)", row)
            at += stop - start
        return segment

    def drop(self, segments: Iterable[int]) -> None:
        for segment in segments:
            for suffix in (".part", ""):
                Path(_path(self._catalog.folder, segment) + suffix).unlink(missing_ok=True)
            for statement in (
                "UPDATE total SET size = size - (SELECT total(size) FROM segments WHERE id = ?)",
                "DELETE FROM extents WHERE segment = ?",
                "DELETE FROM segments WHERE id = ?",
            ):
                self._db.execute(statement, (segment,))

    def _make_room(self, size: int) -> bool:
        room, oldest = self._catalog.size - _CATALOG_BYTES - size, []
        if room < 0:
            return False
        (used,) = self._db.execute("SELECT size FROM total").fetchone()
        with closing(self._db.execute("SELECT id, size FROM segments ORDER BY used")) as segments:
            while used > room and (row := segments.fetchone()):
                if not _is_filling(_path(self._catalog.folder, row[0])):
                    oldest.append(row[0])
                    used -= row[1]
        if used <= room:
            self.drop(oldest)
        return bool(used <= room)

    def _is_there(self, segment: int) -> bool:
        path = _path(self._catalog.folder, segment)
        return os.path.exists(path) or _is_filling(path) or os.path.exists(path)


def _path(folder: str, segment: int) -> str:
    return f"{folder}/{segment:016x}"


def _is_filling(path: str) -> bool:
    try:
        with open(path + ".part", "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
