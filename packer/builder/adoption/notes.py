"""The ledger's notes about adopted tars, with which `packer index` reads each tar only once.

What a scan notes does not depend on the other tars, so it holds however the fields turn out.
"""

from __future__ import annotations

from collections import Counter

import msgspec

from packer.base.problems import Problem
from packer.pack.reading.adopted import Sightings, note_name
from packer.pack.snapshot import Shard
from packer.sources.tars.samples import Tally

MemberPlace = tuple[int, int, int, int]  # its offset, size, checksum and `index.extent`
# For each sample its members' paths and places by extension, and for each sample its class id.
TarMembers = tuple[list[dict[bytes, tuple[bytes, MemberPlace]]], list[int]]

_FOLDERS = ("tars", "tar-facts", "tar-members", "tar-indexes")
_DIGEST_SIZE = 32


class TarSummary(msgspec.Struct, frozen=True):
    """What a scan found in one tar, without the list of its members."""

    digest: str
    size: int
    shapes: list[tuple[tuple[str, ...], int]]  # this and `rest` are the stored form of `tally`
    rest: tuple[list[str], int, int, bool]
    skipped: list[Problem]
    ignored: list[str]
    warnings: list[str]

    @property
    def tally(self) -> Tally:
        pickled, labels, classes, large = self.rest
        return Tally(Counter(dict(self.shapes)), set(pickled), labels, classes, large)


class IndexedTar(msgspec.Struct, frozen=True):
    """The result of indexing one tar."""

    key: str = msgspec.field(name="recipe")  # the tar and the fields that it was indexed for
    shard: Shard | None  # None if the tar has no samples
    skipped: list[Problem]
    missing: list[int]  # for each field, the number of samples that lack it


class TarNotes(Sightings):
    """The ledger, with the notes about each tar under that tar's name."""

    def summary(self, name: str) -> TarSummary | None:
        summary: TarSummary | None = self._load(f"tar-facts/{note_name(name)}", TarSummary)
        return summary

    def members(self, name: str, digest: str) -> TarMembers | None:
        """Return a tar's members, if they were noted when it had this digest."""
        data = self._read(f"tar-members/{note_name(name)}")
        if data is None or data[:_DIGEST_SIZE] != digest.encode():
            return None
        members: TarMembers = msgspec.msgpack.decode(data[_DIGEST_SIZE:])
        return members

    def note_scan(self, name: str, summary: TarSummary, members: TarMembers) -> None:
        data = summary.digest.encode() + msgspec.msgpack.encode(members)
        self._write(f"tar-members/{note_name(name)}", data)
        self._save(f"tar-facts/{note_name(name)}", summary)

    def indexed(self, name: str) -> IndexedTar | None:
        indexed: IndexedTar | None = self._load(f"tar-indexes/{note_name(name)}", IndexedTar)
        return indexed

    def note_indexed(self, name: str, indexed: IndexedTar) -> None:
        self._save(f"tar-indexes/{note_name(name)}", indexed)

    def keep_only(self, names: list[str]) -> None:
        """Delete the notes about all other tars."""
        wanted = set(map(note_name, names))
        for folder in _FOLDERS:
            for name in set(self._store.names(f"ledger/{folder}")) - wanted:
                self.forget(folder, name)
