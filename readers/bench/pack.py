"""`PackStages`: the stages of a pack's batches, one by one, so that each can be timed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from readers.batches.cursor import Cursor
from readers.batches.maker import BatchMaker, CollateFunction
from readers.batches.options import SampleOptions
from readers.batches.read import RawBatch
from readers.batches.samples import SampleDecoder
from readers.bench.pipeline import Pipeline
from readers.order.shares import Pass, Share, Stage


class PackStages:
    """The `StageSource` of a pack. It reads and decodes with the code that a `Loader` runs."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._dataset = pipeline.open()  # a remote pack's cache lasts as long as this
        self._selection = self._dataset._shared_snapshot.selection
        self._maker = self._dataset._batch_maker(self._selection)
        self._by_column = self._maker.works_by_column(pipeline.collate)
        stage = Stage(ranks=1, batch_size=pipeline.batch_size, drop_last=False)
        self._pass = Pass(shuffle=True, seed=0, epoch=0, turn=0, stages=(stage,), rank=0)
        self._share = Share(self._selection, self._pass)

    def __len__(self) -> int:
        return self._selection.total

    def read_pass(self) -> Iterator[int]:
        cursor = Cursor(self._selection, self._pass, self._maker)
        for step in range(cursor.share.steps):
            rows = cursor.rows(*cursor.share.span(step))
            self._maker.read(0, rows.by_part[0], self._by_column)
            yield len(rows)

    def read(self, positions: np.ndarray, by_column: bool = False) -> RawBatch:
        ids = self._share.samples(0, int(positions.max()) + 1)[positions]
        return self._maker.read(0, self._selection.locate(ids).by_part[0], by_column)

    def decoder(self, options: SampleOptions) -> SampleDecoder:
        return BatchMaker(self._selection, [options]).decoders[0]

    def works_by_column(self, collate_fn: CollateFunction | None) -> bool:
        return self._maker.works_by_column(collate_fn)
