"""`Rows`, which holds the index rows of some samples, and the check value of a row.

This is the only module that knows the columns of a row. All other code uses the accessors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from packer.pack.index import extents

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# A row is little-endian uint64 columns: these four, then five for each field, then the check.
_KEY_HIGH, _KEY_LOW, _CLASS_ID, _DESCRIPTION = range(4)
_OFFSET, _LENGTH, _CHECKSUM, _ORIGIN, _EXTENT = range(5)
_SAMPLE_COLUMNS, _FIELD_COLUMNS = 4, 5

CHECK_SHIFT = np.uint64(29)  # the check value mixes each column `x` as `x ^ (x >> CHECK_SHIFT)`

# One field's position among the pack's fields, several positions, or all of them.
Fields = int | Sequence[int] | slice
_ALL = slice(None)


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

    def copy(self) -> Rows:
        """Return rows that can be changed. Those that were read may be views of a file."""
        return Rows(self.shard.copy(), self.number.copy(), self._words.copy())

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
        return extents.decoded_lengths(self._columns(_EXTENT, fields))

    def sample_rates(self, fields: Fields = _ALL) -> np.ndarray:
        """Each audio file's rate in Hz, as int64; 0 for other files."""
        return extents.sample_rates(self._columns(_EXTENT, fields))

    def frame_rates(self, field: int) -> np.ndarray:
        """Each video's mean frames a second, to a hundredth; 0 if not known."""
        return extents.frame_rates(self._columns(_EXTENT, field))

    def frame_sizes(self, field: int) -> np.ndarray:
        """Samples x 2: each video's upright width and height; 0 if not known."""
        return extents.frame_sizes(self._columns(_EXTENT, field))

    def shape_hashes(self, field: int) -> np.ndarray:
        """The `shape_extent` of each derived array, as int64; 0 for other files."""
        return extents.shape_hashes(self._columns(_EXTENT, field))

    def has_image_size(self, fields: Fields = _ALL) -> np.ndarray:
        """Whether each file is an image whose size is noted. See `ShardReader.with_image_sizes`."""
        return extents.has_image_size(self._columns(_EXTENT, fields))

    def image_sizes(self, field: int) -> np.ndarray:
        """Samples x 3: each source image's upright width and height, and 1 if it lies on its side.

        That is the size before `--max-side`. All three are 0 if the size is not known.
        """
        return extents.image_sizes(self._columns(_EXTENT, field))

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
        """Record, for each of these samples, a file's size, checksum, source hash and extent."""
        self._words[samples, _file_columns(field)] = np.array(files, np.uint64).reshape(-1, 4)

    def copy_files(self, samples: np.ndarray, field: int, old: Rows) -> None:
        """Record, for each of these samples, a file that is copied from an older shard."""
        self._words[samples, _file_columns(field)] = old._words[:, _file_columns(field)]

    def set_image_sizes(self, samples: np.ndarray, field: int, sizes: ArrayLike) -> None:
        """Record the `image_sizes` of these samples, or one size for them all."""
        self._columns(_EXTENT, int(field))[samples] = extents.image_extents(sizes)

    def clear_image_sizes(self) -> None:
        self._columns(_EXTENT, _ALL)[self.has_image_size()] = 0

    def set_offsets(self, offsets: ArrayLike) -> None:
        """Record where the files that are present start, sample by sample."""
        self.offsets()[self.present()] = offsets

    def to_stored(self, description_hashes: np.ndarray, first: int, shard_digest: str) -> bytes:
        """Return the bytes of these rows in an index in which their numbers start at `first`."""
        table = self._words.astype("<u8")
        table[:, _DESCRIPTION] = description_hashes
        numbers = first + np.arange(len(table))
        table[:, -1] = _checks(table, numbers, np.uint64(salt(shard_digest)))
        return table.tobytes()

    def _columns(self, part: int, fields: Fields) -> np.ndarray:
        if type(fields) is int:  # readers do this for every batch
            return self._words[:, _SAMPLE_COLUMNS + _FIELD_COLUMNS * fields + part]
        return self._words[:, _SAMPLE_COLUMNS + part : -1 : _FIELD_COLUMNS][:, fields]


def _file_columns(field: int) -> slice:
    """The columns about a file that do not depend on the shard that holds it."""
    first = _SAMPLE_COLUMNS + _FIELD_COLUMNS * field
    return slice(first + _LENGTH, first + _EXTENT + 1)


def row_size(fields: int) -> int:
    """Return the bytes of one row."""
    return 8 * (_SAMPLE_COLUMNS + _FIELD_COLUMNS * fields + 1)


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
