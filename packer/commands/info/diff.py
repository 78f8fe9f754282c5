"""`packer diff`: the samples, options and classes that changed between two snapshots."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

import numpy as np

from packer.base.errors import PackerError
from packer.base.text import decode_path
from packer.options import flag
from packer.pack.changes import ComparedSamples, compare, shards_only_in
from packer.pack.history import History
from packer.pack.labels import label_type_of, read_named_labels
from packer.pack.snapshot import Content, Snapshot
from packer.storage import Store


def diff(store: Store, a: int | str | None, b: int | str | None) -> dict[str, Any]:
    """List what changed from snapshot `a` to `b`: the samples, by the type of change and by path.

    By default `b` is the latest snapshot, and `a` the one before it.
    """
    history = History(store)
    after = history.resolve(b)
    before = _previous(history, after) if a is None else history.resolve(a)
    old, new = (
        ComparedSamples.read(store, shards_only_in(own, other), len(own.fields))
        for own, other in [(before.content, after.content), (after.content, before.content)]
    )
    difference = compare(old.table, new.table, old.splits, new.splits)

    def describe_pairs(pairs: np.ndarray) -> list[dict[str, Any]]:
        old_samples = _describe(old, before.content, pairs[:, 0])
        new_samples = _describe(new, after.content, pairs[:, 1])
        return [
            now | {f"old_{key}": value for key, value in then.items()}
            for then, now in zip(old_samples, new_samples)
        ]

    changes = {
        "added": _describe(new, after.content, difference.added),
        "edited": describe_pairs(difference.edited),
        "deleted": _describe(old, before.content, difference.deleted),
        "moved": describe_pairs(difference.moved),
        "relabelled": describe_pairs(difference.relabelled),
        "changed_split": describe_pairs(difference.changed_split),
    }
    for samples in changes.values():
        samples.sort(key=itemgetter("path"))
    settings = _changed_settings(_settings(before), _settings(after))
    return {"from": before.number, "to": after.number, **changes, "settings": settings}


def _previous(history: History, snapshot: Snapshot) -> Snapshot:
    earlier = (kept for kept in history.kept_snapshots() if kept.number < snapshot.number)
    if previous := next(earlier, None):
        return previous
    raise PackerError(
        f"{history.store.name} has no snapshot before {snapshot.number}, so there is nothing to "
        "compare. `packer info` describes it."
    )


def _describe(samples: ComparedSamples, content: Content, ids: np.ndarray) -> list[dict[str, Any]]:
    reader, splits = samples.reader, samples.splits
    rows = reader.locate(ids)
    columns = zip(
        reader.paths(rows),
        read_named_labels(reader, rows, content),
        splits.positions[ids].tolist(),
        reader.metadata(rows),
    )
    described = []
    for path, label, split, entry in columns:
        sample = {"path": decode_path(path), "label": label}
        if splits.names[split]:
            sample["split"] = splits.names[split]
        if content.metadata:
            sample["metadata"] = {name: entry.get(name) for name in content.metadata}
        described.append(sample)
    return described


def _settings(snapshot: Snapshot) -> dict[str, Any]:
    """Return all that holds for a snapshot as a whole. Options go by their flags."""
    content = snapshot.content
    return {
        "source": snapshot.source,
        **{flag(name): value for name, value in snapshot.options.items()},
        "fields": [f"{field.name} ({field.kind})" for field in content.fields],
        "splits": [split.name for split in content.splits if split.name],
        "label type": label_type_of(content),
        "classes": list(content.classes),
        "metadata": list(content.metadata),
    }


def _changed_settings(old: dict[str, Any], new: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {"old": old.get(name), "new": new.get(name)}
        for name in old | new
        if old.get(name) != new.get(name)
    }
