"""The ledger's notes about adopted tars, with which `packer index` reads each tar only once.

What a scan notes does not depend on the other tars, so it holds however the fields turn out.
"""

from __future__ import annotations

from collections import Counter

import msgspec

from packer.base.problems import Outcome, Problem
from packer.pack.reading.adopted import FingerprintLedger, note_name
from packer.pack.snapshot import Shard
from packer.sources.tars.samples import SampleCounts, TarSamples

MemberPlace = tuple[int, int, int, int]  # its offset, size, checksum and extent; see `index`
# For each sample its members' paths and places by extension, and for each sample its class id.
TarMembers = tuple[list[dict[bytes, tuple[bytes, MemberPlace]]], list[int]]

_FOLDERS = ("tars", "tar-facts", "tar-members", "tar-indexes")
_DIGEST_SIZE = 32


class TarSummary(msgspec.Struct, frozen=True):
    """What a scan found in one tar, without the list of its members."""

    digest: str
    size: int
    # These two are the stored form of `counts`.
    by_extensions: list[tuple[tuple[str, ...], int]] = msgspec.field(name="shapes")
    other_counts: tuple[list[str], int, int, bool] = msgspec.field(name="rest")
    # These two are the stored form of `problems`. The first release would take an ignored member
    # in `skipped` for a skipped one.
    skipped: list[Problem]
    ignored: list[str]
    warnings: list[str]

    @classmethod
    def of(
        cls, digest: str, size: int, samples: TarSamples[MemberPlace], counts: SampleCounts
    ) -> TarSummary:
        problems = samples.problems
        return cls(
            digest,
            size,
            by_extensions=list(counts.by_extensions.items()),
            other_counts=(
                sorted(counts.pickled_extensions),
                counts.with_class_id,
                counts.class_count,
                counts.has_too_large_id,
            ),
            skipped=[problem for problem in problems if problem.outcome != Outcome.IGNORED],
            ignored=[problem.path for problem in problems if problem.outcome == Outcome.IGNORED],
            warnings=samples.warnings,
        )

    @property
    def counts(self) -> SampleCounts:
        pickled, with_class_id, class_count, has_too_large_id = self.other_counts
        by_extensions = Counter(dict(self.by_extensions))
        return SampleCounts(
            by_extensions, set(pickled), with_class_id, class_count, has_too_large_id
        )

    @property
    def problems(self) -> list[Problem]:
        """The members that are in no sample."""
        return [*self.skipped, *(Problem(path, Outcome.IGNORED) for path in self.ignored)]


class IndexedTar(msgspec.Struct, frozen=True):
    """The result of indexing one tar."""

    key: str = msgspec.field(name="recipe")  # the tar and the fields that it was indexed for
    shard: Shard | None  # None if the tar has no samples
    skipped: list[Problem]
    missing: list[int]  # for each field, the number of samples that lack it


class TarNotes(FingerprintLedger):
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
