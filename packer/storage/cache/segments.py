"""The segment files in the cache's folder, which hold the downloaded bytes.

A segment is named by its id in hex. While it is being filled, its name ends in `.part` and its
writer holds a lock on it. The lock ends with its owner, so a `.part` file without a lock is the
remains of a killed process.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packer.storage.local.files import map_file, write_at
from packer.storage.remote.settings import timeout_seconds

NAME_PATTERN = r"[0-9a-f]{16}(\.part)?"


class SegmentWriter:
    """A new segment, locked until it is filled. Several threads may `write` to it at once."""

    def __init__(self, folder: str) -> None:
        self.id = int.from_bytes(os.urandom(8)) >> 2  # it must fit in a signed 64-bit number
        self._path = _path(folder, self.id)
        self._file = open(self._path + ".part", "xb")  # noqa: SIM115  see `filling`
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def write(self, offset: int, data: bytes) -> None:
        write_at(self._file.fileno(), offset, data)

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Give the segment its final name if the block succeeds, and otherwise remove it."""
        try:
            yield
            with suppress(FileNotFoundError):  # another process tired of waiting, and dropped it
                os.rename(self._path + ".part", self._path)
        except BaseException:
            # The file stays open, since requests that are under way may still write to it.
            Path(self._path + ".part").unlink(missing_ok=True)
            fcntl.flock(self._file, fcntl.LOCK_UN)
            raise
        self._file.close()


def is_filling(folder: str, segment: int) -> bool:
    """Return whether a living process is writing this segment."""
    try:
        with open(_path(folder, segment) + ".part", "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def exists(folder: str, segment: int) -> bool:
    """Return whether a segment is complete or being filled."""
    path = _path(folder, segment)
    # Its writer may rename it between the first two tests, so the first is repeated.
    return os.path.exists(path) or is_filling(folder, segment) or os.path.exists(path)


def map_when_filled(folder: str, segment: int) -> mmap.mmap:
    """Map a segment, after waiting for its writer. Raise `LookupError` if it does not come."""
    deadline = time.monotonic() + 2 * timeout_seconds()
    while is_filling(folder, segment) and time.monotonic() < deadline:
        time.sleep(0.002)
    try:
        return map_file(_path(folder, segment))
    except (FileNotFoundError, ValueError):  # it is gone or empty
        raise LookupError(segment) from None


def remove(folder: str, segment: int) -> None:
    """Remove a segment, whether it is complete or not. Maps of it stay valid."""
    for suffix in (".part", ""):
        Path(_path(folder, segment) + suffix).unlink(missing_ok=True)


def _path(folder: str, segment: int) -> str:
    return f"{folder}/{segment:016x}"
