"""`packer diff`: the paths and labels that changed between two snapshots."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

import numpy as np

from packer.base.text import decode_path
from packer.pack.changes import SampleTable, compare, differing
from packer.pack.history import History
from packer.pack.labels import read_named_labels
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content
from packer.storage import Store


def diff(store: Store, a: int | str, b: int | str) -> dict[str, Any]:
    """List the samples that changed from snapshot `a` to `b`, by the type of change and by path."""
    history = History(store)
    before, after = history.resolve(a), history.resolve(b)
    old_reader, new_reader = differing(store, before.content, after.content)
    difference = compare(SampleTable.of(old_reader), SampleTable.of(new_reader))

    def describe_pairs(pairs: np.ndarray) -> list[dict[str, Any]]:
        old_samples = _describe(old_reader, before.content, pairs[:, 0])
        new_samples = _describe(new_reader, after.content, pairs[:, 1])
        return [
            {**new, "old_path": old["path"], "old_label": old["label"]}
            for old, new in zip(old_samples, new_samples)
        ]

    changes = {
        "added": _describe(new_reader, after.content, difference.added),
        "edited": describe_pairs(difference.edited),
        "deleted": _describe(old_reader, before.content, difference.deleted),
        "moved": describe_pairs(difference.moved),
        "relabelled": describe_pairs(difference.relabelled),
    }
    for samples in changes.values():
        samples.sort(key=itemgetter("path"))
    return {"from": before.number, "to": after.number, **changes}


def _describe(reader: ShardReader, content: Content, ids: np.ndarray) -> list[dict[str, Any]]:
    rows = reader.locate(ids)
    labels = read_named_labels(reader, rows, content)
    return [
        {"path": decode_path(path), "label": label}
        for path, label in zip(reader.paths(rows), labels)
    ]
