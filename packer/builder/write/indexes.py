"""Stores the index of a finished shard, be that one that a build wrote or an adopted tar."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_128

from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading.texts import Texts
from packer.pack.snapshot import FileNames, Shard, digest_in_name
from packer.storage import Store


def write_index(
    store: Store,
    names: FileNames,
    rows: Rows,
    descriptions: Texts,
    *,
    file: str,
    size: int,
    extensions: Iterable[str],
    adopted: str = "",
) -> Shard:
    """Store the index of the shard with this file name and size, and return the shard's record."""
    digest, index_size = xxh3_128(), 0
    with store.temporary() as path:
        with open(path, "wb") as output:
            for piece in index.encode(rows, descriptions, digest_in_name(file)):
                digest.update(piece)
                index_size += output.write(piece)
        shard = Shard(
            file=file,
            index=names.name(digest.hexdigest()),
            samples=len(rows),
            size=size,
            index_size=index_size,
            extensions=tuple(sorted(extensions)),
            rates=_sample_rates(rows),
            adopted=adopted,
        )
        store.put(path, shard.index_path)
    return shard


def _sample_rates(rows: Rows) -> tuple[tuple[int, int], ...]:
    """Return each audio field's position, paired with each rate that it has."""
    return tuple(
        (field, rate)
        for field, rates in enumerate(rows.sample_rates().T)
        for rate in sorted(set(rates[np.nonzero(rates)].tolist()))
    )
