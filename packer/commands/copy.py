"""`packer copy`: brings one pack up to date with another, wherever each lies.

The copy numbers its own records, since `gc` takes numbers on each side. A copied snapshot keeps
its id, so loader states and ranks on different copies agree on it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from packer.base.errors import PackerError, UsageError
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.builder import guards
from packer.builder.publish import NextSnapshot, publish
from packer.commands.tags import copy_tags, differing_tags
from packer.pack import labels
from packer.pack.history import History, retrying
from packer.pack.ledger import Ledger
from packer.pack.reading import transfer
from packer.pack.reading.damage import INDEX, SHARD, incomplete
from packer.pack.snapshot import Content, FileNames, GcRecord, Shard, Snapshot
from packer.pack.warnings import UPGRADED
from packer.storage import Store, explained, lies_inside, same_place


@dataclass(frozen=True)
class _ShardCopy:
    """One shard, as the source has it and as the target will have it."""

    source: Store
    original: Shard
    target: Store
    copy: Shard
    fields: int
    parts: tuple[int, ...] = ()  # which of `SHARD` and `INDEX` must be sent


def copy(
    source: Store, target: Store, requested: int | str | None, force: bool, pool: Pool
) -> dict[str, Any]:
    """Copy the `requested` snapshot, or else every snapshot after the target's latest."""
    if same_place(source.identity, target.identity):
        raise UsageError(f"{source.name} cannot be copied onto itself. Give another DEST.")
    if lies_inside(target.identity, source.identity):
        raise UsageError(f"{target.name} lies inside {source.name}. Give a DEST outside the pack.")
    History(source).resolve(requested)  # a wrong source must not leave an empty target behind
    sent_sizes: list[int] = []  # over all attempts

    def attempt() -> dict[str, Any]:
        source_history, target_history = History(source), History(target)
        newest = source_history.resolve(requested)
        snapshots = _snapshots_to_copy(source_history, newest, target_history, requested, force)
        # The newest one's shards are always checked, so that a copy repairs the target.
        copies = _plan_copies(source, [*snapshots, newest], target_history)
        sent_sizes.extend(_send_missing(source_history, target, list(copies.values()), pool))

        may_go_back = force or requested is not None
        repeated = _next_snapshots(snapshots, copies, target_history.head_if_any, may_go_back)
        published = publish(target_history, repeated)
        head = published.head
        assert head is not None
        if snapshots:
            is_latest = newest == source_history.head
            Ledger(target).note_skipped(Ledger(source).skipped() if is_latest else [])
            # No build can use these any more, and they would keep deleted samples from gc.
            Ledger(target).forget_finished()
            Ledger(target).forget_held()
        return {
            "pack": source.given,
            "dest": target.given,
            "snapshot": head.number,
            "samples": head.samples,
            "snapshots": [
                {"from": snapshot.number, "to": number}
                for number, snapshot in enumerate(snapshots, target_history.next)
            ],
            "tags": copy_tags(source_history, History(target)),
            "warnings": [
                *differing_tags(source_history, History(target)),
                *([UPGRADED] if published.upgraded else []),
            ],
            "shards_sent": len(sent_sizes),
            "bytes_sent": sum(sent_sizes),
        }

    with explained(f"copy {source.name} to {target.name}"):
        guards.require_empty_or_pack(target, "as DEST")
        with target.created(), target.locked("copy"):
            return retrying(target, attempt)


def _snapshots_to_copy(
    source: History, newest: Snapshot, target: History, requested: int | str | None, force: bool
) -> list[Snapshot]:
    """Return them oldest first, or raise if the target must not be changed."""
    target_head = target.head_if_any
    if target_head and target_head.content.outside:  # links would replace the user's own tars
        raise PackerError(
            f"{target.store.name} holds tars that `packer index` adopted. Give another DEST."
        )
    snapshots = _snapshots_after(source, target_head, newest)
    if snapshots is None:
        assert target_head is not None
        if not force:
            raise PackerError(
                f"The latest snapshot of the destination, number {target_head.number}, is none of "
                f"{source.store.name}'s: the destination is newer, or another pack. Check the "
                "order of the arguments, or add --force to put this pack's latest snapshot on top."
            )
        snapshots = [newest]
    if requested is not None:
        already_there = target_head is not None and target_head.id == newest.id
        snapshots = [] if already_there else [newest]
    if snapshots and target_head:
        guards.require_not_rolled_back(target)
    return snapshots


def _snapshots_after(
    source: History, target_head: Snapshot | None, newest: Snapshot
) -> list[Snapshot] | None:
    """Return the source's snapshots that follow `target_head`, or None if it never had that."""

    def adopted_tars(snapshot: Snapshot) -> set[tuple[str, str]]:
        return {(s.outside, s.file) for s in snapshot.content.shards if s.outside}

    snapshots: list[Snapshot] = []
    being_removed: set[int] = set()
    tars_on_disk = adopted_tars(newest)  # those of older snapshots may have changed or gone
    for record in source.newest_first():
        if isinstance(record, GcRecord):
            being_removed.update(record.removes)
        elif target_head and record.id == target_head.id:
            return snapshots
        elif isinstance(record, Snapshot):
            is_whole = record.number not in being_removed and adopted_tars(record) <= tars_on_disk
            if is_whole:
                snapshots.insert(0, record)
    return None if target_head else snapshots


def _digests(shard: Shard) -> tuple[str, str]:
    """Return what identifies a shard, whatever names its two files have."""
    return shard.digest, shard.index_digest


def _plan_copies(
    source: Store, snapshots: Sequence[Snapshot], target: History
) -> dict[tuple[str, str], _ShardCopy]:
    """Give each shard names in the target that no `gc` there can have chosen to delete."""
    in_use = [
        name
        for snapshot in target.kept_snapshots()
        for shard in snapshot.content.stored_shards
        if not shard.outside
        for name in (shard.file, shard.index)
    ]
    names = FileNames.reusing(in_use[::-1], target.generation)  # the newest name wins
    copies = {}
    for snapshot in snapshots:
        fields = len(snapshot.content.fields)
        for shard in snapshot.content.stored_shards:
            renamed = shard.moved(names.rename(shard.file), names.rename(shard.index))
            copies[_digests(shard)] = _ShardCopy(source, shard, target.store, renamed, fields)
    return copies


def _send_missing(
    source: History, target: Store, copies: list[_ShardCopy], pool: Pool
) -> list[int]:
    """Send the files that the target lacks or has damaged. Return the bytes sent for each shard."""
    damaged_files = Ledger(target).damaged()
    lacking = {(shard, part) for shard, part, _ in incomplete(target, [c.copy for c in copies])}
    tasks, taken = [], set[str]()
    for planned in copies:
        is_damaged = planned.copy.file in damaged_files
        parts = [part for part in (SHARD, INDEX) if is_damaged or (planned.copy, part) in lacking]
        # After deferred rewrites, several indexes describe one file. It is sent once.
        parts = [part for part in parts if planned.copy.names[part] not in taken]
        taken.update(planned.copy.names[part] for part in parts)
        if parts:
            tasks.append(replace(planned, parts=tuple(parts)))
    with source.reading_files(), pool.stage("Copying", len(tasks), "shards"):
        return pool.map(_send, tasks)


def _send(task: _ShardCopy) -> int:
    # With the stamps, a build of the copy need not read the source's files again.
    ledger, stamps = Ledger(task.target), Ledger(task.source).stamps(task.original, task.fields)
    if stamps.any():
        ledger.note_stamps(task.copy, stamps)
    size = 0
    for part in task.parts:
        size += transfer.send(task.source, task.original, part, task.target, task.copy.names[part])
    if SHARD in task.parts:
        ledger.forget_damaged(task.copy.file)
    advance(1)
    return size


def _next_snapshots(
    snapshots: Sequence[Snapshot],
    copies: dict[tuple[str, str], _ShardCopy],
    target_head: Snapshot | None,
    may_go_back: bool,
) -> list[NextSnapshot]:
    """Return the snapshots as the target will have them."""
    next_snapshots = []
    for snapshot in snapshots:
        reserved = snapshot.class_ids
        if may_go_back:
            reserved = labels.reserved_after_going_back(target_head, snapshot)
        renamed = msgspec.structs.replace(snapshot, content=_renamed(snapshot.content, copies))
        next_snapshots.append(NextSnapshot.repeating(renamed, "copy", reserved))
        target_head = msgspec.structs.replace(snapshot, class_ids=reserved)
    return next_snapshots


def _renamed(content: Content, copies: dict[tuple[str, str], _ShardCopy]) -> Content:
    def renamed(shard: Shard) -> Shard:
        columns = (msgspec.structs.replace(c, shard=renamed(c.shard)) for c in shard.columns)
        return copies[_digests(shard)].copy.with_columns(columns)

    return content.with_shards(renamed)
