"""Tells whether an adopted tar is still the one that was indexed, mostly without reading it.

An *adopted* tar is one that another tool wrote, and that `packer index` made a shard of a pack.
Its owner can change it at any time. The checksums in the index would show a changed file, but not
a changed label or an appended sample.
"""

from __future__ import annotations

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

_END_BYTES = 1 << 16
_SLOW_TO_HASH = 32 << 20  # bytes

Stamp = tuple[int, int, int]  # a file's size, modification time and change time


class TarFingerprint(msgspec.Struct, frozen=True):
    """The cheap signs by which to recognise a tar whose whole content had this digest."""

    digest: str
    stamp: Stamp
    end: str  # its `digest_of_end`; empty if it may have labels, which no checksum covers


class FingerprintLedger(Ledger):
    """The ledger's notes of each adopted tar's fingerprint, by the tar's name."""

    def fingerprint(self, name: str) -> TarFingerprint | None:
        fingerprint: TarFingerprint | None = self._load(f"tars/{note_name(name)}", TarFingerprint)
        return fingerprint

    def note_fingerprint(self, name: str, fingerprint: TarFingerprint) -> None:
        self._save(f"tars/{note_name(name)}", fingerprint)


def note_name(name: str) -> str:
    """Return the file name of the ledger's notes about a tar, whose own name may be any path."""
    return xxh3_128_hexdigest(encode_path(name))


def stamp_of(path: str | int) -> Stamp:
    """Return the stamp of the file at a path, or of an open descriptor."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest_of_end(path: str) -> str:
    """Return a digest of a file's last bytes, which change if a sample is appended."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _END_BYTES))
        return xxh3_128_hexdigest(file.read())


def is_unchanged(store: Store, shard: Shard) -> bool:
    """Return whether an adopted tar is as it was indexed.

    Its fingerprint decides if it can. Otherwise the whole tar is hashed.
    """
    path = store.path(shard.outside)
    stamp = stamp_of(path)
    ledger = FingerprintLedger(store)
    noted = ledger.fingerprint(shard.adopted)
    if noted and noted.digest == shard.digest:
        if noted.stamp[:2] == stamp[:2]:  # the size and the modification time
            return True
        if noted.end:
            return noted.end == digest_of_end(path)
    if _whole_digest(path, stamp) != shard.digest:
        return False
    with suppress(OSError):  # the pack may be read-only
        ledger.note_fingerprint(shard.adopted, TarFingerprint(shard.digest, stamp, end=""))
    return True


@lru_cache(maxsize=1 << 16)
def _whole_digest(path: str, stamp: Stamp) -> str:
    """Hash a tar, once in this process for each stamp that it has."""
    size, _, _ = stamp
    if size > _SLOW_TO_HASH:
        _warn_once_of_hashing(printable(os.path.dirname(path)))
    return digest_file(path)


@lru_cache
def _warn_once_of_hashing(folder: str) -> None:
    import logging  # which no build needs

    logging.getLogger("readers").warning(
        "Tars in %s have new times, as after a copy, so each is read whole to compare it. "
        "Run `packer index` again to do that once for all readers.",
        folder,
    )
