"""`packer unpack`: writes a snapshot's files back under their source paths.

`label_files` adds a table of what those paths do not tell.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xxhash import xxh3_64_intdigest

from packer.base.errors import DamagedPack, PackerError
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.base.text import decode_path, printable
from packer.commands.unpack.label_files import write_labels
from packer.layout.listing import has_tar_suffix
from packer.pack import labels
from packer.pack.history import History
from packer.pack.index import Rows
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import on_local_disk
from packer.pack.snapshot import Shard, Snapshot
from packer.sources.tars.samples import split_name
from packer.storage import Store, explained


@dataclass
class _Unpacked:
    """What unpacking one shard has written."""

    files: int = 0
    size: int = 0
    # Samples can share a sidecar, such as a caption. These existed already: path and checksum.
    shared_files: list[tuple[bytes, int]] = field(default_factory=list)


def unpack(store: Store, target: str, snapshot: int | str | None, pool: Pool) -> dict[str, Any]:
    """Write every file of a snapshot into the folder `target`, which must be new or empty."""
    resolved = History(store).resolve(snapshot)
    content = resolved.content
    folder = os.fsencode(os.path.abspath(target))
    has_cls_files = _had_cls_files(store, resolved)
    with explained(f"unpack into {printable(target)}"):
        _make_empty_folder(target)
        unpack_shard = partial(_unpack_shard, folder, store, len(content.fields), has_cls_files)
        with pool.stage("Unpacking", content.samples, "samples"):
            results = pool.map(unpack_shard, content.shards)
        for result in results:
            _check_shared_files(folder, result.shared_files)
        label_files, command = write_labels(store, resolved, target, has_cls_files)
    return {
        "target": target,
        "snapshot": resolved.number,
        "files": sum(result.files for result in results),
        "size": sum(result.size for result in results),
        "label_files": label_files,
        "derived_left_out": [column.name for column in content.columns if column.is_derived],
        "build_command": command,
    }


def _had_cls_files(store: Store, snapshot: Snapshot) -> bool:
    """Return whether the labels came from WebDataset tars, whose names start the samples' paths."""
    content = snapshot.content
    if labels.label_type_of(content) != "index":
        return False
    if content.shards[0].adopted:
        return True
    reader = ShardReader(store, content.shards[:1], len(content.fields))
    (path,) = reader.paths(reader.shard_rows(0)[:1])
    is_from_tar = any(map(has_tar_suffix, decode_path(path).split("/")[:-1]))
    return is_from_tar and snapshot.options.keys().isdisjoint(("labels", "label_pattern"))


def _make_empty_folder(target: str) -> None:
    """Make the target, and refuse one with content, whose links could lead a write elsewhere."""
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise PackerError(f"{printable(target)} is not empty. Unpack into a new folder.")
    os.makedirs(target, exist_ok=True)


def _unpack_shard(
    target: bytes, store: Store, fields: int, has_cls_files: bool, shard: Shard
) -> _Unpacked:
    with on_local_disk(store, shard) as (local_store, local_shard):
        reader = ShardReader(local_store, [local_shard], fields)
        unpacker = _ShardUnpacker(target, reader)
        for rows in reader.scan_for_reading():
            for position in range(fields):
                unpacker.write_field(rows, position)
            if has_cls_files:
                unpacker.write_class_ids(rows)
            advance(len(rows))
        return unpacker.written


class _ShardUnpacker:
    """Writes the files of one shard under the target folder. It never overwrites a file."""

    def __init__(self, target: bytes, reader: ShardReader) -> None:
        self.written = _Unpacked()
        self._prefix = target + b"/"
        self._reader = reader
        self._folders_made = {b""}

    def write_field(self, rows: Rows, position: int) -> None:
        for path, data in zip(
            self._reader.paths(rows, position), self._reader.read(rows, position)
        ):
            if data is None:
                continue
            _require_inside(self._reader.store, path)
            folder = path.rpartition(b"/")[0]
            if folder not in self._folders_made:
                os.makedirs(self._prefix + folder, exist_ok=True)
                self._folders_made.add(folder)
            try:
                self._create(path, data)
            except FileExistsError:
                if position == 0:  # a sample's first file is its own
                    raise
                self.written.shared_files.append((path, xxh3_64_intdigest(data)))

    def write_class_ids(self, rows: Rows) -> None:
        """Write the `.cls` file that each labelled sample had in its tar."""
        class_ids = labels.class_ids_or_none(rows.class_ids)
        for path, class_id in zip(self._reader.paths(rows), class_ids):
            if class_id is not None:
                _require_inside(self._reader.store, path)
                key, _ = split_name(path)
                self._create(key + b".cls", labels.class_id_file(class_id))

    def _create(self, path: bytes, data: bytes) -> None:
        with open(self._prefix + path, "xb") as file:
            self.written.size += file.write(data)
        self.written.files += 1


def _require_inside(store: Store, path: bytes) -> None:
    if {b"", b".", b".."}.intersection(path.split(b"/")):
        raise DamagedPack(
            f"{store.name} holds the path {printable(path)}, which leads outside the target. "
            "Build the pack again from its source."
        )


def _check_shared_files(target: bytes, shared_files: list[tuple[bytes, int]]) -> None:
    """Make sure that each file that existed already has the bytes that were not written."""
    for path, checksum in shared_files:
        with open(target + b"/" + path, "rb") as file:
            if xxh3_64_intdigest(file.read()) != checksum:
                raise PackerError(
                    f"Two different files both unpack to {printable(path)}. Choose a target "
                    "whose file system tells upper from lower case."
                )
