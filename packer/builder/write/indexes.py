"""Checks a finished shard, and stores the index of a shard or of an adopted tar."""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from enum import Enum, auto

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128

from packer.base.errors import DamagedPack
from packer.base.text.texts import Texts
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.snapshot import FileNames, Shard, digest_in_name
from packer.storage import Store, map_file
from packer.storage.local.files import start_writing_back

_CHECK_BYTES = 2 << 20


class SizePolicy(Enum):
    """Which sizes of images a pack can keep."""

    NONE = auto()  # so the pack is exactly as the first release would write it
    COMMON = auto()  # only a size that all images of a shard share; the first release ignores it
    ALL = auto()  # the size of each image too, which takes format version 2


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
    sizes: SizePolicy = SizePolicy.ALL,
) -> Shard:
    """Store the index of the shard with this file name and size, and return the shard's record.

    Image sizes that the index is not to have are taken out of `rows`.
    """
    common_sizes, sizes_in_index = _place_sizes(rows, sizes)
    if not sizes_in_index:
        rows.clear_image_sizes()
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
            common_sizes=common_sizes,
            sizes_in_index=sizes_in_index,
        )
        store.put(path, shard.index_path)
    return shard


def check_and_hash(path: str, rows: Rows) -> tuple[str, int]:
    """Check that each file is where the format said, and return the shard's digest and size."""
    present = rows.present()
    starts, checksums = rows.offsets()[present], rows.checksums()[present]
    ends = starts + rows.sizes()[present]
    digest = xxh3_128()
    start_writing_back(path)  # so that the disk works during the check
    with map_file(path) as data:
        # In pieces, because mapped pages count as this process's memory.
        for piece in range(0, len(data), _CHECK_BYTES):
            with memoryview(data) as view:
                digest.update(view[piece : piece + _CHECK_BYTES])
            here = (starts >= piece) & (starts < piece + _CHECK_BYTES)
            spans = zip(starts[here].tolist(), ends[here].tolist())
            if [xxh3_64_intdigest(data[a:b]) for a, b in spans] != checksums[here].tolist():
                raise DamagedPack(f"{path} does not hold what was written to it. Check the disk.")
            data.madvise(mmap.MADV_DONTNEED)
        return digest.hexdigest(), len(data)


def _place_sizes(
    rows: Rows, policy: SizePolicy
) -> tuple[tuple[tuple[int, int, int, bool], ...], bool]:
    """Return a shard's `common_sizes` and `sizes_in_index`. It has all its sizes, or none."""
    has_size = rows.has_image_size()
    fields = np.flatnonzero(has_size.any(axis=0)).tolist()
    if policy is SizePolicy.NONE or (has_size != rows.present())[:, fields].any():
        return (), False
    common = []
    for field in fields:
        sizes = rows.image_sizes(field)[has_size[:, field]]
        if (sizes != sizes[0]).any():
            return (), policy is SizePolicy.ALL
        width, height, on_its_side = sizes[0].tolist()
        common.append((field, width, height, bool(on_its_side)))
    return tuple(common), False


def _sample_rates(rows: Rows) -> tuple[tuple[int, int], ...]:
    """Return each audio field's position, paired with each rate that it has."""
    return tuple(
        (field, rate)
        for field, rates in enumerate(rows.sample_rates().T)
        for rate in sorted(set(rates[np.nonzero(rates)].tolist()))
    )
