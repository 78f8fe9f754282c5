"""Walk one rank's share of a pass: locate samples a window at a time, and read ahead."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, Protocol

from packer.base.errors import PackerError, UsageError
from packer.pack.index import Rows
from readers.batches import seeding
from readers.batches.assemble import Batch
from readers.order.shares import Arranger, Pass, Share
from readers.order.shuffle import derive
from readers.selection.view import Supply

log = logging.getLogger("readers")


class Maker(Protocol):
    """An `Assembler`, or the several of a mix."""

    names: list[str]
    fields: Any
    runs_user_code: bool

    def samples(self, rows: Rows) -> Iterator[Any]: ...

    def batch(self, rows: Rows, custom: Callable[[list[Any]], Any] | None) -> Batch | None: ...

    def labels(self, rows: Rows) -> list[Any]: ...

    def finish(self, batch: Batch) -> Any: ...

    def on_first(self, data: Any, function: Callable[[Any], Any]) -> Any: ...

    def name(self, row: Rows) -> str: ...


class Cursor:
    def __init__(
        self, view: Supply, walk: Pass, assembler: Maker, arranger: Arranger | None = None
    ) -> None:
        self.share = Share(view, walk, arranger)
        self._view, self._walk, self._assembler = view, walk, assembler
        # Small samples are located several windows at a time, which spreads the fixed costs.
        self._span = max(view.window, min(8192, int((32 << 20) / view.sample_size)))
        self._chunks: dict[int, Rows] = {}
        self._horizon, self._foreseen, self._cold = view.prefetch_samples, 0, False

    def batch(self, step: int, collate: Callable[[list[Any]], Any] | None = None) -> Batch | None:
        """None if all its samples were skipped, and no other rank waits for this step."""
        rows = self.rows(*self.share.span(step))
        if (extras := self.share.extras(step)) is not None:
            rows = Rows.join([rows, self._view.locate(extras)])
        draws = collate is not None or self._assembler.runs_user_code
        with seeding.seeded(batch_seed(self._walk, step)) if draws else nullcontext():
            batch = self._assembler.batch(rows, collate)
            if batch is None and self._walk.stages[-1].ranks > 1:
                return self._stand_in(step, collate)
        return batch

    def samples(self, worker: int, workers: int, skip: int) -> Iterator[Any]:
        """One worker's samples after the first `skip`, with `SKIPPED` for each bad one."""
        stretch = workers * max(1, min(64, int((4 << 20) / self._view.sample_size)))
        for start in range(worker + skip * workers, self.share.size, stretch):
            rows = self.rows(start, min(start + stretch, self.share.size))
            yield from self._assembler.samples(rows[::workers])

    def rows(self, start: int, stop: int) -> Rows:
        # Never before the first read, which so gets the network to itself.
        if self._cold and self._foreseen < min(start + self._horizon, self.share.size):
            self._foresee(max(start, self._foreseen))
        window = self._span
        parts = [
            self._chunk(number)[max(0, start - number * window) : stop - number * window]
            for number in range(start // window, (stop - 1) // window + 1)
        ]
        return parts[0] if len(parts) == 1 else Rows.join(parts)

    def _chunk(self, number: int) -> Rows:
        if number + 1 not in self._chunks:
            self._chunks = {n: self._chunks.get(n) or self._locate(n) for n in (number, number + 1)}
        elif number not in self._chunks:
            self._chunks[number] = self._locate(number)
        return self._chunks[number]

    def _locate(self, number: int) -> Rows:
        window, size = self._span, self.share.size
        ids = self.share.samples(min(number * window, size), min((number + 1) * window, size))
        rows = self._view.locate(ids)
        self._cold |= self._view.read_ahead(ids, rows, self._assembler.fields)
        return rows

    def _foresee(self, start: int) -> None:
        self._foreseen = min(start + self._horizon, self.share.size)
        ids = self.share.samples(start, self._foreseen)
        self._view.prefetch(ids, self._assembler.fields, self)

    def _stand_in(self, step: int, collate: Callable[[list[Any]], Any] | None) -> Batch:
        """Other ranks would hang if this one missed a step, so repeat a sample that is whole."""
        size, start = self.share.size, self.share.span(step)[1]
        for offset in range(0, size, max(1, size // 256)):
            at = (start + offset) % size
            rows = self._view.locate(self.share.samples(at, at + 1))
            if batch := self._assembler.batch(rows, collate):
                name = self._assembler.name(rows)
                log.warning(
                    "A whole batch was skipped; %s is repeated to keep ranks in step.", name
                )
                return batch
        raise PackerError(
            f"Rank {self._walk.rank} finds no readable sample in {self._view.name}. "
            "Run `packer verify` on it."
        )


def check_deal(view: Supply, walk: Pass, share: Share) -> None:
    """Speak up where ranks cannot both take equal steps and see every sample."""
    ranks, total = walk.stages[-1].ranks, share.deal.total
    if view.total < ranks:
        raise UsageError(
            f"{view.name} gives {view.total} samples, too few for {ranks} ranks. "
            "Use fewer ranks, or world_size=1 to read all of it on each."
        )
    if not share.steps and len(walk.stages) == 1:
        warnings.warn(
            f"This pass is empty: drop_last=True, and a rank's {total // ranks:,} samples do not "
            f"fill a batch of {walk.stages[-1].batch_size:,}.",
            stacklevel=2,
        )
    if share.deal.uneven:
        outcome = (
            f"this pass leaves out {total % ranks} of them"
            if walk.shuffle
            else f"{total % ranks} of the ranks take one more step, so avoid collectives"
        )
        warnings.warn(
            f"{total:,} samples, one to a step, do not divide among {ranks} ranks: {outcome}.",
            stacklevel=2,
        )


def batch_seed(walk: Pass, step: int) -> int:
    return derive(walk.seed, walk.epoch, walk.turn, [*map(tuple, walk.stages)], walk.rank, step)
