"""The `ShardFiles` of a pack that is read through the cache, as from a URL or a slow mount.

`packer.storage.cache` defines *address*. Its files are numbered shard 0, index 0, shard 1, ...
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from packer.base.errors import DamagedPack
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading import adopted
from packer.pack.reading.damage import INDEX, MISSING, SHARD, damaged
from packer.pack.reading.files import MAX_PREFETCH_SAMPLES, ShardFiles
from packer.pack.snapshot import Shard
from packer.storage import CacheSettings, LocalStore, Store
from packer.storage.cache.extents import file_address
from packer.storage.cache.reader import RangeCache
from packer.storage.cache.requests import StoredFile
from packer.storage.ranges import ByteRanges

_PREFETCH_BYTES = 512 << 20  # the most that `prefetch_samples` come to
_QUICK_DOWNLOAD_SECONDS = 60
_MAX_OVERFETCH = 1.03  # the bytes that may be downloaded, against the samples' part of their shards
_DESCRIPTION_GAP_ALLOWANCE = 64

# A whole section of an index is downloaded, in place of single rows, if it is small. It is small if
# it is within this share of the requested samples' bytes, or within both 8 MB and 10% of the pack.
_WHOLE_SECTION_SHARE, _WHOLE_SECTION_BYTES = 0.3, 8 << 20


class CachedFiles(ShardFiles):
    """Turns samples into ranges of addresses, and reads those through a `RangeCache`.

    It decides how many bytes beyond the needed ones are worth downloading to save requests.
    """

    def __init__(
        self, store: Store, settings: CacheSettings, shards: Sequence[Shard], fields: int
    ) -> None:
        if isinstance(store, LocalStore):
            _require_unchanged_tars(store, shards)
        damage_error = partial(_damage_error, store, shards)
        self._cache = RangeCache(store, settings, _stored_files(shards), damage_error)

        # These arrays have one value for each shard.
        positions = np.arange(len(shards))
        self._shard_addresses = file_address(2 * positions + SHARD)
        self._index_addresses = file_address(2 * positions + INDEX)
        self._shard_sizes = np.array([shard.size for shard in shards], np.int64)
        self._index_sizes = np.array([shard.index_size for shard in shards], np.int64)
        self._samples = np.array([shard.samples for shard in shards], np.int64)
        self._sections = index.sections(self._samples, fields)

        self._row_size = index.row_size(fields)
        self._total_bytes = sum(shard.live_size for shard in shards)
        self._bytes_per_sample = self._total_bytes / max(1, self._samples.sum())
        self._set_limits()

    def _set_limits(self) -> None:
        """Set the attributes of `ShardFiles`, which depend on whether the pack fits the cache."""
        if self._cache.all_files_fit:
            prefetch_bytes = _PREFETCH_BYTES
            self.capacity = math.inf
            self.max_mapped_bytes = None
        else:
            # The prefetch that is being read and the two after it must fit together.
            prefetch_bytes = min(_PREFETCH_BYTES, self._cache.size // 4)
            self.capacity = self._cache.size / self._bytes_per_sample
            # An evicted segment takes room on the disk for as long as it is mapped.
            self.max_mapped_bytes = self._cache.size // 8
        samples = int(prefetch_bytes / max(1, self._bytes_per_sample))
        self.prefetch_samples = max(1, min(MAX_PREFETCH_SAMPLES, samples))

    def stored_rows(
        self, shard: np.ndarray, number: np.ndarray, bypass_cache: bool = False
    ) -> np.ndarray:
        starts = self._index_addresses[shard] + self._sections.rows + number * self._row_size
        ranges = ByteRanges(starts, starts + self._row_size)
        if not bypass_cache:
            if (stored := self._cache.gather_known(ranges, self._row_size)) is not None:
                return stored
            if ranges and self._cache.missing(ranges):
                rows_end = self._sections.bounds
                self._fill_section_if_cheap(shard, np.zeros_like(rows_end), rows_end)
        return self._cache.gather(ranges, self._row_size, bypass_cache)

    def all_stored_rows(self, shard: int) -> np.ndarray:
        numbers = np.arange(self._samples[shard])
        return self.stored_rows(np.full(len(numbers), shard), numbers)

    def whole_index(self, shard: int) -> bytes:
        start = self._index_addresses[[shard]]
        (data,) = self._read_ranges(ByteRanges(start, start + self._index_sizes[shard]), False)
        return bytes(data)

    def read(
        self, shard: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, bypass_cache: bool = False
    ) -> list[Any]:
        starts = self._shard_addresses[shard] + offsets.view(np.int64)
        ranges = ByteRanges(starts, starts + sizes.view(np.int64))
        if not bypass_cache and (values := self._cache.read_known(ranges)) is not None:
            return values
        ends = np.minimum(ranges.ends, self._shard_addresses[shard] + self._shard_sizes[shard])
        ranges = self._sample_ranges(starts, ends, samples=len(starts))
        return self._read_ranges(ranges, bypass_cache, wait_for_prefetch=True)

    def read_matrix(self, shard: np.ndarray, offsets: np.ndarray, size: int) -> None:
        """Return None: what the cache holds can change, so every read must be checked."""

    def run_kernel(
        self,
        kernel: Callable[..., bool],
        part: int,
        shard: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        *arguments: Any,
    ) -> bool:
        starts = file_address(2 * shard + part) + offsets.view(np.int64)
        ranges = ByteRanges(starts, starts + sizes.view(np.int64))
        return self._cache.run_kernel(kernel, ranges, *arguments)

    def descriptions(self, rows: Rows, bypass_cache: bool = False) -> list[bytes]:
        bounds = self._description_bounds(rows, bypass_cache)
        section_starts = self._sections.descriptions[rows.shard]
        section_sizes = (self._index_sizes[rows.shard] - section_starts).clip(0)
        # The bounds have no check of their own, so damaged ones must be kept inside the section.
        bounds = bounds.clip(0, section_sizes[:, None])
        base = self._index_addresses[rows.shard] + section_starts
        ranges = ByteRanges(base + bounds[:, 0], base + bounds[:, 1], _DESCRIPTION_GAP_ALLOWANCE)
        return self._read_ranges(ranges, bypass_cache)

    def cached(self, rows: Rows, fields: Sequence[int], if_unknown: bool) -> bool:
        """Guess from up to 256 of these samples whether all are in the cache."""
        ranges = self._field_ranges(rows[:: len(rows) // 256 + 1], fields)
        return not ranges or not self._cache.missing(ranges)

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        self.prefetch(lambda: rows, fields, owner=self)

    def prefetch(self, locate: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
        self._cache.prefetch(lambda: self._field_ranges(locate(), fields), owner)

    def is_quick_to_download(self) -> bool:
        """Return whether the shards download within a minute and fill at most half the cache.

        The other half is left to other jobs, so that those evict nothing that is still unread.
        """
        quick_bytes = _QUICK_DOWNLOAD_SECONDS * self._cache.bytes_per_second
        return self._total_bytes <= min(quick_bytes, self._cache.size / 2)

    def drop_pages(self) -> None:
        self._cache.drop_pages()

    def close(self) -> None:
        self._cache.close()

    def _description_bounds(self, rows: Rows, bypass_cache: bool) -> np.ndarray:
        """Return samples x 2: the start and the end of each description within its section."""
        offsets = self._sections.bounds[rows.shard] + index.BOUND_SIZE * rows.number
        starts = self._index_addresses[rows.shard] + offsets
        ranges = ByteRanges(starts, starts + 2 * index.BOUND_SIZE, _DESCRIPTION_GAP_ALLOWANCE)
        if ranges and not bypass_cache and self._cache.missing(ranges):
            self._fill_section_if_cheap(rows.shard, self._sections.bounds, self._index_sizes)
        pairs = self._cache.gather(ranges, 2 * index.BOUND_SIZE, bypass_cache)
        return pairs.view("<i8").reshape(-1, 2)

    def _read_ranges(
        self, ranges: ByteRanges, bypass_cache: bool, wait_for_prefetch: bool = False
    ) -> list[Any]:
        """Read ranges of which some may be empty, which the cache does not take."""
        values = [b""] * len(ranges)
        filled = np.flatnonzero(ranges.ends > ranges.starts)
        if not len(filled):
            return values
        if bypass_cache:
            filled_values = self._cache.reread(ranges[filled])
        else:
            filled_values = self._cache.read(ranges[filled], wait_for_prefetch)
        for i, value in zip(filled.tolist(), filled_values):
            values[i] = value
        return values

    def _field_ranges(self, rows: Rows, fields: Sequence[int]) -> ByteRanges:
        """Return the ranges of these samples' files of these fields."""
        shard, starts, ends = rows.byte_ranges(fields)
        base = self._shard_addresses[shard]
        return self._sample_ranges(base + starts, base + ends, samples=len(rows))

    def _sample_ranges(self, starts: np.ndarray, ends: np.ndarray, samples: int) -> ByteRanges:
        """Return the ranges of some samples' files, with the gap that a request may span.

        The gap allows for a sample's headers and padding, so neighbours can always share a request.
        """
        needed = int((ends - starts).sum())
        allowed = _MAX_OVERFETCH * max(needed, samples * self._bytes_per_sample)
        return ByteRanges(starts, ends, (allowed - needed) / max(1, len(starts)))

    def _fill_section_if_cheap(
        self, shard: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> None:
        """Download one whole section of some samples' indexes, if it is small beside the samples.

        `shard` has each sample's shard. `starts` and `ends` bound the section in every index.
        """
        distinct = np.unique(shard)
        base = self._index_addresses[distinct]
        ends = np.minimum(ends, self._index_sizes)
        missing = self._cache.missing(ByteRanges(base + starts[distinct], base + ends[distinct]))
        cheap_bytes = max(
            _WHOLE_SECTION_SHARE * len(shard) * self._bytes_per_sample,
            min(_WHOLE_SECTION_BYTES, self._total_bytes / 10),
        )
        if missing and missing.total_bytes <= cheap_bytes:
            self._cache.fill(missing)


def _stored_files(shards: Sequence[Shard]) -> list[StoredFile]:
    files = []
    for shard in shards:
        shard_name, index_name = shard.names
        files.append(StoredFile(shard_name, bytes.fromhex(shard.digest), shard.size))
        files.append(StoredFile(index_name, bytes.fromhex(shard.index_digest), shard.index_size))
    return files


def _require_unchanged_tars(store: LocalStore, shards: Sequence[Shard]) -> None:
    """Refuse an adopted tar that has changed, since a changed label would fail no checksum."""
    for shard in shards:
        is_present_tar = bool(shard.outside) and store.size(shard.outside) is not None
        if is_present_tar and not adopted.is_unchanged(store, shard):
            raise damaged(store, shard, SHARD, adopted.CHANGED)


def _damage_error(
    store: Store, shards: Sequence[Shard], file: int, error: Exception
) -> DamagedPack:
    """Return the error for the cache's file with this number, which is missing or cut short."""
    position, part = divmod(file, 2)
    problem = "is cut short" if isinstance(error, EOFError) else MISSING
    return damaged(store, shards[position], part, problem)
