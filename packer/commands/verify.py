"""Check every byte of a snapshot, and leave a note of any damage for the next build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from packer.base.errors import DamagedPack, Unreachable
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.base.text import decode_path
from packer.pack import formats, index, links
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.pack.reading.adopted import CHANGED
from packer.pack.reading.damage import repair
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import nearby
from packer.pack.snapshot import Content, Shard
from packer.storage import Store, explained


def verify(
    store: Store, snapshot: int | str | None, pool: Pool, trusted: Collection[Shard] = ()
) -> dict[str, Any]:
    history = History(store)
    found = history.resolve(snapshot)
    named = {n: s for n, s in links.wanted(found.content).items() if s not in trusted}
    check = partial(_fetch_and_check, store, msgspec.structs.replace(found.content, splits=()))
    with explained(f"verify {store.name}"):
        with pool.stage("Verifying", sum(s.samples for s in named.values()), "samples"):
            results = pool.map(check, named.values())
        stale = links.stale(store, history.head.content)

    damaged, ledger = [], Ledger(store)
    noted = ledger.damaged()
    for (name, shard), (problem, paths) in zip(named.items(), results):
        with suppress(OSError, Unreachable):  # the pack may be read-only
            if problem:
                file = store.path(shard.names[0])
                damaged.append({"shard": name, "file": file, "problem": problem, "samples": paths})
                ledger.note_damaged(shard)
            elif shard.file in noted:
                ledger.forget("damaged", shard.file)
    return {
        "pack": store.given,
        "snapshot": found.number,
        "ok": not damaged,
        "shards": len(named),
        "samples": sum(shard.samples for shard in named.values()),
        "damaged": damaged,
        "stale_links": stale,
        "repair": repair(first) if damaged and (first := found.content.shards[0]).adopted else None,
    }


def _fetch_and_check(store: Store, content: Content, shard: Shard) -> tuple[str | None, list[str]]:
    with nearby(store, shard) as (near, copy):
        return _check(near, content, copy)


def _check(store: Store, content: Content, shard: Shard) -> tuple[str | None, list[str]]:
    """Return what is wrong, if anything, and the source paths that are known to be hit."""
    shards = ShardReader(store, [shard], len(content.fields))
    try:
        size = store.size(shard.names[0])
        if size != shard.size:
            return "is missing" if size is None else f"has {size:,} of {shard.size:,} bytes", []
        if store.size(shard.names[1]) is None:
            return "has lost its index", []
        if store.digest(shard.names[1]) != shard.index[:32]:
            return "has a damaged index", []
        if shard.outside and store.digest(shard.outside) != shard.digest:
            return CHANGED, []
        expected, hit = _samples(shards)
        if hit or (not shard.outside and store.digest(shard.names[0]) != shard.digest):
            return "has wrong bytes", hit
        if shard.adopted:  # its members have their own names, and not all are in samples
            return None, []
        # Only now is the library safe to use: LMDB dies on a file that is cut short.
        names = [field.name for field in content.fields]
        members = formats.load(content.format).members(store.path(shard.names[0]), names)
        if Counter((key, xxh3_64_intdigest(data)) for key, data in members) != expected:
            return f"reads differently with the {content.format} format's own library", []
        return None, []
    except DamagedPack:
        return "does not match its index", []
    except OSError as error:
        if isinstance(error, PermissionError):
            raise
        return f"cannot be read: {error.strerror}", []
    finally:
        advance(shard.samples)


def _samples(shards: ShardReader) -> tuple[Counter[tuple[str, int]], list[str]]:
    """Read every field. Return the members that a stock reader must find, and the bad paths."""
    members, hit = Counter[tuple[str, int]](), []
    for rows in shards.scan_for_reading():
        keys = index.key_names(rows.keys)
        for key, label in zip(keys, rows.table[:, index.LABEL].tolist()):
            if label != index.NO_LABEL:
                members[key, xxh3_64_intdigest(b"%d" % label)] += 1
        for key, (_, metadata) in zip(keys, shards.paths_and_metadata(rows)):
            if metadata:
                members[key, xxh3_64_intdigest(metadata)] += 1
        for field in range(shards.fields):
            sums = rows.table[:, index.column(field, index.CHECKSUM)].tolist()
            members.update(member for member in zip(keys, sums) if member[1])
            try:
                shards.read(rows, field)
            except DamagedPack:
                for one in (rows[i : i + 1] for i in range(len(rows))):
                    try:
                        shards.read(one, field)
                    except DamagedPack:
                        hit.append(decode_path(shards.paths(one, field)[0]))
    return members, hit
