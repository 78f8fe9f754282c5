"""The `ShardFiles` of a pack in a folder, read through memory maps."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packer.base.arrays import groups
from packer.pack import index
from packer.pack.index import IndexFile, Rows
from packer.pack.reading import adopted
from packer.pack.reading.damage import INDEX, MISSING, SHARD, damaged, wrong_size
from packer.pack.reading.files import ShardFiles
from packer.pack.snapshot import Shard
from packer.storage import LocalStore
from packer.storage.local.maps import OpenMaps, gather, sliding_windows
from packer.storage.ranges import ByteRanges

_MAX_ADVICE = 128 << 10  # the kernel cuts longer read-ahead requests short
_MAX_GAP = 32 << 10  # reading a gap this small costs less than a second request
# A small pack stays in the page cache, so wider gaps are no waste: their samples are read later.
_SMALL_PACK, _MAX_GAP_IN_SMALL_PACK = 256 << 20, 1 << 20
_MIN_RANGES_PER_SHARD = 8  # below this, `read_matrix` is slower than `read`


class MappedFiles(ShardFiles):
    """Reads byte ranges of local shards through memory maps.

    It checks only file sizes; the caller checks the checksums. `bypass_cache` is ignored,
    because local files have no cache.
    """

    prefetch_samples = 0
    capacity = math.inf
    max_mapped_bytes = None

    def __init__(self, store: LocalStore, shards: Sequence[Shard], fields: int) -> None:
        self._store, self._shards, self._fields = store, shards, fields
        self._shard_maps = OpenMaps(self._open_shard)
        self._indexes = OpenMaps(self._open_index)
        self._windows = OpenMaps(self._open_windows)
        is_small = sum(shard.size for shard in shards) <= _SMALL_PACK
        self._max_gap = _MAX_GAP_IN_SMALL_PACK if is_small else _MAX_GAP

    def stored_rows(
        self, shard: np.ndarray, number: np.ndarray, bypass_cache: bool = False
    ) -> np.ndarray:
        stored = np.empty(len(shard), (np.void, index.row_size(self._fields)))
        for position, members in groups(shard):
            stored.put(members, self._indexes[position].stored_rows(number[members]))
        return stored

    def all_stored_rows(self, shard: int) -> np.ndarray:
        return self._open_index(shard).stored_rows()  # this map lasts only as long as the rows

    def read(
        self, shard: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, bypass_cache: bool = False
    ) -> list[Any]:
        maps = self._shard_maps
        ranges = zip(shard.tolist(), offsets.tolist(), (offsets + sizes).tolist())
        return [maps[position][start:end] for position, start, end in ranges]

    def read_matrix(self, shard: np.ndarray, offsets: np.ndarray, size: int) -> np.ndarray | None:
        if len(shard) < _MIN_RANGES_PER_SHARD * len(self._shards):
            return None
        windows = self._windows
        first_key = size * len(self._shards)  # see `_open_windows`
        values = gather(
            lambda position: windows[first_key + position], shard, offsets.view(np.int64)
        )
        return values.view(np.uint8).reshape(-1, size)

    def descriptions(self, rows: Rows, bypass_cache: bool = False) -> list[bytes]:
        descriptions = [b""] * len(rows)
        for position, members in groups(rows.shard):
            texts = self._indexes[position].descriptions(rows.number[members])
            for member, text in zip(members.tolist(), texts):
                descriptions[member] = text
        return descriptions

    def cached(self, rows: Rows, fields: Sequence[int]) -> bool:
        """Guess from up to eight of these samples whether all are in the page cache."""
        some = rows[:: len(rows) // 8 + 1]
        offsets = some.offsets(fields[0]).tolist()
        names = (self._shards[position].names[SHARD] for position in some.shard.tolist())
        return all(map(self._store.in_page_cache, names, offsets))

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Have the kernel start on these samples, in as few reads as they allow."""
        shard, starts, ends = rows.byte_ranges(fields)
        for position, members in groups(shard):
            data = self._shard_maps[position]
            ends_in_shard = np.minimum(ends[members], len(data))
            for start, end in _runs(starts[members], ends_in_shard, self._max_gap):
                _start_reading(data, start, end)

    def prefetch(self, locate: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
        """Do nothing, since `read_ahead` is early enough for a disk."""

    def close(self) -> None:
        self._windows.clear()
        self._shard_maps.clear()
        self._indexes.clear()

    def _open_shard(self, position: int) -> mmap.mmap:
        data = self._map(position, SHARD)
        shard = self._shards[position]
        if len(data) != shard.size:
            raise damaged(self._store, shard, SHARD, wrong_size(len(data), shard.size))
        if shard.outside and not adopted.is_unchanged(self._store, shard):
            raise damaged(self._store, shard, SHARD, adopted.CHANGED)
        return data

    def _open_windows(self, key: int) -> np.ndarray:
        """Return a shard's `sliding_windows`. The key is their width x shards + its position."""
        width, position = divmod(key, len(self._shards))
        return sliding_windows(self._shard_maps[position], width)

    def _open_index(self, position: int) -> IndexFile:
        shard = self._shards[position]
        try:
            return IndexFile(memoryview(self._map(position, INDEX)), shard.samples, self._fields)
        except ValueError as error:
            raise damaged(self._store, shard, INDEX, f"is damaged: {error}") from None

    def _map(self, position: int, part: int) -> mmap.mmap:
        shard = self._shards[position]
        try:
            return self._store.map(shard.names[part])
        except FileNotFoundError:
            raise damaged(self._store, shard, part, MISSING) from None
        except ValueError:
            raise damaged(self._store, shard, part, "is empty") from None


def _runs(starts: np.ndarray, ends: np.ndarray, max_gap: int) -> list[tuple[int, int]]:
    """Return the start and end of each run of ranges that lie at most `max_gap` apart."""
    runs, _ = ByteRanges(starts, ends, gap_allowance=math.inf).merge(max_gap)
    return runs.pairs()


def _start_reading(data: mmap.mmap, start: int, end: int) -> None:
    """Ask the kernel to load a range of a mapped file, without waiting for it."""
    for offset in range(start - start % mmap.PAGESIZE, end, _MAX_ADVICE):
        data.madvise(mmap.MADV_WILLNEED, offset, min(_MAX_ADVICE, end - offset))
