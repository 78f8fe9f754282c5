"""Checked random access to the samples in a list of shards, whatever their format and place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from packer.base.arrays import find_runs, groups
from packer.base.errors import DamagedPack
from packer.base.system.shortages import memory_caps
from packer.base.text import printable
from packer.base.text.texts import Texts
from packer.media.image import raw
from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading.damage import INDEX, SHARD, damaged
from packer.pack.reading.files import ShardFiles
from packer.pack.reading.mapped import MappedFiles
from packer.pack.snapshot import Shard
from packer.storage import CacheSettings, LocalStore, Store

_RESIDENT = 128 << 20  # touched pages count as a process's memory until they are dropped
_MOST_REMEMBERED = 1 << 24  # samples whose check `read_pixels` remembers; each takes a byte


class ShardReader:
    """Reads index rows, files and descriptions from a list of shards, and checks each.

    A sample's *id* is its position when the samples of all the shards are counted in order.
    `locate` turns ids into `Rows`, which the other methods take. Files open on first use.

    Bytes that fail a check are read once more, bypassing any cache, before they count as damage.
    """

    def __init__(self, store: Store, shards: Sequence[Shard], fields: int) -> None:
        self.store, self.shards, self.fields = store, shards, fields
        self.starts = np.cumsum([0, *(shard.samples for shard in shards)])  # each shard's first id
        self.size = sum(shard.live_size for shard in shards)
        self._salts = np.array([index.salt(shard.digest) for shard in shards], np.uint64)
        self._files = _open_files(store, shards, fields)
        self.prefetch_samples = self._files.prefetch_samples  # how many to `prefetch` at a time
        self.capacity = self._files.capacity  # how many samples can wait in the cache to be read
        self._resident_limit = min(_RESIDENT, self._files.max_mapped_bytes or _RESIDENT)
        self._touched = 0  # about the bytes that were read since their pages were last dropped
        self._reads_descriptions = False
        self._passed_check: dict[int, np.ndarray] = {}  # by field, a flag for each sample
        self._compiled: Any = None  # the package `compiled`, after `use_kernels`

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.shards, self.fields)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def narrowed_to(self, ids: np.ndarray) -> tuple[ShardReader, np.ndarray]:
        """Return a reader of only the shards that hold these samples, and their ids there.

        An id of -1 stays. This is for tasks, which are pickled: a list of all shards can be large.
        """
        ids, is_given = ids.copy(), ids >= 0
        shard_of = find_runs(self.starts, ids[is_given])
        needed, position = np.unique(shard_of, return_inverse=True)
        reader = ShardReader(self.store, [self.shards[i] for i in needed], self.fields)
        ids[is_given] += (reader.starts[:-1] - self.starts[needed])[position]
        return reader, ids

    @property
    def uses_kernels(self) -> bool:
        return self._compiled is not None

    def use_kernels(self) -> None:
        """From now on, read in compiled code where that is possible.

        It saves about a microsecond for each sample, but loading Numba takes half a second.
        """
        if memory_caps():  # LLVM ends the process where an allocation fails
            return
        with suppress(ImportError, OSError):  # they only save time
            from packer.pack.reading import compiled

            self._compiled = compiled

    def run_kernel(
        self, kernel: Callable[..., bool], rows: Rows, field: int, *arguments: Any
    ) -> bool:
        """Run a kernel that takes `compiled.kernels.FILES` first, and return if it succeeded."""
        offsets, sizes, checksums = rows.offsets(field), rows.sizes(field), rows.checksums(field)
        succeeded = self._files.run_kernel(
            kernel, SHARD, rows.shard, offsets, sizes, checksums, *arguments
        )
        self._limit_resident(sizes)
        return succeeded

    def locate(self, ids: np.ndarray) -> Rows:
        """Return the checked index rows of these samples."""
        if self._compiled:
            rows = self._compiled.locate(self._files, self.starts, self._salts, self.fields, ids)
            if rows is not None:
                return rows
        shard = find_runs(self.starts, ids)
        number = ids - self.starts[shard]
        stored = self._files.stored_rows(shard, number)
        return self._checked(Rows.from_stored(shard, number, stored))

    def ids_of(self, rows: Rows) -> np.ndarray:
        """The inverse of `locate`."""
        ids: np.ndarray = self.starts[rows.shard] + rows.number
        return ids

    def shard_rows(self, shard: int) -> Rows:
        """Return the checked index rows of all samples in the shard at this position."""
        stored = self._files.all_stored_rows(shard)
        count = len(stored)
        return self._checked(Rows.from_stored(np.full(count, shard), np.arange(count), stored))

    def sound_shard_rows(self) -> Iterator[tuple[int, Rows]]:
        """Yield each shard's position and rows, except where its index is lost or damaged."""
        for shard in range(len(self.shards)):
            try:
                rows = self.shard_rows(shard)
            except DamagedPack:
                continue
            yield shard, rows

    def with_image_sizes(self, rows: Rows) -> Rows:
        """Return these rows with the image sizes that their shards state once for all samples."""
        rows = rows.copy()
        for shard, members in groups(rows.shard):
            for field, *size in self.shards[shard].common_sizes:
                if field < self.fields:
                    rows.set_image_sizes(members[rows.present(field)[members]], field, size)
        return rows

    def has_sound_index(self, shard: int) -> bool:
        try:
            return len(self.shard_rows(shard)) > 0
        except DamagedPack:
            return False

    def scan(self, start: int = 0, stop: int | None = None, step: int = 16384) -> Iterator[Rows]:
        """Yield the rows of a range of ids in stored order, at most `step` at a time."""
        stop = len(self) if stop is None else stop
        for first in range(start, stop, step):
            yield self.locate(np.arange(first, min(first + step, stop)))

    def scan_for_reading(self) -> Iterator[Rows]:
        """Yield all rows in stored order, so few at a time that their files fit in about 8 MB."""
        return self.scan(step=max(1, min(1024, (8 << 20) * len(self) // self.size)))

    def read(self, rows: Rows, field: int) -> list[Any]:
        """Return each sample's checked bytes of one field, or None for a sample that lacks it."""
        if self._compiled and (values := self._compiled.read(self.run_kernel, rows, field)):
            return values
        offsets, sizes, checksums = rows.offsets(field), rows.sizes(field), rows.checksums(field)
        values = self._files.read(rows.shard, offsets, sizes)
        found = list(map(xxh3_64_intdigest, values))
        if found != checksums.tolist():
            for i in np.flatnonzero((checksums == 0) & (sizes == 0)).tolist():
                values[i], found[i] = None, 0
            wrong = np.flatnonzero(np.array(found, np.uint64) != checksums)
            for i, value in zip(wrong.tolist(), self._read_again(rows[wrong], field)):
                values[i] = value
        self._limit_resident(sizes)
        return values

    def read_pixels(self, rows: Rows, field: int) -> list[Any]:
        """Like `read`, for the images of a pack that was built with `--decoded`.

        Images of one size are copied straight into one matrix, which the result wraps. Only a
        kernel can check them on the way. So without kernels, an image is read and checked like any
        file the first time that this process reads it, and is not checked after that.
        """
        if self._compiled:
            matrix = self._compiled.read_matrix(self.run_kernel, rows, field)
            if matrix is None:
                return self.read(rows, field)
            return cast(list[Any], raw.FileMatrix(matrix))
        if len(self) > _MOST_REMEMBERED:
            return self.read(rows, field)
        if field not in self._passed_check:
            self._passed_check[field] = np.zeros(len(self), bool)
        ids, sizes = self.ids_of(rows), rows.sizes(field)
        ready = self._passed_check[field][ids] & (sizes == sizes[0])
        if sizes[0] and np.count_nonzero(ready) == len(ids):
            matrix = self._files.read_matrix(rows.shard, rows.offsets(field), int(sizes[0]))
            if matrix is not None:
                self._limit_resident(sizes)
                return cast(list[Any], raw.FileMatrix(matrix))
        values = self.read(rows, field)
        self._passed_check[field][ids] = True
        return values

    def paths_and_metadata(self, rows: Rows) -> Iterator[tuple[list[bytes], bytes]]:
        """Yield each sample's source paths by field, and its metadata as it is stored."""
        return (index.parse_description(text, self.fields) for text in self._descriptions(rows))

    def paths(self, rows: Rows, field: int = 0) -> list[bytes]:
        """Return each sample's source path of one field, empty for a sample that lacks it."""
        return [paths[field] for paths, _ in self.paths_and_metadata(rows)]

    def metadata(self, rows: Rows) -> list[dict[str, Any]]:
        """Return each sample's metadata, with its target if it has one; see `labels`."""
        return index.parse_metadata(stored for _, stored in self.paths_and_metadata(rows))

    def shard_descriptions(self, shard: int) -> tuple[list[Texts], Texts]:
        """Like `paths_and_metadata` for a whole shard, as columns: paths by field, and metadata.

        It is several times faster, since it checks the index as a whole, by the digest in its name.
        """
        record, data = self.shards[shard], self._files.whole_index(shard)
        if xxh3_128_hexdigest(data) == record.index_digest:
            text, bounds = index.description_section(data, record.samples, self.fields)
        else:  # the checks of single samples replace a bad copy in the cache, or name the damage
            descriptions = self._descriptions(self.shard_rows(shard))
            text, bounds = b"".join(descriptions), np.cumsum([0, *map(len, descriptions)])
        parts = index.description_parts(text, bounds, self.fields)
        *paths, metadata = (Texts(text, starts, ends) for starts, ends in parts)
        return paths, metadata

    def cached(self, rows: Rows, fields: Sequence[int], if_unknown: bool = False) -> bool:
        """Guess whether these samples can be read without waiting for the disk or the network.

        `if_unknown` is the answer on a file system that cannot tell.
        """
        return self._files.cached(rows, fields, if_unknown)

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Start loading samples that are about to be read."""
        self._files.read_ahead(rows, fields)

    def prefetch(self, ids: np.ndarray, fields: Sequence[int], owner: object) -> None:
        """Download these samples in the background, in this order, for as long as `owner` lives.

        This looks much further ahead than `read_ahead`, and does nothing for a local pack.
        """

        def locate() -> Rows:
            rows = self.locate(ids)
            if self._reads_descriptions:  # a caller that has read some paths will read these too
                self._descriptions(rows)
            return rows

        self._files.prefetch(locate, fields, owner)

    def is_quick_to_download(self) -> bool:
        """Return whether all the shards could soon be in the cache, with room to spare."""
        return self._files.is_quick_to_download()

    def drop_pages(self) -> None:
        """Stop counting what was read as this process's memory. It stays in the page cache."""
        self._files.drop_pages()
        self._touched = 0

    def close(self) -> None:
        """Unmap every file. They open again when they are needed."""
        self._files.close()
        self._touched = 0

    def _checked(self, rows: Rows) -> Rows:
        if not rows.fail_check(self._salts).any():
            return rows
        stored = self._files.stored_rows(rows.shard, rows.number, bypass_cache=True)
        rows = Rows.from_stored(rows.shard, rows.number, stored)
        failed = rows.fail_check(self._salts)
        if failed.any():
            raise self._damaged(rows.shard[failed][0], INDEX, "has a row that fails its check")
        return rows

    def _read_again(self, rows: Rows, field: int) -> list[bytes]:
        """Read files that failed their check once more. If they fail again, that is damage."""
        offsets, sizes = rows.offsets(field), rows.sizes(field)
        values = self._files.read(rows.shard, offsets, sizes, bypass_cache=True)
        for i, (value, checksum) in enumerate(zip(values, rows.checksums(field).tolist())):
            if xxh3_64_intdigest(value) != checksum:
                path = printable(self.paths(rows[i : i + 1], field)[0])
                raise self._damaged(rows.shard[i], SHARD, f"has wrong bytes for {path}")
        return values

    def _descriptions(self, rows: Rows) -> list[bytes]:
        self._reads_descriptions = True
        for bypass_cache in (False, True):
            texts = self._files.descriptions(rows, bypass_cache)
            wrong = index.hash_descriptions(texts) != rows.description_hashes
            if not wrong.any():
                return texts
        raise self._damaged(rows.shard[wrong][0], INDEX, "has a path that fails its check")

    def _limit_resident(self, sizes: np.ndarray) -> None:
        """Count these bytes as read, and drop the pages of a large pack now and then."""
        if self.size > 2 * self._resident_limit:
            self._touched += int(sizes.sum()) + 4096 * len(sizes)
            if self._touched > self._resident_limit:
                self.drop_pages()

    def _damaged(self, shard: int, part: int, problem: str) -> DamagedPack:
        return damaged(self.store, self.shards[shard], part, problem)


def _open_files(store: Store, shards: Sequence[Shard], fields: int) -> ShardFiles:
    if isinstance(store, LocalStore) and store.cache is None:
        return MappedFiles(store, shards, fields)
    from packer.pack.reading.cached import CachedFiles

    return CachedFiles(store, store.cache or CacheSettings(), shards, fields)
