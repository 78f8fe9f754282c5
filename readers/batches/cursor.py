"""`Cursor`: goes through one rank's share of one pass, and reads ahead of it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import Any

from packer.base.errors import PackerError
from readers.batches import seeding
from readers.batches.collate import CollatedBatch
from readers.batches.maker import BatchMaker, CollateFunction
from readers.batches.seeding import own_generators
from readers.order.buckets import BucketShare
from readers.order.shares import Arranger, Pass, Share
from readers.selection.rows import SelectedRows
from readers.selection.selection import Selection

_CHUNK_SAMPLES, _CHUNK_BYTES = 8192, 32 << 20  # the most that are located at once, beyond a window
_READ_SAMPLES, _READ_BYTES = 64, 4 << 20  # the most that a stream of single samples reads at once
_SUBSTITUTE_TRIES = 256

log = logging.getLogger("readers")


class Cursor:
    """Gives the batches or the samples of a share, in any order of steps.

    Rows are located a *chunk* of the share at a time, and one chunk early, so that the disk or the
    network can start on their files.

    `finishes` says that the caller runs each batch's last conversions at once, on the CPU.
    `buckets` is this rank's share if the loader has buckets. Otherwise a plain `Share` is made.
    """

    def __init__(
        self,
        selection: Selection,
        this_pass: Pass,
        maker: BatchMaker,
        arranger: Arranger | None = None,
        finishes: bool = False,
        buckets: BucketShare | None = None,
    ) -> None:
        self.share = buckets or Share(selection, this_pass, arranger)
        self.maker = maker
        self._selection = selection
        self._pass = this_pass
        self._finishes = finishes
        # A chunk of small samples has several windows, which spreads the fixed costs.
        self._chunk_size = max(selection.window, self._samples_in(_CHUNK_BYTES, _CHUNK_SAMPLES))
        self._chunks: dict[int, SelectedRows] = {}  # by number
        self._needs_prefetch = False  # whether a remote sample was found not to be in the cache
        self._prefetched_to = 0  # a position in the share
        self._next_prefetch_at = 0  # the position at which to prefetch again
        self._pipelines: list[Any] | None = None  # of albumentations; found at the first batch

    def batch(self, step: int, collate_fn: CollateFunction | None = None) -> CollatedBatch | None:
        """Return a step's batch, or None if all its samples were skipped and there is one rank."""
        rows = self.rows(*self.share.span(step))
        extras = self.share.extras(step)
        if extras is not None:
            rows = SelectedRows.join([rows, self._selection.locate(extras)])
        if collate_fn is None and not self.maker.runs_user_code:
            return self._batch_or_substitute(step, rows, collate_fn)
        if self._pipelines is None:
            self._pipelines = own_generators.find([*self.maker.user_functions, collate_fn])
        with seeding.seeded(seeding.batch_seed(self._pass, step), self._pipelines):
            return self._batch_or_substitute(step, rows, collate_fn)

    def samples(self, worker: int, workers: int, skip: int) -> Iterator[Any]:
        """Yield one worker's samples after the first `skip`, with `SKIPPED` for each bad one."""
        stride = workers * max(1, self._samples_in(_READ_BYTES, _READ_SAMPLES))
        for start in range(worker + skip * workers, self.share.size, stride):
            rows = self.rows(start, min(start + stride, self.share.size))
            yield from self.maker.samples(rows[::workers])

    def rows(self, start: int, stop: int) -> SelectedRows:
        """Return the rows of a range of positions in the share."""
        # This is never true before the first read, which so gets the network to itself.
        if self._needs_prefetch and start >= self._next_prefetch_at:
            self._prefetch_beyond(start)
        size = self._chunk_size
        number, offset = divmod(start, size)
        if offset + stop - start <= size:
            return self._chunk(number)[offset : offset + stop - start]
        pieces = [
            self._chunk(number)[max(0, start - number * size) : stop - number * size]
            for number in range(start // size, (stop - 1) // size + 1)
        ]
        return SelectedRows.join(pieces)

    def _samples_in(self, size: int, most: int) -> int:
        """Return about how many samples have `size` bytes, but no more than `most`."""
        return min(most, int(size / self._selection.mean_sample_bytes))

    def _chunk(self, number: int) -> SelectedRows:
        """Return the rows of a chunk, and see to it that the next is located too."""
        if number not in self._chunks:
            self._chunks[number] = self._locate_chunk(number)
        if number + 1 not in self._chunks:
            self._chunks = {
                number: self._chunks[number],
                number + 1: self._locate_chunk(number + 1),
            }
        return self._chunks[number]

    def _locate_chunk(self, number: int) -> SelectedRows:
        start = min(number * self._chunk_size, self.share.size)
        stop = min(start + self._chunk_size, self.share.size)
        ids = self.share.samples(start, stop)
        rows = self._selection.locate(ids)
        if not self._chunks:  # before reading ahead, which would make any pack seem cached
            self.maker.use_kernels_if_worthwhile(rows, self._finishes)
        self._needs_prefetch |= self._selection.read_ahead(ids, rows, self.maker.stored_fields)
        return rows

    def _prefetch_beyond(self, position: int) -> None:
        """Start more samples on their way into the cache, to stay `prefetch_samples` ahead.

        That number depends on the speed of the network. So unless it covers the rest of the share,
        the first call takes only one window, and the second follows when much of that has come.
        """
        start = max(position, self._prefetched_to)
        count = lead = self._selection.prefetch_samples
        if start + count >= self.share.size:
            count, lead = self.share.size - start, 0
        elif not self._prefetched_to:
            count = min(count, self._selection.window)
            lead = count * 3 // 4
        self._prefetched_to = start + count
        self._next_prefetch_at = self._prefetched_to - lead
        ids = self.share.samples(start, self._prefetched_to)
        self._selection.prefetch(ids, self.maker.stored_fields, owner=self)

    def _batch_or_substitute(
        self, step: int, rows: SelectedRows, collate_fn: CollateFunction | None
    ) -> CollatedBatch | None:
        batch = self.maker.batch(rows, collate_fn)
        if batch is None and self._pass.stages[-1].ranks > 1:
            return self._substitute(step, collate_fn)
        return batch

    def _substitute(self, step: int, collate_fn: CollateFunction | None) -> CollatedBatch:
        """Return a batch of one good sample, since other ranks would hang on a missed step."""
        size = self.share.size
        _, after_batch = self.share.span(step)
        for offset in range(0, size, max(1, size // _SUBSTITUTE_TRIES)):
            position = (after_batch + offset) % size
            row = self._selection.locate(self.share.samples(position, position + 1))
            batch = self.maker.batch(row, collate_fn)
            if batch is not None:
                log.warning(
                    "A whole batch was skipped; %s is repeated to keep ranks in step.",
                    self.maker.sample_name(row),
                )
                return batch
        raise PackerError(
            f"Rank {self._pass.rank} finds no readable sample in {self._selection.name}. "
            "Run `packer verify` on it."
        )
