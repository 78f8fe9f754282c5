"""Temporary files in which a source keeps, from its scan, what its reads will need."""

from __future__ import annotations

import mmap
import os
import struct
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import PackerError, Unreadable
from packer.base.pool import shared_with_workers
from packer.base.text import printable
from packer.storage.local.files import read_at, write_at

_BUFFER_SIZE = 1 << 20
_NUMBER_SIZE = 8  # the table consists of uint64


class Scratch:
    """Two temporary files that all of a build's workers can read.

    The *spool* holds the bytes of files that the source can produce only in sequence, such as the
    members of a compressed tar. The *table* holds each path's *location*: a few numbers by which
    the source finds that file again, such as an offset in the spool. The table starts with the
    paths' hashes, sorted, and goes on with their locations in the same order.

    The files have no names, so they vanish however the build ends. A pickle holds only their
    descriptors, and so works only in the workers that this process starts.
    """

    def __init__(self, near: str | os.PathLike[str] | None, stack: ExitStack) -> None:
        """Create the files on the disk of the path `near`, if possible. `stack` closes them."""
        folder = os.path.abspath(near or ".")
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        writable_folder = folder if os.access(folder, os.W_OK) else None

        def create_file() -> int:
            file = tempfile.TemporaryFile(dir=writable_folder)  # noqa: SIM115  `stack` closes it
            return stack.enter_context(shared_with_workers(stack.enter_context(file).fileno()))

        self._spool = create_file()
        self._spool_size = 0
        self._unwritten = bytearray()  # the end of the spool
        self._table = create_file()
        self._path_count = 0
        self._numbers_per_path = 0
        self._mapped_table: Any = None  # each process maps it on first use

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped_table": None}

    def append(self, data: bytes) -> int:
        """Add bytes to the spool, and return their offset."""
        self._unwritten += data
        self._spool_size += len(data)
        if len(self._unwritten) > _BUFFER_SIZE:
            self._flush()
        return self._spool_size - len(data)

    def fetch(self, offset: int, size: int) -> bytes:
        """Return bytes from the spool."""
        if self._unwritten:
            self._flush()
        return read_at(self._spool, offset, size)

    def save_locations(self, paths: Sequence[bytes], *columns: Any) -> None:
        """Write the table, at the end of a scan. Each column has a number >= 0 for each path."""
        self._flush()
        hashes = np.fromiter(map(xxh3_64_intdigest, paths), np.uint64, len(paths))
        order = hashes.argsort()
        repeats = np.flatnonzero(np.diff(hashes[order]) == 0)
        if len(repeats):
            raise PackerError(f"{printable(paths[order[repeats[0]]])} occurs twice. Rename one.")
        locations = np.column_stack([np.asarray(column, np.uint64) for column in columns])
        write_at(self._table, 0, hashes[order].tobytes() + locations[order].tobytes())
        self._path_count = len(paths)
        self._numbers_per_path = len(columns)
        self._mapped_table = None

    def location_of(self, path: bytes) -> tuple[int, ...]:
        """Return the numbers that `save_locations` was given for a path."""
        if self._mapped_table is None:
            mapping = mmap.mmap(self._table, 0, access=mmap.ACCESS_READ)
            self._mapped_table = memoryview(mapping).cast("Q")
        table, path_hash = self._mapped_table, xxh3_64_intdigest(path)
        row = bisect_left(table, path_hash, 0, self._path_count)
        if row == self._path_count or table[row] != path_hash:
            raise Unreadable("unreadable: it is gone")
        start = self._path_count + row * self._numbers_per_path
        return struct.unpack_from(f"{self._numbers_per_path}Q", table, _NUMBER_SIZE * start)

    def _flush(self) -> None:
        write_at(self._spool, self._spool_size - len(self._unwritten), bytes(self._unwritten))
        self._unwritten.clear()
