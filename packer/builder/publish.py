"""The last step of every command that changes what a pack holds: commit, then update the links."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from packer.base.guesses import Guess
from packer.pack import links
from packer.pack.changes import count_changes, shards_only_in
from packer.pack.history import History
from packer.pack.snapshot import KEEP_SAMPLES, Action, Changes, Content, Snapshot
from packer.storage import explained


class NextSnapshot(NamedTuple):
    """A snapshot that is about to be committed, without the facts that depend on its position."""

    action: Action
    content: Content
    source: str
    options: dict[str, Any]
    reserved_classes: tuple[str, ...] | None = None  # by default, the classes of `content`
    pack_id: str | None = None  # by default, that of the pack which receives the snapshot
    guesses: tuple[Guess, ...] = ()
    version: int = 1  # the pack's format version is raised to at least this

    @classmethod
    def repeating(
        cls, snapshot: Snapshot, action: Action, reserved_classes: tuple[str, ...]
    ) -> NextSnapshot:
        """Publish an existing snapshot again, in its own pack or in a copy."""
        described = snapshot.content, snapshot.source, snapshot.options
        return cls(
            action, *described, reserved_classes, snapshot.pack, snapshot.guesses, snapshot.version
        )

    @classmethod
    def following(cls, head: Snapshot, action: Action, content: Content) -> NextSnapshot:
        """Publish the latest snapshot's samples again, in other files or with other columns."""
        return cls.repeating(head, action, head.class_ids)._replace(content=content)


class Published(NamedTuple):
    """The result of `publish`."""

    head: Snapshot | None  # the latest snapshot afterwards; None only after a first dry run
    committed: bool  # whether it is new
    changes: Changes  # those of the new snapshot, if there is one
    upgraded: bool = False  # whether it raised the format version of a pack that existed


def publish(history: History, snapshots: Sequence[NextSnapshot]) -> Published:
    """Commit these snapshots in order, after all their files have been stored.

    This raises `Overtaken` if a rival has committed since `history` was read. With no snapshots it
    still updates the links, which a killed command may have left behind.
    """
    store, head = history.store, history.head_if_any
    is_new_pack, version = head is None, history.version
    if head and any(_must_remove_links(head, snapshot) for snapshot in snapshots):
        # Before the commit, so that no kill can leave links that show what it deletes.
        with explained(f"remove the links of {store.name}"):
            links.remove(store, head.content)
    for number, snapshot in enumerate(snapshots, history.next):
        content, content_id = snapshot.content, snapshot.content.identify()
        reserved = snapshot.reserved_classes
        version = max(version, snapshot.version, content.version)
        head = Snapshot(
            number=number,
            time=time.time(),
            action=snapshot.action,
            id=content_id,
            pack=snapshot.pack_id or (head.pack if head else content_id),
            generation=history.generation,
            source=snapshot.source,
            options=snapshot.options,
            class_ids=content.classes if reserved is None else reserved,
            changes=count_changes(store, head, content),
            content=content,
            guesses=snapshot.guesses,
            version=version,
            keeps_hold=snapshot.action in KEEP_SAMPLES and history.blocks_builds,
        )
        history.commit(head)
    with explained(f"update the links of {store.name}, whose snapshot is safe"):
        links.update(store)
    if head and snapshots:
        return Published(head, True, head.changes, not is_new_pack and version > history.version)
    return Published(head, False, Changes())


def _must_remove_links(head: Snapshot, snapshot: NextSnapshot) -> bool:
    """Return whether all links must be removed before this snapshot is committed.

    Other packs only update theirs afterwards. A pack with `--defer-rewrites` is without links at
    times anyway. So it removes them whenever a shard is replaced, and even a killed build leaves
    no link to a deleted sample.
    """
    if snapshot.content.needs_compact:
        return True
    defers = any(options.get("defer_rewrites") for options in (head.options, snapshot.options))
    return defers and bool(shards_only_in(head.content, snapshot.content))
