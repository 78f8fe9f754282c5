"""`packer verify`: checks every byte of a snapshot, and notes any damage for the next build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from packer.base.errors import DamagedPack, Unreachable
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import decode_path
from packer.pack import formats, labels, links
from packer.pack.history import History
from packer.pack.index import Rows, key_names
from packer.pack.ledger import Ledger
from packer.pack.reading.adopted import CHANGED
from packer.pack.reading.damage import repair
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import on_local_disk
from packer.pack.snapshot import Shard
from packer.storage import Store, explained

# One entry of a shard as the format's own library sees it: its sample's key, and its checksum.
_Member = tuple[str, int]


class _ShardDamage(NamedTuple):
    """What is wrong with a shard."""

    problem: str  # completes a sentence that starts with the shard's name
    paths: Sequence[str] = ()  # the source paths of the files that are known to be damaged


def verify(
    store: Store, snapshot: int | str | None, pool: Pool, trusted: Collection[Shard] = ()
) -> dict[str, Any]:
    """Check all shards of a snapshot except the `trusted` ones, and the pack's links."""
    history = History(store)
    resolved = history.resolve(snapshot)
    content = resolved.content
    shards = {link: shard for link, shard in links.wanted(content).items() if shard not in trusted}
    samples = sum(shard.samples for shard in shards.values())
    check = partial(_check_shard, store, content.format, [field.name for field in content.fields])
    with explained(f"verify {store.name}"):
        with pool.stage("Verifying", samples, "samples"):
            damages = pool.map(check, shards.values())
        stale_links = links.stale(store, history.head.content)
    _update_ledger(Ledger(store), list(shards.values()), damages)

    damaged = [
        {
            "shard": link,
            "file": store.path(shard.names[0]),
            "problem": damage.problem,
            "samples": list(damage.paths),
        }
        for (link, shard), damage in zip(shards.items(), damages)
        if damage
    ]
    first_shard = content.shards[0]
    return {
        "pack": store.given,
        "snapshot": resolved.number,
        "ok": not damaged,
        "shards": len(shards),
        "samples": samples,
        "damaged": damaged,
        "stale_links": stale_links,
        # A build repairs the shards that a build wrote, so only adopted ones need advice.
        "repair": repair(first_shard) if damaged and first_shard.adopted else None,
    }


def _update_ledger(ledger: Ledger, shards: list[Shard], damages: list[_ShardDamage | None]) -> None:
    """Note the shards that the next build must repair, and forget those that are whole again."""
    noted = ledger.damaged()
    for shard, damage in zip(shards, damages):
        with suppress(OSError, Unreachable):  # the pack may be read-only
            if damage:
                ledger.note_damaged(shard)
            elif shard.file in noted:
                ledger.forget("damaged", shard.file)


def _check_shard(store: Store, format: str, fields: list[str], shard: Shard) -> _ShardDamage | None:
    with on_local_disk(store, shard) as (local_store, local_shard):
        try:
            damage = _check_files(local_store, local_shard)
            return damage or _check_content(local_store, local_shard, format, fields)
        except DamagedPack:
            return _ShardDamage("does not match its index")
        except PermissionError:
            raise  # that says nothing about the shard
        except OSError as error:
            raise_if_shortage(error)
            return _ShardDamage(f"cannot be read: {error.strerror}")
        finally:
            advance(shard.samples)


def _check_files(store: Store, shard: Shard) -> _ShardDamage | None:
    """Check what must hold before samples can be read: the shard's size, and its index."""
    shard_name, index_name = shard.names
    size = store.size(shard_name)
    if size is None:
        return _ShardDamage("is missing")
    if size != shard.size:
        return _ShardDamage(f"has {size:,} of {shard.size:,} bytes")
    if store.size(index_name) is None:
        return _ShardDamage("has lost its index")
    if store.digest(index_name) != shard.index[:32]:
        return _ShardDamage("has a damaged index")
    if shard.outside and store.digest(shard.outside) != shard.digest:
        return _ShardDamage(CHANGED)
    return None


def _check_content(
    store: Store, shard: Shard, format: str, fields: list[str]
) -> _ShardDamage | None:
    """Read every sample through the index, and then with the format's own library."""
    reader = ShardReader(store, [shard], len(fields))
    expected: Counter[_Member] = Counter()
    damaged_paths: list[str] = []
    for rows in reader.scan_for_reading():
        expected.update(_members(reader, rows))
        for field in range(reader.fields):
            damaged_paths += _damaged_paths(reader, rows, field)
    if damaged_paths:
        return _ShardDamage("has wrong bytes", damaged_paths)
    if not shard.outside and store.digest(shard.names[0]) != shard.digest:
        return _ShardDamage("has wrong bytes")
    if shard.adopted:  # its members have their own names, and not all are in samples
        return None

    # Only now is the library safe to use: LMDB dies on a file that is cut short.
    members = formats.load(format).members(store.path(shard.names[0]), fields)
    found = Counter((key, xxh3_64_intdigest(data)) for key, data in members)
    if found.items() != expected.items():  # comparing the Counters themselves is a Python loop
        return _ShardDamage(f"reads differently with the {format} format's own library")
    return None


def _members(reader: ShardReader, rows: Rows) -> Iterator[_Member]:
    """Yield the members that a stock reader must find for these samples."""
    keys = key_names(rows.keys)
    for key, class_id in zip(keys, labels.class_ids_or_none(rows.class_ids)):
        if class_id is not None:
            yield key, xxh3_64_intdigest(labels.class_id_file(class_id))
    for key, (_, metadata) in zip(keys, reader.paths_and_metadata(rows)):
        if metadata:
            yield key, xxh3_64_intdigest(metadata)
    for field in range(reader.fields):
        for key, checksum in zip(keys, rows.checksums(field).tolist()):
            if checksum:  # an absent file has none
                yield key, checksum


def _damaged_paths(reader: ShardReader, rows: Rows, field: int) -> list[str]:
    """Read one field of these samples, and return the paths of the files that fail their check."""
    if _is_readable(reader, rows, field):
        return []
    single_rows = (rows[i : i + 1] for i in range(len(rows)))
    return [
        decode_path(reader.paths(row, field)[0])
        for row in single_rows
        if not _is_readable(reader, row, field)
    ]


def _is_readable(reader: ShardReader, rows: Rows, field: int) -> bool:
    try:
        reader.read(rows, field)
    except DamagedPack:
        return False
    return True
