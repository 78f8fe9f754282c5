"""Bring one pack up to date with another, wherever each lies.

The copy keeps its own sequence of records, since `gc` takes numbers on each side. A copied
snapshot has the same id, so loader states and ranks on different copies agree on it.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from packer.base.errors import DamagedPack, PackerError, UsageError
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.builder import guards
from packer.pack import links
from packer.pack.changes import since
from packer.pack.history import History, Overtaken, retrying
from packer.pack.ledger import Ledger
from packer.pack.reading import transfer
from packer.pack.reading.damage import SHARD, incomplete
from packer.pack.snapshot import Collection, Content, Shard, Snapshot, file_name
from packer.storage import Store, explained, same_place


@dataclass(frozen=True)
class _Parcel:
    source: Store
    shard: Shard
    target: Store
    copy: Shard
    parts: tuple[int, ...]
    fields: int


def copy(
    source: Store, target: Store, wanted: int | str | None, force: bool, pool: Pool
) -> dict[str, Any]:
    """Without `wanted`, it takes every snapshot after the one that the target has reached."""
    if same_place(source.identity, target.identity):
        raise UsageError(f"{source.name} cannot be copied onto itself. Give another DEST.")
    History(source).resolve(wanted)  # a wrong source must not leave an empty target behind
    sent, may_go_back = list[int](), force or wanted is not None

    def attempt() -> dict[str, Any]:
        theirs, ours = History(source), History(target)
        latest = theirs.resolve(wanted)
        head = ours.head if ours.numbers else None
        if head and head.content.outside:  # links would replace the user's own tars
            raise PackerError(
                f"{target.name} holds tars that `packer index` adopted. Give another DEST."
            )
        due = _due(theirs, latest, head, force)
        due = due if wanted is None else [latest] * (not head or head.id != latest.id)
        if due and head:
            guards.not_rolled_back(ours)
        originals = {
            _identity(shard): (shard, len(snapshot.content.fields))
            for snapshot in (*due, latest)
            for shard in snapshot.content.shards
        }
        copies = _names(ours, [shard for shard, _ in originals.values()])
        parcels = list(_parcels(source, target, originals, copies))
        try:
            with pool.stage("Copying", len(parcels), "shards"):
                sent.extend(pool.map(_send, parcels))
        except DamagedPack:
            if History(source).generation != theirs.generation:  # its gc may have taken the file
                raise Overtaken from None
            raise

        copied = []
        for number, snapshot in enumerate(due, ours.next):
            content = _renamed(snapshot.content, copies)
            head = msgspec.structs.replace(
                snapshot,
                number=number,
                time=time.time(),
                action="copy",
                generation=ours.generation,
                class_ids=_class_ids(head, snapshot) if may_go_back else snapshot.class_ids,
                content=content,
                changes=since(target, head, content),
            )
            ours.commit(head)
            copied.append({"from": snapshot.number, "to": number})
        assert head
        if due:
            Ledger(target).note_skipped(Ledger(source).skipped() if latest == theirs.head else [])
        tags = _copy_tags(theirs, History(target))
        links.update(target)
        return {
            "pack": source.given,
            "dest": target.given,
            "snapshot": head.number,
            "samples": head.samples,
            "snapshots": copied,
            "tags": tags,
            "shards_sent": len(sent),
            "bytes_sent": sum(sent),
        }

    with explained(f"copy {source.name} to {target.name}"):
        guards.output_is_free(target, "as DEST")
        with target.created(), target.locked("copy"):
            return retrying(target, attempt)


def _due(theirs: History, latest: Snapshot, head: Snapshot | None, force: bool) -> list[Snapshot]:
    """Oldest first."""
    due, condemned = list[Snapshot](), set[int]()
    present = {shard.names[0] + shard.file for shard in latest.content.shards}
    for record in theirs.newest_first():
        if isinstance(record, Collection):
            condemned.update(record.removes)
        elif head and record.id == head.id:
            return due
        elif isinstance(record, Snapshot) and record.number not in condemned:
            # Only the latest snapshot's tars are sure to be there still.
            lost = {s.names[0] + s.file for s in record.content.shards if s.outside} - present
            due[:0] = [] if lost else [record]
    if head and not force:
        raise PackerError(
            f"The latest snapshot of the destination, number {head.number}, is none of "
            f"{theirs.store.name}'s: the destination is newer, or another pack. Check the order "
            "of the arguments, or add --force to put this pack's latest snapshot on top."
        )
    return [latest] if head else due


def _identity(shard: Shard) -> tuple[str, str]:
    return shard.digest, shard.index[:32]


def _names(ours: History, shards: list[Shard]) -> dict[tuple[str, str], Shard]:
    """Each shard under a name that no `gc` of the target can have chosen; see `gc.py`."""
    safe: dict[str, str] = {}
    condemned = set[int]()
    for record in ours.newest_first():
        if isinstance(record, Collection):
            condemned.update(record.removes)
        elif isinstance(record, Snapshot) and record.number not in condemned:
            stored = (s for s in record.content.shards if not s.outside)
            safe = {name[:32]: name for s in stored for name in (s.file, s.index)} | safe

    def name(theirs: str) -> str:
        suffix = "".join(theirs.partition(".")[1:])
        return safe.get(theirs[:32]) or file_name(theirs[:32], ours.generation, suffix)

    return {_identity(shard): shard.moved(name(shard.file), name(shard.index)) for shard in shards}


def _parcels(
    source: Store,
    target: Store,
    originals: dict[tuple[str, str], tuple[Shard, int]],
    copies: dict[tuple[str, str], Shard],
) -> Iterator[_Parcel]:
    damaged = Ledger(target).damaged()
    lacking = {(shard, part) for shard, part, _ in incomplete(target, list(copies.values()))}
    for identity, its in copies.items():
        if parts := tuple(p for p in (0, 1) if (its, p) in lacking or its.file in damaged):
            shard, fields = originals[identity]
            yield _Parcel(source, shard, target, its, parts, fields)


def _send(parcel: _Parcel) -> int:
    source, shard, target, its = parcel.source, parcel.shard, parcel.target, parcel.copy
    # With the stamps, a build of the copy need not read the source's files again.
    ledger = Ledger(target)
    if (stamps := Ledger(source).stamps(shard, parcel.fields)).any():
        ledger.note_stamps(its, stamps)
    size = sum(transfer.send(source, shard, p, target, its.names[p]) for p in parcel.parts)
    if SHARD in parcel.parts:
        ledger.forget("damaged", its.file)
    advance(1)
    return size


def _renamed(content: Content, copies: dict[tuple[str, str], Shard]) -> Content:
    replace = msgspec.structs.replace
    splits = (
        replace(split, shards=tuple(copies[_identity(shard)] for shard in split.shards))
        for split in content.splits
    )
    return replace(content, splits=tuple(splits))


def _class_ids(head: Snapshot | None, snapshot: Snapshot) -> tuple[str, ...]:
    """As in a rollback, going back to an older snapshot frees no id."""
    ids = snapshot.class_ids
    older = head and head.pack == snapshot.pack and head.class_ids[: len(ids)] == ids
    return head.class_ids if head and older else ids


def _copy_tags(theirs: History, ours: History) -> list[str]:
    """Add the tags that the target lacks, where it has their snapshots."""
    added, known = {}, ours.tags()
    for name, number in theirs.tags().items():
        if name not in known and isinstance(record := theirs.record(number), Snapshot):
            same = ours.find(record.id)
            kept = same and same.number not in ours.condemned()
            if same and kept and ours.store.create(f"tags/{name}", b"%d\n" % same.number):
                added[name] = same.number
    # gc reads the tags again after its announcement, so one of us sees the other.
    condemned = History(ours.store).condemned() if added else set()
    for name in [name for name, number in added.items() if number in condemned]:
        ours.store.delete(f"tags/{name}")
        del added[name]
    return list(added)
