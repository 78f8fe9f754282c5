"""Counts a snapshot's classes, files and exact duplicates in one pass over its indexes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.arrays import find_runs, slices
from packer.base.text import decode_path
from packer.commands.info.duplicates import find_duplicates
from packer.pack import labels
from packer.pack.index import Rows
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content
from packer.storage import Store

NO_CLASS = -1
_ROWS_AT_ONCE = 16384


class TargetRange(NamedTuple):
    """The `float` labels of one split. Each array has one value for each column of the labels."""

    least: np.ndarray
    total: np.ndarray
    most: np.ndarray


class Statistics:
    """What a snapshot holds, as arrays. It keeps no Python object for each sample.

    A sample's id is its position when the samples of all splits are counted in order.
    """

    def __init__(self, store: Store, content: Content) -> None:
        self.content = content
        self.reader = ShardReader(store, content.shards, len(content.fields))
        self.split_starts = np.cumsum([0, *(split.samples for split in content.splits)])
        self.field_files = np.zeros(len(content.fields), np.int64)
        self.field_bytes = np.zeros(len(content.fields), np.int64)
        self.class_counts = np.zeros((len(content.splits), len(content.classes)), np.int64)
        self.first_class = np.full(len(self.reader), NO_CLASS, np.int32)  # of each sample
        self.target_ranges: dict[str, TargetRange] = {}  # by the split's name
        self._multi_labels: list[np.ndarray] = []  # each has a row of ids above a row of classes

        source_hashes = np.empty(len(self.reader), np.uint64)
        for split, ids, rows in self._scan():
            source_hashes[ids] = rows.source_hashes(0)
            self.field_files += np.count_nonzero(rows.present(), axis=0)
            self.field_bytes += rows.sizes().sum(axis=0).astype(np.int64)
            if content.splits[split].labelled:
                self._count_labels(split, ids, rows)
        self.duplicates = find_duplicates(source_hashes, self.split_starts, self._label_codes)

    def split_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the position of each sample's split."""
        return find_runs(self.split_starts, ids)

    def class_members(self) -> tuple[np.ndarray, np.ndarray]:
        """Return sample ids beside their class ids. A sample with several classes repeats."""
        if self._multi_labels:
            ids, class_ids = np.concatenate(self._multi_labels, axis=1)
            return ids, class_ids
        return np.arange(len(self.first_class)), self.first_class

    def describe(self, ids: np.ndarray) -> list[dict[str, Any]]:
        """Return each sample's first `path`, its `split`, and its `label` as users name it."""
        rows = self.reader.locate(ids)
        splits = [self.content.splits[split] for split in self.split_of(ids).tolist()]
        named_labels = labels.read_named_labels(self.reader, rows, self.content)
        descriptions = self.reader.paths_and_metadata(rows)
        return [
            {
                "path": decode_path(next(filter(None, paths), b"")),
                "split": split.name or None,
                "label": label if split.labelled else None,
            }
            for (paths, _), split, label in zip(descriptions, splits, named_labels)
        ]

    def duplicate_examples(self, group: int, limit: int) -> np.ndarray:
        """Return some members of a group: one of each split first, then one of each class."""
        members = self.duplicates.members_of(group)
        _, first_of_each_class = np.unique(self.first_class[members], return_index=True)
        _, first_of_each_split = np.unique(self.split_of(members), return_index=True)
        priority = np.full(len(members), 2)
        priority[first_of_each_class] = 1
        priority[first_of_each_split] = 0
        return np.sort(members[priority.argsort(kind="stable")[:limit]])

    def _scan(self) -> Iterator[tuple[int, slice, Rows]]:
        """Yield all rows in pieces that lie in one split, each with that split and its ids."""
        for shard, first_id in enumerate(self.reader.starts[:-1].tolist()):
            rows = self.reader.shard_rows(shard)
            split = int(self.split_of(np.array(first_id)))
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                piece = rows[start : start + _ROWS_AT_ONCE]
                yield split, slice(first_id + start, first_id + start + len(piece)), piece

    def _count_labels(self, split: int, ids: slice, rows: Rows) -> None:
        label_type = self.content.label_type
        if labels.is_class_id(label_type):
            self._count_class_ids(split, ids, rows.class_ids)
        elif labels.has_several_classes(label_type):
            stored = labels.read_labels(self.reader, rows, label_type)
            self._count_multi_labels(split, ids, list(map(labels.class_ids_in, stored)))
        else:
            self._widen_target_range(split, labels.read_labels(self.reader, rows, label_type))

    def _count_class_ids(self, split: int, ids: slice, class_ids: np.ndarray) -> None:
        has_class = class_ids < len(self.content.classes)
        self.first_class[ids][has_class] = class_ids[has_class]
        np.add.at(self.class_counts[split], class_ids[has_class].astype(np.int64), 1)

    def _count_multi_labels(self, split: int, ids: slice, class_lists: list[list[int]]) -> None:
        class_ids = np.fromiter(chain.from_iterable(class_lists), np.int64)
        sample_ids = np.arange(ids.start, ids.stop).repeat(list(map(len, class_lists)))
        np.add.at(self.class_counts[split], class_ids, 1)
        self._multi_labels.append(np.unique(np.stack([sample_ids, class_ids]), axis=1))
        self.first_class[ids] = [classes[0] if classes else NO_CLASS for classes in class_lists]

    def _widen_target_range(self, split: int, targets: list[Any]) -> None:
        values = np.array(targets, np.float64).reshape(len(targets), -1)
        name = self.content.splits[split].name
        least, total, most = self.target_ranges.get(name, (np.inf, 0, -np.inf))
        self.target_ranges[name] = TargetRange(
            np.minimum(least, values.min(axis=0)),
            total + values.sum(axis=0),
            np.maximum(most, values.max(axis=0)),
        )

    def _label_codes(self, ids: np.ndarray) -> np.ndarray:
        """Return numbers that are equal where labels are, and negative where there is no label."""
        label_type = self.content.label_type
        if labels.is_class_id(label_type):
            return self.first_class[ids]
        codes = np.full(len(ids), NO_CLASS)
        split_is_labelled = np.array([split.labelled for split in self.content.splits])
        labelled = np.flatnonzero(split_is_labelled[self.split_of(ids)])
        for part in slices(len(labelled), _ROWS_AT_ONCE):
            piece = labelled[part]
            targets = labels.read_labels(self.reader, self.reader.locate(ids[piece]), label_type)
            targets = [labels.comparable(target, label_type) for target in targets]
            # Dropping a bit keeps the hash positive as an int64.
            codes[piece] = [xxh3_64_intdigest(repr(target).encode()) >> 1 for target in targets]
        return codes
