"""Read byte ranges of a store's files through the cache, now or ahead of time."""

from __future__ import annotations

import logging
import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from packer.base.arrays import groups
from packer.base.text import printable
from packer.storage import CacheSettings, Store, explained, spare, threads
from packer.storage.cache.catalog import Catalog, Segment, Span, Transaction
from packer.storage.cache.ranges import FILE_BITS, Extents, Wanted
from packer.storage.maps import Opened, gather, windows

_LONGEST = 4 << 20  # of a request
_JOBS, _REQUESTS_PER_JOB = 16, 16
_REMEMBERED = 50_000  # extents; the catalog is asked again for others
_OFFSET = (1 << FILE_BITS) - 1

log = logging.getLogger("readers")


class File(NamedTuple):
    name: str
    digest: bytes
    size: int


class Fetcher:
    """`lost(file, problem)` makes the error for a file that is missing or cut short."""

    def __init__(
        self,
        store: Store,
        settings: CacheSettings,
        files: Sequence[File],
        lost: Callable[[int, Exception], Exception],
    ) -> None:
        self._store, self._files, self._lost = store, files, lost
        self._catalog = Catalog(settings)
        self.room = self._catalog.size
        self.fits = sum(file.size for file in files) <= 0.95 * self.room
        self._longest = 1 << max(1, min(_LONGEST, self.room // 32)).bit_length() - 1
        self._known, self._maps = Extents(), Opened(self._open)
        self._outdated = not self.fits  # whether what was known may have been evicted since
        self._ahead, self._said = threads.IoThreads(_JOBS), set[str]()

    def lacks(self, wanted: Wanted) -> Wanted:
        """The ranges that the cache neither has nor expects."""
        if not self._outdated and not (lacking := self._known.lacks(wanted)):
            return lacking
        self._transact(partial(self._look_up, wanted))
        return self._known.lacks(wanted)

    def holds(self, wanted: Wanted) -> bool:
        return not self.lacks(wanted)

    def at_hand(self, wanted: Wanted) -> list[Any] | None:
        """The ranges' bytes, if all are known to be in the cache."""
        known, maps = self._known, self._maps
        places, held = known.find(wanted)
        if np.count_nonzero(held) < len(held):  # several times quicker than `all`
            return None
        shifts, segments = known.shifts[places], known.segments[places].tolist()
        spans = zip(segments, (wanted.starts + shifts).tolist(), (wanted.ends + shifts).tolist())
        try:
            return [maps[segment][start:end] for segment, start, end in spans]
        except LookupError:
            return None

    def read(self, wanted: Wanted, foreseen: bool = False) -> list[Any]:
        """If these ranges may be `foreseen`, wait for that work instead of asking again."""
        if (values := self.at_hand(wanted)) is not None:
            return values
        if not self.holds(wanted) and foreseen:
            self._ahead.wait(until=lambda: not self._known.lacks(wanted))
        values = [None] * len(wanted)
        todo = self._take(wanted, np.arange(len(wanted)), values)
        for _ in range(2):  # a rival may die, or evict what has just come
            if len(todo):
                self.fill(wanted[todo])
                todo = self._take(wanted, todo, values)
        if len(todo):
            for i, value in zip(todo.tolist(), self._read_past_cache(wanted[todo])):
                values[i] = value
        return values

    def reread(self, wanted: Wanted) -> list[Any]:
        """Read from the store, and drop whatever the cache has in place of those bytes."""
        fresh, cached = self._read_past_cache(wanted), [None] * len(wanted)
        self._take(wanted, np.arange(len(wanted)), cached)
        wrong = wanted[np.array([old not in (None, new) for old, new in zip(cached, fresh)])]
        if wrong:
            known = self._known  # other threads replace it
            places, held = known.find(wrong)
            segments = set(known.segments[places[held]].tolist())
            self._transact(lambda transaction: transaction.drop(segments))
            self._known = Extents()
        return fresh

    def gather(self, wanted: Wanted, width: int, fresh: bool = False) -> np.ndarray:
        """`read`, or with `fresh` `reread`, ranges of one width into an array of opaque values."""
        if not fresh and (found := self.gather_at_hand(wanted, width)) is not None:
            return found
        values = self.reread(wanted) if fresh else self.read(wanted)
        joined = b"".join(value.ljust(width, b"\0") for value in values)
        return np.frombuffer(bytearray(joined), (np.void, width))

    def gather_at_hand(self, wanted: Wanted, width: int) -> np.ndarray | None:
        known = self._known
        places, held = known.find(wanted)

        def view(place: int) -> np.ndarray:
            return windows(self._maps[int(known.segments[place])], width)

        with suppress(LookupError):
            if len(wanted) and held.all():
                return gather(view, places, wanted.starts + known.shifts[places])
        return None

    def fill(self, wanted: Wanted) -> None:
        """Fetch what the cache neither has nor expects, if it has the room."""
        if self.fits and not self._serves_ranges():
            files = np.unique(wanted.starts >> FILE_BITS)
            sizes = np.array([self._files[file].size for file in files])
            wanted = Wanted(files << FILE_BITS, (files << FILE_BITS) + sizes)
        if claim := self._transact(partial(self._claim, wanted)):
            segment, requests = claim
            lengths = requests.ends - requests.starts
            places = (lengths.cumsum() - lengths).tolist()
            with self._optional(), segment.filling():
                self._download(requests, lambda i, data: segment.write(places[i], data))

    def prefetch(self, find: Callable[[], Wanted], owner: object) -> None:
        """In the background, `find` ranges in the order of need, and fetch them.

        That ends with `owner`, or at a failure, which the reader then meets for itself.
        """
        alive = weakref.ref(owner)

        def quietly(work: Callable[[], object]) -> None:
            try:
                if alive() is not None:
                    work()
            except Exception as error:
                log.debug("Stopped reading ahead: %s", error)
                self._ahead.cancel()

        def plan() -> None:
            if (wanted := find()) and (wanted := self.lacks(wanted)):
                for job in self._jobs(wanted):
                    self._ahead.submit(quietly, partial(self.fill, job))

        self._ahead.submit(quietly, plan)

    def close(self) -> None:
        self._maps.clear()

    def _open(self, segment: int) -> mmap.mmap:
        try:
            return self._catalog.open(segment)
        except LookupError:
            self._outdated, self._known = True, self._known.without(segment)
            self._transact(lambda transaction: transaction.drop([segment]))
            raise

    def _take(self, wanted: Wanted, todo: np.ndarray, values: list[Any]) -> np.ndarray:
        """Fill in the values that the cache has, and return the places of the others."""
        places, held = self._known.find(wanted[todo])
        todo, left = todo[held], [todo[~held]]
        for _, members in groups(places[held]):
            if (found := self.at_hand(wanted[todo[members]])) is None:
                left.append(todo[members])
            for i, value in zip(todo[members].tolist(), found or ()):
                values[i] = value
        return np.concatenate(left)

    def _read_past_cache(self, wanted: Wanted) -> list[bytes]:
        requests, serving = wanted.requests(_LONGEST)
        replies: dict[int, bytes] = {}
        with explained(f"read {self._store.name}"):
            self._download(requests, replies.__setitem__)
        shifts = requests.starts[serving]
        spans = zip(*(a.tolist() for a in (serving, wanted.starts - shifts, wanted.ends - shifts)))
        return [replies[request][start:end] for request, start, end in spans]

    def _jobs(self, wanted: Wanted) -> Iterator[Wanted]:
        """Cut ranges into the work for one segment each, the most urgent first."""
        requests, serving = wanted.requests(self._longest)
        sizes = requests.ends - requests.starts
        if self._serves_ranges():
            urgent = np.unique(serving, return_index=True)[1].argsort()
            effort = np.maximum(sizes, self._longest // _REQUESTS_PER_JOB)[urgent]
            job = np.empty(len(requests), np.int64)
            job[urgent] = (effort.cumsum() - effort // 2) // self._longest
        else:
            job = requests.starts >> FILE_BITS
        for (_, members), (_, its) in zip(groups(job[serving]), groups(job)):
            part = wanted[members]
            yield Wanted(part.starts, part.ends, (sizes[its].sum() - part.size + 1) / len(part))

    def _look_up(self, wanted: Wanted, transaction: Transaction) -> None:
        around = wanted.surroundings()
        bases = (around.starts & ~_OFFSET).tolist()
        rows = {
            (base + start, base + stop, segment, at - base - start)
            for base, extents in zip(bases, transaction.find(self._spans(around), self.fits))
            for start, stop, segment, at in extents
        }
        known = self._known if len(self._known) < _REMEMBERED else Extents()
        self._known = known.updated(np.array([*rows], np.int64).reshape(-1, 4), around)

    def _claim(self, wanted: Wanted, transaction: Transaction) -> tuple[Segment, Wanted] | None:
        self._look_up(wanted, transaction)
        if not (wanted := self._known.lacks(wanted)):
            return None
        requests = wanted.requests(self._longest)[0]
        if not (segment := transaction.claim(self._spans(requests))):
            return None
        starts, ends = requests.starts, requests.ends
        shifts = (ends - starts).cumsum() - ends
        table = np.column_stack([starts, ends, np.full(len(starts), segment.id), shifts])
        self._known = self._known.updated(table)
        return segment, requests

    def _download(self, requests: Wanted, keep: Callable[[int, bytes], object]) -> None:
        store, files = self._store, (requests.starts >> FILE_BITS).tolist()
        starts, ends = (requests.starts & _OFFSET).tolist(), (requests.ends & _OFFSET).tolist()

        def by_range(i: int) -> None:
            name, _, size = self._files[files[i]]
            # An OSError that got further would pass for a fault of the cache's disk.
            with explained(f"read {store.name}"), self._naming(files[i]):
                data = store.read_range(name, starts[i], ends[i], size)
            keep(i, data)

        def whole(group: tuple[int, np.ndarray]) -> None:
            name, _, size = self._files[group[0]]
            with spare.workroom() as folder, self._naming(group[0]):
                store.download(name, f"{folder}/file", size)
                with open(f"{folder}/file", "rb") as file:
                    for i in group[1].tolist():
                        file.seek(starts[i])
                        keep(i, file.read(ends[i] - starts[i]))

        if self._serves_ranges():
            threads.requests.map(by_range, range(len(files)))
        else:
            _whole_files.map(whole, groups(np.array(files)))

    def _serves_ranges(self) -> bool:
        if not (serves := self._store.serves_ranges()):
            self._say(f"The server of {self._store.name} ignores Range, so whole shards are read.")
        return serves

    def _spans(self, wanted: Wanted) -> list[Span]:
        spans = zip(wanted.starts.tolist(), wanted.ends.tolist())
        return [(self._files[a >> FILE_BITS].digest, a & _OFFSET, b & _OFFSET) for a, b in spans]

    def _transact(self, work: Callable[[Transaction], Any]) -> Any:
        with self._optional():
            return self._catalog.transact(work)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """A full or failing disk under the cache slows a job down, but does not end it."""
        try:
            yield
        except OSError as error:
            where = printable(self._catalog.folder)
            self._say(f"Cannot fill the cache in {where}: {error.strerror}. Reading past it.")

    @contextmanager
    def _naming(self, file: int) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, EOFError) as error:
            raise self._lost(file, error) from None

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)


_whole_files = threads.IoThreads(4)  # each takes a shard's room on the disk
