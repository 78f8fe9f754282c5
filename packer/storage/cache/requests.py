"""Plans the requests that fill the cache, and sends them to the store."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from packer.base.arrays import groups
from packer.storage import threads
from packer.storage.cache.extents import file_of, offset_of
from packer.storage.local.files import explained
from packer.storage.local.temporary import temporary_folder
from packer.storage.ranges import ByteRanges
from packer.storage.store import Store, WriteAt

# The limit on a request's size is what the network brings in this time, within these bounds.
_REQUEST_SECONDS, _LOWEST_LIMIT, _HIGHEST_LIMIT = 1 / 16, 4 << 20, 16 << 20
_MAX_GAP = 256 << 10  # beyond this, a second request is cheaper than reading the gap
_REQUESTS_PER_SEGMENT = 16  # at most, when prefetching

_whole_file_threads = threads.IoThreads(4)  # few, since each takes a shard's room on the disk

log = logging.getLogger("readers")


class StoredFile(NamedTuple):
    """A file in a store, of which the cache may hold ranges."""

    name: str
    digest: bytes
    size: int


def plan_requests(ranges: ByteRanges, max_bytes: int) -> tuple[ByteRanges, np.ndarray]:
    """Return the fewest requests that the gap allowance permits, and which one serves each range.

    Requests are cut at multiples of `max_bytes`, so that processes that plan apart cut alike.
    That is a power of two, so no request spans two files.
    """
    return ranges.merge(_MAX_GAP, cut_every=max_bytes)


def plan_segments(ranges: ByteRanges, max_bytes: int, whole_files: bool) -> Iterator[ByteRanges]:
    """Divide ranges, which come in the order of need, into parts that each fill one segment.

    The most urgent part comes first, and each has about twice the `max_bytes` of a request. With
    `whole_files`, for a store that sends nothing less, there is one part for each file.
    """
    part_bytes = 2 * max_bytes
    requests, request_of_range = plan_requests(ranges, max_bytes)
    lengths = requests.lengths
    if whole_files:
        part_of_request = file_of(requests.starts)
    else:
        _, first_need = np.unique(request_of_range, return_index=True)
        by_urgency = first_need.argsort()
        # A small request counts as a larger one, since it takes about as long.
        costs = np.maximum(lengths, part_bytes // _REQUESTS_PER_SEGMENT)[by_urgency]
        midpoints = costs.cumsum() - costs // 2
        part_of_request = np.empty(len(requests), np.int64)
        part_of_request[by_urgency] = midpoints // part_bytes

    ranges_by_part = groups(part_of_request[request_of_range])
    for (_, range_numbers), (_, request_numbers) in zip(ranges_by_part, groups(part_of_request)):
        part = ranges[range_numbers]
        # Allow the part the gaps that its requests have here, and a byte against rounding.
        gap_bytes = lengths[request_numbers].sum() - part.total_bytes + 1
        yield ByteRanges(part.starts, part.ends, gap_bytes / len(part))


class RequestSender:
    """Downloads ranges of some files from their store, many at once.

    `damage_error(file, error)` makes the exception for a file that is missing or cut short.
    """

    def __init__(
        self,
        store: Store,
        files: Sequence[StoredFile],
        damage_error: Callable[[int, Exception], Exception],
    ) -> None:
        self._store = store
        self._files = files
        self._damage_error = damage_error
        self._has_warned = False
        self._received_bytes = 0
        self.bytes_per_second = 0.0  # that all threads received, during the latest `send`

    def max_request_bytes(self, ceiling: int = _HIGHEST_LIMIT) -> int:
        """Return the `max_bytes` for `plan_requests`, which is no more than `ceiling`.

        Large requests cost less for each byte, but on a slow network they keep a reader waiting.
        """
        wanted = max(_LOWEST_LIMIT, int(self.bytes_per_second * _REQUEST_SECONDS))
        limit = max(1, min(wanted, _HIGHEST_LIMIT, ceiling))
        return 1 << (limit.bit_length() - 1)

    def needs_whole_files(self) -> bool:
        """Return whether the store ignores ranges, and warn of that once."""
        if self._store.serves_ranges():
            return False
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"The server of {self._store.name} ignores Range, so whole shards are read. To "
                "read less, use a server that supports ranges, or `packer copy` the pack here."
            )
        return True

    def send(self, requests: ByteRanges, receive: Callable[[int, int, bytes], object]) -> None:
        """Call `receive(i, offset, data)` with the pieces of each reply `i`, from several threads.

        A piece may come again, as `Store.read_range` says.
        """
        files = file_of(requests.starts)
        starts, ends = offset_of(requests.starts).tolist(), offset_of(requests.ends).tolist()

        def send_one(i: int) -> None:
            self._read_range(int(files[i]), starts[i], ends[i], partial(receive, i))
            self._received_bytes += ends[i] - starts[i]

        def send_for_file(group: tuple[int, np.ndarray]) -> None:
            file, request_numbers = group
            name, _, size = self._files[file]
            with temporary_folder() as folder, self._naming_damage(file):
                self._store.download(name, f"{folder}/file", size)
                with open(f"{folder}/file", "rb") as copy:
                    for i in request_numbers.tolist():
                        copy.seek(starts[i])
                        receive(i, 0, copy.read(ends[i] - starts[i]))

        if self.needs_whole_files():
            _whole_file_threads.map(send_for_file, groups(files))
            return
        started, bytes_before = time.perf_counter(), self._received_bytes
        threads.requests.map(send_one, range(len(requests)))
        seconds = time.perf_counter() - started
        self.bytes_per_second = (self._received_bytes - bytes_before) / seconds

    def read(self, ranges: ByteRanges) -> list[bytes]:
        """Return the bytes of these ranges straight from the store."""
        requests, request_of_range = plan_requests(ranges, self.max_request_bytes())
        replies = [memoryview(bytearray(length)) for length in requests.lengths.tolist()]

        def receive(i: int, offset: int, data: bytes) -> None:
            replies[i][offset : offset + len(data)] = data

        with explained(f"read {self._store.name}"):
            self.send(requests, receive)
        reply_starts = requests.starts[request_of_range]
        starts, ends = (
            (ranges.starts - reply_starts).tolist(),
            (ranges.ends - reply_starts).tolist(),
        )
        places = zip(request_of_range.tolist(), starts, ends)
        return [bytes(replies[request][start:end]) for request, start, end in places]

    def _read_range(self, file: int, start: int, end: int, write: WriteAt) -> None:
        name, _, size = self._files[file]
        write_errors = []

        def write_or_note(offset: int, data: bytes) -> None:
            try:
                write(offset, data)
            except OSError as error:  # which the store would retry, as a fault of the network
                write_errors.append(error)

        # An OSError that got further would pass for a fault of the cache's disk.
        with explained(f"read {self._store.name}"), self._naming_damage(file):
            self._store.read_range(name, start, end, size, write_or_note)
        if write_errors:
            raise write_errors[0]

    @contextmanager
    def _naming_damage(self, file: int) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, EOFError) as error:
            raise self._damage_error(file, error) from None
