"""`RangeReader`: reads many byte ranges at once from a list of local files."""

from __future__ import annotations

import math
import mmap
import resource
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np

from packer.base.arrays import groups
from packer.storage.local.files import read_at
from packer.storage.local.mapping import FileMapping
from packer.storage.local.maps import sliding_windows
from packer.storage.ranges import ByteRanges

# Linux lets a process have 65,530 maps, and each gap between two mapped files counts as one.
_MOST_MAPPED_FILES = 16384
_MAX_ADVICE = 128 << 10  # the kernel cuts longer read-ahead requests short
_MAX_UNMAPPED_GAP = 4096  # without a map, ranges that lie closer than this are read in one call
_MAX_UNMAPPED_RUN = 1 << 20
# Page tables outlast `drop_pages`. They take up to a 512th of the files, or a page for each read.
_SMALL_PAGE_TABLES, _MOST_READS_IF_LARGE = 32 << 30, 16384

Opener = Callable[[int], AbstractContextManager[int]]


class RangeReader:
    """Reads files of known sizes through one memory map, or with `pread` where that fails.

    A map fails on some FUSE mounts, under a tight `ulimit -v`, and when a file is cut short.
    `opener` is a bound method that gives the descriptor of the file at a position in the list.
    It must raise if that file has the wrong size. No descriptor stays open between calls.

    A `files` argument has, for each range, the position of its file.
    """

    _all_mappings: ClassVar[weakref.WeakSet[FileMapping]] = weakref.WeakSet()

    def __init__(self, sizes: np.ndarray, opener: Opener) -> None:
        self._sizes = sizes
        self._opener = weakref.WeakMethod(opener)  # no cycle, so the map closes with its owner
        self._mapping: FileMapping | None = None
        self._reads = 0  # since the mapping was made
        address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        self._can_map = address_limit == resource.RLIM_INFINITY or sizes.sum() < address_limit / 8

    def read(self, files: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
        """Return the bytes of these ranges. One that runs past its file's end comes short."""
        if mapping := self._mapped(files):
            base, data = mapping.starts[files], mapping.data
            first, last = self._inside(files, starts, ends)
            spans = zip((base + first).tolist(), (base + last).tolist())
            with mapping:
                values = [data[start:end] for start, end in spans]
            if not mapping.lost:
                return values
        return self.read_unmapped(files, starts, ends)

    def read_unmapped(self, files: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
        """Like `read`, from the files that have these names now, and without mapping them."""
        values = [b""] * len(files)
        ranges = ByteRanges(*self._inside(files, starts, ends), gap_allowance=math.inf)
        for file, members in groups(files):
            wanted = ranges[members]
            runs, run_of = wanted.merge(_MAX_UNMAPPED_GAP, cut_every=_MAX_UNMAPPED_RUN)
            with self._open(file) as descriptor:
                pieces = [read_at(descriptor, start, end - start) for start, end in runs.pairs()]
            skips = (wanted.starts - runs.starts[run_of]).tolist()
            places = zip(members.tolist(), run_of.tolist(), skips, wanted.lengths.tolist())
            for member, run, skip, length in places:
                values[member] = pieces[run][skip : skip + length]
        return values

    def gather(self, files: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray | None:
        """Return ranges of one width as an array of opaque values, or None to have `read` used.

        Each range must lie inside its file.
        """
        mapping = self._mapped(files)
        if mapping is None:
            return None
        windows = sliding_windows(mapping.data, width)
        with mapping:
            values: np.ndarray = windows[mapping.starts[files] + starts]
            # The page in which a file was cut reads as zeros with no fault. Its last page faults.
            np.frombuffer(mapping.data, np.uint8).take(mapping.ends[files] - 1)
        return None if mapping.lost else values

    def run_kernel(self, kernel: Callable[..., bool], files: np.ndarray, *arguments: Any) -> bool:
        """Return `kernel(regions, files, *arguments)`, or False if the files are not mapped."""
        mapping = self._mapped(files)
        if mapping is None:
            return False
        with mapping:
            succeeded = kernel(mapping.regions, files, *arguments)
        return succeeded and not mapping.lost

    def read_ahead(
        self, files: np.ndarray, starts: np.ndarray, ends: np.ndarray, max_gap: int
    ) -> None:
        """Have the kernel start on these ranges, and on gaps of up to `max_gap` between them."""
        if mapping := self._mapped(files):
            base = mapping.starts[files]
            first, last = self._inside(files, starts, ends)
            for start, end in _runs(base + first, base + last, max_gap):
                for offset in range(start - start % mmap.PAGESIZE, end, _MAX_ADVICE):
                    mapping.data.madvise(mmap.MADV_WILLNEED, offset, min(_MAX_ADVICE, end - offset))

    def drop_pages(self) -> None:
        """Stop counting the pages that were read as this process's. They stay in the page cache."""
        if mapping := self._mapping:
            if len(mapping.data) > _SMALL_PAGE_TABLES and self._reads > _MOST_READS_IF_LARGE:
                self.close()
            else:
                mapping.data.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """Unmap the files, once no other thread is reading them. The next read maps them again."""
        self._mapping = None

    def _inside(
        self, files: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cut ranges down to their files, as int64. They may come from a damaged index."""
        last = np.minimum(ends.view(np.uint64), self._sizes[files].view(np.uint64))
        return np.minimum(starts.view(np.uint64), last).view(np.int64), last.view(np.int64)

    def _open(self, file: int) -> AbstractContextManager[int]:
        opener = self._opener()
        assert opener
        return opener(file)

    def _mapped(self, files: np.ndarray) -> FileMapping | None:
        """Return a mapping that has these files, or None if there can be none."""
        self._reads += len(files)
        mapping = self._mapping
        if mapping and not mapping.lost and mapping.has_all(files):
            return mapping
        if not self._can_map:
            return None
        needed = np.unique(files)
        if mapping is None or mapping.lost or not self._has_room(len(needed)):
            mapping = self._mapping = None  # which makes room
            if not self._has_room(len(needed)):
                return None
            try:
                mapping = self._mapping = FileMapping(self._sizes)
            except OSError:  # the files are larger than the free addresses
                self._can_map = False
                return None
            self._all_mappings.add(mapping)
            self._reads = len(files)
        for file in needed[~mapping.has_file[needed]].tolist():
            with self._open(file) as descriptor:
                try:
                    mapping.add(file, descriptor)
                except OSError:  # such as ENODEV, from FUSE with `direct_io`
                    self._mapping, self._can_map = None, False
                    return None
                except ValueError:  # the file was emptied just now
                    return None
        return mapping

    def _has_room(self, files: int) -> bool:
        mapped = sum(mapping.file_count for mapping in list(self._all_mappings))
        return mapped + files <= _MOST_MAPPED_FILES


def _runs(starts: np.ndarray, ends: np.ndarray, max_gap: int) -> list[tuple[int, int]]:
    """Return the start and end of each run of ranges that lie at most `max_gap` apart."""
    runs, _ = ByteRanges(starts, ends, gap_allowance=math.inf).merge(max_gap)
    return runs.pairs()
