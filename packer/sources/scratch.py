"""Room for what a source must remember between its scan and its reads."""

from __future__ import annotations

import mmap
import os
import struct
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import PackerError, Unreadable
from packer.base.text import printable

_BUFFER = 1 << 20


class Scratch:
    """A spool for bytes that can only be read in sequence, and a few numbers for each path.

    The files have no names, so they vanish however the build ends. A pickle holds only their
    descriptors, and so works only in workers that were forked from this process.
    """

    def __init__(self, near: str | os.PathLike[str] | None, stack: ExitStack) -> None:
        folder = os.path.abspath(near or ".")
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        usable = os.access(folder, os.W_OK)
        create = partial(tempfile.TemporaryFile, dir=folder if usable else None)
        self._spool, self._table = (stack.enter_context(create()).fileno() for _ in range(2))
        self._pending, self._size = bytearray(), 0
        self._rows = self._width = 0
        self._keys: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_keys": None}

    def append(self, data: bytes) -> int:
        """Spool these bytes, and return their offset."""
        self._pending += data
        self._size += len(data)
        if len(self._pending) > _BUFFER:
            self._flush()
        return self._size - len(data)

    def fetch(self, offset: int, size: int) -> bytes:
        if self._pending:
            self._flush()
        return read_at(self._spool, offset, size)

    def remember(self, paths: Sequence[bytes], *columns: Any) -> None:
        """End the scan: store each path's numbers, which are not negative."""
        self._flush()
        keys = np.fromiter(map(xxh3_64_intdigest, paths), np.uint64, len(paths))
        order = keys.argsort()
        if len(same := np.flatnonzero(np.diff(keys[order]) == 0)):
            raise PackerError(f"{printable(paths[order[same[0]]])} occurs twice. Rename one.")
        values = np.column_stack([np.asarray(column, np.uint64) for column in columns])
        os.lseek(self._table, 0, os.SEEK_SET)
        _write(self._table, keys[order].tobytes() + values[order].tobytes())
        self._rows, self._width, self._keys = len(paths), len(columns), None

    def recall(self, path: bytes) -> tuple[int, ...]:
        if self._keys is None:
            self._keys = memoryview(mmap.mmap(self._table, 0, access=mmap.ACCESS_READ)).cast("Q")
        key = xxh3_64_intdigest(path)
        at = bisect_left(self._keys, key, 0, self._rows)
        if at == self._rows or self._keys[at] != key:
            raise Unreadable("unreadable: it is gone")
        return struct.unpack_from(
            f"{self._width}Q", self._keys, 8 * (self._rows + at * self._width)
        )

    def _flush(self) -> None:
        _write(self._spool, bytes(self._pending))
        self._pending.clear()


def read_at(file: int, offset: int, size: int) -> bytes:
    data = os.pread(file, size, offset)
    while len(data) < size and (more := os.pread(file, size - len(data), offset + len(data))):
        data += more
    return data


def _write(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]
