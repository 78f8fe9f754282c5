"""The shards and indexes of a pack in a folder, read through memory maps."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packer.base.arrays import groups
from packer.pack import index
from packer.pack.index import IndexFile, Rows
from packer.pack.reading import adopted as seen
from packer.pack.reading.damage import INDEX, MISSING, SHARD, damaged, wrong_size
from packer.pack.snapshot import Shard
from packer.storage import LocalStore
from packer.storage.maps import Opened, gather, windows

_ADVICE = 128 << 10  # the kernel cuts longer read-ahead requests short
_GAP = 32 << 10  # reading a gap this small costs less than a second request
_SMALL = 256 << 20


class Mapped:
    """Reads byte ranges of local shards through memory maps.

    It checks only file sizes; the caller checks the checksums. `bypass_cache` is ignored,
    because local files have no cache.
    """

    prefetch_samples = 0  # the samples for `prefetch` at a time; the kernel needs no such notice
    capacity = math.inf  # the samples that can be held until they are read
    mappable: int | None = None  # a bound on the bytes that should stay mapped

    def __init__(self, store: LocalStore, shards: Sequence[Shard], fields: int) -> None:
        self._store, self._shards, self._fields = store, shards, fields
        self._maps, self._indexes = Opened(self._open_shard), Opened(self._open_index)
        self._windows = Opened(self._open_windows)
        # What lies between the runs of a small pack stays cached until its own turn comes.
        self._gap = _GAP if sum(shard.size for shard in shards) > _SMALL else 32 * _GAP

    def rows(self, shard: np.ndarray, number: np.ndarray, bypass_cache: bool = False) -> np.ndarray:
        stored = np.empty(len(shard), (np.void, index.row_size(self._fields)))
        for which, members in groups(shard):
            stored.put(members, self._indexes[which].stored_rows(number[members]))
        return stored

    def all_rows(self, which: int) -> np.ndarray:
        """From a map that lasts only as long as the rows do."""
        return self._open_index(which).stored_rows()

    def values(
        self, shard: np.ndarray, starts: np.ndarray, lengths: np.ndarray, bypass_cache: bool = False
    ) -> list[Any]:
        maps, spans = self._maps, zip(shard.tolist(), starts.tolist(), (starts + lengths).tolist())
        return [maps[which][start:end] for which, start, end in spans]

    def matrix(self, shard: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray | None:
        """`values` of one length as the rows of an array, where that is quicker."""
        if 8 * len(self._shards) > len(shard):
            return None
        views, first = self._windows, width * len(self._shards)
        found = gather(lambda which: views[first + which], shard, starts.view(np.int64))
        return found.view(np.uint8).reshape(-1, width)

    def descriptions(self, rows: Rows, bypass_cache: bool = False) -> list[bytes]:
        found = [b""] * len(rows)
        for which, members in groups(rows.shard):
            texts = self._indexes[which].descriptions(rows.number[members])
            for member, text in zip(members.tolist(), texts):
                found[member] = text
        return found

    def cached(self, rows: Rows, fields: Sequence[int]) -> bool:
        """Guess from a few of these samples whether all are in the page cache."""
        some = rows[:: len(rows) // 8 + 1]
        offsets = some.offsets(fields[0]).tolist()
        names = (self._shards[shard].names[SHARD] for shard in some.shard.tolist())
        return all(map(self._store.cached, names, offsets))

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Have the kernel start on these samples, in as few runs as they allow."""
        shard, starts, ends = rows.byte_ranges(fields)
        for which, members in groups(shard):
            data = self._maps[which]
            inside = np.minimum(ends[members], len(data))
            for start, end in _runs(starts[members], inside, self._gap):
                for at in range(start - start % mmap.PAGESIZE, end, _ADVICE):
                    data.madvise(mmap.MADV_WILLNEED, at, min(_ADVICE, end - at))

    def prefetch(self, find: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
        """`read_ahead` is notice enough for a disk."""

    def close(self) -> None:
        self._windows.clear()
        self._maps.clear()
        self._indexes.clear()

    def _open_shard(self, which: int) -> mmap.mmap:
        data, shard = self._map(which, SHARD), self._shards[which]
        if len(data) != shard.size:
            raise damaged(self._store, shard, SHARD, wrong_size(len(data), shard.size))
        if shard.outside and not seen.unchanged(self._store, shard):
            raise damaged(self._store, shard, SHARD, seen.CHANGED)
        return data

    def _open_windows(self, key: int) -> np.ndarray:
        width, which = divmod(key, len(self._shards))
        return windows(self._maps[which], width)

    def _open_index(self, which: int) -> IndexFile:
        shard = self._shards[which]
        try:
            return IndexFile(memoryview(self._map(which, INDEX)), shard.samples, self._fields)
        except ValueError as error:
            raise damaged(self._store, shard, INDEX, f"is damaged: {error}") from None

    def _map(self, which: int, part: int) -> mmap.mmap:
        shard = self._shards[which]
        try:
            return self._store.map(shard.names[part])
        except FileNotFoundError:
            raise damaged(self._store, shard, part, MISSING) from None
        except ValueError:
            raise damaged(self._store, shard, part, "is empty") from None


def _runs(starts: np.ndarray, ends: np.ndarray, gap: int) -> list[tuple[int, int]]:
    """Merge byte ranges that lie at most `gap` apart."""
    order = starts.argsort()
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    first = np.flatnonzero(np.append(True, starts[1:] > ends[:-1] + gap))
    return list(zip(starts[first].tolist(), ends[np.append(first[1:], len(ends)) - 1].tolist()))
