"""`packer info`: a snapshot's size, class balance, duplicates and warnings, as plain data."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from packer.base import problems
from packer.builder.report import describe_derived, describe_entry_points
from packer.commands.info.data_warnings import data_warnings
from packer.commands.info.log import iso_time
from packer.commands.info.statistics import Statistics
from packer.pack.history import History
from packer.pack.labels import distinct_class_names, first_class_id, label_type_of
from packer.pack.ledger import Ledger, find_held_build
from packer.pack.snapshot import Snapshot
from packer.storage import Store

# How many duplicates are listed, unless all are asked for.
_EXAMPLE_GROUPS = 20
_EXAMPLES_PER_GROUP = 5


def info(store: Store, snapshot: int | str | None, every_duplicate: bool = False) -> dict[str, Any]:
    """Describe the snapshot with this number or tag, or the latest."""
    history = History(store)
    resolved = history.resolve(snapshot)
    return summarise(history, resolved, Statistics(store, resolved.content), every_duplicate)


def summarise(
    history: History, snapshot: Snapshot, statistics: Statistics, every_duplicate: bool = False
) -> dict[str, Any]:
    """Like `info`, for a caller that has the statistics already."""
    content = snapshot.content
    # The ledger remembers only what the last build skipped.
    skipped_known = snapshot == history.head and snapshot.action != "rollback"
    skipped_known &= not snapshot.keeps_hold
    skipped = Ledger(history.store).skipped() if skipped_known else []
    return {
        "pack": history.store.given,
        "format": content.format,
        "format_version": history.version,
        "snapshot": snapshot.number,
        "id": snapshot.id,
        "time": iso_time(snapshot.time),
        "source": snapshot.source,
        "options": snapshot.options,
        "samples": content.samples,
        "classes": list(content.classes),
        "category_ids": list(content.category_ids),
        "fields": [field.name for field in content.fields],
        "derived": describe_derived(content),
        "entry_points": describe_entry_points(content),
        "splits": {split.name: split.samples for split in content.splits if split.name},
        "label_type": label_type_of(content),
        "class_counts": _class_counts(statistics),
        "targets": _targets(statistics),
        "metadata": list(content.metadata),
        "missing": _missing(statistics),
        "duplicates": _duplicates(statistics, every_duplicate),
        "shards": len(content.shards),
        "size": content.size,
        "needs_compact": content.needs_compact,
        "skipped": problems.as_json(skipped),
        "skipped_known": skipped_known,
        "warnings": [*_held_warning(history), *data_warnings(statistics, skipped)],
    }


def _held_warning(history: History) -> list[str]:
    held = find_held_build(history)
    if held is None:
        return []
    return [f"--max-change held back a build at {iso_time(held.time)}. `packer diff` shows it."]


def _class_counts(statistics: Statistics) -> dict[str, dict[str, int]]:
    """Return the samples of each class, for each split. With boxes, return the objects."""
    content = statistics.content
    first, names = first_class_id(content.label_type), distinct_class_names(content.classes)
    return {
        split.name: dict(zip(names[first:], counts[first:].tolist())) if split.labelled else {}
        for split, counts in zip(content.splits, statistics.class_counts)
    }


def _targets(statistics: Statistics) -> dict[str, list[dict[str, float]]]:
    """Return the range and the mean of each column of `float` labels, for each split."""
    targets = {}
    for split in statistics.content.splits:
        if split.name in statistics.target_ranges:
            columns = np.stack(statistics.target_ranges[split.name], axis=1).tolist()
            targets[split.name] = [
                {"min": least, "mean": total / split.samples, "max": most}
                for least, total, most in columns
            ]
    return targets


def _missing(statistics: Statistics) -> dict[str, int]:
    """Return how many samples lack each field, for the fields that any sample lacks."""
    samples = statistics.content.samples
    fields = zip(statistics.content.fields, statistics.field_files.tolist())
    return {field.name: samples - files for field, files in fields if files < samples}


def _duplicates(statistics: Statistics, every_duplicate: bool) -> dict[str, Any]:
    duplicates = statistics.duplicates
    return {
        "field": statistics.content.fields[0].name,
        "groups": len(duplicates),
        "extra_copies": len(duplicates.members) - len(duplicates),
        "across_splits": int(duplicates.leaks.sum()),
        "with_different_labels": int(duplicates.conflicts.sum()),
        "examples": _duplicate_groups(statistics, every_duplicate),
    }


def _duplicate_groups(statistics: Statistics, every_duplicate: bool) -> list[dict[str, Any]]:
    """Describe the gravest groups with a few samples of each, or all with all their samples."""
    duplicates = statistics.duplicates
    if not duplicates:
        return []
    if every_duplicate:
        groups = duplicates.worst(len(duplicates))
        listed = [duplicates.members_of(group) for group in groups]
    else:
        groups = duplicates.worst(_EXAMPLE_GROUPS)
        listed = [statistics.duplicate_examples(group, _EXAMPLES_PER_GROUP) for group in groups]
    samples = iter(statistics.describe(np.concatenate(listed)))
    return [
        {
            "copies": len(duplicates.members_of(group)),
            "across_splits": bool(duplicates.leaks[group]),
            "different_labels": bool(duplicates.conflicts[group]),
            "samples": list(islice(samples, len(ids))),
        }
        for group, ids in zip(groups, listed)
    ]
