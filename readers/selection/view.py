"""One split of one snapshot, as something to draw epochs from."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64

from packer.base.errors import DamagedPack, PackerError, UsageError
from packer.base.text import decode_path
from packer.pack import index
from packer.pack.history import History, record_name
from packer.pack.index import Rows
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Snapshot
from packer.storage import Store
from readers.order.shuffle import Order, Shuffle, Stored, derive
from readers.order.weighted import Strata, WeightedOrder


class Supply(ABC):
    """The samples that a dataset can give, numbered from 0 to `count`, and its epochs.

    A `fields` argument is the `fields` of the assembler that reads this supply.
    """

    name: str  # for messages
    key: str  # the snapshots by number and content, which tells a worker what to open
    id: str  # the snapshots by content
    split_name: str
    classes: Sequence[str]
    numbered: Sequence[str]  # those and any others whose ids are taken
    label_type: str | None  # "class", "multi", "float", or None without labels
    count: int
    block: int
    window: int
    sample_size: float  # mean bytes
    draw: WeightedOrder | None = None  # without one, an epoch has each sample once
    digest = ""  # of which samples there are and how often they come, unless that is all, once

    @property
    def total(self) -> int:
        """The positions in an epoch."""
        return self.draw.total if self.draw else self.count

    @property
    def prefetch_samples(self) -> int:
        return min(filter(None, (view.shards.prefetch_samples for view in self.views())), default=0)

    @property
    def strata(self) -> Strata:
        return self.draw.strata if self.draw else Strata(np.array([self.count]), np.ones(1))

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        if self.draw:
            return self.draw.order(shuffle, seed, epoch, turn)
        if not shuffle:
            return Stored()
        return Shuffle(self.count, self.block, self.window, derive(seed, epoch, turn))

    def require_classes(self, purpose: str) -> None:
        if self.label_type != "class":
            kinds = {None: "no labels", "multi": "several to a sample", "float": "numeric targets"}
            raise UsageError(
                f"{purpose} needs one class for each sample, but {self.name} has "
                f"{kinds[self.label_type]}. Weigh samples with sample_weights=, or choose them "
                "with subset(where=...)."
            )

    def class_mark(self, count: int | None = None) -> str:
        """Names the first classes in the order of their ids, to tell later if those shifted."""
        return _mark(self.numbered[:count]) if count is not None else self._whole_mark

    @cached_property
    def _whole_mark(self) -> str:
        return _mark(self.numbered)

    @abstractmethod
    def locate(self, ids: np.ndarray) -> Rows: ...

    @abstractmethod
    def paths(self, rows: Rows) -> list[str]: ...

    @abstractmethod
    def class_ids(self, purpose: str) -> np.ndarray:
        """Every sample's class, or -1 if it is never drawn. `purpose` is for the error."""

    @abstractmethod
    def lengths(self, ids: np.ndarray, fields: Any, position: int) -> np.ndarray:
        """How long the field at a position of `fields` is, in no particular unit."""

    @abstractmethod
    def read_ahead(self, ids: np.ndarray, rows: Rows, fields: Any) -> bool:
        """Start on samples that are due soon, or return True if they need `prefetch`."""

    @abstractmethod
    def prefetch(self, ids: np.ndarray, fields: Any, owner: object) -> None:
        """Start to fetch the next `prefetch_samples` samples, for as long as `owner` lives."""

    @abstractmethod
    def views(self) -> Sequence[View]: ...


class View(Supply):
    def __init__(self, store: Store, snapshot: Snapshot, split: str | None) -> None:
        splits = {s.name: s for s in snapshot.content.splits}
        if split is None and len(splits) == 1:
            (split,) = splits
        if split not in splits:
            names = ", ".join(map(repr, splits))
            if "" in splits:
                raise UsageError(f"{store.name} has no splits. Leave out split={split!r}.")
            raise UsageError(f"{store.name} has the splits {names}. Choose one with split=.")
        self.store, self.snapshot, self.split = store, snapshot, splits[split]
        self.fields, self.classes = snapshot.content.fields, snapshot.content.classes
        self.numbered = snapshot.class_ids
        self.shards = ShardReader(store, self.split.shards, len(self.fields))
        self.name, self.split_name = store.name, self.split.name
        kind = snapshot.content.label_type if self.split.labelled else None
        self.label_type = "class" if kind == "index" else kind
        self.key, self.id = f"{snapshot.number}:{snapshot.id}", snapshot.id
        self.count, self.block, self.window = len(self.shards), self.split.block, self.split.window
        self.sample_size = self.shards.size / self.count
        self._members: np.ndarray | None = None  # each sample's number in the shards
        self._ask_after = 0.0

    def narrow(self, ids: np.ndarray) -> None:
        """Keep only these samples, and number them in this order."""
        members = ids if self._members is None else self._members[ids]
        self._members = members.astype(np.min_scalar_type(len(self.shards)))
        self.count, self.digest = len(ids), digest_of(self._members)
        vars(self).pop("_class_ids", None)

    def weigh(self, strata: Strata, total: int, weighted: bool) -> None:
        self.draw = WeightedOrder(strata, total, self.block, self.window, weighted)
        self.digest = digest_of(self.digest, *strata)

    def stored(self, ids: np.ndarray) -> np.ndarray:
        """The samples' numbers in the shards."""
        return ids if self._members is None else self._members[ids].astype(np.int64)

    def locate(self, ids: np.ndarray) -> Rows:
        return self.shards.locate(self.stored(ids))

    def scan(self) -> Iterator[Rows]:
        """All rows in order, a bounded number at a time."""
        for start in range(0, self.count, 16384):
            yield self.locate(np.arange(start, min(start + 16384, self.count)))

    def paths(self, rows: Rows) -> list[str]:
        return list(map(decode_path, self.shards.paths(rows)))

    def key_hashes(self) -> np.ndarray:
        """For each sample, a number that stays the same through rebuilds."""
        return np.concatenate([rows.table[:, index.KEY].copy() for rows in self.scan()])

    def class_ids(self, purpose: str) -> np.ndarray:
        self.require_classes(purpose)
        return self._class_ids

    @cached_property
    def _class_ids(self) -> np.ndarray:
        return np.concatenate([rows.table[:, index.LABEL].astype(np.int32) for rows in self.scan()])

    def lengths(self, ids: np.ndarray, fields: list[int], position: int) -> np.ndarray:
        table, field = self.locate(ids).table, fields[position]
        extents = table[:, index.column(field, index.EXTENT)].astype(np.int64)
        rates, lengths = np.divmod(extents, 1 << index.LENGTH_BITS)
        lengths = np.where(rates > 0, lengths * 48000 // np.maximum(rates, 1), lengths)
        sizes = table[:, index.column(field, index.LENGTH)].astype(np.int64)
        return np.where(extents > 0, lengths, sizes)

    def read_ahead(self, ids: np.ndarray | None, rows: Rows, fields: list[int]) -> bool:
        """With `ids`, it takes the samples' whole blocks."""
        with suppress(DamagedPack):  # reading the sample reports it
            if self.shards.cached(rows, fields):
                return False
            if not self.shards.prefetch_samples:
                exact = ids is None or self.draw
                self.shards.read_ahead(rows if exact else self.locate(self._blocks(ids)), fields)
        return self.shards.prefetch_samples > 0

    def prefetch(self, ids: np.ndarray, fields: list[int], owner: object) -> None:
        # Whole blocks reach into the windows at both ends, which takes room.
        whole = not self.draw and self.shards.capacity >= 12 * self.window
        self.shards.prefetch(self.stored(self._blocks(ids) if whole else ids), fields, owner)

    def _blocks(self, ids: Any) -> np.ndarray:
        """These samples with their neighbours, which are due in the same window, in order."""
        blocks, first = np.unique(ids // self.block, return_index=True)
        around = (blocks[first.argsort(), None] * self.block + np.arange(self.block)).ravel()
        return around[around < self.count]

    def views(self) -> Sequence[View]:
        return [self]

    def successor(self) -> int | None:
        """The latest snapshot's number, if its samples are not these.

        A store that is slow to answer is asked once a minute at most, for the sake of short epochs.
        """
        if (started := time.time()) < self._ask_after:
            return None
        newer = None
        with suppress(PackerError, OSError):
            if self.store.has(record_name(self.snapshot.number + 1)):
                head = History(self.store).head
                newer = head.number if head.id != self.snapshot.id else None
        if self.store.cache and time.time() - started > 0.02:
            self._ask_after = started + 60
        return newer


def _mark(classes: Sequence[str]) -> str:
    return f"{len(classes)}:{digest_of(*classes)}"


def digest_of(*parts: str | np.ndarray) -> str:
    state = xxh3_64()
    for part in parts:
        state.update(ascii(part).encode() if isinstance(part, str) else part.tobytes())
    return state.hexdigest()
