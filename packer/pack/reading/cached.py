"""The shards and indexes of a pack that is read through the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from packer.base.errors import DamagedPack
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading import adopted as seen
from packer.pack.reading.damage import INDEX, MISSING, SHARD, damaged
from packer.pack.snapshot import Shard
from packer.storage import CacheSettings, LocalStore, Store
from packer.storage.cache.fetcher import Fetcher, File
from packer.storage.cache.ranges import FILE_BITS, Wanted

_HORIZON_BYTES, _HORIZON_SAMPLES = 512 << 20, 1 << 17
_WASTE = 1.03  # the bytes that may be fetched, against the samples' part of their shards
_WHOLE_INDEXES, _INDEX_SHARE = 8 << 20, 0.3


class Fetched:
    """It has the methods of `Mapped`. Files are numbered shard, index, shard..."""

    def __init__(
        self, store: Store, settings: CacheSettings, shards: Sequence[Shard], fields: int
    ) -> None:
        if isinstance(store, LocalStore):  # a label could change without failing a checksum
            for shard in shards:
                there = shard.outside and store.size(shard.outside) is not None
                if there and not seen.unchanged(store, shard):
                    raise damaged(store, shard, SHARD, seen.CHANGED)
        files = [
            File(name, bytes.fromhex(digest[:32]), size)
            for s in shards
            for name, digest, size in zip(s.names, (s.file, s.index), (s.size, s.index_size))
        ]
        self._fetcher = fetcher = Fetcher(store, settings, files, partial(_lost, store, shards))
        self._sizes = np.array([file.size for file in files], np.int64).reshape(-1, 2)
        self._samples = np.array([shard.samples for shard in shards], np.int64)
        self._bases = _address(np.arange(len(shards)), SHARD)
        self._width = index.row_size(fields)
        self._rows_at, self._bounds_at, self._text_at = index.sections(self._samples, fields)
        self._size = int(self._sizes[:, SHARD].sum())
        self._each = self._size / max(1, self._samples.sum())
        # The horizon in use and the two after it must fit in the cache together.
        room = _HORIZON_BYTES if fetcher.fits else min(_HORIZON_BYTES, fetcher.room // 4)
        self.prefetch_samples = max(1, min(_HORIZON_SAMPLES, int(room / max(1, self._each))))
        self.capacity = math.inf if fetcher.fits else fetcher.room / self._each
        # An evicted segment takes room on the disk for as long as it is mapped.
        self.mappable = None if fetcher.fits else fetcher.room // 8

    def rows(self, shard: np.ndarray, number: np.ndarray, bypass_cache: bool = False) -> np.ndarray:
        starts = _address(shard, INDEX) + self._rows_at + number * self._width
        wanted = Wanted(starts, starts + self._width)
        table = None if bypass_cache else self._fetcher.gather_at_hand(wanted, self._width)
        if table is None:
            if len(wanted) and not bypass_cache and not self._fetcher.holds(wanted):
                self._prefer_whole(shard, np.zeros_like(self._bounds_at), self._bounds_at)
            table = self._fetcher.gather(wanted, self._width, bypass_cache)
        return table

    def all_rows(self, which: int) -> np.ndarray:
        numbers = np.arange(self._samples[which])
        return self.rows(np.full(len(numbers), which), numbers)

    def values(
        self, shard: np.ndarray, starts: np.ndarray, lengths: np.ndarray, bypass_cache: bool = False
    ) -> list[Any]:
        starts = self._bases[shard] + starts.view(np.int64)
        wanted = Wanted(starts, starts + lengths.view(np.int64))
        if not bypass_cache and (values := self._fetcher.at_hand(wanted)) is not None:
            return values
        inside = np.minimum(wanted.ends, self._bases[shard] + self._sizes[shard, SHARD])
        wanted = self._with_spare(Wanted(starts, inside), len(wanted))
        return self._read(wanted, bypass_cache, foreseen=True)

    def matrix(self, shard: np.ndarray, starts: np.ndarray, width: int) -> None:
        """What the cache holds can change, so it is checked on every read."""

    def descriptions(self, rows: Rows, bypass_cache: bool = False) -> list[bytes]:
        base, text_at = _address(rows.shard, INDEX), self._text_at[rows.shard]
        starts = base + self._bounds_at[rows.shard] + 8 * rows.number
        wanted = Wanted(starts, starts + 16, spare=64)
        if len(wanted) and not bypass_cache and not self._fetcher.holds(wanted):
            self._prefer_whole(rows.shard, self._bounds_at, self._sizes[:, INDEX])
        bounds = self._fetcher.gather(wanted, 16, bypass_cache).view("<i8").reshape(-1, 2)
        room = (self._sizes[rows.shard, INDEX] - text_at).clip(0)
        starts, ends = (base + text_at + column.clip(0, room) for column in bounds.T)
        return self._read(Wanted(starts, ends, spare=64), bypass_cache)

    def cached(self, rows: Rows, fields: Sequence[int]) -> bool:
        """A guess from some of the samples. A wrong one costs only a wait."""
        wanted = self._wanted(rows[:: len(rows) // 256 + 1], fields)
        return not wanted or self._fetcher.holds(wanted)

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        self.prefetch(lambda: rows, fields, self)

    def prefetch(self, find: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
        self._fetcher.prefetch(lambda: self._wanted(find(), fields), owner)

    def close(self) -> None:
        self._fetcher.close()

    def _read(self, wanted: Wanted, bypass_cache: bool, foreseen: bool = False) -> list[Any]:
        values, filled = [b""] * len(wanted), np.flatnonzero(wanted.ends > wanted.starts)
        if len(filled):
            read = (
                self._fetcher.reread
                if bypass_cache
                else partial(self._fetcher.read, foreseen=foreseen)
            )
            for i, value in zip(filled.tolist(), read(wanted[filled])):
                values[i] = value
        return values

    def _wanted(self, rows: Rows, fields: Sequence[int]) -> Wanted:
        shard, starts, ends = rows.byte_ranges(fields)
        bases = self._bases[shard]
        return self._with_spare(Wanted(bases + starts, bases + ends), len(rows))

    def _with_spare(self, wanted: Wanted, samples: int) -> Wanted:
        allowed = _WASTE * max(wanted.size, samples * self._each)
        return Wanted(wanted.starts, wanted.ends, (allowed - wanted.size) / max(1, len(wanted)))

    def _prefer_whole(self, shard: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        """Fetch a whole part of these samples' indexes, if that is little beside the samples."""
        which = np.unique(shard)
        base = _address(which, INDEX)
        parts = Wanted(base + starts[which], base + np.minimum(ends, self._sizes[:, INDEX])[which])
        cheap = max(_INDEX_SHARE * len(shard) * self._each, min(_WHOLE_INDEXES, self._size / 10))
        if (lacking := self._fetcher.lacks(parts)) and lacking.size <= cheap:
            self._fetcher.fill(lacking)


def _address(shard: np.ndarray, part: int) -> np.ndarray:
    return (shard << FILE_BITS + 1) + (part << FILE_BITS)


def _lost(store: Store, shards: Sequence[Shard], file: int, error: Exception) -> DamagedPack:
    problem = "is cut short" if isinstance(error, EOFError) else MISSING
    return damaged(store, shards[file // 2], file % 2, problem)
