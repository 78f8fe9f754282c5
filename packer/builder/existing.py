"""What a pack already holds that a build could use."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from packer.base.errors import DamagedPack
from packer.builder.plan import ExistingShard
from packer.layout.listing import Listing
from packer.pack import index
from packer.pack.changes import SampleTable
from packer.pack.ledger import Finished, Ledger
from packer.pack.reading.damage import incomplete
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, Shard
from packer.storage import Store

UNREAD = 0  # the stamp of a file that cannot be seen, and whose packed copy therefore stays


class ExistingSamples:
    """An interrupted build's shards, then the snapshot's. Samples are numbered through all."""

    def __init__(
        self,
        store: Store,
        content: Content | None,
        finished: list[Finished],
        generation: int,
        fields: int,
    ) -> None:
        ledger = Ledger(store)
        damaged = ledger.damaged()
        shards = [*(f.shard for f in finished), *(content.shards if content else ())]
        damaged |= {shard.file for shard, _, _ in incomplete(store, shards)}

        def sound(shard: Shard) -> bool:
            return shard.file not in damaged

        # A gc that has run since a shard was finished may be about to delete it.
        self.holdings = [
            ExistingShard(
                f.shard, f.split, f.slot, False, f.generation == generation and sound(f.shard)
            )
            for f in finished
        ] + [
            ExistingShard(shard, split.name, slot, True, sound(shard))
            for split in (content.splits if content else ())
            for slot, shard in enumerate(split.shards)
        ]
        self.unsound = [h.shard for h in self.holdings if h.committed and not h.sound]
        self.unindexed: list[Shard] = []
        try:
            self._load(store, fields)
        except DamagedPack:
            lost = [
                h
                for h in self.holdings
                if not ShardReader(store, [h.shard], fields).has_sound_index(0)
            ]
            self.holdings = [h for h in self.holdings if h not in lost]
            self.unindexed = [h.shard for h in lost if h.committed]
            self._load(store, fields)
        stamps = store.each(lambda holding: ledger.stamps(holding.shard, fields), self.holdings)
        self.stamps = np.concatenate([np.empty((0, fields), np.int64), *stamps])
        self.holder = np.arange(len(stamps), dtype=np.int32).repeat([len(s) for s in stamps])

    def _load(self, store: Store, fields: int) -> None:
        self.shards = ShardReader(store, [h.shard for h in self.holdings], fields)
        self.facts = SampleTable.of(self.shards)


def fill_in(listing: Listing, store: Store, content: Content) -> list[bytes]:
    """List the packed files that the scan could not see, and return their paths."""
    if not listing.unreadable:
        return []
    kept = {}
    for path, size in _files(store, content):
        above = path
        while above and above not in listing.unreadable:
            above = above.rpartition(b"/")[0]
        if above:
            kept[path] = size
    for path, size in kept.items():
        listing.add(path, size, UNREAD)
    return list(kept)


def _files(store: Store, content: Content) -> Iterator[tuple[bytes, int]]:
    fields = len(content.fields)
    for shard in content.shards:
        shards = ShardReader(store, [shard], fields)
        try:
            for rows in shards.scan():
                sizes = index.columns(rows.table, index.LENGTH).tolist()
                for (paths, _), its_sizes in zip(shards.paths_and_metadata(rows), sizes):
                    yield from zip(paths, its_sizes)
        except DamagedPack:
            continue
