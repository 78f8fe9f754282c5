"""Checkpoints: the values that have been computed, but that no snapshot holds yet.

They lie in the ledger, so `gc` does not take them for garbage, and losing one only costs work. A
value is found by the checksum of the file that it was computed from. So it stays of use whichever
rank computed it, and whatever a build has done to the shards meanwhile.

A checkpoint is two files. `.values` has the results end to end. `.table` is written after it, has
an entry for each result, and is named by its digest.
"""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from packer.base.arrays import groups, is_in_sorted, search_sorted
from packer.pack.history import Overtaken
from packer.storage import Store

_FOLDER = "ledger/derived"
_ENTRY = np.dtype([(name, "<u8") for name in ("source", "start", "end", "checksum")])
_TABLE_NAME = re.compile(r"[^-]+-[0-9a-f]+-(array|text|json)-[0-9a-f]+\.table")


class _Checkpoint(NamedTuple):
    stem: str  # the name of its files, without their extensions
    kind: str
    entries: np.ndarray
    size: int  # of all its values

    @property
    def values_file(self) -> str:
        return f"{_FOLDER}/{self.stem}.values"


class Checkpoints:
    """The checkpoints of a derived field with one source and version, as of the last `refresh`."""

    def __init__(self, store: Store, name: str, source: str, version: str) -> None:
        self._store = store
        self._prefix = f"{name}-{xxh3_64_hexdigest(json.dumps([source, version]).encode())}-"
        self.files: frozenset[str] = frozenset()  # it changes whenever any rank gets on
        self._known: dict[str, _Checkpoint | None] = {}  # by the table's name; None if damaged
        self._index([])

    @property
    def kinds(self) -> set[str]:
        return {checkpoint.kind for checkpoint in self._checkpoints}

    @property
    def mean_size(self) -> int:
        """About the bytes of one value."""
        return sum(checkpoint.size for checkpoint in self._checkpoints) // max(
            1, len(self._sources)
        )

    def refresh(self) -> None:
        """Take in the checkpoints that have been saved or deleted since the last call."""
        names = self._store.names(_FOLDER)
        files = frozenset(name for name in names if name.startswith(self._prefix))
        if files == self.files:
            return
        tables = sorted(filter(_TABLE_NAME.fullmatch, files))
        new = [name for name in tables if not self._known.get(name)]
        loaded = self._known | dict(zip(new, self._store.each(self._load, new)))
        self.files, self._known = files, {name: loaded[name] for name in tables}
        self._index([checkpoint for checkpoint in self._known.values() if checkpoint])

    def has(self, sources: np.ndarray) -> np.ndarray:
        """Return which of the files with these checksums have a value."""
        return is_in_sorted(self._sources, sources)

    def read(self, sources: np.ndarray) -> list[bytes]:
        """Return the values of the files with these checksums, all of which must have one.

        If a checkpoint has gone or is damaged, this drops it and raises `Overtaken`.
        """
        places = self._places[search_sorted(self._sources, sources)]
        values = [b""] * len(sources)
        for number, wanted in groups(self._starts.searchsorted(places, side="right") - 1):
            checkpoint = self._checkpoints[number]
            found = self._read(checkpoint, places[wanted] - self._starts[number])
            for position, value in zip(wanted.tolist(), found):
                values[position] = value
        return values

    def save(self, kind: str, sources: np.ndarray, values: Sequence[bytes]) -> None:
        """Store the values of the files with these checksums. Any thread may call this."""
        sizes = np.array(list(map(len, values)), np.uint64)
        entries = np.empty(len(values), _ENTRY)
        entries["source"], entries["end"] = sources, sizes.cumsum()
        entries["start"] = entries["end"] - sizes
        entries["checksum"] = np.array(list(map(xxh3_64_intdigest, values)), np.uint64)
        table = entries.tobytes()
        stem = f"{self._prefix}{kind}-{xxh3_64_hexdigest(table)}"
        self._store.write(f"{_FOLDER}/{stem}.values", b"".join(values), durable=False)
        self._store.write(f"{_FOLDER}/{stem}.table", table, durable=False)
        self.files = frozenset()  # it may have replaced a damaged file of the same name

    def signal(self) -> None:
        """Show the other ranks that this one is at work, although it has no values to save."""
        self._store.write(f"{_FOLDER}/{self._prefix}{os.urandom(8).hex()}.alive", b"", False)

    def discard(self, kind: str = "") -> None:
        """Delete the checkpoints that the last `refresh` saw, or those with values of one kind."""
        prefix = self._prefix + kind
        delete_files(self._store, [name for name in self.files if name.startswith(prefix)])

    def _index(self, checkpoints: list[_Checkpoint]) -> None:
        """Sort all entries by their source. An entry's *place* counts through the checkpoints."""
        self._checkpoints = checkpoints
        self._starts = np.cumsum([0, *(len(each.entries) for each in checkpoints)])
        by_checkpoint = (each.entries["source"] for each in checkpoints)
        sources = np.concatenate([np.empty(0, np.uint64), *by_checkpoint])
        self._places = sources.argsort(kind="stable")
        self._sources = sources[self._places]

    def _load(self, name: str) -> _Checkpoint | None:
        """Return the checkpoint that has this table, or None if it is not whole."""
        stem, table = name.removesuffix(".table"), self._store.read(f"{_FOLDER}/{name}")
        *_, kind, digest = stem.split("-")
        if not table or len(table) % _ENTRY.itemsize or xxh3_64_hexdigest(table) != digest:
            return None
        entries = np.frombuffer(table, _ENTRY)
        checkpoint = _Checkpoint(stem, kind, entries, int(entries["end"].max()))
        return checkpoint if self._store.size(checkpoint.values_file) == checkpoint.size else None

    def _read(self, checkpoint: _Checkpoint, numbers: np.ndarray) -> list[bytes]:
        """Read some values of one checkpoint. They are mostly neighbours, so it takes one range."""
        entries, received = checkpoint.entries[numbers], io.BytesIO()
        first, last = int(entries["start"].min()), int(entries["end"].max())

        def write_at(offset: int, piece: bytes) -> None:
            received.seek(offset)
            received.write(piece)

        with suppress(FileNotFoundError, EOFError):
            if last > first:
                self._store.read_range(
                    checkpoint.values_file, first, last, checkpoint.size, write_at
                )
        data = received.getvalue()
        spans = zip(entries["start"].tolist(), entries["end"].tolist())
        values = [data[start - first : end - first] for start, end in spans]
        if list(map(xxh3_64_intdigest, values)) != entries["checksum"].tolist():
            delete_files(self._store, [f"{checkpoint.stem}.table", f"{checkpoint.stem}.values"])
            raise Overtaken
        return values


def files_of_field(store: Store, name: str) -> list[str]:
    """List the checkpoint files of a derived field, of any source and version."""
    return [file for file in store.names(_FOLDER) if file.startswith(f"{name}-")]


def delete_files(store: Store, files: Iterable[str]) -> None:
    store.each(store.delete, [f"{_FOLDER}/{file}" for file in sorted(files)])
