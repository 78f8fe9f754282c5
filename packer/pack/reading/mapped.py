"""The `ShardFiles` of a pack in a folder, read through memory maps."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from packer.base.system.shortages import shortages_explained
from packer.base.text import printable
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading import adopted
from packer.pack.reading.damage import INDEX, MISSING, SHARD, damaged, wrong_size
from packer.pack.reading.files import ShardFiles
from packer.pack.snapshot import Shard
from packer.storage import LocalStore
from packer.storage.local.ranges import RangeReader

_MAX_GAP = 32 << 10  # reading a gap this small costs less than a second request
# A small pack stays in the page cache, so wider gaps are no waste: their samples are read later.
_SMALL_PACK, _MAX_GAP_IN_SMALL_PACK = 256 << 20, 1 << 20


class MappedFiles(ShardFiles):
    """Reads byte ranges of local shards and their indexes, with a `RangeReader` for each.

    It checks only file sizes and index headers; the caller checks the checksums. `bypass_cache`
    opens the file again, since a repair may have replaced the one that is mapped.
    """

    prefetch_samples = 0
    capacity = math.inf
    max_mapped_bytes = None

    def __init__(self, store: LocalStore, shards: Sequence[Shard], fields: int) -> None:
        self._store, self._shards, self._fields = store, shards, fields
        shard_sizes = np.array([shard.size for shard in shards], np.int64)
        self._index_sizes = np.array([shard.index_size for shard in shards], np.int64)
        self._data = RangeReader(shard_sizes, self._open_shard)
        self._indexes = RangeReader(self._index_sizes, self._open_index)
        self._row_size = index.row_size(fields)
        self._sections = index.sections(np.array([s.samples for s in shards], np.int64), fields)
        self._max_gap = _MAX_GAP_IN_SMALL_PACK if shard_sizes.sum() <= _SMALL_PACK else _MAX_GAP

    def stored_rows(
        self, shard: np.ndarray, number: np.ndarray, bypass_cache: bool = False
    ) -> np.ndarray:
        starts = self._sections.rows + number * self._row_size
        return self._index_values(shard, starts, self._row_size, bypass_cache)

    def all_stored_rows(self, shard: int) -> np.ndarray:
        start, end = self._sections.rows, self._sections.bounds[shard]
        return np.frombuffer(self._index_range(shard, start, end), (np.void, self._row_size))

    def whole_index(self, shard: int) -> bytes:
        return self._index_range(shard, 0, self._index_sizes[shard])

    def read(
        self, shard: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, bypass_cache: bool = False
    ) -> list[Any]:
        return _read(self._data, shard, offsets, offsets + sizes, bypass_cache)

    def read_matrix(self, shard: np.ndarray, offsets: np.ndarray, size: int) -> np.ndarray | None:
        values = self._data.gather(shard, offsets.view(np.int64), size)
        return None if values is None else values.view(np.uint8).reshape(-1, size)

    def run_kernel(
        self,
        kernel: Callable[..., bool],
        part: int,
        shard: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        *arguments: Any,
    ) -> bool:
        reader = self._data if part == SHARD else self._indexes
        return reader.run_kernel(kernel, shard, offsets, sizes, *arguments)

    def descriptions(self, rows: Rows, bypass_cache: bool = False) -> list[bytes]:
        starts = self._sections.bounds[rows.shard] + index.BOUND_SIZE * rows.number
        pairs = self._index_values(rows.shard, starts, 2 * index.BOUND_SIZE, bypass_cache)
        bounds = pairs.view("<i8").reshape(-1, 2) + self._sections.descriptions[rows.shard, None]
        return _read(self._indexes, rows.shard, bounds[:, 0], bounds[:, 1], bypass_cache)

    def cached(self, rows: Rows, fields: Sequence[int], if_unknown: bool) -> bool:
        """Guess from up to eight of these samples whether all are in the page cache."""
        some = rows[:: len(rows) // 8 + 1]
        offsets = some.offsets(fields[0]).tolist()
        names = (self._shards[position].names[SHARD] for position in some.shard.tolist())
        return all(self._store.in_page_cache(*place, if_unknown) for place in zip(names, offsets))

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        self._data.read_ahead(*rows.byte_ranges(fields), self._max_gap)

    def prefetch(self, locate: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
        """Do nothing, since `read_ahead` is early enough for a disk."""

    def is_quick_to_download(self) -> bool:
        return False  # there is no cache

    def drop_pages(self) -> None:
        self._data.drop_pages()
        self._indexes.drop_pages()

    def close(self) -> None:
        self._data.close()
        self._indexes.close()

    def _index_values(
        self, shard: np.ndarray, starts: np.ndarray, width: int, bypass_cache: bool
    ) -> np.ndarray:
        """Return ranges of one width from the indexes, as an array of opaque values."""
        values = None if bypass_cache else self._indexes.gather(shard, starts, width)
        if values is not None:
            return values
        pieces = _read(self._indexes, shard, starts, starts + width, bypass_cache)
        # An index that is being cut just now comes short. Zeros fail the caller's check.
        joined = b"".join(piece.ljust(width, b"\0") for piece in pieces)
        return np.frombuffer(joined, (np.void, width))

    def _index_range(self, shard: int, start: int, end: int) -> bytes:
        (data,) = self._indexes.read_unmapped(*np.array([[shard], [start], [end]], np.int64))
        return data.ljust(end - start, b"\0")

    @contextmanager
    def _open_shard(self, position: int) -> Iterator[int]:
        shard = self._shards[position]
        with self._open(shard, SHARD, shard.size) as descriptor:
            if shard.outside and not adopted.is_unchanged(self._store, shard):
                raise damaged(self._store, shard, SHARD, adopted.CHANGED)
            yield descriptor

    @contextmanager
    def _open_index(self, position: int) -> Iterator[int]:
        shard = self._shards[position]
        with self._open(shard, INDEX, shard.index_size) as descriptor:
            header = os.pread(descriptor, self._sections.rows, 0)
            if not index.is_header(header, shard.samples, self._fields, shard.index_size):
                raise damaged(self._store, shard, INDEX, "is damaged: its header is wrong")
            yield descriptor

    @contextmanager
    def _open(self, shard: Shard, part: int, expected_size: int) -> Iterator[int]:
        path = self._store.path(shard.names[part])
        with shortages_explained(f"read {printable(path)}"):
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                raise damaged(self._store, shard, part, MISSING) from None
            try:
                size = os.fstat(descriptor).st_size
                if size != expected_size:
                    raise damaged(self._store, shard, part, wrong_size(size, expected_size))
                yield descriptor
            finally:
                os.close(descriptor)


def _read(
    reader: RangeReader, files: np.ndarray, starts: np.ndarray, ends: np.ndarray, reopen: bool
) -> list[bytes]:
    if not reopen:
        return reader.read(files, starts, ends)
    reader.close()
    return reader.read_unmapped(files, starts, ends)
