"""Delete old snapshots and the files that only they use.

This is safe without locks. gc first announces itself with the next record, so any command
that planned earlier loses its commit. Commands that plan later put that record's number, the
generation, into the names of the files that they write, so gc cannot have chosen those.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import msgspec

from packer.pack import links, snapshot
from packer.pack.history import History, record_name, retrying
from packer.pack.ledger import Ledger
from packer.pack.snapshot import Collection, Removed, Snapshot
from packer.storage import Store, explained


def collect(store: Store, keep: float, dry_run: bool) -> dict[str, Any]:
    """`keep` is the seconds for which a superseded snapshot stays."""
    if dry_run:
        with explained(f"read {store.name}"):
            return _collect(store, keep, dry_run)
    with History.writing(store, "gc"):
        return retrying(store, lambda: _collect(store, keep, dry_run))


def _collect(store: Store, keep: float, dry_run: bool) -> dict[str, Any]:
    history, now = History(store), time.time()
    head = history.head
    records = [r for r in history.newest_first() if not isinstance(r, Collection)]
    snapshots = [r for r in records if isinstance(r, Snapshot)]
    expired = {old.number for new, old in pairwise(records) if now - new.time >= keep}
    expired |= history.condemned()  # by a gc that was interrupted
    stored = [
        f"{folder}/{name}"
        for folder in ("shards", "indexes")
        for name in store.names(folder)
        if re.fullmatch(snapshot.FILE_NAME, name) and _generation(name) < history.next
    ]
    unfinished = [note.shard for note in Ledger(store).finished()]

    def choose(numbers: Iterable[int]) -> tuple[list[Snapshot], dict[str, int]]:
        going = set(numbers) - set(history.tags().values())
        kept = [shard for s in snapshots if s.number not in going for shard in s.content.shards]
        used = {name for shard in (*kept, *unfinished) for name in shard.names}
        unused = [name for name in stored if name not in used]
        sizes = {name: size or 0 for name, size in zip(unused, store.sizes(unused))}
        return [s for s in snapshots if s.number in going], sizes

    old, files = choose(expired)
    if not dry_run:
        if old or files:
            note = Collection(history.next, now, head.number, tuple(s.number for s in old))
            history.commit(note)
            old, files = choose(note.removes)  # a tag may have come in before the announcement
            if len(old) < len(note.removes):
                note = msgspec.structs.replace(note, removes=tuple(s.number for s in old))
                store.write(record_name(note.number), snapshot.encode(note))
            _delete(store, old, files)
        links.update(store)
    return {
        "pack": store.given,
        "dry_run": dry_run,
        "snapshots_removed": sorted(s.number for s in old),
        "snapshots_kept": sorted({s.number for s in snapshots} - {s.number for s in old}),
        "files_removed": len(files),
        "bytes_freed": sum(files.values()),
    }


def _delete(store: Store, snapshots: list[Snapshot], files: Iterable[str]) -> None:
    links.update(store)  # a killed build may have left links to the shards that go now
    for old in snapshots:
        stub = Removed(old.number, old.time, old.action, old.id, old.samples, old.changes)
        store.write(record_name(old.number), snapshot.encode(stub))
        store.delete(f"released/{old.number}")

    def delete(name: str) -> None:
        folder, _, file = name.partition("/")
        Ledger(store).forget("damaged" if folder == "shards" else "stamps", file)
        store.delete(name)

    store.each(delete, files)


def _generation(name: str) -> int:
    return int(name.partition(".")[0].partition("-")[2] or 0)
