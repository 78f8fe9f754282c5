"""Reads the tars that are new or have changed, and notes all that their indexes will need."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128

from packer import media
from packer.base.errors import PackerError
from packer.base.limits import MAX_FILE_SIZE, Limits
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.base.text import first_few_lines, printable
from packer.builder.adoption.notes import MemberPlace, TarMembers, TarNotes, TarSummary
from packer.builder.encode import measure_unchecked
from packer.media.array import is_pickled
from packer.pack import index
from packer.pack.reading.adopted import TarFingerprint, digest_of_end, stamp_of
from packer.pack.snapshot import Shard
from packer.sources.tars import parse, samples
from packer.sources.tars.locate import Tar
from packer.storage import Store, explained

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")
_LONGEST_CLASS_ID = 64  # bytes of a `.cls` that are worth keeping
_LIMITS = Limits()


@dataclass(frozen=True)
class ScannedTars:
    """The result of `scan_tars`."""

    tars: Sequence[Tar]
    summaries: list[TarSummary]  # one for each tar
    tars_read: int  # the others were known from the ledger


def scan_tars(
    store: Store, tars: Sequence[Tar], adopted: Mapping[str, Shard], rehash: bool, pool: Pool
) -> ScannedTars:
    """Summarise each tar, and read only those that the ledger does not know as they are.

    `adopted` has the latest snapshot's shards by the names of their tars.
    """
    notes = TarNotes(store)
    damaged_files = notes.damaged()

    def noted_summary(tar: Tar) -> TarSummary | None:
        damaged = tar.name in adopted and adopted[tar.name].file in damaged_files
        return None if rehash or damaged else _summary_if_untouched(notes, tar)

    known = [noted_summary(tar) for tar in tars]
    to_read = [tar for tar, summary in zip(tars, known) if summary is None]
    with pool.stage("Reading", sum(os.path.getsize(tar.path) for tar in to_read), "bytes"):
        results = pool.map(partial(_summary_or_error, store), to_read)
    if errors := [result for result in results if isinstance(result, str)]:
        raise PackerError(first_few_lines(errors, 10, show=str, indent=""))
    fresh = (result for result in results if isinstance(result, TarSummary))
    return ScannedTars(tars, [summary or next(fresh) for summary in known], len(to_read))


def _summary_if_untouched(notes: TarNotes, tar: Tar) -> TarSummary | None:
    noted, summary = notes.fingerprint(tar.name), notes.summary(tar.name)
    if noted and summary and (noted.digest, noted.stamp) == (summary.digest, stamp_of(tar.path)):
        return summary
    return None


def _summary_or_error(store: Store, tar: Tar) -> TarSummary | str:
    """Return an error as text, so that one run names every bad tar and keeps its other work."""
    try:
        return scan_tar(store, tar)[0]
    except PackerError as error:
        return str(error)


def scan_tar(store: Store, tar: Tar) -> tuple[TarSummary, TarMembers]:
    """Read one tar from start to end, and note the result in the ledger."""
    with explained(f"read {tar.shown}"), open(tar.path, "rb", buffering=0) as file:
        stamp, hashing = stamp_of(file.fileno()), _HashingReader(file)
        remembered: dict[int, bytes] = {}
        members = _members(tar, io.BufferedReader(hashing, 1 << 20), remembered)
        grouped = samples.group(tar.name, members)
        end_digest = digest_of_end(tar.path)
        if stamp_of(tar.path) != stamp:
            raise PackerError(f"{tar.shown} is being written. Index it when that has finished.")

        def content(place: MemberPlace) -> bytes:
            offset, size = place[:2]
            if offset in remembered:
                return remembered[offset]
            file.seek(offset)  # a pickled array, or a member behind a link with another extension
            return file.read(size)

        class_ids, counts = grouped.class_ids_and_counts(content)
    summary = TarSummary.of(hashing.digest.hexdigest(), stamp[0], grouped, counts)
    notes = TarNotes(store)
    notes.note_scan(tar.name, summary, (grouped.members, class_ids))
    has_class_ids = any("cls" in extensions for extensions in counts.by_extensions)
    notes.note_fingerprint(
        tar.name, TarFingerprint(summary.digest, stamp, "" if has_class_ids else end_digest)
    )
    return summary, (grouped.members, class_ids)


def _members(
    tar: Tar, file: io.BufferedReader, remembered: dict[int, bytes]
) -> Iterator[tuple[bytes, MemberPlace | bytes | str]]:
    """Yield each member as `samples.group` takes it.

    `remembered` gets, by offset, the bytes that the choice of fields will ask for: each class id,
    and an empty stand-in for each array that is not pickled.
    """
    start = file.peek(parse.BLOCK_SIZE)[: parse.BLOCK_SIZE]
    if start.startswith(_COMPRESSED) and not parse.is_header(start):
        raise PackerError(
            f"{tar.shown} is compressed, so its samples cannot be read in place. Convert it with "
            "`packer build`, which takes the same pattern, or decompress it."
        )
    try:
        for name, member_type, offset, size, data in parse.read_members(file.read, MAX_FILE_SIZE):
            if member_type == parse.SPARSE:
                raise PackerError(
                    f"{tar.shown} stores {printable(name)} as a sparse file, which cannot be read "
                    "in place. Convert the tars with `packer build`."
                )
            if member_type == parse.OTHER:
                yield name, "not a regular file"
            elif data is None:
                yield name, f"larger than {MAX_FILE_SIZE:,} bytes"
            elif member_type in parse.LINKS:
                yield name, data
            else:
                extension = name[name.rfind(b".") + 1 :].lower()
                kind = samples.kind_of_member(extension)
                if extension == samples.CLS:
                    remembered[offset] = data[:_LONGEST_CLASS_ID]
                elif kind is media.ARRAY and not is_pickled(data):
                    remembered[offset] = b""
                extent = index.measured_extent(measure_unchecked(kind, data, _LIMITS))
                yield name, (offset, size, xxh3_64_intdigest(data), extent)
    except parse.BadTar as error:
        raise PackerError(f"{tar.shown} {error}. Get it again, or leave it out.") from None


class _HashingReader(io.RawIOBase):
    """Passes a file's bytes on, while it hashes them and reports the progress."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self.digest = xxh3_128()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer) or 0
        self.digest.update(buffer[:size])
        advance(size)
        return size
