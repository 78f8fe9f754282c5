"""One split of one snapshot, as something to draw epochs from."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from packer.errors import DamagedPack, PackerError, UsageError
from packer.history import History, record_name
from packer.shards import Rows, Shards
from packer.snapshot import Snapshot
from packer.store import Store
from readers.order import Order, Shuffle, Stored, derive


class View:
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
        self.shards = Shards(store, self.split.shards, len(self.fields))
        self.total, self.window = len(self.shards), self.split.window

    def order(self, shuffle: bool, seed: int, epoch: int, turn: int) -> Order:
        if not shuffle:
            return Stored()
        return Shuffle(self.total, self.split.block, self.window, derive(seed, epoch, turn))

    def read_ahead(self, rows: Rows, fields: list[int]) -> None:
        """Start on these samples' whole blocks, since their neighbours are due soon."""
        with suppress(DamagedPack):  # reading the sample reports it
            if not self.shards.cached(rows, fields[0]):
                block = self.split.block
                blocks = np.unique((self.shards.starts[rows.shard] + rows.number) // block)
                ids = (blocks[:, None] * block + np.arange(block)).ravel()
                self.shards.read_ahead(self.shards.locate(ids[ids < self.total]), fields)

    def successor(self) -> int | None:
        """The latest snapshot's number, if its samples are not these."""
        with suppress(PackerError, OSError):
            if self.store.size(record_name(self.snapshot.number + 1)) is not None:
                head = History(self.store).head
                return head.number if head.id != self.snapshot.id else None
        return None
