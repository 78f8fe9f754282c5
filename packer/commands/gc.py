"""`packer gc`: deletes old snapshots and the files that only they use.

This is safe without locks. gc first announces itself with the next record, so any command
that planned earlier loses its commit. Commands that plan later put that record's number, the
*generation*, into the names of the files that they write, so gc cannot have chosen those.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from packer.base.errors import DamagedPack
from packer.base.system.shortages import with_room_made
from packer.commands.derive.checkpoints import erase_values_of_deleted_samples
from packer.pack import links, snapshot
from packer.pack.history import (
    History,
    announced_removals,
    complete_snapshots,
    record_name,
    retrying,
)
from packer.pack.ledger import Ledger, find_held_build
from packer.pack.snapshot import Changes, GcRecord, Record, Removed, Shard, Snapshot
from packer.storage import Store, explained

_CLOCK_SKEW = 3600  # seconds by which a sound clock may be ahead of this machine's


@dataclass(frozen=True)
class _Inventory:
    """What the pack held before gc announced itself."""

    snapshots: list[Snapshot]
    damaged: dict[int, DamagedPack]  # the records that cannot be read, by number
    stubs: list[Removed]  # the record that gc would leave of each snapshot, sound or damaged
    files: list[str]  # shards and indexes
    uncommitted: list[Shard]  # of a build that was killed or held back; a later one uses them


@dataclass(frozen=True)
class _Garbage:
    """What gc is going to delete."""

    snapshots: list[Removed]  # as they will be left
    file_sizes: dict[str, int]

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(old.number for old in self.snapshots)


def collect(store: Store, keep: float, dry_run: bool) -> dict[str, Any]:
    """Delete the untagged snapshots that were superseded at least `keep` seconds ago."""
    if dry_run:
        with explained(f"read {store.name}"):
            return _collect(store, keep, dry_run)
    with History.writing(store, "gc"):
        return retrying(store, lambda: _collect(store, keep, dry_run))


def _collect(store: Store, keep: float, dry_run: bool) -> dict[str, Any]:
    history = History(store)
    now = time.time()
    head = history.head
    records, damaged = history.sound_and_damaged()
    superseded = _times_superseded(records, damaged, now)
    expired = {number for number, when in superseded.items() if max(0, now - when) >= keep}
    # The records after the latest snapshot are gc's own, and use no files.
    damaged = {number: error for number, error in damaged.items() if number < head.number}
    snapshots = [record for record in records if isinstance(record, Snapshot)]
    # While a snapshot lacked derived values, readers of those were given an older one instead.
    for recent in [each for each in snapshots if each.number not in expired]:
        expired -= {each.number for each, _ in complete_snapshots(records, recent)}
    expired |= announced_removals(records)  # by a gc that was interrupted
    stubs = [
        Removed(s.number, s.time, s.action, s.id, s.samples, s.changes, s.version)
        for s in snapshots
    ]
    stubs += [Removed(n, superseded[n], "damaged", "", 0, Changes()) for n in damaged]
    held = find_held_build(history)
    finished = [note.shard for note in Ledger(store).finished()]
    inventory = _Inventory(
        snapshots=snapshots,
        damaged=damaged,
        stubs=stubs,
        files=_stored_files(history),
        uncommitted=[*finished, *(held.content.shards if held else ())],
    )

    garbage = _find_garbage(history, inventory, expired)
    if not dry_run:
        if garbage.snapshots or garbage.file_sizes:
            spares = held.id if held else ""
            announcement = GcRecord(
                history.next, now, head.number, garbage.numbers, head.version, spares
            )
            garbage = _announce(history, inventory, announcement, garbage)
            _delete(store, garbage)
        links.update(store)
        if keep == 0:  # `--keep 0` is how users erase a sample, so its derived values go too
            erase_values_of_deleted_samples(store, head.content)
    all_numbers = {each.number for each in inventory.stubs}
    return {
        "pack": store.given,
        "dry_run": dry_run,
        "snapshots_removed": sorted(garbage.numbers),
        "snapshots_kept": sorted(all_numbers.difference(garbage.numbers)),
        "files_removed": len(garbage.file_sizes),
        "bytes_freed": sum(garbage.file_sizes.values()),
    }


def _times_superseded(
    records: Iterable[Record], damaged: Iterable[int], now: float
) -> dict[int, float]:
    """Return, for each snapshot or damaged record, when the next sound snapshot was made.

    A record is dated by the machine that wrote it, whose clock may be behind. But it cannot be
    older than the records before it, so their dates count too, unless they lie in the future.
    """
    by_number = {record.number: record for record in records}
    superseded: dict[int, float] = {}
    waiting: list[int] = []
    latest_time = 0.0
    for number in sorted([*by_number, *damaged]):
        record = by_number.get(number)
        if record and record.time <= now + _CLOCK_SKEW:
            latest_time = max(latest_time, record.time)
        if isinstance(record, Snapshot | Removed):
            superseded |= dict.fromkeys(waiting, max(latest_time, record.time))
            waiting = []
        if not isinstance(record, GcRecord):
            waiting.append(number)
    return superseded


def _stored_files(history: History) -> list[str]:
    """List the shards and indexes, except those of a generation that `history` has not seen."""
    return [
        f"{folder}/{name}"
        for folder in ("shards", "indexes")
        for name in history.store.names(folder)
        if re.fullmatch(snapshot.FILE_NAME, name) and _generation(name) < history.next
    ]


def _generation(file_name: str) -> int:
    """Return the generation in a name such as `<digest>-7.tar`, or 0 if it has none."""
    stem = file_name.partition(".")[0]
    return int(stem.partition("-")[2] or 0)


def _find_garbage(history: History, inventory: _Inventory, expired: Iterable[int]) -> _Garbage:
    """Return the expired snapshots that have no tag just now, and the files that no other uses."""
    going = set(expired) - set(history.tags().values())
    for number, error in inventory.damaged.items():
        if number not in going:
            raise error  # nothing says which files it needs
    needed = set(inventory.uncommitted)
    for each in inventory.snapshots:
        if each.number not in going:
            needed.update(each.content.shards)
    used = {name for shard in needed for stored in shard.stored_shards for name in stored.names}
    unused = [name for name in inventory.files if name not in used]
    return _Garbage(
        snapshots=[stub for stub in inventory.stubs if stub.number in going],
        file_sizes={name: size or 0 for name, size in zip(unused, history.store.sizes(unused))},
    )


def _announce(
    history: History, inventory: _Inventory, announcement: GcRecord, planned: _Garbage
) -> _Garbage:
    """Commit the announcement, and return what is still garbage after it."""
    # If the disk is full, delete the ledger's stamps. Shards may go only after the announcement.
    with_room_made(
        step=lambda: history.commit(announcement),
        make_room=lambda: _forget_stamps(history.store, planned),
    )
    # A tag may have come in before the announcement did.
    garbage = _find_garbage(history, inventory, announcement.removes)
    if len(garbage.snapshots) < len(announcement.removes):
        corrected = msgspec.structs.replace(announcement, removes=garbage.numbers)
        history.store.write(record_name(corrected.number), snapshot.encode(corrected))
    return garbage


def _forget_stamps(store: Store, garbage: _Garbage) -> None:
    for name in garbage.file_sizes:
        if name.startswith("indexes/"):  # a note of damage must last as long as its shard
            _forget_note(store, name)


def _forget_note(store: Store, name: str) -> None:
    """Delete what the ledger has noted about a shard or an index."""
    folder, _, file = name.partition("/")
    Ledger(store).forget("damaged" if folder == "shards" else "stamps", file)


def _delete(store: Store, garbage: _Garbage) -> None:
    """Delete the files last, so that nothing names a missing one, unless the disk is full."""
    with_room_made(
        step=lambda: _remove_references(store, garbage),
        make_room=lambda: _delete_files(store, garbage),
    )
    _delete_files(store, garbage)


def _remove_references(store: Store, garbage: _Garbage) -> None:
    def replace_with_stub(stub: Removed) -> None:
        store.write(record_name(stub.number), snapshot.encode(stub))
        store.delete(f"released/{stub.number}")

    links.update(store)  # a killed build may have left links to the shards that go now
    store.each(replace_with_stub, garbage.snapshots)


def _delete_files(store: Store, garbage: _Garbage) -> None:
    def delete_with_note(name: str) -> None:
        _forget_note(store, name)
        store.delete(name)

    store.each(delete_with_note, garbage.file_sizes)
