"""Follows samples from one version of a pack to the next, to see whose label or split changed.

`compare` goes by paths first. If two class folders swap names, and both hold 0.jpg and 1.jpg, it
finds edits and no new label. Here a sample is its first file's bytes, wherever those went.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.arrays import combine_hashes, pair_equal, slices
from packer.pack import labels
from packer.pack.changes import (
    ComparedSamples,
    SampleSplits,
    SampleTable,
    ShardInSplit,
    pair_by_path,
    shards_in_splits,
    shards_only_in,
)
from packer.pack.snapshot import Content


class LabelledSamples(NamedTuple):
    """One side of a comparison. Its functions take positions in `table`."""

    table: SampleTable
    splits: SampleSplits
    classes: Sequence[str]
    label_type: str
    paths: Callable[[np.ndarray], list[bytes]]
    metadata: Callable[[np.ndarray], list[dict[str, Any]]]  # with the target; see `labels`

    @classmethod
    def stored(cls, samples: ComparedSamples, content: Content) -> LabelledSamples:
        reader = samples.reader
        return cls(
            samples.table,
            samples.splits,
            content.classes,
            content.label_type,
            paths=lambda ids: reader.paths(reader.locate(ids)),
            metadata=lambda ids: reader.metadata(reader.locate(ids)),
        )

    def labels(self, ids: np.ndarray) -> list[Any]:
        """Return each sample's class name, list of class names or target, or None."""
        if labels.is_class_id(self.label_type):
            stored = labels.class_ids_or_none(self.table.class_ids[ids])
        else:
            stored = labels.targets_in(self.metadata(ids))
        return labels.with_class_names(stored, self.label_type, self.classes)

    def label_hashes(self, ids: np.ndarray) -> np.ndarray:
        """Return numbers that are equal where labels are, whatever ids their classes have."""
        if labels.is_class_id(self.label_type):
            by_id = np.fromiter(map(_hash_label, [*self.classes, None]), np.uint64)
            return by_id[np.minimum(self.table.class_ids[ids], len(self.classes))]
        hashes = np.empty(len(ids), np.uint64)
        hash_label = partial(_hash_label, is_set=self.label_type == "multi")
        for part in slices(len(ids)):
            hashes[part] = np.fromiter(map(hash_label, self.labels(ids[part])), np.uint64)
        return hashes


def _hash_label(label: Any, is_set: bool = False) -> int:
    return xxh3_64_intdigest(json.dumps(sorted(label) if is_set and label else label).encode())


class Traced(NamedTuple):
    """Pairs of a position in the old table and one in the new."""

    relabelled: np.ndarray  # the class name or the target differs; other metadata does not count
    split_changes: np.ndarray


def ids_keep_meaning(old: Content | LabelledSamples, new: Content | LabelledSamples) -> bool:
    """Return whether a stored label that has not changed still means the same."""
    same_names = all(was == now for was, now in zip(old.classes, new.classes))
    return same_names and old.label_type == new.label_type


def shards_that_may_differ(content: Content, other: Content) -> list[ShardInSplit]:
    """Return the shards of `content` that must be read to compare it with `other`.

    A shard that both have can be left out, unless its class ids now mean other classes.
    """
    if ids_keep_meaning(content, other):
        return shards_only_in(content, other)
    return shards_in_splits(content)


def trace(old: LabelledSamples, new: LabelledSamples) -> Traced:
    """Find the samples whose label or split differs between two versions of a pack."""
    split_names = sorted({*old.splits.names, *new.splits.names})
    old_split, new_split = old.splits.numbered(split_names), new.splits.numbered(split_names)
    pairs = _follow(old, new, old_split, new_split)
    in_old, in_new = pairs.T

    may_differ = old.table.class_ids[in_old] != new.table.class_ids[in_new]
    may_differ |= old.table.description_hashes[in_old] != new.table.description_hashes[in_new]
    suspects = pairs[may_differ] if ids_keep_meaning(old, new) else pairs
    differs = old.label_hashes(suspects[:, 0]) != new.label_hashes(suspects[:, 1])
    return Traced(suspects[differs], pairs[old_split[in_old] != new_split[in_new]])


def _follow(
    old: LabelledSamples, new: LabelledSamples, old_split: np.ndarray, new_split: np.ndarray
) -> np.ndarray:
    """Pair the samples that stayed, then those that moved, then those that were edited in place."""
    same_path = pair_by_path(old.table, new.table)
    old_hashes, new_hashes = old.table.source_hashes[:, 0], new.table.source_hashes[:, 0]
    stayed = same_path[old_hashes[same_path[:, 0]] == new_hashes[same_path[:, 1]]]
    old_ids = np.delete(np.arange(len(old.table)), stayed[:, 0])
    new_ids = np.delete(np.arange(len(new.table)), stayed[:, 1])
    old_ids = old_ids[np.isin(old_hashes[old_ids], new_hashes[new_ids])]
    new_ids = new_ids[np.isin(new_hashes[new_ids], old_hashes[old_ids])]

    old_columns = np.stack([old.label_hashes(old_ids), old_split[old_ids].astype(np.uint64)], 1)
    new_columns = np.stack([new.label_hashes(new_ids), new_split[new_ids].astype(np.uint64)], 1)
    found = [stayed]
    # Copies of a file may have several labels and splits, so those that agree are paired first.
    for agreeing in ([0, 1], [0], [1], []):
        in_old, in_new = pair_equal(
            combine_hashes(old_hashes[old_ids], *old_columns.T[agreeing]),
            combine_hashes(new_hashes[new_ids], *new_columns.T[agreeing]),
        )
        found.append(np.stack([old_ids[in_old], new_ids[in_new]], axis=1))
        old_ids, old_columns = np.delete(old_ids, in_old), np.delete(old_columns, in_old, axis=0)
        new_ids, new_columns = np.delete(new_ids, in_new), np.delete(new_columns, in_new, axis=0)

    pairs = np.concatenate(found)
    is_taken = np.isin(same_path[:, 0], pairs[:, 0]) | np.isin(same_path[:, 1], pairs[:, 1])
    return np.concatenate([pairs, same_path[~is_taken]])
