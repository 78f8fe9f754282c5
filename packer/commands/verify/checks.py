"""The checks of one shard and its columns. They run in a worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from packer.base.errors import DamagedPack
from packer.base.progress import advance
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import decode_path
from packer.media.image import entry_points
from packer.pack import formats, labels
from packer.pack.index import Rows, key_names
from packer.pack.reading.adopted import CHANGED
from packer.pack.reading.columns import are_stale
from packer.pack.reading.shards import ShardReader
from packer.pack.reading.transfer import on_local_disk
from packer.pack.snapshot import Column, Shard
from packer.storage import Store

# One entry of a shard as the format's own library sees it: its sample's key, and its checksum.
_Member = tuple[str, int]
# Gives a local store that holds a shard, and the shard's record there; see `on_local_disk`.
_LocalCopy = Callable[[Shard], tuple[Store, Shard]]


class ShardDamage(NamedTuple):
    """What is wrong with a shard."""

    problem: str  # completes a sentence that starts with the shard's name
    paths: Sequence[str] = ()  # the source paths of the files that are known to be damaged


class VerifyTask(NamedTuple):
    """A shard to check. That of a column also has the `column`, and the task of its `owner`."""

    store: Store
    title: str  # its link, as the result names it
    shard: Shard
    format: str
    fields: list[str]
    column: Column | None = None
    owner: VerifyTask | None = None


def check_group(tasks: list[VerifyTask]) -> list[ShardDamage | None]:
    """Check a shard and its columns, or some of those. Each is downloaded at most once."""
    with ExitStack() as stack:

        @cache
        def local_copy(shard: Shard) -> tuple[Store, Shard]:
            return stack.enter_context(on_local_disk(tasks[0].store, shard))

        return [_check_shard(task, local_copy) for task in tasks]


def _check_shard(task: VerifyTask, local_copy: _LocalCopy) -> ShardDamage | None:
    shard = task.shard
    local_store, local_shard = local_copy(shard)
    try:
        damage = check_files(local_store, local_shard)
        damage = damage or _check_content(local_store, local_shard, task)
        values = ShardReader(local_store, [local_shard], 1)
        damage = damage or _check_against_owner(values, task)
        return damage or _check_entry_points(values, task, local_copy)
    except DamagedPack:
        return ShardDamage("does not match its index")
    except PermissionError:
        raise  # that says nothing about the shard
    except OSError as error:
        raise_if_shortage(error)
        return ShardDamage(f"cannot be read: {error.strerror}")
    finally:
        advance(shard.samples)


def check_files(store: Store, shard: Shard) -> ShardDamage | None:
    """Check what must hold before samples can be read: the shard's size, and its index."""
    shard_name, index_name = shard.names
    size = store.size(shard_name)
    if size is None:
        return ShardDamage("is missing")
    if size != shard.size:
        return ShardDamage(f"has {size:,} of {shard.size:,} bytes")
    if store.size(index_name) is None:
        return ShardDamage("has lost its index")
    if store.digest(index_name) != shard.index_digest:
        return ShardDamage("has a damaged index")
    if shard.outside and store.digest(shard.outside) != shard.digest:
        return ShardDamage(CHANGED)
    return None


def _check_against_owner(values: ShardReader, task: VerifyTask) -> ShardDamage | None:
    """Check that each value of a column was computed from its own sample, as that is stored."""
    if task.column is None or task.owner is None:
        return None
    owner = ShardReader(task.store, [task.owner.shard], len(task.owner.fields))
    if not owner.has_sound_index(0):  # its own task reports that
        return None
    own_rows, owner_rows = values.shard_rows(0), owner.shard_rows(0)
    sources = owner_rows.checksums(task.owner.fields.index(task.column.source))
    is_stale = are_stale(own_rows, sources)
    if is_stale.any() or (own_rows.keys != owner_rows.keys).any():
        return ShardDamage("has values of other samples")
    return None


def _check_entry_points(
    values: ShardReader, task: VerifyTask, local_copy: _LocalCopy
) -> ShardDamage | None:
    """Compute entry points afresh. Forged ones pass their checksums, and give wrong pixels."""
    if task.column is None or task.owner is None or not task.column.holds_entry_points:
        return None
    store, shard = local_copy(task.owner.shard)
    owner = ShardReader(store, [shard], len(task.owner.fields))
    field, wrong = task.owner.fields.index(task.column.source), []
    if check_files(store, shard) or not owner.has_sound_index(0):  # its own task reports that
        return None
    for rows in owner.scan_for_reading():
        stored = values.read(values.locate(rows.number), 0)
        for i, points in enumerate(stored):
            with suppress(DamagedPack):  # likewise
                row = rows[i : i + 1]
                if points and points != entry_points.compute(owner.read(row, field)[0] or b""):
                    wrong.append(decode_path(owner.paths(row, field)[0]))
    return ShardDamage("does not fit the images", wrong) if wrong else None


def _check_content(store: Store, shard: Shard, task: VerifyTask) -> ShardDamage | None:
    """Read every sample through the index, and then with the format's own library."""
    format, fields = task.format, task.fields
    reader = ShardReader(store, [shard], len(fields))
    expected: Counter[_Member] = Counter()
    damaged_paths: list[str] = []
    for rows in reader.scan_for_reading():
        expected.update(_members(reader, rows))
        for field in range(reader.fields):
            damaged_paths += _damaged_paths(reader, rows, field)
    if damaged_paths:
        return ShardDamage("has wrong bytes", damaged_paths)
    if not shard.outside and store.digest(shard.names[0]) != shard.digest:
        return ShardDamage("has wrong bytes")
    if (task.owner or task).shard.adopted:  # such members have their own names
        return None
    if shard.deferred:  # the library would find the samples that the file was written with
        return None
    if task.column and not task.column.is_derived:  # it is in no format of any library
        return None

    # Only now is the library safe to use: LMDB dies on a file that is cut short.
    members = formats.load(format).members(store.path(shard.names[0]), fields)
    found = Counter((key, xxh3_64_intdigest(data)) for key, data in members)
    if found.items() != expected.items():  # comparing the Counters themselves is a Python loop
        return ShardDamage(f"reads differently with the {format} format's own library")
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
