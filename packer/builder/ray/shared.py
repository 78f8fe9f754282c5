"""Makes sure that the nodes of a cluster see the same source as the driver.

The *driver* is the process that runs the build. A node that lacks a mount finds files missing,
which a build would otherwise take for skipped or deleted.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from packer.base.errors import PackerError, Unreadable
from packer.base.pool import Pool
from packer.base.problems import Outcome
from packer.base.text import encode_path, printable
from packer.layout.listing import Listing
from packer.sources import Source, is_hidden_or_system, prefetch
from packer.sources.folder import Folder

_PROBE_FILES = 16  # that a node looks at before each task
_MOST_FOLDERS = 1000  # that are opened in search of those


class FileMismatch(NamedTuple):
    """A file that a node did not find as it was listed. The driver decides who is at fault."""

    path: bytes
    size: int
    stamp: int
    reason: str


mismatches: list[FileMismatch] = []  # on a node: those of the running task


class SharedSource:
    """Wraps a source, and raises an error where a node sees it differently from the driver."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.identity, self.name = source.identity, source.name
        self._folder = source if isinstance(source, Folder) else None
        self._root = encode_path(source.identity) + b"/"
        self._probe_stamps: dict[bytes, int] = {}
        if self._folder:
            for path in (b"", *islice(self._some_files(), _PROBE_FILES)):
                if stamp := self._folder.stamp(path):
                    self._probe_stamps[path] = stamp

    def scan(self, pool: Pool) -> Listing:
        started = time.time_ns()
        listing = self._source.scan(pool)
        if self._folder:
            for problem in listing.problems.with_outcome(Outcome.UNREADABLE):
                if self._folder.stamp(encode_path(problem.path)):
                    raise self._not_seen("A node", encode_path(problem.path), problem.reason)
            for path in listing.empty_folders:  # a mount point without its mount looks empty
                with suppress(OSError):
                    folder = self._root + path
                    if os.listdir(folder) and os.stat(folder).st_ctime_ns < started:
                        raise self._not_seen("A node", path, "it finds the folder empty")
        return listing

    def prefetch(self, paths: Iterable[bytes]) -> None:
        prefetch(self._source, paths)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        try:
            data, stamp_now = self._source.read(path, size, stamp)
        except Unreadable as error:
            mismatches.append(FileMismatch(path, size, stamp, str(error)))
            raise
        if stamp_now != stamp and self._folder:
            mismatches.append(
                FileMismatch(path, size, stamp, "it has another file under that name")
            )
        return data, stamp_now

    def require_seen(self, node: str) -> None:
        """On a node: raise unless it sees the driver's folder.

        One unchanged file is proof enough, so the source may change during the build.
        """
        folder = self._folder
        if folder is None or not self._probe_stamps:
            return
        if not any(folder.stamp(path) == stamp for path, stamp in self._probe_stamps.items()):
            there = "holds other files or copies" if folder.stamp(b"") else "cannot be opened"
            raise self._not_seen(f"Node {node}", b"", f"there it {there}")

    def check_mismatch(self, node: str, mismatch: FileMismatch) -> None:
        """Raise if the driver finds the file unchanged and readable, so the node is at fault."""
        with suppress(Unreadable):
            if self._folder:
                stamp = self._folder.stamp(mismatch.path)
            else:
                _, stamp = self._source.read(mismatch.path, mismatch.size, mismatch.stamp)
            if stamp == mismatch.stamp:
                raise self._not_seen(f"Node {node}", mismatch.path, mismatch.reason)

    def _not_seen(self, who: str, path: bytes, reason: str) -> PackerError:
        return PackerError(
            f"{who} does not see {printable((self._root + path).rstrip(b'/'))} as this machine "
            f"does ({reason}). Give every node the source at the same path, from the same shared "
            "file system or bucket, and the right to read it."
        )

    def _some_files(self) -> Iterator[bytes]:
        """Yield a few files of each folder, without listing the whole of one that has millions."""
        pending = [b""]
        for _ in range(_MOST_FOLDERS):
            if not pending:
                return
            prefix = pending.pop()
            with suppress(OSError), os.scandir(self._root + prefix) as entries:
                visible = (entry for entry in entries if not is_hidden_or_system(entry.name))
                for entry in islice(visible, _PROBE_FILES):
                    if entry.is_dir():
                        pending.append(prefix + entry.name + b"/")
                    else:
                        yield prefix + entry.name
