"""The builder's notes. They only save work: a lost or damaged note counts as never written."""

from __future__ import annotations

import json
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from packer.base.problems import Problem
from packer.pack.snapshot import Shard
from packer.storage import Store


class Finished(msgspec.Struct, frozen=True):
    """A shard that was written but may not have been committed."""

    recipe: str  # the snapshot and the options that it was built for
    generation: int
    split: str
    slot: int | None
    shard: Shard
    skipped: list[Problem]


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store

    def stamps(self, shard: Shard, fields: int) -> np.ndarray:
        """The stamps that a shard's files had when last seen to match it, or 0 if unknown."""
        data = self._read(f"stamps/{shard.index}")
        if data is None or len(data) != 8 * shard.samples * fields:
            return np.zeros((shard.samples, fields), np.int64)
        return np.frombuffer(data, "<i8").reshape(shard.samples, fields)

    def note_stamps(self, shard: Shard, stamps: np.ndarray) -> None:
        self._write(f"stamps/{shard.index}", stamps.astype("<i8").tobytes())

    def finished(self) -> list[Finished]:
        names = [f"finished/{name}" for name in sorted(self._store.names("ledger/finished"))]
        return list(filter(None, self._store.each(lambda name: self._load(name, Finished), names)))

    def note_finished(self, finished: Finished) -> None:
        self._save(f"finished/{finished.shard.index}", finished)

    def skipped(self) -> list[Problem]:
        """What the last build left out."""
        return self._load("skipped", list[Problem]) or []

    def note_skipped(self, skipped: list[Problem]) -> None:
        self._save("skipped", skipped)

    def damaged(self) -> set[str]:
        return set(self._store.names("ledger/damaged"))

    def note_damaged(self, shard: Shard) -> None:
        self._write(f"damaged/{shard.file}", b"")

    def verified(self) -> set[str]:
        """The shard files that `packer run` has verified."""
        return set(self._load("verified", list[str]) or ())

    def note_verified(self, shards: list[Shard]) -> None:
        self._save("verified", [shard.file for shard in shards])

    def forget(self, folder: str, name: str) -> None:
        self._store.delete(f"ledger/{folder}/{name}")

    def _load(self, name: str, kind: Any) -> Any:
        try:
            return msgspec.convert(json.loads(self._read(name) or b""), kind)
        except ValueError:
            return None

    def _save(self, name: str, note: object) -> None:
        self._write(name, json.dumps(msgspec.to_builtins(note)).encode())

    def _read(self, name: str) -> bytes | None:
        data = self._store.read(f"ledger/{name}")
        return data[8:] if data and data[:8] == xxh3_64_digest(data[8:]) else None

    def _write(self, name: str, data: bytes) -> None:
        self._store.write(f"ledger/{name}", xxh3_64_digest(data) + data, durable=False)
