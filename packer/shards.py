"""Checked random access to the samples in a list of shards, whatever their format and place."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from xxhash import xxh3_64_intdigest

from packer import index, raw
from packer.damage import INDEX, SHARD, damaged
from packer.errors import DamagedPack, printable
from packer.index import CHECKSUM, LENGTH, OFFSET
from packer.mapped import Mapped
from packer.snapshot import Shard
from packer.spans import Rows
from packer.store import CacheSettings, LocalStore, Store

if TYPE_CHECKING:
    from packer.cache.fetched import Fetched

_RESIDENT = 128 << 20  # touched pages count as a process's memory until they are unmapped
_MOST_REMEMBERED = 1 << 24  # samples; each takes a byte


class Shards:
    """Samples are numbered from 0 through all the shards. Files open on first use.

    Bytes that fail a check are asked for once more, past any cache, before they count as damage.
    """

    def __init__(self, store: Store, shards: Sequence[Shard], fields: int) -> None:
        self.store, self.shards, self.fields = store, shards, fields
        self.starts = np.cumsum([0, *(shard.samples for shard in shards)])
        self.size = sum(shard.size for shard in shards)
        self._salts = np.array([index.salt(shard.digest) for shard in shards], np.uint64)
        self._files = _files(store, shards, fields)
        self.horizon, self.capacity = self._files.horizon, self._files.capacity
        self._resident = min(_RESIDENT, self._files.mappable or _RESIDENT)
        self._touched, self._described = 0, False
        self._sound: dict[int, np.ndarray] = {}  # by field, the samples that have passed

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.shards, self.fields)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def locate(self, ids: np.ndarray) -> Rows:
        shard = self.starts.searchsorted(ids, side="right") - 1
        number = ids - self.starts[shard]
        return self._checked(Rows(shard, number, self._files.rows(shard, number)))

    def table(self, which: int) -> np.ndarray:
        """All rows of one shard."""
        table = self._files.table(which)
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
        values = self._files.values(rows.shard, starts, lengths)
        if (found := list(map(xxh3_64_intdigest, values))) != sums.tolist():
            for i in np.flatnonzero((sums == 0) & (lengths == 0)).tolist():
                values[i], found[i] = None, 0
            wrong = np.flatnonzero(np.array(found, np.uint64) != sums)
            again = self._files.values(rows.shard[wrong], starts[wrong], lengths[wrong], fresh=True)
            for i, value in zip(wrong.tolist(), again):
                if xxh3_64_intdigest(value) != sums[i]:
                    path = printable(self.paths(rows[i : i + 1], field)[0])
                    raise self._damaged(rows.shard[i], SHARD, f"has wrong bytes for {path}")
                values[i] = value
        self._touch(lengths)
        return values

    def read_pixels(self, rows: Rows, field: int) -> list[Any]:
        """`read` for pre-decoded images, which are checked once per process and then gathered."""
        if len(self) > _MOST_REMEMBERED:
            return self.read(rows, field)
        if field not in self._sound:
            self._sound[field] = np.zeros(len(self), bool)
        at, ids = index.column(field, OFFSET), self.starts[rows.shard] + rows.number
        starts, lengths = rows.table[:, at], rows.table[:, at + LENGTH]
        ready = self._sound[field][ids] & (lengths == lengths[0])
        if lengths[0] and np.count_nonzero(ready) == len(ids):
            matrix = self._files.matrix(rows.shard, starts, int(lengths[0]))
            if matrix is not None:
                self._touch(lengths)
                return cast(list[Any], raw.Even(matrix))
        values = self.read(rows, field)
        self._sound[field][ids] = True
        return values

    def _touch(self, lengths: np.ndarray) -> None:
        if self.size > 2 * self._resident:
            self._touched += int(lengths.sum()) + 4096 * len(lengths)
            if self._touched > self._resident:
                self.close()

    def descriptions(self, rows: Rows) -> list[bytes]:
        self._described = True
        for fresh in (False, True):
            texts = self._files.descriptions(rows, fresh)
            wrong = index.digests(texts)[:, 1] != rows.table[:, index.DESCRIPTION]
            if not wrong.any():
                return texts
        raise self._damaged(rows.shard[wrong][0], INDEX, "has a path that fails its check")

    def described(self, rows: Rows) -> Iterator[tuple[list[bytes], bytes]]:
        """Each sample's source paths by field, and its metadata as stored."""
        return (index.parse_description(d, self.fields) for d in self.descriptions(rows))

    def metadata(self, rows: Rows) -> list[dict[str, Any]]:
        """With `label` among it, for the label types that do not fit in a row."""
        parts = (stored or b"{}" for _, stored in self.described(rows))
        entries: list[dict[str, Any]] = json.loads(b"[%s]" % b",".join(parts))
        return entries

    def paths(self, rows: Rows, field: int = 0) -> list[bytes]:
        return [index.parse_description(d, self.fields)[0][field] for d in self.descriptions(rows)]

    def cached(self, rows: Rows, fields: Sequence[int]) -> bool:
        """Whether these samples can be read without waiting for the disk or the network."""
        return self._files.cached(rows, fields)

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Start on samples that are due soon."""
        self._files.read_ahead(rows, fields)

    def foresee(self, ids: np.ndarray, fields: Sequence[int], owner: object) -> None:
        """Start on the next `horizon` samples, in this order, for as long as `owner` lives."""

        def find() -> Rows:
            rows = self.locate(ids)
            if self._described:  # whoever has read some paths will read these too
                self.descriptions(rows)
            return rows

        self._files.foresee(find, fields, owner)

    def close(self) -> None:
        """Unmap every file. They open again when they are needed."""
        self._files.close()
        self._touched = 0

    def _checked(self, rows: Rows) -> Rows:
        if self._wrong(rows).any():
            rows.table = self._files.rows(rows.shard, rows.number, fresh=True)
            for which in rows.shard[self._wrong(rows)]:
                raise self._damaged(which, INDEX, "has a row that fails its check")
        return rows

    def _wrong(self, rows: Rows) -> np.ndarray:
        checks = index.checks(rows.table, rows.number, self._salts[rows.shard])
        wrong: np.ndarray = checks != rows.table[:, -1]
        return wrong

    def _damaged(self, which: int, part: int, problem: str) -> DamagedPack:
        return damaged(self.store, self.shards[which], part, problem)


def _files(store: Store, shards: Sequence[Shard], fields: int) -> Mapped | Fetched:
    if isinstance(store, LocalStore) and store.cache is None:
        return Mapped(store, shards, fields)
    from packer.cache.fetched import Fetched

    return Fetched(store, store.cache or CacheSettings(), shards, fields)
