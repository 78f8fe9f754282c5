"""The index beside each shard: a table of fixed-size rows, then each sample's description.

A row carries its own check value, so any rows can be read and trusted without the others.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_128_digest

MAGIC = b"PACKIDX1"
HEADER = struct.Struct("<8sQQQ")  # magic, samples, fields, bytes of descriptions

# A row is these little-endian uint64 columns, then FIELD_COLUMNS for each field, then the check.
KEY, KEY_LOW, LABEL, DESCRIPTION = range(4)
OFFSET, LENGTH, CHECKSUM, ORIGIN, EXTENT = range(5)
FIELD_COLUMNS = 5
KEY_DIGITS = 20
NO_LABEL = 2**64 - 1
# An extent is a field's length along its first axis, then above these bits its sample rate.
LENGTH_BITS = 40


def width(fields: int) -> int:
    return 5 + FIELD_COLUMNS * fields


def column(field: int, part: int) -> int:
    return 4 + FIELD_COLUMNS * field + part


def columns(rows: np.ndarray, part: int) -> np.ndarray:
    """One part of every field, as samples x fields."""
    return rows[:, 4 + part : -1 : FIELD_COLUMNS]


def rates(rows: np.ndarray) -> tuple[tuple[int, int], ...]:
    """Each field's place with each sample rate that it has in these rows."""
    by_field = (columns(rows, EXTENT) >> np.uint64(LENGTH_BITS)).T
    return tuple((i, r) for i, its in enumerate(by_field) for r in sorted({*its[its > 0].tolist()}))


def digests(items: Sequence[bytes]) -> np.ndarray:
    """Each item's 128-bit hash as a high and a low word. A sample's key is that of its path."""
    result = np.empty((len(items), 2), np.uint64)
    for at in range(0, len(items), 65536):
        joined = b"".join(map(xxh3_128_digest, items[at : at + 65536]))
        result[at : at + 65536] = np.frombuffer(joined, ">u8").reshape(-1, 2)
    return result


def key_names(keys: np.ndarray) -> list[str]:
    """Keys as shards spell them."""
    digits = keys[:, :2].astype(">u8").tobytes().hex()
    return [digits[at : at + KEY_DIGITS] for at in range(0, len(digits), 32)]


def describe(paths: Sequence[bytes], metadata: bytes = b"") -> bytes:
    """Join a sample's source paths, empty for a field that it lacks, and its metadata as JSON."""
    return b"\0".join([*paths, metadata] if metadata else paths)


def parse_description(description: bytes, fields: int) -> tuple[list[bytes], bytes]:
    parts = description.split(b"\0", fields)
    return parts[:fields], b"".join(parts[fields:])


def salt(shard_digest: str) -> int:
    """Ties rows to their shard, so that another shard's index fails the check."""
    return int(shard_digest[:16], 16)


def checks(rows: np.ndarray, numbers: np.ndarray, salts: np.ndarray | np.uint64) -> np.ndarray:
    """The check values of rows that have these numbers in their shards."""
    factors = np.arange(1, 2 * rows.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = rows >> np.uint64(29)  # whole rows are contiguous, which makes this twice as fast
    mixed ^= rows
    mixed[:, -1] = numbers
    total: np.ndarray = mixed @ factors + salts
    return total


def encode(rows: np.ndarray, descriptions: Sequence[bytes], shard_digest: str) -> bytes:
    """Fill in the rows' two check columns and return the file."""
    rows[:, DESCRIPTION] = digests(descriptions)[:, 1]
    rows[:, -1] = checks(rows, np.arange(len(rows)), np.uint64(salt(shard_digest)))
    bounds = np.cumsum([0, *map(len, descriptions)]).astype("<u8")
    header = HEADER.pack(MAGIC, len(rows), columns(rows, OFFSET).shape[1], int(bounds[-1]))
    return b"".join([header, rows.astype("<u8").tobytes(), bounds.tobytes(), *descriptions])


class Index:
    """A view of one index file. It raises ValueError unless the file has the expected shape."""

    def __init__(self, data: memoryview, samples: int, fields: int) -> None:
        bounds_at = HEADER.size + 8 * samples * width(fields)
        text_at = bounds_at + 8 * (samples + 1)
        if len(data) < text_at or data[: HEADER.size] != HEADER.pack(
            MAGIC, samples, fields, len(data) - text_at
        ):
            raise ValueError("its header or its size is wrong")
        self.rows = np.frombuffer(data[HEADER.size : bounds_at], "<u8").reshape(samples, -1)
        self._bounds = np.frombuffer(data[bounds_at:text_at], "<u8")
        self._text = data[text_at:]

    def descriptions(self, numbers: np.ndarray) -> list[bytes]:
        spans = zip(self._bounds[numbers].tolist(), self._bounds[numbers + 1].tolist())
        return [bytes(self._text[start:end]) for start, end in spans]
