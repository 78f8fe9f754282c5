"""The ledger: notes that commands leave in a pack, so that later ones can skip work.

A pack is right without them. Each note has a checksum, and one that is lost, damaged or of another
shape counts as never written. So renaming a stored field here costs users a full read of their
source: the stored names must stay.
"""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from packer.base.errors import DamagedPack
from packer.base.problems import Problem
from packer.pack.history import History
from packer.pack.snapshot import KEEP_SAMPLES, Content, GcRecord, Shard
from packer.storage import Store

_CHECKSUM_SIZE = 8


class FinishedShard(msgspec.Struct, frozen=True):
    """A shard that a build wrote, noted in case that build is interrupted before its commit."""

    build_key: str = msgspec.field(name="recipe")  # the snapshot and options that it was built for
    generation: int
    split: str
    link_number: int | None = msgspec.field(name="slot")
    shard: Shard
    skipped: list[Problem]


class LimitCheck(msgspec.Struct, frozen=True):
    """One limit of `--max-change`, and how a build measures up to it."""

    what: str
    limit: str  # as it was given, such as `2%`
    allowed: int
    changed: int
    exceeded: bool
    examples: list[str]  # printable


class HeldBuild(msgspec.Struct, frozen=True):
    """A build that `--max-change` held back: its files are stored, but it is not a snapshot.

    So readers do not see it, it reserves no class id, and it does not raise the format version.
    """

    after: int  # the number of the pack's last record at the time, or 0
    time: Annotated[float, msgspec.Meta(ge=0, lt=2**35)]
    source: str
    options: dict[str, Any]
    content: Content  # without derived fields
    skipped: list[Problem]  # the files that turned out bad when they were read
    skipped_stamps: str  # a digest, which shows whether any of those has changed
    limits: list[LimitCheck]
    # The switches that it was built with, which `--accept` need not repeat.
    allow_shrink: bool
    reconfigure: bool
    format_version: Literal[1, 2] | None

    @property
    def id(self) -> str:
        return f"{self.after}-{self.content.identify()}"


def find_held_build(history: History) -> HeldBuild | None:
    """Return the build that is held back, unless a record since then has superseded it.

    `derive` and `compact` change no sample, so they do not supersede it. A `gc` does, unless its
    record says that it spares this build: it may be deleting the build's files at this moment.
    """
    held = Ledger(history.store).held()
    if held is None or held.after >= history.next:
        return None
    for number in range(history.next - 1, held.after, -1):
        try:
            record = history.record(number)
        except DamagedPack:
            return None
        if isinstance(record, GcRecord):
            stays_held = record.spares == held.id
        else:
            stays_held = record.action in KEEP_SAMPLES
        if not stays_held:
            return None
    return held


class Ledger:
    """Reads and writes the notes in a pack's `ledger` folder."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def stamps(self, shard: Shard, fields: int) -> np.ndarray:
        """Return the stamps that a shard's source files had when they last matched it, or zeros."""
        data = self._read(f"stamps/{shard.index}")
        if data is None or len(data) != 8 * shard.samples * fields:
            return np.zeros((shard.samples, fields), np.int64)
        return np.frombuffer(data, "<i8").reshape(shard.samples, fields)

    def note_stamps(self, shard: Shard, stamps: np.ndarray) -> None:
        self._write(f"stamps/{shard.index}", stamps.astype("<i8").tobytes())

    def finished(self) -> list[FinishedShard]:
        """Return the shards that interrupted builds have left."""
        names = sorted(self._store.names("ledger/finished"))
        notes = self._store.each(lambda name: self._load(f"finished/{name}", FinishedShard), names)
        return [note for note in notes if note]

    def note_finished(self, finished: FinishedShard) -> None:
        self._save(f"finished/{finished.shard.index}", finished)

    def forget_finished(self) -> None:
        for name in self._store.names("ledger/finished"):
            self.forget("finished", name)

    def skipped(self) -> list[Problem]:
        """Return the files that the last build skipped."""
        return self._load("skipped", list[Problem]) or []

    def note_skipped(self, skipped: list[Problem]) -> None:
        self._save("skipped", skipped)

    def held(self) -> HeldBuild | None:
        """Return the last build that was held back; `find_held_build` says if it still is."""
        held: HeldBuild | None = self._load("held", HeldBuild)
        return held

    def note_held(self, held: HeldBuild) -> None:
        self._save("held", held, durable=True)

    def forget_held(self) -> None:
        self._store.delete("ledger/held")

    def damaged(self) -> set[str]:
        """Return the shard files in which `packer verify` found damage."""
        return set(self._store.names("ledger/damaged"))

    def note_damaged(self, shard: Shard) -> None:
        self._write(f"damaged/{shard.file}", b"")

    def forget_damaged(self, shard_file: str) -> None:
        self.forget("damaged", shard_file)

    def verified(self) -> set[str]:
        """Return the shard files that `packer run` has verified."""
        return set(self._load("verified", list[str]) or ())

    def note_verified(self, shards: list[Shard]) -> None:
        self._save("verified", [shard.file for shard in shards])

    def has_removed_links(self) -> bool:
        """Return whether a pack on an object store had links before rewrites were deferred."""
        return self._read("removed-links") is not None

    def note_removed_links(self) -> None:
        self._write("removed-links", b"")

    def forget_removed_links(self) -> None:
        self._store.delete("ledger/removed-links")

    def forget(self, folder: str, name: str) -> None:
        self._store.delete(f"ledger/{folder}/{name}")

    def _load(self, name: str, note_type: Any) -> Any:
        # The standard library's JSON keeps paths that are not valid UTF-8; msgspec's does not.
        try:
            return msgspec.convert(json.loads(self._read(name) or b""), note_type)
        except (ValueError, RecursionError):
            return None

    def _save(self, name: str, note: object, durable: bool = False) -> None:
        self._write(name, json.dumps(msgspec.to_builtins(note)).encode(), durable)

    def _read(self, name: str) -> bytes | None:
        stored = self._store.read(f"ledger/{name}") or b""
        checksum, data = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        return data if checksum == xxh3_64_digest(data) else None

    def _write(self, name: str, data: bytes, durable: bool = False) -> None:
        self._store.write(f"ledger/{name}", xxh3_64_digest(data) + data, durable=durable)
