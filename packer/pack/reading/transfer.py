"""Move a shard's two files from one store to another."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from packer.base.errors import DamagedPack
from packer.pack.reading.damage import MISSING, damaged
from packer.pack.snapshot import Shard
from packer.storage import LocalStore, Store, digest_file, spare


def send(source: Store, shard: Shard, part: int, target: Store, name: str) -> int:
    """Check one file on its way, and return its size."""
    size, digest = ((shard.size, shard.digest), (shard.index_size, shard.index[:32]))[part]
    with target.temporary() as temporary:
        try:
            source.download(shard.names[part], temporary, size)
        except FileNotFoundError:
            raise damaged(source, shard, part, MISSING) from None
        if digest_file(temporary) != digest:
            raise damaged(source, shard, part, "has wrong bytes")
        target.put(temporary, name)
    return size


@contextmanager
def nearby(store: Store, shard: Shard) -> Iterator[tuple[Store, Shard]]:
    """The shard in a folder, as it is now, for work that reads all of it once."""
    if isinstance(store, LocalStore):
        yield store, shard
        return
    with spare.workroom() as folder:
        near, copy = LocalStore(folder), shard.moved(shard.file, shard.index)
        for theirs, ours, size in zip(shard.names, copy.names, (shard.size, shard.index_size)):
            os.makedirs(os.path.dirname(near.path(ours)), exist_ok=True)
            with suppress(FileNotFoundError):
                store.download(theirs, near.path(ours), size)
        try:
            yield near, copy
        except DamagedPack as error:
            raise DamagedPack(str(error).replace(near.name, store.name)) from None
