"""Make sure that nodes see the source that the driver sees.

A node that lacks a mount finds files missing, which a build would take for skipped or deleted.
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
from packer.base.text import encode_path, printable
from packer.layout.listing import Listing
from packer.sources import Source, announce, is_litter
from packer.sources.folder import Folder

_WITNESSES = 16


class Doubt(NamedTuple):
    """A file that a node did not find as it was listed."""

    path: bytes
    size: int
    stamp: int
    reason: str


doubts: list[Doubt] = []  # of the running task


class SharedSource:
    def __init__(self, source: Source) -> None:
        self._source, self.identity, self.name = source, source.identity, source.name
        self._root = encode_path(source.identity) + b"/"
        self._witnesses = {}
        if isinstance(source, Folder):
            some = b"", *islice(self._files(), _WITNESSES)
            self._witnesses = {path: stamp for path in some if (stamp := source.stamp(path))}

    def scan(self, pool: Pool) -> Listing:
        started = time.time_ns()
        listing = self._source.scan(pool)
        if isinstance(self._source, Folder):
            for path, reason in listing.unreadable.items():
                if self._source.stamp(path):
                    raise self._unseen("A node", path, reason)
            for path in listing.empty:  # as a mount point is without its mount
                with suppress(OSError):
                    folder = self._root + path
                    if os.listdir(folder) and os.stat(folder).st_ctime_ns < started:
                        raise self._unseen("A node", path, "it finds the folder empty")
        return listing

    def expect(self, paths: Iterable[bytes]) -> None:
        announce(self._source, paths)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        try:
            found = self._source.read(path, size, stamp)
        except Unreadable as error:
            doubts.append(Doubt(path, size, stamp, str(error)))
            raise
        if found[1] != stamp and isinstance(self._source, Folder):
            doubts.append(Doubt(path, size, stamp, "it has another file under that name"))
        return found

    def require_seen(self, node: str) -> None:
        """On a node. One unchanged file is proof enough, so the source may change meanwhile."""
        source, witnesses = self._source, self._witnesses.items()
        if not isinstance(source, Folder) or not witnesses:
            return
        if not any(source.stamp(path) == stamp for path, stamp in witnesses):
            there = "holds other files or copies" if source.stamp(b"") else "cannot be opened"
            raise self._unseen(f"Node {node}", b"", f"there it {there}")

    def settle(self, node: str, doubt: Doubt) -> None:
        """In the driver. A file that is unchanged and readable here is not the one at fault."""
        source, (path, size, stamp, reason) = self._source, doubt
        with suppress(Unreadable):
            folder = isinstance(source, Folder) and source
            if (folder.stamp(path) if folder else source.read(path, size, stamp)[1]) == stamp:
                raise self._unseen(f"Node {node}", path, reason)

    def _unseen(self, who: str, path: bytes, reason: str) -> PackerError:
        return PackerError(
            f"{who} does not see {printable((self._root + path).rstrip(b'/'))} as this machine "
            f"does ({reason}). Give every node the source at the same path, from the same shared "
            "file system or bucket, and the right to read it."
        )

    def _files(self) -> Iterator[bytes]:
        """Some files, without listing the whole of a folder that holds millions."""
        pending = [b""]
        for _ in range(1000):
            if not pending:
                return
            prefix = pending.pop()
            with suppress(OSError), os.scandir(self._root + prefix) as entries:
                for entry in islice((e for e in entries if not is_litter(e.name)), _WITNESSES):
                    if entry.is_dir():
                        pending.append(prefix + entry.name + b"/")
                    else:
                        yield prefix + entry.name
