"""The shards and indexes of a pack in a folder, read through memory maps."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packer import index
from packer.damage import INDEX, MISSING, SHARD, damaged, wrong_size
from packer.index import LENGTH, OFFSET, Index
from packer.maps import Opened, gather, windows
from packer.snapshot import Shard
from packer.spans import Rows, groups
from packer.store import LocalStore
from packer.tars import seen

_ADVICE = 128 << 10  # the kernel cuts longer read-ahead requests short
_GAP = 32 << 10  # reading a gap this small costs less than a second request
_SMALL = 256 << 20


class Mapped:
    """Nothing here is checked but sizes. `fresh` asks to go past any copy, and there is none."""

    horizon = 0  # the samples for `foresee` at a time; the kernel needs no such notice
    capacity = math.inf  # the samples that can be held until they are read
    mappable: int | None = None  # a bound on the bytes that should stay mapped

    def __init__(self, store: LocalStore, shards: Sequence[Shard], fields: int) -> None:
        self._store, self._shards, self._fields = store, shards, fields
        self._maps, self._indexes = Opened(self._open_shard), Opened(self._open_index)
        self._windows = Opened(self._open_windows)
        # What lies between the runs of a small pack stays cached until its own turn comes.
        self._gap = _GAP if sum(shard.size for shard in shards) > _SMALL else 32 * _GAP

    def rows(self, shard: np.ndarray, number: np.ndarray, fresh: bool = False) -> np.ndarray:
        table = np.empty((len(shard), index.width(self._fields)), np.uint64)
        # numpy moves a row as one opaque value several times faster than as numbers.
        row = np.dtype((np.void, table.itemsize * table.shape[1]))
        slots = table.view(row)[:, 0]
        for which, members in groups(shard):
            slots.put(members, self._indexes[which].rows.take(number[members], axis=0).view(row))
        return table

    def table(self, which: int) -> np.ndarray:
        """From a map that lasts only as long as the rows do."""
        return self._open_index(which).rows

    def values(
        self, shard: np.ndarray, starts: np.ndarray, lengths: np.ndarray, fresh: bool = False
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

    def descriptions(self, rows: Rows, fresh: bool = False) -> list[bytes]:
        found = [b""] * len(rows)
        for which, members in groups(rows.shard):
            texts = self._indexes[which].descriptions(rows.number[members])
            for member, text in zip(members.tolist(), texts):
                found[member] = text
        return found

    def cached(self, rows: Rows, fields: Sequence[int]) -> bool:
        """Guess from a few of these samples whether all are in the page cache."""
        some = rows[:: len(rows) // 8 + 1]
        offsets = some.table[:, index.column(fields[0], OFFSET)].tolist()
        names = (self._shards[shard].names[SHARD] for shard in some.shard.tolist())
        return all(map(self._store.cached, names, offsets))

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Have the kernel start on these samples, in as few runs as they allow."""
        for which, members in groups(rows.shard):
            table = rows.table[members]
            starts = index.columns(table, OFFSET)[:, fields].ravel().astype(np.int64)
            ends = starts + index.columns(table, LENGTH)[:, fields].ravel().astype(np.int64)
            data = self._maps[which]
            for start, end in _runs(starts, np.minimum(ends, len(data)), self._gap):
                for at in range(start - start % mmap.PAGESIZE, end, _ADVICE):
                    data.madvise(mmap.MADV_WILLNEED, at, min(_ADVICE, end - at))

    def foresee(self, find: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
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

    def _open_index(self, which: int) -> Index:
        shard = self._shards[which]
        try:
            return Index(memoryview(self._map(which, INDEX)), shard.samples, self._fields)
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
