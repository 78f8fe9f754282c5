"""Copies a shard or its index from one store to another, or to the local disk."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from packer.base.errors import DamagedPack
from packer.pack.reading.damage import MISSING, SHARD, damaged
from packer.pack.snapshot import Shard
from packer.storage import LocalStore, Store, digest_file
from packer.storage.local.temporary import temporary_folder


def send(source: Store, shard: Shard, part: int, target: Store, name: str) -> int:
    """Copy a shard or its index to `name` in `target`, check it on the way, and return its size."""
    if part == SHARD:
        size, digest = shard.size, shard.digest
    else:
        size, digest = shard.index_size, shard.index_digest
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
def on_local_disk(store: Store, shard: Shard) -> Iterator[tuple[Store, Shard]]:
    """Give a local store that holds a shard, and the shard's record for that store.

    This is for work that reads all of a shard once. A remote one is downloaded for the time of the
    block. It is not checked, so the copy has any damage that the original has.
    """
    if isinstance(store, LocalStore):
        yield store, shard
        return
    with temporary_folder() as folder:
        local = LocalStore(folder)
        copy = shard.moved(shard.file, shard.index)
        for name, local_name, size in zip(shard.names, copy.names, (shard.size, shard.index_size)):
            os.makedirs(os.path.dirname(local.path(local_name)), exist_ok=True)
            with suppress(FileNotFoundError):  # the reader will name it
                store.download(name, local.path(local_name), size)
        try:
            yield local, copy
        except DamagedPack as error:  # the user needs to hear of the original
            raise DamagedPack(str(error).replace(local.name, store.name)) from None
