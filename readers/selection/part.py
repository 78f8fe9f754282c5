"""`SelectionPart`: the samples that a dataset takes from one pack, and what its index says."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from xxhash import xxh3_64

from packer import media
from packer.base.errors import DamagedPack, PackerError, UsageError
from packer.base.text import decode_path
from packer.base.text.texts import Texts
from packer.pack import index, labels
from packer.pack.history import History, record_name
from packer.pack.index import Rows
from packer.pack.reading.columns import ColumnReader
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Field, Snapshot, Split
from packer.sources.tars.samples import key_of
from packer.storage import Store
from readers.order.weighted import Strata
from readers.selection.derived import newest_complete

_SCAN_SAMPLES = 16384
_COMMON_RATE = 48000  # the lengths of audio are compared as frames at this rate
_WINDOWS_FOR_BLOCKS = 12  # the room that a cache needs before whole blocks are prefetched
_SLOW_ANSWER_SECONDS = 0.02
_ASK_AGAIN_SECONDS = 60


class SelectionPart:
    """Some or all of the samples in one split of one snapshot.

    A new part has the whole split, each sample once in an epoch. `narrow` and `weigh` change that
    while it is being made. A sample's *id* is its position among the `count` samples of the part.

    Methods name a field by its position. The pack's own `fields` come first, then its derived
    fields, and then packer's other columns. `derived` names the derived fields that are read.
    """

    def __init__(
        self, store: Store, snapshot: Snapshot, split: str | None, derived: Sequence[str] = ()
    ) -> None:
        self.store = store
        self.name = store.name  # for messages
        self.snapshot = snapshot
        self.key = f"{snapshot.number}:{snapshot.id}"  # tells a worker which snapshot to open
        self.split = _find_split(store, snapshot, split)
        self.fields = snapshot.content.fields
        self.columns = sorted(snapshot.content.columns, key=lambda column: not column.is_derived)
        self.derived_fields = [Field(c.name, c.kind) for c in self.columns if c.is_derived]
        self.classes = snapshot.content.classes
        self.label_type = _label_type(snapshot, self.split)
        self.shards = ShardReader(store, self.split.shards, len(self.fields))
        self.count = len(self.shards)
        self.mean_sample_bytes = self.shards.size / self.count
        self.digest = ""  # identifies the subset and the weights; empty if there are none
        self.epoch_size: int | None = None  # None while an epoch has each sample once
        self.weighted = False  # whether the user gave weights
        self._derived = derived
        self._column_readers: dict[int, ColumnReader] = {}  # by position
        self._strata: Strata | None = None
        self._stored_ids: np.ndarray | None = None  # each sample's id in `shards`, once narrowed
        self._class_ids: np.ndarray | None = None
        self._ask_after = 0.0  # the time before which `newer_snapshot` does not ask the store

    def narrow(self, ids: np.ndarray) -> None:
        """Keep only these samples, and number them in this order."""
        stored_ids = ids if self._stored_ids is None else self._stored_ids[ids]
        # Loader states hold the digest, so this dtype is frozen.
        self._stored_ids = stored_ids.astype(np.min_scalar_type(len(self.shards)))
        self.digest = digest_of(self._stored_ids)
        self.count = len(ids)
        self._class_ids = None

    def weigh(self, strata: Strata, epoch_size: int, weighted: bool) -> None:
        """Make an epoch draw `epoch_size` samples from these strata."""
        self._strata = strata
        self.epoch_size = epoch_size
        self.weighted = weighted
        self.digest = digest_of(self.digest, strata.sizes, strata.weights)

    @property
    def total(self) -> int:
        """The number of samples in an epoch."""
        return self.epoch_size or self.count

    @property
    def strata(self) -> Strata:
        """The runs of ids that have a weight each. Without weights, all ids are one run."""
        return self._strata or Strata(np.array([self.count]), np.ones(1))

    def locate(self, ids: np.ndarray) -> Rows:
        """Return the index rows of these samples."""
        return self.shards.locate(self._to_stored(ids))

    def read(self, rows: Rows, field: int) -> list[Any]:
        """Return each sample's checked bytes of one field, or None for a sample that lacks it."""
        if field < len(self.fields):
            return self.shards.read(rows, field)
        return self._column_reader(field).read(rows)

    def kind_of(self, field: int) -> media.Kind:
        """Return the kind of one of the pack's own or derived fields."""
        return media.kind_named([*self.fields, *self.derived_fields][field].kind)

    def entry_points_of(self, field: int) -> int | None:
        """Return the position of the column that has a field's entry points, if there is one."""
        source = self.fields[field].name if field < len(self.fields) else None
        for position, column in enumerate(self.columns, len(self.fields)):
            if column.holds_entry_points and column.source == source:
                return position
        return None

    def scan(self) -> Iterator[Rows]:
        """Yield the rows of all samples in order, a bounded number at a time."""
        for start in range(0, self.count, _SCAN_SAMPLES):
            yield self.locate(np.arange(start, min(start + _SCAN_SAMPLES, self.count)))

    def paths(self, rows: Rows) -> list[str]:
        """Return the source path of each sample's first field."""
        return list(map(decode_path, self.shards.paths(rows)))

    def keys(self, rows: Rows) -> list[str]:
        """Return the names that these samples have in their shards."""
        shards = self.split.shards
        if not shards[0].adopted:
            return index.key_names(rows.keys)
        tar_names = (shards[shard].adopted for shard in rows.shard.tolist())
        return list(map(key_of, self.shards.paths(rows), tar_names))

    def labels(self, rows: Rows) -> list[Any]:
        """Return each sample's label as `packer.pack.labels` reads it, or None if it has none."""
        if self.label_type is None:
            return [None] * len(rows)
        return labels.read_labels(self.shards, rows, self.label_type)

    def metadata(self, rows: Rows) -> dict[str, list[Any]]:
        """Return each of the pack's metadata columns for these samples, with None for a gap."""
        names = self.snapshot.content.metadata
        entries = self.shards.metadata(rows) if names else []
        return {name: [entry.get(name) for entry in entries] for name in names}

    def all_paths(self) -> Texts:
        """Return the source path of every sample's first field, as the index stores it."""
        shards = range(len(self.split.shards))
        paths = Texts.join([self.shards.shard_descriptions(shard)[0][0] for shard in shards])
        return paths if self._stored_ids is None else paths.take(self._stored_ids)

    def metadata_column(self, name: str) -> list[Any]:
        """Return one metadata column for every sample, with None for a gap."""
        cells = []
        for shard in range(len(self.split.shards)):
            _, stored = self.shards.shard_descriptions(shard)
            for start in range(0, len(stored.starts), _SCAN_SAMPLES):
                some = stored.take(slice(start, start + _SCAN_SAMPLES)).tolist()
                cells += [entry.get(name) for entry in index.parse_metadata(some)]
        return cells if self._stored_ids is None else [cells[i] for i in self._stored_ids.tolist()]

    def find_paths(self, wanted: frozenset[bytes]) -> tuple[np.ndarray, set[bytes]]:
        """Return whether each sample has a file at one of these paths, and those in the split."""
        has_any = []
        found: set[bytes] = set()
        for shard in range(len(self.split.shards)):
            by_field = [paths.tolist() for paths in self.shards.shard_descriptions(shard)[0]]
            hits = [list(map(wanted.__contains__, paths)) for paths in by_field]
            found.update(*map(compress, by_field, hits))
            has_any.append(np.any(hits, axis=0))
        matches = np.concatenate(has_any)
        return matches if self._stored_ids is None else matches[self._stored_ids], found

    def key_hashes(self) -> np.ndarray:
        """Return a number for every sample that stays the same through rebuilds."""
        return np.concatenate([rows.keys[:, 0].copy() for rows in self.scan()])

    def class_ids(self) -> np.ndarray:
        """Return every sample's class id. Call `require_classes` first."""
        if self._class_ids is None:
            pieces = [rows.class_ids.astype(np.int32) for rows in self.scan()]
            self._class_ids = np.concatenate(pieces)
        return self._class_ids

    def lengths(self, ids: np.ndarray, field: int) -> np.ndarray:
        """Return how long one field of these samples is, in a unit that is good for comparing.

        That is its duration, rows or characters, or its bytes if the build measured none of those.
        """
        rows, field = self.rows_of_field(self.locate(ids), field)
        measured, rates = rows.decoded_lengths(field), rows.sample_rates(field)
        not_audio = np.where(measured > 0, measured, rows.sizes(field).astype(np.int64))
        return np.where(rates > 0, measured * _COMMON_RATE // np.maximum(rates, 1), not_audio)

    def rows_of_field(self, rows: Rows, field: int) -> tuple[Rows, int]:
        """Return the rows that describe a field of these samples, and its position in them."""
        if field < len(self.fields):
            return rows, field
        return self._column_reader(field).locate(rows), 0

    def sample_rates(self, field: int) -> list[int]:
        """Return the distinct sample rates that a field has in this split, ascending."""
        pairs = (pair for shard in self.split.shards for pair in shard.rates)
        return sorted({rate for position, rate in pairs if position == field})

    def read_ahead(self, rows: Rows, fields: Sequence[int], blocks_of: np.ndarray | None) -> bool:
        """Start loading samples that are read soon, or return True if they need `prefetch`.

        If `blocks_of` has the ids of these samples, their whole blocks are loaded.
        """
        is_remote = self.shards.prefetch_samples > 0
        with suppress(DamagedPack):  # reading the sample reports it
            if all(reader.cached(r, f) for reader, r, f in self._by_reader(rows, fields)):
                return False
            if not is_remote:
                if blocks_of is not None:
                    rows = self.locate(self._whole_blocks(blocks_of))
                for reader, own_rows, own_fields in self._by_reader(rows, fields):
                    reader.read_ahead(own_rows, own_fields)
        return is_remote

    def prefetch(self, ids: np.ndarray, fields: Sequence[int], owner: object, blocks: bool) -> None:
        """Download these samples, or their whole `blocks`, for as long as `owner` lives."""
        # Whole blocks reach into the windows at both ends, which takes room in the cache.
        if blocks and self.shards.capacity >= _WINDOWS_FOR_BLOCKS * self.split.window:
            ids = self._whole_blocks(ids)
        ids, (own_fields, columns) = self._to_stored(ids), self._fields_and_columns(fields)
        for column in columns:
            if len(column_ids := column.own_ids(ids)):
                column.shards.prefetch(column_ids, [0], owner)
        self.shards.prefetch(ids, own_fields, owner)  # without fields, still their index rows

    def newer_snapshot(self) -> int | None:
        """Return the number of the pack's latest snapshot, if its samples are not these.

        A store that is slow to answer is asked once a minute at most, for the sake of short epochs.
        """
        started = time.time()
        if started < self._ask_after:
            return None
        newer = None
        with suppress(PackerError, OSError):
            if self.store.has(record_name(self.snapshot.number + 1)):
                head = newest_complete(History(self.store), self._derived)
                if head.id != self.snapshot.id and head.number > self.snapshot.number:
                    newer = head.number
        if self.store.cache and time.time() - started > _SLOW_ANSWER_SECONDS:
            self._ask_after = started + _ASK_AGAIN_SECONDS
        return newer

    def _column_reader(self, field: int) -> ColumnReader:
        if field not in self._column_readers:
            column = self.columns[field - len(self.fields)]
            source = self.snapshot.content.field_position(column.source)
            self._column_readers[field] = ColumnReader(self.shards, column.name, source)
        return self._column_readers[field]

    def _fields_and_columns(self, fields: Sequence[int]) -> tuple[list[int], list[ColumnReader]]:
        """Separate the pack's own fields from those that lie in columns."""
        columns = [self._column_reader(field) for field in fields if field >= len(self.fields)]
        return [field for field in fields if field < len(self.fields)], columns

    def _by_reader(
        self, rows: Rows, fields: Sequence[int]
    ) -> Iterator[tuple[ShardReader, Rows, Sequence[int]]]:
        """Yield each reader that has some of these files, with its own rows and fields for them."""
        own_fields, columns = self._fields_and_columns(fields)
        if own_fields:
            yield self.shards, rows, own_fields
        for column in columns:
            if len(column_rows := column.locate(rows)):
                yield column.shards, column_rows, [0]

    def _to_stored(self, ids: np.ndarray) -> np.ndarray:
        """Turn ids of this part into ids of `shards`."""
        return ids if self._stored_ids is None else self._stored_ids[ids].astype(np.int64)

    def _whole_blocks(self, ids: np.ndarray) -> np.ndarray:
        """Return all ids in the blocks of these samples, with the blocks in order of first use.

        `Shuffle` puts the samples of a block into one window, so the others are read soon too.
        """
        size = self.split.block
        blocks, first_use = np.unique(ids // size, return_index=True)
        block_ids: np.ndarray = (blocks[first_use.argsort(), None] * size + np.arange(size)).ravel()
        return block_ids[block_ids < self.count]


def _find_split(store: Store, snapshot: Snapshot, name: str | None) -> Split:
    """Return the split of this name. A pack's only split needs no name."""
    splits = {split.name: split for split in snapshot.content.splits}
    if name is None and len(splits) == 1:
        (name,) = splits
    if name in splits:
        return splits[name]
    if "" in splits:
        raise UsageError(f"{store.name} has no splits. Leave out split={name!r}.")
    names = ", ".join(map(repr, splits))
    absent = "" if name is None else f", but not {name!r}"
    raise UsageError(f"{store.name} has the splits {names}{absent}. Choose one with split=.")


def _label_type(snapshot: Snapshot, split: Split) -> str | None:
    """Return the split's label type, or None. To a reader, an "index" label is a "class"."""
    if not split.labelled:
        return None
    stored_type = snapshot.content.label_type
    return "class" if labels.is_class_id(stored_type) else stored_type


def digest_of(*values: str | np.ndarray) -> str:
    """Hash texts and arrays. Loader states hold such digests, and an array's dtype changes them."""
    state = xxh3_64()
    for value in values:
        state.update(ascii(value).encode() if isinstance(value, str) else value.tobytes())
    return state.hexdigest()
