"""Checked random access to the samples in a list of shards, whatever their format."""

from __future__ import annotations

import mmap
import resource
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from packer import index
from packer.errors import DamagedPack, printable
from packer.index import CHECKSUM, LENGTH, OFFSET, Index
from packer.snapshot import Shard
from packer.store import Store
from packer.tars import seen

REPAIR = "Run `packer verify`, then the pack's `packer build` command to repair it."
_RESIDENT = 128 << 20  # touched pages count as a process's memory until they are unmapped
_ADVICE = 128 << 10  # the kernel cuts longer read-ahead requests short
_GAP = 32 << 10  # reading a gap this small costs less than a second request

T = TypeVar("T")


@dataclass(slots=True)
class Rows:
    """Located samples: each one's shard, its number in that shard, and its index row."""

    shard: np.ndarray
    number: np.ndarray
    table: np.ndarray

    def __len__(self) -> int:
        return len(self.shard)

    def __getitem__(self, which: Any) -> Rows:
        return Rows(self.shard[which], self.number[which], self.table[which])

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        columns = zip(*((rows.shard, rows.number, rows.table) for rows in parts))
        return Rows(*map(np.concatenate, columns))


class _Opened(dict[int, T], Generic[T]):
    """Opens on demand. Every map holds a file descriptor, so the process's oldest make way."""

    _all: ClassVar[deque[tuple[weakref.ref[Any], int]]] = deque()

    def __init__(self, opener: Callable[[int], T]) -> None:
        self._opener = weakref.WeakMethod(opener)  # no cycle, so maps close with their owner

    def __missing__(self, key: int) -> T:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        while len(self._all) >= max(2, min(allowed if allowed > 0 else 8192, 8192) // 4):
            owner, its_key = self._all.popleft()
            (owner() or {}).pop(its_key, None)
        opener = self._opener()
        assert opener
        value = self[key] = opener(key)
        self._all.append((weakref.ref(self), key))
        return value


class Shards:
    """Samples are numbered from 0 through all the shards. Files open on first use."""

    def __init__(self, store: Store, shards: Sequence[Shard], fields: int) -> None:
        self.store, self.shards, self.fields = store, shards, fields
        self.starts = np.cumsum([0, *(shard.samples for shard in shards)])
        self.size = sum(shard.size for shard in shards)
        self._salts = np.array([index.salt(shard.digest) for shard in shards], np.uint64)
        self._maps = _Opened(self._open_shard)
        self._indexes = _Opened(self._open_index)
        self._touched = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.shards, self.fields)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def locate(self, ids: np.ndarray) -> Rows:
        shard = self.starts.searchsorted(ids, side="right") - 1
        number = ids - self.starts[shard]
        table = np.empty((len(ids), index.width(self.fields)), np.uint64)
        # numpy moves a row as one opaque value several times faster than as numbers.
        row = np.dtype((np.void, table.itemsize * table.shape[1]))
        slots = table.view(row)[:, 0]
        for which, members in groups(shard):
            slots.put(members, self._indexes[which].rows.take(number[members], axis=0).view(row))
        return self._checked(Rows(shard, number, table))

    def table(self, which: int) -> np.ndarray:
        """All rows of one shard, from a map that lasts only as long as they do."""
        table = self._open_index(which).rows
        return self._checked(Rows(np.full(len(table), which), np.arange(len(table)), table)).table

    def indexed(self, which: int) -> bool:
        try:
            return len(self.table(which)) > 0
        except DamagedPack:
            return False

    def scan(self, start: int = 0, stop: int | None = None, step: int = 16384) -> Iterator[Rows]:
        """The rows of a stretch of samples in stored order, a bounded number at a time."""
        stop = len(self) if stop is None else stop
        for at in range(start, stop, step):
            yield self.locate(np.arange(at, min(at + step, stop)))

    def pieces(self) -> Iterator[Rows]:
        """All rows in stored order, so few at a time that their bytes are small in memory."""
        return self.scan(step=max(1, min(1024, (8 << 20) * len(self) // self.size)))

    def read(self, rows: Rows, field: int) -> list[Any]:
        """The bytes of one field, or None for a sample that lacks it."""
        at = index.column(field, OFFSET)
        starts, lengths, sums = rows.table[:, at : at + CHECKSUM + 1].T
        maps = self._maps
        spans = zip(rows.shard.tolist(), starts.tolist(), (starts + lengths).tolist())
        values: list[Any] = [maps[shard][start:end] for shard, start, end in spans]
        if list(map(xxh3_64_intdigest, values)) != sums.tolist():
            for i, expected in enumerate(sums.tolist()):
                if not expected and not lengths[i]:
                    values[i] = None
                elif xxh3_64_intdigest(values[i]) != expected:
                    path = printable(self.paths(rows[i : i + 1], field)[0])
                    raise self._damaged(rows.shard[i], 0, f"has wrong bytes for {path}")
        if self.size > 2 * _RESIDENT:
            self._touched += int(lengths.sum()) + 4096 * len(rows)
            if self._touched > _RESIDENT:
                self.close()
        return values

    def descriptions(self, rows: Rows) -> list[bytes]:
        found = [b""] * len(rows)
        for which, members in groups(rows.shard):
            texts = self._indexes[which].descriptions(rows.number[members])
            if (index.digests(texts)[:, 1] != rows.table[members, index.DESCRIPTION]).any():
                raise self._damaged(which, 1, "has a path that fails its check")
            for member, text in zip(members.tolist(), texts):
                found[member] = text
        return found

    def paths(self, rows: Rows, field: int = 0) -> list[bytes]:
        return [index.parse_description(d, self.fields)[0][field] for d in self.descriptions(rows)]

    def cached(self, rows: Rows, field: int) -> bool:
        """Guess from a few of these samples whether all are in the page cache."""
        some = rows[:: len(rows) // 8 + 1]
        offsets = some.table[:, index.column(field, OFFSET)].tolist()
        names = (self.shards[shard].names[0] for shard in some.shard.tolist())
        return all(map(self.store.cached, names, offsets))

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Have the kernel start on these samples, in as few runs as they allow."""
        # What lies between the runs of a small pack stays cached until its own turn comes.
        gap = _GAP if self.size > 2 * _RESIDENT else 32 * _GAP
        for which, members in groups(rows.shard):
            table = rows.table[members]
            starts = index.columns(table, OFFSET)[:, fields].ravel().astype(np.int64)
            ends = starts + index.columns(table, LENGTH)[:, fields].ravel().astype(np.int64)
            data = self._maps[which]
            for start, end in runs(starts, np.minimum(ends, len(data)), gap):
                for at in range(start - start % mmap.PAGESIZE, end, _ADVICE):
                    data.madvise(mmap.MADV_WILLNEED, at, min(_ADVICE, end - at))

    def close(self) -> None:
        """Unmap every file. They open again when they are needed."""
        self._maps.clear()
        self._indexes.clear()
        self._touched = 0

    def _checked(self, rows: Rows) -> Rows:
        wrong = index.checks(rows.table, rows.number, self._salts[rows.shard]) != rows.table[:, -1]
        if wrong.any():
            raise self._damaged(rows.shard[wrong][0], 1, "has a row that fails its check")
        return rows

    def _open_shard(self, which: int) -> mmap.mmap:
        data, expected = self._map(which, 0), self.shards[which].size
        if len(data) != expected:
            raise self._damaged(which, 0, f"has {len(data):,} bytes instead of {expected:,}")
        if self.shards[which].outside and not seen.unchanged(self.store, self.shards[which]):
            raise self._damaged(which, 0, seen.CHANGED)
        return data

    def _open_index(self, which: int) -> Index:
        try:
            return Index(memoryview(self._map(which, 1)), self.shards[which].samples, self.fields)
        except ValueError as error:
            raise self._damaged(which, 1, f"is damaged: {error}") from None

    def _map(self, which: int, part: int) -> mmap.mmap:
        try:
            return self.store.map(self.shards[which].names[part])
        except FileNotFoundError:
            problem = "is missing, either lost or removed by `packer gc` with an old snapshot"
            raise self._damaged(which, part, problem) from None
        except ValueError:
            raise self._damaged(which, part, "is empty") from None

    def _damaged(self, which: int, part: int, problem: str) -> DamagedPack:
        shard, its_index = (printable(self.store.path(n)) for n in self.shards[which].names)
        what = f"The index {its_index} of shard {shard}" if part else f"The shard {shard}"
        return DamagedPack(f"{what} {problem}. {repair(self.shards[which])}")


def repair(shard: Shard) -> str:
    if shard.adopted:
        return seen.REPAIR if shard.outside else "Copy the pack again with `packer copy`."
    return REPAIR


def groups(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct value with the places where it occurs, both ascending."""
    if len(values):
        # numpy sorts 16-bit numbers by radix, several times faster.
        small = values.min() >= 0 and values.max() < 2**16
        order = (values.astype(np.uint16) if small else values).argsort(kind="stable")
        ordered = values[order]
        cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(values)]
        for start, end in pairwise(cuts):
            yield int(ordered[start]), order[start:end]


def runs(starts: np.ndarray, ends: np.ndarray, gap: int) -> list[tuple[int, int]]:
    """Merge byte ranges that lie at most `gap` apart."""
    order = starts.argsort()
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    first = np.flatnonzero(np.append(True, starts[1:] > ends[:-1] + gap))
    return list(zip(starts[first].tolist(), ends[np.append(first[1:], len(ends)) - 1].tolist()))
