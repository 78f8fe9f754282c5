"""Writes the index of one adopted tar, from the members that its scan noted."""

from __future__ import annotations

import json
from dataclasses import dataclass

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from packer.base.errors import PackerError
from packer.base.problems import Problem
from packer.base.progress import advance
from packer.base.text import decode_path
from packer.base.text.texts import Texts
from packer.builder.adoption.notes import IndexedTar, MemberPlace, TarMembers, TarNotes, TarSummary
from packer.builder.adoption.scan import scan_tar
from packer.builder.write.indexes import write_index
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.labels import NO_LABEL
from packer.pack.snapshot import FileNames, Shard
from packer.sources.tars.locate import Tar
from packer.sources.tars.schema import TarSchema
from packer.storage import Store

_ABSENT: tuple[bytes, MemberPlace] = b"", (0, 0, 0, 0)  # for a field that a sample lacks


@dataclass(frozen=True)
class IndexTask:
    """What a worker is given to index one tar."""

    store: Store
    schema: TarSchema
    generation: int
    tar: Tar
    split: str
    summary: TarSummary
    adopted: Shard | None  # the tar's shard in the latest snapshot


def index_tar(task: IndexTask) -> IndexedTar:
    """Write the tar's index, unless it has the right one. The result lacks `shard.outside`."""
    notes, key = TarNotes(task.store), _key(task)
    indexed = notes.indexed(task.tar.name)
    if not (indexed and indexed.key == key and _index_can_stay(task, indexed.shard)):
        indexed = _write(task, notes.members(task.tar.name, task.summary.digest), key)
        notes.note_indexed(task.tar.name, indexed)
    advance(1)
    return indexed


def _key(task: IndexTask) -> str:
    """Describe all that decides the content of the index."""
    schema = task.schema
    places = sorted(
        (decode_path(extension), field) for extension, field in schema.field_numbers.items()
    )
    fields = msgspec.to_builtins(schema.fields)
    return json.dumps([task.summary.digest, fields, places, schema.labelled[task.split]])


def _index_can_stay(task: IndexTask, shard: Shard | None) -> bool:
    # Only the latest snapshot's files are safe from gc.
    if shard is None or task.adopted is None or shard.index != task.adopted.index:
        return False
    stored = task.store.read(shard.index_path) or b""
    return xxh3_128_hexdigest(stored) == shard.index_digest


def _write(task: IndexTask, members: TarMembers | None, key: str) -> IndexedTar:
    schema, summary = task.schema, task.summary
    if members is None:  # their note is lost
        rescanned, members = scan_tar(task.store, task.tar)
        if rescanned.digest != summary.digest:
            raise PackerError(f"{task.tar.shown} has changed. Run `packer index` again.")

    skipped: list[Problem] = []
    samples, class_ids = [], []
    for by_extension, class_id in zip(*members):
        if by_field := schema.members_by_field(task.split, by_extension, class_id, skipped):
            samples.append([member or _ABSENT for member in by_field])
            class_ids.append(class_id if schema.labelled[task.split] else NO_LABEL)
    if not samples:
        return IndexedTar(key, None, skipped, [0] * len(schema.fields))

    rows = _rows(samples, class_ids)
    in_tar = {extension for extensions, _ in summary.by_extensions for extension in extensions}
    shard = write_index(
        task.store,
        FileNames.reusing([task.adopted.index] if task.adopted else [], task.generation),
        rows,
        Texts.of(index.describe([path for path, _ in sample]) for sample in samples),
        file=f"{summary.digest}.tar",
        size=summary.size,
        extensions=in_tar.intersection(map(decode_path, schema.field_numbers)),
        adopted=task.tar.name,
    )
    return IndexedTar(key, shard, skipped, (~rows.present()).sum(axis=0).tolist())


def _rows(samples: list[list[tuple[bytes, MemberPlace]]], class_ids: list[int]) -> Rows:
    places = np.array([[place for _, place in sample] for sample in samples], np.uint64)
    offsets, sizes, checksums, extents = places.transpose(2, 0, 1)  # each is samples x fields
    keys = index.hash_pairs([sample[0][0] for sample in samples])
    rows = Rows.blank(keys, np.array(class_ids, np.uint64), fields=places.shape[1])
    # Nothing was re-encoded, so a member's checksum is its source hash too.
    files = np.stack([sizes, checksums, checksums, extents], axis=2)
    for field in range(places.shape[1]):
        rows.set_files(slice(None), field, files[:, field])
    rows.set_offsets(offsets[rows.present()])
    return rows
