"""Finds each wanted sample in the existing shards, by reading one index at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from packer.base.arrays import narrow, slices
from packer.builder.compare.existing import ExistingSamples
from packer.layout.wanted import WantedSamples
from packer.pack.index import Rows, find_sorted_keys
from packer.pack.ledger import Ledger
from packer.pack.reading.shards import ShardReader

_LEDGERS_AT_ONCE = 8  # a remote store fetches that many together


class Matches(NamedTuple):
    """What the pack holds of each wanted sample. Arrays about files are samples x fields."""

    ids: np.ndarray  # of the existing sample with the same key, or -1
    same_description: np.ndarray  # whether that has the same class id, paths and metadata
    source_hashes: np.ndarray  # of its files, or 0
    same_stamps: np.ndarray  # whether a file has the stamp with which it last matched the pack


def match_samples(wanted: WantedSamples, keys: np.ndarray, existing: ExistingSamples) -> Matches:
    """Look the wanted samples up by their `keys`. A damaged index raises `DamagedPack`."""
    reader, shape = existing.reader, wanted.files.stamps.shape
    id_type = narrow(reader.starts).dtype
    matches = Matches(
        ids=np.full(len(wanted), -1, id_type),
        same_description=np.zeros(len(wanted), bool),
        source_hashes=np.zeros(shape, np.uint64),
        same_stamps=np.zeros(shape, bool),
    )
    for rows, stamps in _rows_and_stamps(reader):
        samples = find_sorted_keys(rows.keys, *keys.T)
        is_match = samples >= 0
        is_match[is_match] = matches.ids[samples[is_match]] < 0  # the first of two copies counts
        if not is_match.all():
            samples, rows, stamps = samples[is_match], rows[is_match], stamps[is_match]
        same_class = wanted.class_ids(samples) == rows.class_ids
        same_hash = wanted.description_hashes(samples, rows.keys) == rows.description_hashes
        matches.ids[samples] = reader.ids_of(rows)
        matches.same_description[samples] = same_class & same_hash
        matches.source_hashes[samples] = rows.source_hashes()
        matches.same_stamps[samples] = wanted.files.stamps[samples] == stamps
    return matches


def _rows_and_stamps(reader: ShardReader) -> Iterator[tuple[Rows, np.ndarray]]:
    """Yield all index rows in order, some at a time, with the stamps that the ledger has."""
    ledger = Ledger(reader.store)
    for group in slices(len(reader.shards), _LEDGERS_AT_ONCE):
        shards = reader.shards[group]
        by_shard = reader.store.each(lambda shard: ledger.stamps(shard, reader.fields), shards)
        for position, stamps in enumerate(by_shard, group.start):
            rows = reader.shard_rows(position)
            yield from ((rows[part], stamps[part]) for part in slices(len(rows)))
