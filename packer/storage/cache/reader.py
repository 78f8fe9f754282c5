"""`RangeCache`, which reads byte ranges of a store's files through the cache."""

from __future__ import annotations

import logging
import math
import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from packer.base.arrays import groups
from packer.base.text import printable
from packer.storage.cache import segments
from packer.storage.cache.catalog import Catalog, FileRange, Transaction
from packer.storage.cache.extents import Extents, file_address, file_of, offset_of
from packer.storage.cache.requests import RequestSender, StoredFile, plan_requests, plan_segments
from packer.storage.cache.segments import SegmentWriter
from packer.storage.local.maps import OpenMaps, gather, sliding_windows
from packer.storage.ranges import ByteRanges
from packer.storage.store import CacheSettings, Store
from packer.storage.threads import IoThreads

_PREFETCH_THREADS = 8  # each fills one segment at a time
_MOST_KNOWN_EXTENTS = 50_000  # beyond this they are forgotten, and the catalog is asked again
_MOST_KEPT_MAPS = 1024  # beyond this, tending them all costs more than mapping some again
_LOOK_UP_BLOCK = 64 << 10  # the catalog is asked about whole blocks, so that few queries do

log = logging.getLogger("readers")


class RangeCache:
    """Reads ranges of some files of a store through the cache, now or ahead of time.

    Ranges are addresses in `files`, and none may be empty. `damage_error(file, error)` makes the
    exception for a file that is missing or cut short.

    The *known* extents are a copy in memory of part of the catalog, so that reading cached ranges
    needs no lock and no query. Threads replace that table as a whole, so a method that looks at it
    twice must keep its own reference.
    """

    def __init__(
        self,
        store: Store,
        settings: CacheSettings,
        files: Sequence[StoredFile],
        damage_error: Callable[[int, Exception], Exception],
    ) -> None:
        self._files = files
        self._sender = RequestSender(store, files, damage_error)
        self._catalog = Catalog(settings)
        self.size = self._catalog.size
        self.all_files_fit = sum(file.size for file in set(files)) <= 0.95 * self.size
        self._known = Extents()
        self._expects_evictions = not self.all_files_fit  # then a known extent may be gone
        self._maps = OpenMaps(self._map_segment)
        self._prefetch_threads = IoThreads(_PREFETCH_THREADS)
        self._warnings: set[str] = set()

    @property
    def bytes_per_second(self) -> float:
        """How fast the latest downloads came, or 0 before the first."""
        return self._sender.bytes_per_second

    def missing(self, ranges: ByteRanges) -> ByteRanges:
        """Return the ranges that are neither in the cache nor being downloaded into it."""
        if not self._expects_evictions:
            missing = self._known.missing(ranges)
            if not missing:
                return missing
        self._transact(partial(self._look_up, ranges))
        return self._known.missing(ranges)

    def read_known(self, ranges: ByteRanges) -> list[Any] | None:
        """Return the ranges' bytes if known extents hold them all. This is the fast path."""
        known, maps = self._known, self._maps
        extents, held = known.find(ranges)
        if np.count_nonzero(held) < len(held):  # several times quicker than `all`
            return None
        shifts, ids = known.shifts[extents], known.segments[extents].tolist()
        places = zip(ids, (ranges.starts + shifts).tolist(), (ranges.ends + shifts).tolist())
        try:
            return [maps[segment][start:end] for segment, start, end in places]
        except LookupError:  # a segment has been evicted
            return None

    def gather_known(self, ranges: ByteRanges, width: int) -> np.ndarray | None:
        """Like `read_known`, for ranges of one width, as an array of opaque values."""
        known = self._known
        extents, held = known.find(ranges)

        def windows_of(extent: int) -> np.ndarray:
            return sliding_windows(self._maps[int(known.segments[extent])], width)

        with suppress(LookupError):  # a segment has been evicted or cut short
            if len(ranges) and held.all():
                return gather(windows_of, extents, ranges.starts + known.shifts[extents])
        return None

    def run_kernel(self, kernel: Callable[..., bool], ranges: ByteRanges, *arguments: Any) -> bool:
        """Like `RangeReader.run_kernel`, if mapped segments hold all the ranges."""
        known = self._known
        extents, held = known.find(ranges)
        if not len(ranges) or not held.all() or extents.min() < 0:  # a forged address is negative
            return False
        used = np.bincount(extents).nonzero()[0]
        maps = [self._maps.get(segment) for segment in known.segments[used].tolist()]
        views = [np.frombuffer(data, np.uint8) for data in maps if data is not None]
        if len(views) < len(maps):
            return False
        regions = np.empty((used[-1] + 1, 2), np.uint64)  # by extent; `views` keep them mapped
        regions[used] = [(view.ctypes.data, len(view)) for view in views]
        offsets, sizes = ranges.starts + known.shifts[extents], ranges.lengths
        return kernel(regions, extents, offsets.view(np.uint64), sizes.view(np.uint64), *arguments)

    def read(self, ranges: ByteRanges, wait_for_prefetch: bool = False) -> list[Any]:
        """Return the ranges' bytes, and download what is missing.

        If a `prefetch` may cover these ranges, `wait_for_prefetch` saves asking for them twice.
        """
        if (values := self.read_known(ranges)) is not None:
            return values
        missing = self.missing(ranges)  # which also brings the known extents up to date
        if missing and wait_for_prefetch:
            self._prefetch_threads.wait(until=lambda: not self._known.missing(ranges))
        values = [None] * len(ranges)
        unread = self._copy_known(ranges, np.arange(len(ranges)), values)
        for _ in range(2):  # another process may die while it downloads, or evict what just came
            if len(unread):
                self.fill(ranges[unread])
                unread = self._copy_known(ranges, unread, values)
        if len(unread):
            for i, value in zip(unread.tolist(), self._sender.read(ranges[unread])):
                values[i] = value
        return values

    def reread(self, ranges: ByteRanges) -> list[Any]:
        """Return the ranges' bytes from the store, and drop the segments that hold other bytes."""
        fresh = self._sender.read(ranges)
        cached = [None] * len(ranges)
        self._copy_known(ranges, np.arange(len(ranges)), cached)
        wrong = ranges[np.array([old not in (None, new) for old, new in zip(cached, fresh)])]
        if wrong:
            known = self._known
            extents, held = known.find(wrong)
            ids = set(known.segments[extents[held]].tolist())
            self._transact(lambda transaction: transaction.drop(ids))
            self._known = Extents()
        return fresh

    def gather(self, ranges: ByteRanges, width: int, bypass_cache: bool = False) -> np.ndarray:
        """`read` or `reread` ranges of one width, as an array of opaque values."""
        if bypass_cache:
            values = self.reread(ranges)
        elif (gathered := self.gather_known(ranges, width)) is not None:
            return gathered
        else:
            values = self.read(ranges)
        # A value from a segment that was cut is short. Padded, it fails the caller's check.
        joined = b"".join(value.ljust(width, b"\0") for value in values)
        return np.frombuffer(bytearray(joined), (np.void, width))

    def fill(self, ranges: ByteRanges) -> None:
        """Download the `missing` ranges into one new segment, if the cache has room for it."""
        if self.all_files_fit and self._sender.needs_whole_files():
            ranges = self._whole_files(ranges)
        if added := self._transact(partial(self._add_segment, ranges)):
            segment, requests = added
            offsets = (requests.lengths.cumsum() - requests.lengths).tolist()
            with self._tolerating_disk_errors(), segment.filling():
                self._sender.send(
                    requests, lambda i, at, data: segment.write(offsets[i] + at, data)
                )

    def prefetch(self, find_ranges: Callable[[], ByteRanges], owner: object) -> None:
        """In the background, call `find_ranges` and `fill` the cache with them, in their order.

        That stops when `owner` is collected, or at a failure, which a later `read` meets again.
        """
        owner_reference = weakref.ref(owner)

        def run_quietly(work: Callable[[], object]) -> None:
            try:
                if owner_reference() is not None:
                    work()
            except Exception as error:
                log.debug("Stopped reading ahead: %s", error)
                self._prefetch_threads.cancel()

        def submit_segments() -> None:
            ranges = find_ranges()
            if ranges and (missing := self.missing(ranges)):
                whole_files = self._sender.needs_whole_files()
                for part in plan_segments(missing, self._max_request_bytes(), whole_files):
                    self._prefetch_threads.submit(run_quietly, partial(self.fill, part))

        self._prefetch_threads.submit(run_quietly, submit_segments)

    def drop_pages(self) -> None:
        """Stop counting what was read as this process's memory, and unmap evicted segments."""
        if len(self._maps) > _MOST_KEPT_MAPS:
            self.close()
        for segment, data in list(self._maps.items()):
            if segments.exists(self._catalog.folder, segment):
                data.madvise(mmap.MADV_DONTNEED)
            else:  # it takes room on the disk for as long as it is mapped
                self._maps.pop(segment, None)

    def close(self) -> None:
        """Unmap every segment. They are mapped again when they are needed."""
        self._maps.clear()

    def _max_request_bytes(self) -> int:
        """A small cache needs small segments, since it evicts whole ones."""
        return self._sender.max_request_bytes(ceiling=self.size // 64)

    def _map_segment(self, segment: int) -> mmap.mmap:
        try:
            return segments.map_when_filled(self._catalog.folder, segment)
        except LookupError:
            self._expects_evictions = True
            self._known = self._known.without_segment(segment)
            self._transact(lambda transaction: transaction.drop([segment]))
            raise

    def _copy_known(self, ranges: ByteRanges, unread: np.ndarray, values: list[Any]) -> np.ndarray:
        """Set `values[i]` for each `unread` range i that a known extent holds. Return the rest."""
        extents, held = self._known.find(ranges[unread])
        rest = [unread[~held]]
        readable = unread[held]
        for _, members in groups(extents[held]):  # one by one, since any extent may be gone
            positions = readable[members]
            extent_values = self.read_known(ranges[positions])
            if extent_values is None:
                rest.append(positions)
            else:
                for i, value in zip(positions.tolist(), extent_values):
                    values[i] = value
        return np.concatenate(rest)

    def _look_up(self, ranges: ByteRanges, transaction: Transaction) -> None:
        """Bring the known extents up to date around these ranges."""
        starts = ranges.starts // _LOOK_UP_BLOCK * _LOOK_UP_BLOCK
        ends = -(-ranges.ends // _LOOK_UP_BLOCK) * _LOOK_UP_BLOCK
        regions, _ = ByteRanges(starts, ends, math.inf).merge(0)
        # If the files do not all fit, eviction is best left in the order of download: what was
        # downloaded first has been read first.
        by_region = transaction.find(self._file_ranges(regions), mark_used=self.all_files_fit)
        bases = file_address(file_of(regions.starts)).tolist()
        rows = {
            (base + start, base + end, segment, offset - (base + start))
            for base, extents in zip(bases, by_region)
            for start, end, segment, offset in extents
        }
        known = self._known if len(self._known) < _MOST_KNOWN_EXTENTS else Extents()
        self._known = known.updated(np.array([*rows], np.int64).reshape(-1, 4), replacing=regions)

    def _add_segment(
        self, ranges: ByteRanges, transaction: Transaction
    ) -> tuple[SegmentWriter, ByteRanges] | None:
        """Enter a segment for the missing ranges, and return it with the requests that fill it."""
        self._look_up(ranges, transaction)
        missing = self._known.missing(ranges)
        if not missing:
            return None
        requests, _ = plan_requests(missing, self._max_request_bytes())
        segment = transaction.add_segment(self._file_ranges(requests))
        if segment is None:
            return None
        ids = np.full(len(requests), segment.id)
        shifts = requests.lengths.cumsum() - requests.ends  # they lie end to end in the segment
        table = np.column_stack([requests.starts, requests.ends, ids, shifts])
        self._known = self._known.updated(table)
        return segment, requests

    def _whole_files(self, ranges: ByteRanges) -> ByteRanges:
        """Return one range for the whole of each file that these ranges lie in."""
        files = np.unique(file_of(ranges.starts))
        sizes = np.array([self._files[file].size for file in files])
        return ByteRanges(file_address(files), file_address(files) + sizes)

    def _file_ranges(self, ranges: ByteRanges) -> list[FileRange]:
        """Return ranges as the catalog knows them, since addresses are only this reader's."""
        return [
            (self._files[file_of(start)].digest, offset_of(start), offset_of(end))
            for start, end in ranges.pairs()
        ]

    def _transact(self, work: Callable[[Transaction], Any]) -> Any:
        """Like `Catalog.transact`, but return None if the catalog cannot be used."""
        with self._tolerating_disk_errors():
            return self._catalog.transact(work)

    @contextmanager
    def _tolerating_disk_errors(self) -> Iterator[None]:
        """Warn once of an `OSError`. A full or failing cache slows a job, but must not end it."""
        try:
            yield
        except OSError as error:
            folder = printable(self._catalog.folder)
            warning = (
                f"Cannot fill the cache in {folder}: {error.strerror}. Reading goes on without it, "
                "more slowly. To use another folder, set cache_dir= or PACKER_CACHE_DIR."
            )
            if warning not in self._warnings:
                self._warnings.add(warning)
                log.warning(warning)
