"""`packer diff`: the samples, options and classes that changed between two snapshots."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from packer.base.errors import PackerError
from packer.base.text import decode_path
from packer.options import flag
from packer.pack.changes import (
    ComparedSamples,
    compare,
    shards_in_splits,
)
from packer.pack.changes.tracing import (
    LabelledSamples,
    shards_that_may_differ,
    trace,
)
from packer.pack.history import History
from packer.pack.index import find_keys
from packer.pack.labels import label_type_of, read_named_labels
from packer.pack.ledger import HeldBuild, find_held_build
from packer.pack.snapshot import KEEP_SAMPLES, Content, GcRecord, Snapshot
from packer.storage import Store

HELD = "held-back"  # names the held-back build in place of a snapshot

PackState = Snapshot | HeldBuild


class Diff:
    """Two states of a pack, and which samples differ between them.

    By default the later one is the held-back build, or else the latest snapshot. The earlier one
    is the snapshot before that, or None if the pack's first build is held back.
    """

    def __init__(self, store: Store, a: int | str | None, b: int | str | None) -> None:
        self.store = store
        self.before, self.after = _resolve(History(store), a, b)
        content = self.after.content
        self.old_content = self.before.content if self.before else content
        if self.before is None:
            old_shards, new_shards = [], shards_in_splits(content)
        else:
            old_shards = shards_that_may_differ(self.old_content, content)
            new_shards = shards_that_may_differ(content, self.old_content)
        old = self.old = ComparedSamples.read(store, old_shards, len(self.old_content.fields))
        new = self.new = ComparedSamples.read(store, new_shards, len(content.fields))
        self.by_path = compare(old.table, new.table, old.splits, new.splits)
        self.old_labels = LabelledSamples.stored(old, self.old_content)
        self.new_labels = LabelledSamples.stored(new, content)
        self.traced = trace(self.old_labels, self.new_labels)

    def changed_samples(self) -> dict[str, np.ndarray]:
        """Return the samples by their type of change, as `Difference` has them.

        A sample whose file went to the path of another counts as edited there. If that gave it
        another label or split, it is listed under those too.
        """
        by_path, traced = self.by_path, self.traced
        shown = np.concatenate([by_path.moved, by_path.relabelled])
        in_place = pairs_among(traced.relabelled, by_path.edited)
        relabelled = without_samples(traced.relabelled[~in_place], shown)
        split_changes = without_samples(traced.split_changes, by_path.split_changes)
        return vars(by_path) | {
            "relabelled": np.concatenate([by_path.relabelled, relabelled]),
            "split_changes": np.concatenate([by_path.split_changes, split_changes]),
        }

    def describe_old(self, ids: np.ndarray) -> list[dict[str, Any]]:
        return _describe(self.old, self.old_content, ids)

    def describe_new(self, ids: np.ndarray) -> list[dict[str, Any]]:
        return _describe(self.new, self.after.content, ids)

    def describe_pairs(self, pairs: np.ndarray) -> list[dict[str, Any]]:
        return [
            now | {f"old_{key}": value for key, value in then.items()}
            for then, now in zip(self.describe_old(pairs[:, 0]), self.describe_new(pairs[:, 1]))
        ]

    def overview(self) -> dict[str, Any]:
        """Return all but the lists of samples. A held-back build has the checks of its `limits`."""
        before, after = self.before, self.after
        return {
            "from": _name(before) if before else None,
            "to": _name(after),
            "counts": {change: len(ids) for change, ids in self.changed_samples().items()},
            "settings": _changed_settings(_settings(before), _settings(after)) if before else {},
            "limits": msgspec.to_builtins(after.limits) if isinstance(after, HeldBuild) else [],
        }

    def listing(self) -> dict[str, list[dict[str, Any]]]:
        """Describe every changed sample, by the type of change and by path."""
        describers = {"added": self.describe_new, "deleted": self.describe_old}
        return {
            change: sorted(describers.get(change, self.describe_pairs)(ids), key=itemgetter("path"))
            for change, ids in self.changed_samples().items()
        }


def pairs_among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs of an old and a new sample that `others` has too."""
    return find_keys(pairs, others) >= 0


def without_samples(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the pairs whose new sample is in none of the others."""
    kept: np.ndarray = pairs[~np.isin(pairs[:, 1], others[:, 1])]
    return kept


def _resolve(
    history: History, a: int | str | None, b: int | str | None
) -> tuple[PackState | None, PackState]:
    held = find_held_build(history)

    def resolve(wanted: int | str | None) -> PackState:
        if wanted != HELD or HELD in history.tags():
            return history.resolve(wanted)
        if held is None:
            raise PackerError(f"No build of {history.store.name} is held back. Name a snapshot.")
        return held

    if a is not None:
        return resolve(a), resolve(b)
    after = held if held and b is None else resolve(b)
    if isinstance(after, HeldBuild):
        return history.head_if_any, after
    return _previous(history, after), after


def _name(state: PackState) -> int | str:
    return state.number if isinstance(state, Snapshot) else HELD


def _previous(history: History, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot before the last change of samples, or else the one before this."""
    changes_of_samples = (
        record.number
        for record in history.newest_first()
        if not isinstance(record, GcRecord) and record.action not in KEEP_SAMPLES
    )
    last_change = next((number for number in changes_of_samples if number <= snapshot.number), 0)
    for end in (last_change, snapshot.number):
        if previous := next((kept for kept in history.kept_snapshots() if kept.number < end), None):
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


def _settings(snapshot: PackState) -> dict[str, Any]:
    """Return all that holds for a snapshot as a whole. Options go by their flags."""
    content = snapshot.content
    return {
        "source": snapshot.source,
        **{flag(name): value for name, value in snapshot.options.items()},
        "fields": [f"{field.name} ({field.kind})" for field in content.fields],
        "derived fields": [
            f"{column.name} (version {column.version} from {column.source})"
            for column in content.columns
            if column.is_derived
        ],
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
