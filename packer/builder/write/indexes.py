"""Stores the index of a finished shard, be that one that a build wrote or an adopted tar."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_128_hexdigest

from packer.pack import index
from packer.pack.index import Rows
from packer.pack.snapshot import FileNames, Shard, digest_in_name
from packer.storage import Store


def write_index(
    store: Store,
    names: FileNames,
    rows: Rows,
    descriptions: Sequence[bytes],
    *,
    file: str,
    size: int,
    extensions: Iterable[str],
    adopted: str = "",
) -> Shard:
    """Store the index of the shard with this file name and size, and return the shard's record."""
    data = index.encode(rows, descriptions, digest_in_name(file))
    shard = Shard(
        file=file,
        index=names.name(xxh3_128_hexdigest(data)),
        samples=len(rows),
        size=size,
        index_size=len(data),
        extensions=tuple(sorted(extensions)),
        rates=_sample_rates(rows),
        adopted=adopted,
    )
    store.write(shard.index_path, data)
    return shard


def _sample_rates(rows: Rows) -> tuple[tuple[int, int], ...]:
    """Return each audio field's position, paired with each rate that it has."""
    return tuple(
        (field, rate)
        for field, rates in enumerate(rows.sample_rates().T)
        for rate in sorted(set(rates[np.nonzero(rates)].tolist()))
    )
