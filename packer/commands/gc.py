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
from itertools import pairwise
from typing import Any

import msgspec

from packer.pack import links, snapshot
from packer.pack.history import History, record_name, retrying
from packer.pack.ledger import Ledger
from packer.pack.snapshot import GcRecord, Removed, Shard, Snapshot
from packer.storage import Store, explained


@dataclass(frozen=True)
class _Inventory:
    """What the pack held before gc announced itself."""

    snapshots: list[Snapshot]
    files: list[str]  # shards and indexes
    uncommitted: list[Shard]  # finished by a build that was killed; the next one uses them


@dataclass(frozen=True)
class _Garbage:
    """What gc is going to delete."""

    snapshots: list[Snapshot]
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
    records = [r for r in history.newest_first() if isinstance(r, Snapshot | Removed)]
    expired = {older.number for newer, older in pairwise(records) if now - newer.time >= keep}
    expired |= history.condemned()  # by a gc that was interrupted
    inventory = _Inventory(
        snapshots=[record for record in records if isinstance(record, Snapshot)],
        files=_stored_files(history),
        uncommitted=[note.shard for note in Ledger(store).finished()],
    )

    garbage = _find_garbage(history, inventory, expired)
    if not dry_run:
        if garbage.snapshots or garbage.file_sizes:
            announcement = GcRecord(history.next, now, head.number, garbage.numbers)
            garbage = _announce(history, inventory, announcement)
            _delete(store, garbage)
        links.update(store)
    all_numbers = {each.number for each in inventory.snapshots}
    return {
        "pack": store.given,
        "dry_run": dry_run,
        "snapshots_removed": sorted(garbage.numbers),
        "snapshots_kept": sorted(all_numbers.difference(garbage.numbers)),
        "files_removed": len(garbage.file_sizes),
        "bytes_freed": sum(garbage.file_sizes.values()),
    }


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
    staying = [each for each in inventory.snapshots if each.number not in going]
    needed = [shard for each in staying for shard in each.content.shards] + inventory.uncommitted
    used = {name for shard in needed for name in shard.names}
    unused = [name for name in inventory.files if name not in used]
    return _Garbage(
        snapshots=[each for each in inventory.snapshots if each.number in going],
        file_sizes={name: size or 0 for name, size in zip(unused, history.store.sizes(unused))},
    )


def _announce(history: History, inventory: _Inventory, announcement: GcRecord) -> _Garbage:
    """Commit the announcement, and return what is still garbage after it."""
    history.commit(announcement)
    # A tag may have come in before the announcement did.
    garbage = _find_garbage(history, inventory, announcement.removes)
    if len(garbage.snapshots) < len(announcement.removes):
        corrected = msgspec.structs.replace(announcement, removes=garbage.numbers)
        history.store.write(record_name(corrected.number), snapshot.encode(corrected))
    return garbage


def _delete(store: Store, garbage: _Garbage) -> None:
    links.update(store)  # a killed build may have left links to the shards that go now
    for old in garbage.snapshots:
        stub = Removed(old.number, old.time, old.action, old.id, old.samples, old.changes)
        store.write(record_name(old.number), snapshot.encode(stub))
        store.delete(f"released/{old.number}")

    def delete_with_note(name: str) -> None:
        folder, _, file = name.partition("/")
        Ledger(store).forget("damaged" if folder == "shards" else "stamps", file)
        store.delete(name)

    store.each(delete_with_note, garbage.file_sizes)
