"""`packer rollback`: publishes an earlier snapshot again, and blocks builds until `--release`."""

from __future__ import annotations

from typing import Any

from packer.base.errors import DamagedPack
from packer.builder.publish import NextSnapshot, publish
from packer.commands.tags import require_kept
from packer.pack import labels, links
from packer.pack.history import History, retrying
from packer.pack.ledger import Ledger
from packer.pack.reading.damage import damaged_among
from packer.pack.snapshot import Snapshot
from packer.storage import Store


def rollback(store: Store, wanted: int | str) -> dict[str, Any]:
    """Commit an earlier snapshot's content as the latest. No shard is written."""

    def attempt() -> dict[str, Any]:
        history = History(store)
        earlier = history.resolve(wanted)
        require_kept(history, earlier)
        _require_undamaged(store, earlier)
        Ledger(store).note_skipped([])  # the note belongs to the snapshot that is being left
        reserved = labels.reserved_after_going_back(history.head, earlier)
        again = NextSnapshot.repeating(earlier, "rollback", reserved)
        publish(history, [again._replace(options=_with_limits_of(history.head, earlier.options))])
        return {"pack": store.given, "snapshot": history.next, "equals": earlier.number}

    with History.writing(store, "rollback"):
        return retrying(store, attempt)


def _with_limits_of(head: Snapshot, options: dict[str, Any]) -> dict[str, Any]:
    """Return older options with the latest `--max-change`, so that a rollback lifts no limit."""
    limits = head.options.get("max_change")
    merged = options | {"max_change": limits}
    return {name: value for name, value in merged.items() if name != "max_change" or limits}


def release(store: Store) -> dict[str, Any]:
    """Let builds change a pack that was rolled back."""
    with History.writing(store, "rollback"):
        history = History(store)
        was_blocked = history.blocks_builds
        if was_blocked:
            store.write(f"released/{history.head.number}", b"")
        links.update(store)
    return {"pack": store.given, "snapshot": history.head.number, "released": was_blocked}


def _require_undamaged(store: Store, snapshot: Snapshot) -> None:
    if damaged := damaged_among(store, snapshot.content.stored_shards):
        raise DamagedPack(
            f"Snapshot {snapshot.number} of {store.name} is damaged in "
            f"{min(shard.file for shard in damaged)}. Roll back to another snapshot."
        )
