"""Turns a record into the JSON of its file, and checks and parses such a file."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import msgspec

from packer.base.errors import DamagedPack, PackerError
from packer.pack.snapshot.content import Shard
from packer.pack.snapshot.digests import digest_of, quick_digest_of, without_empty
from packer.pack.snapshot.records import Record, Snapshot

# The newest format version that this code reads. Each pack has its own; see `History.version`.
VERSION = 2


def encode(record: Record) -> bytes:
    """Return the content of a record's file, with its checksum."""
    plain = without_empty({"version": record.version, **msgspec.to_builtins(record)}, "spares")
    if isinstance(record, Snapshot):
        plain = without_empty(plain, "keeps_hold")
        plain["content"] = without_empty(plain["content"], "columns", "category_ids")
    # The standard library's encoder keeps names that are not valid UTF-8.
    return json.dumps({**plain, "checksum": digest_of(plain)}, indent=1).encode()


class RecordDecoder:
    """Parses and checks the records of one pack.

    A snapshot lists mostly the same shards as the one before. So each shard's entry is validated
    only the first time, and the snapshots share one `Shard` for it.
    """

    def __init__(self) -> None:
        self._known: dict[str, tuple[dict[str, Any], Shard]] = {}  # by the name of the index

    def decode(self, data: bytes, where: str) -> Record:
        """Return the record in these bytes. `where` names their file in errors."""
        try:
            plain, is_intact = _parse(data)
            if plain["version"] > VERSION:
                raise PackerError(
                    f"{where} has format version {plain['version']}, and this packer reads up to "
                    f"{VERSION}. Upgrade packer."
                )
            if not is_intact:
                raise ValueError("its checksum differs")
            if plain["type"] == "snapshot":
                for split in plain["content"]["splits"]:
                    split["shards"] = list(map(self._shard, split["shards"]))
            record: Record = msgspec.convert(plain, Record)
            return record
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise DamagedPack(
                f"{where} is damaged ({error}). Restore it from a copy, or build a new pack from "
                "the source, which may number the classes differently."
            ) from None

    def _shard(self, entry: dict[str, Any]) -> Shard:
        known = self._known.get(entry["index"])
        if known is None or known[0] != entry:
            known = self._known[entry["index"]] = entry, msgspec.convert(entry, Shard)
        return known[1]


def _parse(data: bytes) -> tuple[dict[str, Any], bool]:
    """Return a record's entries except for its checksum, and whether they match that.

    The standard library's JSON defines the checksum, but msgspec's is several times faster. It
    refuses names that are not valid UTF-8, and spells some floats differently. So its answer
    counts only if the checksum matches.
    """
    with suppress(ValueError):
        plain = msgspec.json.decode(data, type=dict)
        if plain.pop("checksum", None) == quick_digest_of(plain):
            return plain, True
    plain = {**json.loads(data)}
    return plain, plain.pop("checksum", None) == digest_of(plain)
