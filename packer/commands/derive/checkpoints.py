"""Checkpoints: the values that have been computed, but that no snapshot holds yet.

They lie in the ledger, so `gc` does not take them for garbage, and losing one only costs work. A
value is found by the checksum of the file that it was computed from, its *source*. So it stays of
use whichever rank computed it, and whatever a build has done to the shards meanwhile.

A checkpoint is two files. `.values` has the results end to end. `.table` is written after it, and
has an entry for each result. Their names are `FIELD-VERSION-KIND-DIGEST`, where VERSION is a hash
of the source field and the version, and DIGEST that of the table.
"""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from packer import media
from packer.base.arrays import HashTable, find_runs, groups, is_in_sorted
from packer.pack.history import Overtaken
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content
from packer.storage import Store

# The kinds that a derived field can have, and how messages speak of their values.
KIND_PHRASES = {media.ARRAY.name: "an array", media.TEXT.name: "text", media.JSON.name: "JSON"}

_FOLDER = "ledger/derived"
_ENTRY = np.dtype([(name, "<u8") for name in ("source", "start", "end", "checksum")])
_TABLE_NAME = re.compile(rf"[^-]+-[0-9a-f]+-({'|'.join(KIND_PHRASES)})-[0-9a-f]+\.table")


@dataclass(frozen=True)
class _Checkpoint:
    """One pair of files."""

    prefix: str  # FIELD-VERSION
    kind: str
    entries: np.ndarray
    digest: str

    @classmethod
    def save(
        cls, store: Store, prefix: str, kind: str, sources: np.ndarray, values: Sequence[bytes]
    ) -> None:
        sizes = np.array(list(map(len, values)), np.uint64)
        entries = np.empty(len(values), _ENTRY)
        entries["source"], entries["end"] = sources, sizes.cumsum()
        entries["start"] = entries["end"] - sizes
        entries["checksum"] = np.array(list(map(xxh3_64_intdigest, values)), np.uint64)
        table = entries.tobytes()
        values_file, table_file = cls(prefix, kind, entries, xxh3_64_hexdigest(table)).files
        store.write(f"{_FOLDER}/{values_file}", b"".join(values), durable=False)
        store.write(f"{_FOLDER}/{table_file}", table, durable=False)

    @classmethod
    def load(cls, store: Store, table_file: str) -> _Checkpoint | None:
        """Return the checkpoint that has this table, or None if it is not whole."""
        prefix, kind, digest = table_file.removesuffix(".table").rsplit("-", 2)
        table = store.read(f"{_FOLDER}/{table_file}")
        if not table or len(table) % _ENTRY.itemsize or xxh3_64_hexdigest(table) != digest:
            return None
        found = cls(prefix, kind, np.frombuffer(table, _ENTRY), digest)
        return found if store.size(f"{_FOLDER}/{found.files[0]}") == found.size else None

    @property
    def files(self) -> tuple[str, str]:
        stem = f"{self.prefix}-{self.kind}-{self.digest}"
        return f"{stem}.values", f"{stem}.table"

    @cached_property
    def size(self) -> int:
        return int(self.entries["end"].max())

    def read(self, store: Store, numbers: np.ndarray) -> list[bytes] | None:
        """Return some of the values, or None if they are gone or damaged.

        They are mostly neighbours, so this reads one range.
        """
        entries, received = self.entries[numbers], io.BytesIO()
        first, last = int(entries["start"].min()), int(entries["end"].max())

        def write_at(offset: int, piece: bytes) -> None:
            received.seek(offset)
            received.write(piece)

        with suppress(FileNotFoundError, EOFError):
            if last > first:
                store.read_range(f"{_FOLDER}/{self.files[0]}", first, last, self.size, write_at)
        data, spans = received.getvalue(), zip(entries["start"].tolist(), entries["end"].tolist())
        values = [data[start - first : end - first] for start, end in spans]
        is_intact = list(map(xxh3_64_intdigest, values)) == entries["checksum"].tolist()
        return values if is_intact else None


class Checkpoints:
    """The checkpoints of a derived field with one source and version, as of the last `refresh`."""

    def __init__(self, store: Store, name: str, source: str, version: str) -> None:
        self._store = store
        self._prefix = f"{name}-{xxh3_64_hexdigest(json.dumps([source, version]).encode())}"
        self.files: frozenset[str] = frozenset()  # it changes whenever any rank makes progress
        self._index([])

    @property
    def kinds(self) -> set[str]:
        return {checkpoint.kind for checkpoint in self._checkpoints}

    @property
    def mean_size(self) -> int:
        """About the bytes of one value."""
        return sum(each.size for each in self._checkpoints) // max(1, len(self._places))

    def refresh(self) -> None:
        """Take in the checkpoints that have been saved or deleted since the last call."""
        names = self._store.names(_FOLDER)
        self.files = frozenset(name for name in names if name.startswith(self._prefix))
        kept = [each for each in self._checkpoints if self.files.issuperset(each.files)]
        known = {file for each in kept for file in each.files}
        new = _load_all(self._store, self.files - known)
        if new or len(kept) < len(self._checkpoints):
            self._index([*kept, *new])

    def has(self, sources: np.ndarray) -> np.ndarray:
        """Return which of these sources have a value."""
        return self._places.find(sources) >= 0

    def read(self, sources: np.ndarray) -> list[bytes]:
        """Return the values of these sources, all of which must have one.

        If a checkpoint has gone or is damaged, this drops it and raises `Overtaken`.
        """
        places = self._places.find(sources)
        values = [b""] * len(sources)
        for number, wanted in groups(find_runs(self._starts, places)):
            checkpoint = self._checkpoints[number]
            found = checkpoint.read(self._store, places[wanted] - self._starts[number])
            if found is None:
                delete_files(self._store, checkpoint.files)
                raise Overtaken
            for position, value in zip(wanted.tolist(), found):
                values[position] = value
        return values

    def save(self, kind: str, sources: np.ndarray, values: Sequence[bytes]) -> None:
        """Store the values of these sources. Any thread may call this."""
        _Checkpoint.save(self._store, self._prefix, kind, sources, values)

    def signal(self) -> None:
        """Show the other ranks that this one is at work, although it has no values to save."""
        name = f"{_FOLDER}/{self._prefix}-{os.urandom(8).hex()}.alive"
        self._store.write(name, b"", durable=False)

    def discard(self, kind: str = "") -> None:
        """Delete the checkpoints that the last `refresh` saw, or those with values of one kind."""
        start = f"{self._prefix}-{kind}"
        delete_files(self._store, [name for name in self.files if name.startswith(start)])

    def _index(self, checkpoints: list[_Checkpoint]) -> None:
        """Index all entries by their source. An entry's *place* counts through the checkpoints."""
        self._checkpoints = checkpoints
        self._starts = np.cumsum([0, *(len(each.entries) for each in checkpoints)])
        by_checkpoint = (each.entries["source"] for each in checkpoints)
        self._places = HashTable(np.concatenate([np.empty(0, np.uint64), *by_checkpoint]))


def files_of_field(store: Store, name: str) -> list[str]:
    """List the checkpoint files of a derived field, of any source and version."""
    return [file for file in store.names(_FOLDER) if file.startswith(f"{name}-")]


def delete_files(store: Store, files: Iterable[str]) -> None:
    """Delete checkpoint files by their names."""
    store.each(store.delete, [f"{_FOLDER}/{file}" for file in sorted(files)])


def erase_values_of_deleted_samples(store: Store, content: Content) -> None:
    """Leave in the checkpoints of all fields only the values whose sources `content` has."""
    files = set(store.names(_FOLDER))
    if not files:
        return
    reader = ShardReader(store, content.shards, len(content.fields))
    sources = np.sort(np.concatenate([rows.checksums().flatten() for rows in reader.scan()]))
    for checkpoint in _load_all(store, files):
        entries = checkpoint.entries
        staying = np.flatnonzero(is_in_sorted(sources, entries["source"]))
        if len(staying) == len(entries):
            files.difference_update(checkpoint.files)
        elif len(staying) and (values := checkpoint.read(store, staying)):
            prefix, kind = checkpoint.prefix, checkpoint.kind
            _Checkpoint.save(store, prefix, kind, entries["source"][staying], values)
    delete_files(store, files)


def _load_all(store: Store, files: Iterable[str]) -> list[_Checkpoint]:
    """Return the whole checkpoints whose tables are among these files."""
    tables = sorted(filter(_TABLE_NAME.fullmatch, files))
    return list(filter(None, store.each(partial(_Checkpoint.load, store), tables)))
