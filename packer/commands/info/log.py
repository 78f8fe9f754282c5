"""`packer log`: the list of a pack's snapshots."""

from __future__ import annotations

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import msgspec

from packer.builder.report import describe_derived
from packer.pack.history import History
from packer.pack.snapshot import GcRecord, Removed
from packer.storage import Store


def log(store: Store) -> list[dict[str, Any]]:
    """Describe each snapshot, newest first, including those that `gc` has removed."""
    history = History(store)
    head = history.head
    tags = defaultdict(list)
    for name, number in history.tags().items():
        tags[number].append(name)
    return [
        {
            "snapshot": record.number,
            "time": iso_time(record.time),
            "action": record.action,
            "id": record.id,
            "samples": record.samples,
            **msgspec.structs.asdict(record.changes),
            "derived": {} if isinstance(record, Removed) else describe_derived(record.content),
            "tags": tags[record.number],
            "latest": record.number == head.number,
            "held": record.number == head.number and history.blocks_builds,
            "removed": isinstance(record, Removed),
        }
        for record in history.newest_first()
        if not isinstance(record, GcRecord)
    ]


def iso_time(seconds: float) -> str:
    """Return a snapshot's time as results show it, such as `2025-03-01T02:17:00+00:00`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
