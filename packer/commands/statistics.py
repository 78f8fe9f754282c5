"""Count a snapshot's classes, gaps and exact duplicates in one pass over its indexes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.text import decode_path
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content
from packer.storage import Store

_STEP = 16384


@dataclass
class Duplicates:
    """Groups of samples whose first field had the same bytes in the source."""

    members: np.ndarray  # sample numbers, group by group
    bounds: np.ndarray  # where each group starts in `members`, then the end
    leaks: np.ndarray  # for each group: whether it lies in several splits
    conflicts: np.ndarray  # for each group: whether its labels differ
    shared: np.ndarray  # splits x splits: the row's samples that have a copy in the column

    def worst(self, groups: int) -> list[int]:
        """Leaks first, then conflicts, then the largest."""
        order = np.lexsort((-np.diff(self.bounds), ~self.conflicts, ~self.leaks))
        found: list[int] = order[:groups].tolist()
        return found

    def group(self, which: int) -> np.ndarray:
        return self.members[self.bounds[which] : self.bounds[which + 1]]


class Statistics:
    """Samples are numbered through all splits. It keeps no Python object for each."""

    def __init__(self, store: Store, content: Content) -> None:
        self.content = content
        self.shards = ShardReader(store, content.shards, len(content.fields))
        self.starts = np.cumsum([0, *(split.samples for split in content.splits)])
        self.counts = np.zeros((len(content.splits), len(content.classes)), np.int64)
        self.present = np.zeros(len(content.fields), np.int64)
        self.bytes = np.zeros(len(content.fields), np.int64)
        self.classes = np.full(len(self.shards), -1, np.int32)  # each sample's first, or -1
        self.carried: list[np.ndarray] = []  # with multiple labels: samples above their classes
        self.targets: dict[str, np.ndarray] = {}  # for each split: least, sum and most, by column
        origins = np.empty(len(self.shards), np.uint64)
        for split, at, rows in self._stretches():
            part, hashes = slice(at, at + len(rows)), index.columns(rows.table, index.ORIGIN)
            origins[part] = hashes[:, 0]
            self.present += np.count_nonzero(hashes, axis=0)
            self.bytes += index.columns(rows.table, index.LENGTH).sum(axis=0).astype(np.int64)
            if content.splits[split].labelled:
                self._count(split, part, rows)
        self.duplicates = self._duplicates(origins)

    def split_of(self, ids: np.ndarray) -> np.ndarray:
        return self.starts.searchsorted(ids, side="right") - 1

    def describe(self, ids: np.ndarray) -> list[dict[str, Any]]:
        """Each sample's `path`, `split`, `label` as users name it, and `metadata`."""
        content, rows, found = self.content, self.shards.locate(ids), []
        splits = [content.splits[split] for split in self.split_of(ids).tolist()]
        numbers = rows.table[:, index.LABEL].tolist()
        for split, number, (paths, stored) in zip(
            splits, numbers, self.shards.paths_and_metadata(rows)
        ):
            metadata = json.loads(stored or b"{}")
            if not split.labelled:
                label = None
            elif content.label_type == "float":
                label = metadata["label"]
            elif content.label_type == "multi":
                label = [content.classes[i] for i in metadata["label"]]
            else:
                label = content.classes[number] if number < len(content.classes) else None
            found.append(
                {
                    "path": decode_path(next(filter(None, paths), b"")),
                    "split": split.name or None,
                    "label": label,
                    "metadata": {name: metadata.get(name) for name in content.metadata},
                }
            )
        return found

    def _stretches(self) -> Iterator[tuple[int, int, Rows]]:
        for which, at in enumerate(self.shards.starts[:-1].tolist()):
            table = self.shards.shard_rows(which).table
            rows = Rows(np.full(len(table), which), np.arange(len(table)), table)
            split = int(self.split_of(np.array(at)))
            for start in range(0, len(rows), _STEP):
                yield split, at + start, rows[start : start + _STEP]

    def _count(self, split: int, part: slice, rows: Rows) -> None:
        counts, kind = self.counts[split], self.content.label_type
        if kind == "float":
            values = np.array(self._listed(rows), np.float64).reshape(len(rows), -1)
            name = self.content.splits[split].name
            least, total, most = self.targets.get(name, (np.inf, 0, -np.inf))
            least, most = np.minimum(least, values.min(0)), np.maximum(most, values.max(0))
            self.targets[name] = np.stack([least, total + values.sum(0), most])
        elif kind == "multi":
            labels = self._listed(rows)
            carried = np.fromiter(chain.from_iterable(labels), np.int64)
            np.add.at(counts, carried, 1)
            carriers = np.arange(part.start, part.stop).repeat(list(map(len, labels)))
            self.carried.append(np.stack([carriers, carried]))
            self.classes[part] = [its[0] if its else -1 for its in labels]
        else:
            ids = rows.table[:, index.LABEL]
            known = ids < len(counts)
            self.classes[part][known] = ids[known]
            np.add.at(counts, ids[known].astype(np.int64), 1)

    def _listed(self, rows: Rows) -> list[Any]:
        """The labels that the index keeps with the metadata."""
        return [entry["label"] for entry in self.shards.metadata(rows)]

    def _duplicates(self, origins: np.ndarray) -> Duplicates:
        ordered = np.sort(origins)
        repeated = np.unique(ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)])
        del ordered
        splits = len(self.content.splits)
        shared = np.zeros((splits, splits), np.int64)
        if not len(repeated):
            none = np.zeros(0, bool)
            return Duplicates(np.zeros(0, np.int64), np.zeros(1, np.int64), none, none, shared)
        ids = np.flatnonzero(repeated.take(repeated.searchsorted(origins), mode="clip") == origins)
        order = origins[ids].argsort(kind="stable")
        members, marks = ids[order], self._marks(ids)[order]
        group, split = repeated.searchsorted(origins[members]), self.split_of(members)
        bounds = np.append(0, np.bincount(group).cumsum())
        for other in range(splits):
            holds = np.zeros(len(repeated), bool)
            holds[group[split == other]] = True
            shared[:, other] = np.bincount(split[holds[group] & (split != other)], minlength=splits)
        highest = np.maximum.reduceat(marks, bounds[:-1])
        conflicts = np.logical_or.reduceat((marks >= 0) & (marks != highest[group]), bounds[:-1])
        leaks = split[bounds[:-1]] != split[bounds[1:] - 1]
        return Duplicates(members, bounds, leaks, conflicts, shared)

    def _marks(self, ids: np.ndarray) -> np.ndarray:
        """Numbers that are equal where labels are, and -1 for a sample without a label."""
        if self.content.label_type in ("class", "index"):
            return self.classes[ids]
        marks = np.full(len(ids), -1)
        labelled = np.array([split.labelled for split in self.content.splits])
        places = np.flatnonzero(labelled[self.split_of(ids)])
        for some in (places[at : at + _STEP] for at in range(0, len(places), _STEP)):
            labels = self._listed(self.shards.locate(ids[some]))
            if self.content.label_type == "multi":
                labels = list(map(sorted, labels))
            marks[some] = [xxh3_64_intdigest(repr(label).encode()) >> 1 for label in labels]
        return marks
