"""Tell whether an adopted tar is still the one that was indexed, mostly without reading it."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from functools import lru_cache

import msgspec
from xxhash import xxh3_128_hexdigest

from packer.base.text import encode_path, printable
from packer.pack.ledger import Ledger
from packer.pack.snapshot import Shard
from packer.storage import Store, digest_file

CHANGED = "has changed since it was indexed"
REPAIR = "Restore the tar, or run `packer index` again to adopt the tars as they are now."

_END = 1 << 16
_SLOW = 32 << 20

Stamp = tuple[int, int, int]  # size, modification time, change time


class Seen(msgspec.Struct, frozen=True):
    digest: str
    stamp: Stamp
    end: str  # a digest of the last bytes; empty if there are labels, which readers do not check


class Sightings(Ledger):
    def seen(self, name: str) -> Seen | None:
        found: Seen | None = self._load(f"tars/{note_name(name)}", Seen)
        return found

    def note_seen(self, name: str, seen: Seen) -> None:
        self._save(f"tars/{note_name(name)}", seen)


def note_name(name: str) -> str:
    return xxh3_128_hexdigest(encode_path(name))


def stamp_of(path: str | int) -> Stamp:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def end_of(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _END))
        return xxh3_128_hexdigest(file.read())


def unchanged(store: Store, shard: Shard) -> bool:
    """Checksums cover the fields, but a label or an appended sample can change unseen by them."""
    path, notes = store.path(shard.outside), Sightings(store)
    stamp, seen = stamp_of(path), notes.seen(shard.adopted)
    if seen and seen.digest == shard.digest:
        if seen.stamp[:2] == stamp[:2]:
            return True
        if seen.end:
            return seen.end == end_of(path)
    if _digest(path, stamp) != shard.digest:
        return False
    with suppress(OSError):  # the pack may be read-only
        notes.note_seen(shard.adopted, Seen(shard.digest, stamp, ""))
    return True


@lru_cache(maxsize=1 << 16)
def _digest(path: str, stamp: Stamp) -> str:
    if stamp[0] > _SLOW:
        _explain_the_wait(printable(os.path.dirname(path)))
    return digest_file(path)


@lru_cache
def _explain_the_wait(folder: str) -> None:
    logging.getLogger("readers").warning(
        "Tars in %s have new times, as after a copy, so each is read whole to compare it. "
        "Run `packer index` again to do that once for all readers.",
        folder,
    )
