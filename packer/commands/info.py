"""Describe a pack from its snapshots and indexes, without reading a sample."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from packer.base.errors import PackerError
from packer.base.text import decode_path
from packer.commands import data_warnings as findings
from packer.commands.statistics import Statistics
from packer.pack import index, links
from packer.pack.changes import SampleTable, compare, differing
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import VERSION, Collection, Content, Snapshot
from packer.pack.warnings import snapshot_warnings
from packer.storage import Store


def info(store: Store, snapshot: int | str | None, every_duplicate: bool = False) -> dict[str, Any]:
    history = History(store)
    found = history.resolve(snapshot)
    return summary(history, found, Statistics(store, found.content), every_duplicate)


def knows_skipped(history: History, found: Snapshot) -> bool:
    """The ledger remembers only what the last build left out."""
    return found == history.head and found.action != "rollback"


def summary(
    history: History, found: Snapshot, census: Statistics, every_duplicate: bool = False
) -> dict[str, Any]:
    store, content = history.store, found.content
    skipped = Ledger(store).skipped() if knows_skipped(history, found) else []
    return {
        "pack": store.given,
        "format": content.format,
        "format_version": VERSION,
        "snapshot": found.number,
        "id": found.id,
        "time": _when(found.time),
        "source": found.source,
        "options": found.options,
        "samples": content.samples,
        "classes": list(content.classes),
        "fields": [field.name for field in content.fields],
        "splits": {split.name: split.samples for split in content.splits if split.name},
        **findings.findings(census, every_duplicate),
        "shards": len(content.shards),
        "size": sum(shard.size for shard in content.shards),
        "skipped": [{"path": s.path, "reason": s.reason} for s in skipped],
        "skipped_known": knows_skipped(history, found),
        "warnings": [*findings.warnings(census, skipped), *snapshot_warnings(content)],
    }


def shards(store: Store, snapshot: int | str | None, split: str | None) -> list[dict[str, Any]]:
    content = History(store).resolve(snapshot).content
    names = [s.name for s in content.splits for _ in s.shards]
    if split is not None and split not in names:
        known = ", ".join(s.name for s in content.splits) or "no splits"
        raise PackerError(f"{store.name} has no split {split!r}. It has {known}.")
    return [
        {
            "path": store.path(shard.names[0]),
            "link": link,
            "split": name or None,
            "samples": shard.samples,
            "size": shard.size,
        }
        for name, (link, shard) in zip(names, links.wanted(content).items())
        if split in (None, name)
    ]


def log(store: Store) -> list[dict[str, Any]]:
    """The snapshots, newest first."""
    history = History(store)
    head, tags, entries = history.head, history.tags(), []
    for record in history.newest_first():
        if not isinstance(record, Collection):
            kept = isinstance(record, Snapshot)
            entries.append(
                {
                    "snapshot": record.number,
                    "time": _when(record.time),
                    "action": record.action,
                    "id": record.id,
                    "samples": record.samples,
                    **msgspec.structs.asdict(record.changes),
                    "tags": [name for name, number in tags.items() if number == record.number],
                    "latest": record.number == head.number,
                    "held": record.number == head.number and history.held,
                    "removed": not kept,
                }
            )
    return entries


def diff(store: Store, a: int | str, b: int | str) -> dict[str, Any]:
    history = History(store)
    before, after = history.resolve(a), history.resolve(b)
    old, new = differing(store, before.content, after.content)
    difference = compare(SampleTable.of(old), SampleTable.of(new))

    def named(shards: ShardReader, content: Content, ids: np.ndarray) -> list[dict[str, Any]]:
        rows, found = shards.locate(ids), []
        numbers = rows.table[:, index.LABEL].tolist()
        for number, (paths, metadata) in zip(numbers, shards.paths_and_metadata(rows)):
            label = json.loads(metadata or b"{}").get("label")
            if number != index.NO_LABEL:
                label = content.classes[number]
            elif label and content.label_type == "multi":
                label = [content.classes[i] for i in label]
            found.append({"path": decode_path(paths[0]), "label": label})
        return found

    def paired(pairs: np.ndarray) -> list[dict[str, Any]]:
        was = named(old, before.content, pairs[:, 0])
        now = named(new, after.content, pairs[:, 1])
        return [{**n, "old_path": w["path"], "old_label": w["label"]} for w, n in zip(was, now)]

    found = {
        "added": named(new, after.content, difference.added),
        "edited": paired(difference.edited),
        "deleted": named(old, before.content, difference.deleted),
        "moved": paired(difference.moved),
        "relabelled": paired(difference.relabelled),
    }
    by_path = {kind: sorted(its, key=lambda entry: entry["path"]) for kind, its in found.items()}
    return {"from": before.number, "to": after.number, **by_path}


def _when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
