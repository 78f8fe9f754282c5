"""Finds which samples were added, edited, deleted, moved or relabelled between two versions."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Changes, Content, Snapshot
from packer.storage import Store


@dataclass(frozen=True)
class SampleTable:
    """The columns of the index that tell whether two samples are the same; see `index.Rows`."""

    keys: np.ndarray  # samples x 2
    class_ids: np.ndarray
    description_hashes: np.ndarray  # these cover the paths, the metadata and any target
    source_hashes: np.ndarray  # samples x fields

    @classmethod
    def of(cls, reader: ShardReader) -> SampleTable:
        """Read the table of all samples in some shards."""
        total = len(reader)
        table = cls(
            keys=np.empty((total, 2), np.uint64),
            class_ids=np.empty(total, np.uint64),
            description_hashes=np.empty(total, np.uint64),
            source_hashes=np.empty((total, reader.fields), np.uint64),
        )
        for shard, start in enumerate(reader.starts[:-1].tolist()):
            rows = reader.shard_rows(shard)
            part = slice(start, start + len(rows))
            table.keys[part] = rows.keys
            table.class_ids[part] = rows.class_ids
            table.description_hashes[part] = rows.description_hashes
            table.source_hashes[part] = rows.source_hashes()
        return table

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: np.ndarray) -> SampleTable:
        return SampleTable(*(column[which] for column in vars(self).values()))

    def content_hashes(self) -> np.ndarray:
        """Return one hash of all the files of each sample."""
        factors = np.arange(1, 2 * self.source_hashes.shape[1], 2, dtype=np.uint64)
        return self.source_hashes @ factors


@dataclass(frozen=True)
class Difference:
    """The changed samples, by their positions in the old table and the new one."""

    added: np.ndarray  # positions in the new table
    deleted: np.ndarray  # positions in the old table
    edited: np.ndarray  # this and the next two are pairs of an old and a new position
    moved: np.ndarray
    relabelled: np.ndarray

    def counts(self) -> Changes:
        return Changes(**{name: len(samples) for name, samples in vars(self).items()})


def compare(old: SampleTable, new: SampleTable) -> Difference:
    """Match samples by path. One has moved if its content left one path and came to another."""
    old_position = find_keys(new.keys, old.keys)
    in_new = np.flatnonzero(old_position >= 0)
    in_old = old_position[in_new]
    same_path = np.stack([in_old, in_new], axis=1)
    old_content, new_content = old.content_hashes(), new.content_hashes()
    edited = old_content[in_old] != new_content[in_new]
    relabelled = old.class_ids[in_old] != new.class_ids[in_new]
    relabelled |= old.description_hashes[in_old] != new.description_hashes[in_new]

    added, deleted = old_position < 0, np.ones(len(old), bool)
    deleted[in_old] = False
    moved = _find_moves(old_content, np.flatnonzero(deleted), new_content, np.flatnonzero(added))
    deleted[moved[:, 0]] = added[moved[:, 1]] = False
    return Difference(
        added=np.flatnonzero(added),
        deleted=np.flatnonzero(deleted),
        edited=same_path[edited],
        moved=moved,
        relabelled=same_path[relabelled & ~edited],
    )


def _find_moves(
    old_content: np.ndarray, deleted: np.ndarray, new_content: np.ndarray, added: np.ndarray
) -> np.ndarray:
    """Pair deleted samples with added ones that have the same content."""
    moves = []
    if len(deleted) and len(added):
        by_content = defaultdict(list)
        for sample in deleted.tolist():
            by_content[old_content[sample]].append(sample)
        for sample in added.tolist():
            if candidates := by_content.get(new_content[sample]):
                moves.append((candidates.pop(), sample))
    return np.array(moves, np.int64).reshape(-1, 2)


def differing(store: Store, old: Content, new: Content) -> tuple[ShardReader, ShardReader]:
    """Return a reader for each side's shards that the other lacks. The rest cannot differ."""
    shared = set(old.shards) & set(new.shards)

    def own_shards(content: Content) -> ShardReader:
        shards = [shard for shard in content.shards if shard not in shared]
        return ShardReader(store, shards, len(content.fields))

    return own_shards(old), own_shards(new)


def count_changes(store: Store, head: Snapshot | None, content: Content) -> Changes:
    """Count what differs from `head`. The samples of a shard whose index is lost are absent."""
    if head is None:
        return Changes(added=content.samples)

    def readable_table(reader: ShardReader) -> SampleTable:
        shards = [shard for i, shard in enumerate(reader.shards) if reader.has_sound_index(i)]
        return SampleTable.of(ShardReader(store, shards, reader.fields))

    old, new = differing(store, head.content, content)
    return compare(readable_table(old), readable_table(new)).counts()


def key_order(keys: np.ndarray) -> np.ndarray:
    """Return the order that sorts keys, with equal ones left as they are."""
    order = keys[:, 0].argsort()
    high_words = keys[order, 0]
    if (high_words[1:] == high_words[:-1]).any():  # rare, and sorting by both words is slow
        return np.lexsort(keys.T[::-1])
    return order


def find_keys(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the first position of each key among others, or -1 for a key that is absent."""
    positions = np.full(len(keys), -1)
    order = key_order(among)
    high, low = among[order, 0], among[order, 1]
    searching, candidate = np.arange(len(keys)), high.searchsorted(keys[:, 0])
    while len(searching):  # one more round for each key that shares its high word with another
        in_range = candidate < len(high)
        searching, candidate = searching[in_range], candidate[in_range]
        same_high = high[candidate] == keys[searching, 0]
        equal = same_high & (low[candidate] == keys[searching, 1])
        positions[searching[equal]] = order[candidate[equal]]
        go_on = same_high & ~equal
        searching, candidate = searching[go_on], candidate[go_on] + 1
    return positions
