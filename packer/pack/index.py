"""The index beside each shard, which says where each sample's files lie and how to check them.

An index file has a header, one fixed-size *row* for each sample, and then each sample's
*description*: its source paths and its metadata. A row carries its own check value, so any rows
can be read and trusted without the others. docs/internals/format.md specifies the bytes.

This is the only module that knows the columns of a row. All other code goes through `Rows`.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from packer.base.arrays import slices
from packer.pack.reading.texts import Texts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from packer.media import Measurement

_MAGIC = b"PACKIDX1"
_HEADER = struct.Struct("<8sQQQ")  # magic, samples, fields, bytes of descriptions
BOUND_SIZE = 8  # the bytes of an offset at which a description starts or ends

# A row is little-endian uint64 columns: these four, then five for each field, then the check.
_KEY_HIGH, _KEY_LOW, _CLASS_ID, _DESCRIPTION = range(4)
_OFFSET, _LENGTH, _CHECKSUM, _ORIGIN, _EXTENT = range(5)
_SAMPLE_COLUMNS, _FIELD_COLUMNS = 4, 5

CHECK_SHIFT = np.uint64(29)  # how far a row's check value folds each column onto itself
_LENGTH_BITS = 40  # an extent has the decoded length in these low bits, and a sample rate above
# An extent with one of these values in its top byte is laid out otherwise. Both came with format 2.
_TAG_SHIFT = np.uint64(56)
_IMAGE_TAG = 0xFF  # then, from the lowest bit: the width, the height, and whether it is on its side
_SIDE_BITS = 27
_SHAPE_TAG = 0xFE  # an array's first axis in the low 32 bits, and a hash of its shape above
# A video's extent has a mark in a bit that no length reaches, and a clear top bit. Each of its
# numbers has a first bit and a count of bits. The rate is in hundredths, and each side is less one.
_VIDEO_MARK = 1 << 36
_FRAMES, _FRAME_RATE, _FRAME_WIDTH, _FRAME_HEIGHT = (0, 19), (19, 17), (37, 13), (50, 13)
_KEY_DIGITS = 20  # the hex digits of a key that shards use in their members' names

# One field's position among the pack's fields, several positions, or all of them.
Fields = int | Sequence[int] | slice
_ALL = slice(None)

to_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode  # as metadata is stored


@dataclass(slots=True)
class Rows:
    """The index rows of some samples, with accessors that work on all of them at once.

    The accessors that take `fields` return one value for each sample if that is a single
    position, and otherwise a matrix of samples x fields. They give 0 for a file that is absent.
    """

    shard: np.ndarray  # each sample's shard, as a position in its reader's list of shards
    number: np.ndarray  # each sample's position within that shard
    _words: np.ndarray  # samples x the uint64 columns of a row

    @classmethod
    def from_stored(cls, shard: np.ndarray, number: np.ndarray, stored: np.ndarray) -> Rows:
        """Wrap rows as they were read: an array of opaque values of `row_size` bytes each."""
        return cls(shard, number, stored.view("<u8").reshape(len(stored), stored.itemsize // 8))

    @classmethod
    def blank(cls, keys: np.ndarray, class_ids: np.ndarray, fields: int) -> Rows:
        """Start the rows of a new shard. `set_files` and `set_offsets` complete them."""
        table = np.zeros((len(keys), row_size(fields) // 8), np.uint64)
        table[:, [_KEY_HIGH, _KEY_LOW]] = keys
        table[:, _CLASS_ID] = class_ids
        return cls(np.zeros(len(keys), np.int64), np.arange(len(keys)), table)

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        columns = zip(*((rows.shard, rows.number, rows._words) for rows in parts))
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.shard)

    def __getitem__(self, which: Any) -> Rows:
        """Select samples by a slice, a mask or an array of positions."""
        return Rows(self.shard[which], self.number[which], self._words[which])

    @property
    def keys(self) -> np.ndarray:
        """Samples x 2: the high and the low word of the hash of each sample's first path."""
        return self._words[:, _KEY_HIGH : _KEY_LOW + 1]

    @property
    def class_ids(self) -> np.ndarray:
        """Each sample's class id or `labels.NO_LABEL`. `labels.read_labels` reads any label."""
        return self._words[:, _CLASS_ID]

    @property
    def description_hashes(self) -> np.ndarray:
        return self._words[:, _DESCRIPTION]

    def offsets(self, fields: Fields = _ALL) -> np.ndarray:
        """Where each file starts in its shard."""
        return self._columns(_OFFSET, fields)

    def sizes(self, fields: Fields = _ALL) -> np.ndarray:
        """The number of bytes that each file has in its shard."""
        return self._columns(_LENGTH, fields)

    def checksums(self, fields: Fields = _ALL) -> np.ndarray:
        """The hash of each file's stored bytes."""
        return self._columns(_CHECKSUM, fields)

    def source_hashes(self, fields: Fields = _ALL) -> np.ndarray:
        """The hash of each source file. It differs from the checksum if the build re-encoded it."""
        return self._columns(_ORIGIN, fields)

    def present(self, fields: Fields = _ALL) -> np.ndarray:
        """Whether each sample has a file for the field."""
        found: np.ndarray = self.source_hashes(fields) != 0
        return found

    def decoded_lengths(self, fields: Fields = _ALL) -> np.ndarray:
        """Each file's frames, array rows or characters, as int64; 0 if not measured."""
        extents = self._columns(_EXTENT, fields)
        lengths = (extents & np.uint64(2**_LENGTH_BITS - 1)).astype(np.int64)
        tags = extents >> _TAG_SHIFT
        lengths[tags == _SHAPE_TAG] &= 2**32 - 1
        lengths[tags == _IMAGE_TAG] = 0
        return np.where(_are_videos(extents), _video_numbers(extents, _FRAMES), lengths)

    def sample_rates(self, fields: Fields = _ALL) -> np.ndarray:
        """Each audio file's rate in Hz, as int64; 0 for other files."""
        extents = self._columns(_EXTENT, fields)
        rates = (extents >> np.uint64(_LENGTH_BITS)).astype(np.int64)
        rates[extents >> _TAG_SHIFT >= _SHAPE_TAG] = 0
        rates[_are_videos(extents)] = 0
        return rates

    def frame_rates(self, field: int) -> np.ndarray:
        """Each video's mean frames a second, to a hundredth; 0 if not known."""
        extents = self._columns(_EXTENT, field)
        return np.where(_are_videos(extents), _video_numbers(extents, _FRAME_RATE) / 100, 0)

    def frame_sizes(self, field: int) -> np.ndarray:
        """Samples x 2: each video's upright width and height; 0 if not known."""
        extents = self._columns(_EXTENT, field)
        sides = [_video_numbers(extents, place) + 1 for place in (_FRAME_WIDTH, _FRAME_HEIGHT)]
        return np.where(_are_videos(extents)[:, None], np.column_stack(sides), 0)

    def shape_hashes(self, field: int) -> np.ndarray:
        """The `shape_extent` of each derived array, as int64; 0 for other files."""
        extents = self._columns(_EXTENT, field)
        return np.where(extents >> _TAG_SHIFT == _SHAPE_TAG, extents, 0).astype(np.int64)

    def has_image_size(self, fields: Fields = _ALL) -> np.ndarray:
        """Whether each file is an image whose size is noted. See `ShardReader.with_image_sizes`."""
        found: np.ndarray = self._columns(_EXTENT, fields) >> _TAG_SHIFT == _IMAGE_TAG
        return found

    def image_sizes(self, field: int) -> np.ndarray:
        """Samples x 3: each source image's upright width and height, and 1 if it lies on its side.

        That is the size before `--max-side`. All three are 0 if the size is not known.
        """
        extents = np.where(self.has_image_size(field), self._columns(_EXTENT, field), 0)
        bits, side = extents.astype(np.int64), 2**_SIDE_BITS - 1
        return np.column_stack([bits & side, bits >> _SIDE_BITS & side, bits >> 2 * _SIDE_BITS & 1])

    def byte_ranges(self, fields: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the shard, the start and the end of every file of these fields that has bytes."""
        sizes = self.sizes(fields).astype(np.int64)
        filled = sizes > 0
        starts = self.offsets(fields).astype(np.int64)[filled]
        return self.shard.repeat(filled.sum(axis=1)), starts, starts + sizes[filled]

    def fail_check(self, salts: np.ndarray) -> np.ndarray:
        """Return which rows are damaged. `salts` has the `salt` of each shard of their reader."""
        failed: np.ndarray = (
            _checks(self._words, self.number, salts[self.shard]) != self._words[:, -1]
        )
        return failed

    def set_files(self, samples: Any, field: int, files: ArrayLike) -> None:
        """Record, for each of these samples, a file's size, checksum, source hash and `extent`."""
        self._words[samples, _file_columns(field)] = np.array(files, np.uint64).reshape(-1, 4)

    def copy_files(self, samples: np.ndarray, field: int, old: Rows) -> None:
        """Record, for each of these samples, a file that is copied from an older shard."""
        self._words[samples, _file_columns(field)] = old._words[:, _file_columns(field)]

    def set_image_sizes(self, samples: np.ndarray, field: int, sizes: ArrayLike) -> None:
        """Record the `image_sizes` of these samples, or one size for them all."""
        table = np.array(sizes, np.int64).reshape(-1, 3)
        table[(table >= 2**_SIDE_BITS).any(axis=1)] = 0
        bits = table[:, 0] | table[:, 1] << _SIDE_BITS | table[:, 2] << 2 * _SIDE_BITS
        extents = bits.astype(np.uint64) | np.uint64(_IMAGE_TAG) << _TAG_SHIFT
        self._columns(_EXTENT, int(field))[samples] = extents

    def clear_image_sizes(self) -> None:
        self._columns(_EXTENT, _ALL)[self.has_image_size()] = 0

    def set_offsets(self, offsets: ArrayLike) -> None:
        """Record where the files that are present start, sample by sample."""
        self.offsets()[self.present()] = offsets

    def _columns(self, part: int, fields: Fields) -> np.ndarray:
        if type(fields) is int:  # readers do this for every batch
            return self._words[:, _SAMPLE_COLUMNS + _FIELD_COLUMNS * fields + part]
        return self._words[:, _SAMPLE_COLUMNS + part : -1 : _FIELD_COLUMNS][:, fields]


def _file_columns(field: int) -> slice:
    """The columns about a file that do not depend on the shard that holds it."""
    first = _SAMPLE_COLUMNS + _FIELD_COLUMNS * field
    return slice(first + _LENGTH, first + _EXTENT + 1)


def extent(decoded_length: int, sample_rate: int) -> int:
    """Combine a file's decoded length and its sample rate into the one number that a row holds."""
    return decoded_length | sample_rate << _LENGTH_BITS


def shape_extent(shape: Sequence[int]) -> int:
    """Return the extent of a derived array: its length, and a hash that tells shapes apart."""
    length = shape[0] if shape else 0
    if length >= 2**32:
        return length
    shape_hash = xxh3_64_intdigest(np.array(shape, "<u8").tobytes()) % 2**24
    return length | shape_hash << 32 | _SHAPE_TAG << int(_TAG_SHIFT)


def measured_extent(found: Measurement) -> int:
    """Return the extent of a file of any kind, from what the build measured."""
    if not found.width:
        return extent(found.length, found.sample_rate)
    hundredths = round(100 * found.frame_rate)
    numbers = {
        _FRAMES: found.length,
        _FRAME_RATE: hundredths if 0 < hundredths < 2 ** _FRAME_RATE[1] else 0,
        _FRAME_WIDTH: found.width - 1,
        _FRAME_HEIGHT: found.height - 1,
    }
    return _VIDEO_MARK | sum(number << first for (first, _), number in numbers.items())


def _are_videos(extents: np.ndarray) -> np.ndarray:
    found: np.ndarray = extents & np.uint64(_VIDEO_MARK | 1 << 63) == _VIDEO_MARK
    return found


def _video_numbers(extents: np.ndarray, place: tuple[int, int]) -> np.ndarray:
    first, bits = place
    return (extents >> np.uint64(first) & np.uint64(2**bits - 1)).astype(np.int64)


def hash_pairs(items: Sequence[bytes]) -> np.ndarray:
    """Return each item's 128-bit hash as a high and a low word. For a path, that is its key."""
    result = np.empty((len(items), 2), np.uint64)
    for part in slices(len(items)):
        joined = b"".join(map(xxh3_128_digest, items[part]))
        result[part] = np.frombuffer(joined, ">u8").reshape(-1, 2)
    return result


def key_names(keys: np.ndarray) -> list[str]:
    """Return keys as the hex digits with which shards name their members."""
    digits = keys.astype(">u8").tobytes().hex()
    return [digits[start : start + _KEY_DIGITS] for start in range(0, len(digits), 32)]


def describe(paths: Sequence[bytes], metadata: bytes = b"") -> bytes:
    """Make a sample's description from its paths, empty for an absent file, and its JSON."""
    return b"\0".join([*paths, metadata] if metadata else paths)


def describe_all(paths: Sequence[Texts], metadata: Texts | None) -> Texts:
    """Like `describe`, for many samples. `paths` has one entry for each field."""
    if len(paths) == 1 and not metadata:
        return paths[0]
    return Texts.of(map(describe, zip(*paths), metadata or repeat(b"")))


def parse_description(description: bytes, fields: int) -> tuple[list[bytes], bytes]:
    """The inverse of `describe`."""
    parts = description.split(b"\0", fields)
    return parts[:fields], b"".join(parts[fields:])


def parse_metadata(stored: Iterable[bytes]) -> list[dict[str, Any]]:
    """Return the metadata of several samples, given as their descriptions hold it."""
    entries: list[dict[str, Any]] = json.loads(b"[%s]" % b",".join([s or b"{}" for s in stored]))
    return entries


def hash_descriptions(descriptions: Sequence[bytes]) -> np.ndarray:
    """Return the values that `Rows.description_hashes` has for these descriptions."""
    return hash_pairs(descriptions)[:, 1]


def hash_of_lone_path(keys: np.ndarray) -> np.ndarray:
    """A short cut for `hash_descriptions`, if each description is only the path of its key."""
    return keys[:, 1]


def salt(shard_digest: str) -> int:
    """Return the number that ties rows to their shard, so that another's index fails the check."""
    return int(shard_digest[:16], 16)


def check_factors(columns: int) -> np.ndarray:
    """Return what each column is multiplied by in a row's check value."""
    return np.arange(1, 2 * columns, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def _checks(table: np.ndarray, numbers: np.ndarray, salts: np.ndarray | np.uint64) -> np.ndarray:
    """Compute the check values of rows that have these numbers in their shards."""
    mixed = table >> CHECK_SHIFT  # whole rows are contiguous, which makes this twice as fast
    mixed ^= table
    mixed[:, -1] = numbers
    total: np.ndarray = mixed @ check_factors(table.shape[1]) + salts
    return total


def row_size(fields: int) -> int:
    """Return the bytes of one row."""
    return 8 * (_SAMPLE_COLUMNS + _FIELD_COLUMNS * fields + 1)


class Sections(NamedTuple):
    """Where the parts of an index file start. Each is a number, or an array for several files."""

    rows: int
    bounds: Any  # samples + 1 offsets, between which the descriptions lie
    descriptions: Any


def sections(samples: int | np.ndarray, fields: int) -> Sections:
    bounds = _HEADER.size + samples * row_size(fields)
    return Sections(_HEADER.size, bounds, bounds + BOUND_SIZE * (samples + 1))


def encode(rows: Rows, descriptions: Texts, shard_digest: str) -> Iterator[bytes]:
    """Yield, piece by piece, the index file of a shard that holds these samples in this order."""
    bounds = np.append(0, descriptions.lengths().cumsum()).astype("<u8")
    yield _HEADER.pack(_MAGIC, len(rows), rows.offsets().shape[1], int(bounds[-1]))
    for part in slices(len(rows)):
        table = rows._words[part].astype("<u8")
        table[:, _DESCRIPTION] = hash_descriptions(descriptions[part])
        numbers = part.start + np.arange(len(table))
        table[:, -1] = _checks(table, numbers, np.uint64(salt(shard_digest)))
        yield table.tobytes()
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


def description_parts(
    text: bytes, bounds: np.ndarray, fields: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Like `parse_description`, for all that lie end to end in `text`, between these bounds.

    It returns the starts and the ends of the paths of each field, and then those of the metadata.
    """
    starts, ends = bounds[:-1], bounds[1:]
    separators = np.append(np.flatnonzero(np.frombuffer(text, np.uint8) == 0), len(text))
    first = separators.searchsorted(starts)
    parts = []
    for field in range(fields):
        path_ends = np.minimum(separators.take(first + field, mode="clip"), ends)
        parts.append((starts, path_ends))
        starts = np.minimum(path_ends + 1, ends)
    return [*parts, (starts, ends)]
