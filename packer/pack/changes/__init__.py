"""Finds the samples that differ between two versions of a pack, and how each differs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from packer.base.arrays import combine_hashes, is_in_sorted, pair_equal
from packer.pack.index import Rows, find_keys
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Changes, Content, Shard, Snapshot
from packer.storage import Store

ShardInSplit = tuple[str, Shard]  # a split's name, and one of its shards


@dataclass(frozen=True)
class SampleTable:
    """The columns of the index that tell whether two samples are the same; see `index.Rows`."""

    keys: np.ndarray  # samples x 2
    class_ids: np.ndarray
    description_hashes: np.ndarray  # these cover the paths, the metadata and any target
    source_hashes: np.ndarray  # samples x fields

    @classmethod
    def of(cls, reader: ShardReader, which: np.ndarray | None = None) -> SampleTable:
        """Read the table of all samples in some shards, or of those in the mask `which`."""
        which = np.ones(len(reader), bool) if which is None else which
        total = np.count_nonzero(which)
        table = cls(
            keys=np.empty((total, 2), np.uint64),
            class_ids=np.empty(total, np.uint64),
            description_hashes=np.empty(total, np.uint64),
            source_hashes=np.empty((total, reader.fields), np.uint64),
        )
        start = 0
        for shard, wanted in enumerate(np.split(which, reader.starts[1:-1])):
            if wanted.any():
                found = cls.of_rows(reader.shard_rows(shard))[wanted]
                for column, values in zip(vars(table).values(), vars(found).values()):
                    column[start : start + len(found)] = values
                start += len(found)
        return table

    @classmethod
    def of_rows(cls, rows: Rows) -> SampleTable:
        return cls(rows.keys, rows.class_ids, rows.description_hashes, rows.source_hashes())

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: np.ndarray) -> SampleTable:
        return SampleTable(*(column[which] for column in vars(self).values()))

    def content_hashes(self) -> np.ndarray:
        return content_hashes(self.source_hashes)

    def fingerprints(self, split: int) -> np.ndarray:
        """Return one hash of all that `compare` looks at, for samples in a split of this number."""
        columns = self.class_ids, self.description_hashes, self.content_hashes(), split
        return combine_hashes(self.keys[:, 0], *columns)


def content_hashes(source_hashes: np.ndarray) -> np.ndarray:
    """Return one hash of all the files of each sample, given those of samples x fields."""
    return source_hashes @ np.arange(1, 2 * source_hashes.shape[1], 2, dtype=np.uint64)


class SampleSplits(NamedTuple):
    """The split that each sample of a table lies in."""

    names: Sequence[str]  # a name may repeat
    positions: np.ndarray  # for each sample, that of its split in `names`

    def numbered(self, all_names: Sequence[str]) -> np.ndarray:
        """Return each sample's split as a position in `all_names`."""
        position_of = {name: position for position, name in enumerate(all_names)}
        numbers = np.array([position_of[name] for name in self.names], np.int32)
        return numbers[self.positions]


class ComparedSamples(NamedTuple):
    """One side of a comparison: the samples in some shards of a snapshot."""

    reader: ShardReader  # its ids are positions in `table`
    table: SampleTable
    splits: SampleSplits

    @classmethod
    def read(cls, store: Store, shards: Sequence[ShardInSplit], fields: int) -> ComparedSamples:
        reader = ShardReader(store, [shard for _, shard in shards], fields)
        shard_of = np.arange(len(shards), dtype=np.int32).repeat(np.diff(reader.starts))
        splits = SampleSplits([split for split, _ in shards], shard_of)
        return cls(reader, SampleTable.of(reader), splits)

    @classmethod
    def read_sound(
        cls, store: Store, shards: Sequence[ShardInSplit], fields: int
    ) -> ComparedSamples:
        """Like `read`, without the samples of any shard whose index is lost or damaged."""
        reader = ShardReader(store, [shard for _, shard in shards], fields)
        sound = [shards[position] for position, _ in reader.sound_shard_rows()]
        return cls.read(store, sound, fields)


@dataclass(frozen=True)
class Difference:
    """The changed samples, by their positions in the old table and the new one."""

    added: np.ndarray  # positions in the new table
    deleted: np.ndarray  # positions in the old table
    # The others are pairs of an old and a new position.
    edited: np.ndarray
    moved: np.ndarray
    relabelled: np.ndarray  # the same path and bytes, with another class id, target or metadata
    split_changes: np.ndarray  # these may be among the three above too

    def counts(self) -> Changes:
        return Changes(**{name: len(samples) for name, samples in vars(self).items()})


def compare(
    old: SampleTable, new: SampleTable, old_splits: SampleSplits, new_splits: SampleSplits
) -> Difference:
    """Match samples by path. One has moved if its content left one path and came to another."""
    same_path = pair_by_path(old, new)
    in_old, in_new = same_path.T
    old_content, new_content = old.content_hashes(), new.content_hashes()
    edited = old_content[in_old] != new_content[in_new]
    relabelled = old.class_ids[in_old] != new.class_ids[in_new]
    relabelled |= old.description_hashes[in_old] != new.description_hashes[in_new]

    split_names = sorted({*old_splits.names, *new_splits.names})
    old_split, new_split = old_splits.numbered(split_names), new_splits.numbered(split_names)
    deleted, added = np.ones(len(old), bool), np.ones(len(new), bool)
    deleted[in_old] = added[in_new] = False
    # Copies of a file may lie in several splits. Pairing those within a split first keeps a mere
    # renaming from counting as a change of split.
    within_split = _pair_moved([old_content, old_split], deleted, [new_content, new_split], added)
    deleted[within_split[:, 0]] = added[within_split[:, 1]] = False
    across_splits = _pair_moved([old_content], deleted, [new_content], added)
    deleted[across_splits[:, 0]] = added[across_splits[:, 1]] = False

    same_path_other_split = same_path[old_split[in_old] != new_split[in_new]]
    return Difference(
        added=np.flatnonzero(added),
        deleted=np.flatnonzero(deleted),
        edited=same_path[edited],
        moved=np.concatenate([within_split, across_splits]),
        relabelled=same_path[relabelled & ~edited],
        split_changes=np.concatenate([same_path_other_split, across_splits]),
    )


def pair_by_path(old: SampleTable, new: SampleTable) -> np.ndarray:
    """Return the old and the new position of each sample that both tables have."""
    old_position = find_keys(new.keys, old.keys)
    in_new = np.flatnonzero(old_position >= 0)
    return np.stack([old_position[in_new], in_new], axis=1)


def _pair_moved(
    old_columns: list[np.ndarray],
    deleted: np.ndarray,
    new_columns: list[np.ndarray],
    added: np.ndarray,
) -> np.ndarray:
    """Pair deleted samples with added ones that have the same values. Both are given as masks."""
    in_old, in_new = pair_equal(
        combine_hashes(*(column[deleted] for column in old_columns)),
        combine_hashes(*(column[added] for column in new_columns)),
    )
    return np.stack([np.flatnonzero(deleted)[in_old], np.flatnonzero(added)[in_new]], axis=1)


def shards_in_splits(content: Content) -> list[ShardInSplit]:
    """Return the shards without their columns, which say nothing about what samples there are."""
    return [(split.name, s.stored_shards[0]) for split in content.splits for s in split.shards]


def shards_only_in(content: Content, other: Content) -> list[ShardInSplit]:
    """Return the shards that `other` lacks or has in another split. Only their rows can differ."""
    shared = set(shards_in_splits(other))
    return [shard for shard in shards_in_splits(content) if shard not in shared]


def count_changes(store: Store, head: Snapshot | None, content: Content) -> Changes:
    """Count what differs from `head`. The samples of a shard whose index is lost are absent."""
    if head is None:
        return Changes(added=content.samples)
    # A few edits can rewrite every shard. So first rule out the samples that are as they were.
    split_names = sorted({split.name for split in (*head.content.splits, *content.splits)})
    old, new = (
        _Fingerprinted.read(store, shards_only_in(own, other), len(own.fields), split_names)
        for own, other in [(head.content, content), (content, head.content)]
    )
    (old_table, old_splits), (new_table, new_splits) = old.not_in(new), new.not_in(old)
    return compare(old_table, new_table, old_splits, new_splits).counts()


class _Fingerprinted(NamedTuple):
    """The samples in some shards, of which only the fingerprints are in memory."""

    reader: ShardReader
    splits: list[str]  # by shard
    fingerprints: list[np.ndarray]  # by shard

    @classmethod
    def read(
        cls, store: Store, shards: Sequence[ShardInSplit], fields: int, split_names: list[str]
    ) -> _Fingerprinted:
        """Read the fingerprints of these shards, except those with a lost or damaged index."""
        reader = ShardReader(store, [shard for _, shard in shards], fields)
        sound, splits, fingerprints = [], [], []
        for position, rows in reader.sound_shard_rows():
            split, shard = shards[position]
            fingerprints.append(SampleTable.of_rows(rows).fingerprints(split_names.index(split)))
            sound.append(shard)
            splits.append(split)
        return cls(ShardReader(store, sound, fields), splits, fingerprints)

    def not_in(self, other: _Fingerprinted) -> tuple[SampleTable, SampleSplits]:
        """Read the samples that have no exact equal among the others."""
        known = np.concatenate([np.empty(0, np.uint64), *other.fingerprints])
        known.sort()
        masks = [~is_in_sorted(known, own) for own in self.fingerprints]
        shard_of = np.arange(len(masks), dtype=np.int32).repeat(list(map(np.count_nonzero, masks)))
        table = SampleTable.of(self.reader, np.concatenate([np.empty(0, bool), *masks]))
        return table, SampleSplits(self.splits, shard_of)
