"""Read one tar, and note in the ledger all that its index will need.

The notes do not depend on the other tars, so a tar is read once however the fields turn out.
"""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128

from packer.base import limits
from packer.base.errors import PackerError
from packer.base.problems import Problem
from packer.base.progress import advance
from packer.base.text import decode_path, printable
from packer.builder.encode import FieldEncoder
from packer.media.array import is_pickled
from packer.options import Options
from packer.pack import index
from packer.pack.reading.adopted import Seen, Sightings, end_of, note_name, stamp_of
from packer.pack.snapshot import Field, Shard
from packer.sources.tars import samples, walk
from packer.sources.tars.locate import Tar
from packer.sources.tars.samples import CLS, Tally
from packer.storage import Store, explained

Place = tuple[int, int, int, int]  # offset, length, checksum, extent
Table = tuple[list[dict[bytes, tuple[bytes, Place]]], list[int]]  # members, class ids

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")
_FOLDERS = ("tars", "tar-facts", "tar-members", "tar-indexes")


class Facts(msgspec.Struct, frozen=True):
    digest: str
    size: int
    shapes: list[tuple[tuple[str, ...], int]]
    rest: tuple[list[str], int, int, bool]  # of the tally
    skipped: list[Problem]
    ignored: list[str]
    warnings: list[str]

    @property
    def tally(self) -> Tally:
        return Tally(Counter(dict(self.shapes)), set(self.rest[0]), *self.rest[1:])


class Indexed(msgspec.Struct, frozen=True):
    """What became of a tar under some schema."""

    recipe: str
    shard: Shard | None  # None if it has no samples
    skipped: list[Problem]
    missing: list[int]  # for each field, the samples that lack it


class Notes(Sightings):
    def facts(self, name: str) -> Facts | None:
        found: Facts | None = self._load(f"tar-facts/{note_name(name)}", Facts)
        return found

    def table(self, name: str, digest: str) -> Table | None:
        data = self._read(f"tar-members/{note_name(name)}")
        if data is None or data[:32] != digest.encode():
            return None
        table: Table = msgspec.msgpack.decode(data[32:])
        return table

    def note_scan(self, name: str, facts: Facts, table: Table) -> None:
        data = facts.digest.encode() + msgspec.msgpack.encode(table)
        self._write(f"tar-members/{note_name(name)}", data)
        self._save(f"tar-facts/{note_name(name)}", facts)

    def indexed(self, name: str) -> Indexed | None:
        found: Indexed | None = self._load(f"tar-indexes/{note_name(name)}", Indexed)
        return found

    def note_indexed(self, name: str, indexed: Indexed) -> None:
        self._save(f"tar-indexes/{note_name(name)}", indexed)

    def keep_only(self, names: list[str]) -> None:
        wanted = set(map(note_name, names))
        for folder in _FOLDERS:
            for name in set(self._store.names(f"ledger/{folder}")) - wanted:
                self.forget(folder, name)


def known(notes: Notes, tar: Tar) -> Facts | None:
    """The facts from an earlier run, if the tar has not been touched since."""
    seen, facts = notes.seen(tar.name), notes.facts(tar.name)
    if seen and facts and (seen.digest, seen.stamp) == (facts.digest, stamp_of(tar.path)):
        return facts
    return None


def scan(store: Store, tar: Tar) -> tuple[Facts, Table]:
    with explained(f"read {tar.shown}"), open(tar.path, "rb", buffering=0) as file:
        stamp, hashing = stamp_of(file.fileno()), _Hashing(file)
        kept: dict[int, bytes] = {}
        found = samples.group(tar.name, _members(tar, io.BufferedReader(hashing, 1 << 20), kept))
        end = end_of(tar.path)
        if stamp_of(tar.path) != stamp:
            raise PackerError(f"{tar.shown} is being written. Index it when that has finished.")

        def content(place: Place) -> bytes:
            if place[0] not in kept:  # it was reached through a link with another extension
                file.seek(place[0])
                return file.read(place[1])
            return kept[place[0]]

        labels, tally = found.survey(content)
    facts = Facts(
        hashing.digest.hexdigest(),
        stamp[0],
        list(tally.shapes.items()),
        (sorted(tally.pickled), tally.labels, tally.classes, tally.large),
        found.skipped,
        list(map(decode_path, found.ignored)),
        found.warnings,
    )
    notes, table = Notes(store), (found.members, labels)
    notes.note_scan(tar.name, facts, table)
    labelled = any("cls" in shape for shape in tally.shapes)
    notes.note_seen(tar.name, Seen(facts.digest, stamp, "" if labelled else end))
    return facts, table


def _members(
    tar: Tar, file: io.BufferedReader, kept: dict[int, bytes]
) -> Iterator[tuple[bytes, Place | bytes | str]]:
    """`kept` gets the labels by offset, and nothing for an array that needs no second look."""
    start = file.peek(512)[:512]
    if start.startswith(_COMPRESSED) and not walk.is_header(start):
        raise PackerError(
            f"{tar.shown} is compressed, so its samples cannot be read in place. Convert it with "
            "`packer build`, which takes the same pattern, or decompress it."
        )
    try:
        for name, kind, offset, size, data in walk.walk(file.read, limits.MAX_FILE_SIZE):
            if kind == walk.SPARSE:
                raise PackerError(
                    f"{tar.shown} stores {printable(name)} as a sparse file, which cannot be read "
                    "in place. Convert the tars with `packer build`."
                )
            if kind == walk.OTHER:
                yield name, "not a regular file"
            elif data is None:
                yield name, f"larger than {limits.MAX_FILE_SIZE:,} bytes"
            elif kind == walk.LINK:
                yield name, data
            else:
                last = name[name.rfind(b".") + 1 :]
                its_kind, intake = _intake(last)
                if its_kind == "label":
                    kept[offset] = data[:64]
                elif its_kind == "array" and not is_pickled(data):
                    kept[offset] = b""
                extent = index.extent(*intake.encode(data)[1][:2]) if intake else 0
                yield name, (offset, size, xxh3_64_intdigest(data), extent)
    except walk.BadTar as error:
        raise PackerError(f"{tar.shown} {error}. Get it again, or leave it out.") from None


@lru_cache(maxsize=256)
def _intake(extension: bytes) -> tuple[str, FieldEncoder | None]:
    """The kind of a member, and what measures it if it has a length."""
    kind = "label" if extension.lower() == CLS else samples.kind_of(extension.lower())
    measured = kind in ("text", "audio", "array")
    return kind, FieldEncoder(Field(kind, kind), Options(check="none")) if measured else None


class _Hashing(io.RawIOBase):
    def __init__(self, file: io.FileIO) -> None:
        self._file, self.digest = file, xxh3_128()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer) or 0
        self.digest.update(buffer[:size])
        advance(size)
        return size
