"""The layout of an index file: a header, the rows, the descriptions' bounds, and their text."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from packer.base.arrays import slices
from packer.base.text.texts import Texts
from packer.pack.index.descriptions import hash_descriptions
from packer.pack.index.rows import Rows, row_size

_MAGIC = b"PACKIDX1"
_HEADER = struct.Struct("<8sQQQ")  # magic, samples, fields, bytes of descriptions
BOUND_SIZE = 8  # the bytes of an offset at which a description starts or ends


class Sections(NamedTuple):
    """Where the parts of an index file start. Each is a number, or an array for several files."""

    rows: int
    bounds: Any  # samples + 1 offsets, between which the descriptions lie
    descriptions: Any


def sections(samples: int | np.ndarray, fields: int) -> Sections:
    """Return where the parts start in the index of a shard with so many samples and fields."""
    bounds = _HEADER.size + samples * row_size(fields)
    return Sections(_HEADER.size, bounds, bounds + BOUND_SIZE * (samples + 1))


def encode(rows: Rows, descriptions: Texts, shard_digest: str) -> Iterator[bytes]:
    """Yield, piece by piece, the index file of a shard that holds these samples in this order."""
    bounds = np.append(0, descriptions.lengths().cumsum()).astype("<u8")
    yield _HEADER.pack(_MAGIC, len(rows), rows.offsets().shape[1], int(bounds[-1]))
    for part in slices(len(rows)):
        hashes = hash_descriptions(descriptions[part])
        yield rows[part].to_stored(hashes, part.start, shard_digest)
    yield bounds.tobytes()
    yield from map(Texts.tobytes, descriptions.batches())


def is_header(header: bytes, samples: int, fields: int, file_size: int) -> bool:
    """Return whether these are the first bytes of an index file of this shape."""
    text_size = file_size - sections(samples, fields).descriptions
    return text_size >= 0 and header == _HEADER.pack(_MAGIC, samples, fields, text_size)


def description_section(data: bytes, samples: int, fields: int) -> tuple[bytes, np.ndarray]:
    """Return a whole index file's descriptions, end to end, and the bounds between them."""
    starts = sections(samples, fields)
    return data[starts.descriptions :], np.frombuffer(data, "<i8", samples + 1, starts.bounds)
