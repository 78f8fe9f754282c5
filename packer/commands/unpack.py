"""Write a snapshot's files back under their source paths."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from xxhash import xxh3_64_intdigest

from packer.base.errors import DamagedPack, PackerError
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.base.text import printable
from packer.pack.history import History
from packer.pack.index import LABEL, NO_LABEL
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import nearby
from packer.pack.snapshot import Shard
from packer.sources.tars.samples import divide
from packer.storage import Store, explained


def unpack(store: Store, target: str, snapshot: int | str | None, pool: Pool) -> dict[str, Any]:
    found = History(store).resolve(snapshot)
    content = found.content
    with explained(f"unpack into {printable(target)}"):
        # An empty target has no file to overwrite and no link that leads elsewhere.
        if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
            raise PackerError(f"{printable(target)} is not empty. Unpack into a new folder.")
        os.makedirs(target, exist_ok=True)
        task = partial(_unpack, os.fsencode(os.path.abspath(target)), store, len(content.fields))
        with pool.stage("Unpacking", content.samples, "samples"):
            results = pool.map(task, content.shards)
        for path, checksum in (sidecar for result in results for sidecar in result[2]):
            with open(os.fsencode(target) + b"/" + path, "rb") as file:
                if xxh3_64_intdigest(file.read()) != checksum:
                    raise PackerError(
                        f"Two different files both unpack to {printable(path)}. Choose a target "
                        "whose file system tells upper from lower case."
                    )
    files, size = sum(result[0] for result in results), sum(result[1] for result in results)
    return {"target": target, "snapshot": found.number, "files": files, "size": size}


# Files and bytes written, and the sidecars that another sample had written, with their checksums.
_Unpacked = tuple[int, int, list[tuple[bytes, int]]]


def _unpack(target: bytes, store: Store, fields: int, shard: Shard) -> _Unpacked:
    with nearby(store, shard) as (near, copy):
        return _write(target, ShardReader(near, [copy], fields))


def _write(target: bytes, shards: ShardReader) -> _Unpacked:
    files, size, folders, shared = 0, 0, {b""}, []
    for rows in shards.scan_for_reading():
        for field in range(shards.fields):
            for path, data in zip(shards.paths(rows, field), shards.read(rows, field)):
                if data is None:
                    continue
                _require_inside(shards.store, path)
                if (folder := path.rpartition(b"/")[0]) not in folders:
                    os.makedirs(target + b"/" + folder, exist_ok=True)
                    folders.add(folder)
                try:
                    with open(target + b"/" + path, "xb") as file:
                        size += file.write(data)
                    files += 1
                except FileExistsError:
                    if not field:
                        raise
                    shared.append((path, xxh3_64_intdigest(data)))
        if shards.shards[0].adopted:  # in other packs, folders or tables gave the labels
            for path, label in zip(shards.paths(rows), rows.table[:, LABEL].tolist()):
                if label != NO_LABEL:
                    _require_inside(shards.store, path)
                    with open(target + b"/" + divide(path)[0] + b".cls", "xb") as file:
                        size += file.write(b"%d" % label)
                    files += 1
        advance(len(rows))
    return files, size, shared


def _require_inside(store: Store, path: bytes) -> None:
    if {b"", b".", b".."}.intersection(path.split(b"/")):
        raise DamagedPack(
            f"{store.name} holds the path {printable(path)}, which leads outside the target. "
            "Build the pack again from its source."
        )
