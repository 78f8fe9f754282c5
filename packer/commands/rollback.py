"""Name old snapshots, and go back to them."""

from __future__ import annotations

import time
from typing import Any

import msgspec

from packer.base.errors import DamagedPack, PackerError, UsageError
from packer.pack import links
from packer.pack.changes import since
from packer.pack.history import TAG, History, retrying
from packer.pack.ledger import Ledger
from packer.pack.reading.damage import incomplete
from packer.pack.snapshot import Snapshot
from packer.storage import Store


def rollback(store: Store, wanted: int | str) -> dict[str, Any]:
    def attempt() -> dict[str, Any]:
        history = History(store)
        head, old = history.head, history.resolve(wanted)
        _require_kept(history, old)
        damaged = Ledger(store).damaged()
        damaged |= {shard.file for shard, _, _ in incomplete(store, old.content.shards)}
        for shard in old.content.shards:
            if shard.file in damaged:
                raise DamagedPack(
                    f"Snapshot {old.number} of {store.name} is damaged in {shard.file}. "
                    "Roll back to another snapshot."
                )
        snapshot = msgspec.structs.replace(
            old,
            number=history.next,
            time=time.time(),
            action="rollback",
            generation=history.generation,
            class_ids=head.class_ids,
            changes=since(store, head, old.content),
        )
        Ledger(store).note_skipped([])  # the note belongs to the snapshot that is being left
        history.commit(snapshot)
        links.update(store)
        return {"pack": store.given, "snapshot": snapshot.number, "equals": old.number}

    with History.writing(store, "rollback"):
        return retrying(store, attempt)


def release(store: Store) -> dict[str, Any]:
    with History.writing(store, "rollback"):
        history = History(store)
        if held := history.held:
            store.write(f"released/{history.head.number}", b"")
        links.update(store)
    return {"pack": store.given, "snapshot": history.head.number, "released": held}


def tag(store: Store, name: str, wanted: int | str | None, move: bool) -> dict[str, Any]:
    _require_name(name)
    with History.writing(store, "tag"):
        snapshot, file = History(store).resolve(wanted), f"tags/{name}"
        number, earlier = b"%d\n" % snapshot.number, store.read(file)
        if move:
            store.write(file, number)
        elif not store.create(file, number) and store.read(file) != number:
            raise PackerError(
                f"The tag {name} already names another snapshot of {store.name}. "
                "Choose another name, or add --move."
            )
        try:
            # gc reads the tags again after its announcement, so one of us sees the other.
            _require_kept(History(store), snapshot)
        except PackerError:
            if earlier:
                store.write(file, earlier)
            else:
                store.delete(file)
            raise
        links.update(store)
    return {"pack": store.given, "tag": name, "snapshot": snapshot.number}


def untag(store: Store, name: str) -> dict[str, Any]:
    _require_name(name)
    with History.writing(store, "tag"):
        if store.size(f"tags/{name}") is None:
            raise PackerError(f"{store.name} has no tag {name}. `packer log` lists its tags.")
        store.delete(f"tags/{name}")
        links.update(store)
    return {"pack": store.given, "tag": name, "snapshot": None}


def _require_name(name: str) -> None:
    if not TAG.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 100 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit, and not digits alone."
        )


def _require_kept(history: History, snapshot: Snapshot) -> None:
    if snapshot.number in history.condemned():
        raise PackerError(
            f"`packer gc` is removing snapshot {snapshot.number} of {history.store.name}. "
            "`packer log` lists the others."
        )
