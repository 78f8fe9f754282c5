"""`CellRows`, the cells of a table in one array, so that a million rows need no list each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, islice
from typing import Any, NamedTuple, overload

import numpy as np

from packer.base.arrays import narrow

NumberedRow = tuple[int, Sequence[Any]]  # the number of a row's first line, and its cells

_BATCH = 8192  # rows that are lists at one time


class RowBatch(NamedTuple):
    """Some consecutive rows, on their way into `CellRows`.

    Most columns repeat a few texts, such as the classes. Within a batch, those are one object each.
    """

    cells: list[Any]  # those of all the rows, one after another
    lengths: np.ndarray  # of each row
    lines: np.ndarray  # the number of the line on which each row starts

    def without_blank_rows(self) -> RowBatch:
        """Drop the rows whose cells are all empty. Every row must have at least one cell."""
        starts = self.lengths.cumsum() - self.lengths
        is_filled = np.logical_or.reduceat(np.fromiter(map(bool, self.cells), bool), starts)
        cells = list(compress(self.cells, is_filled.repeat(self.lengths).tolist()))
        return RowBatch(cells, self.lengths[is_filled], self.lines[is_filled])


@dataclass(frozen=True, eq=False)
class CellRows(Sequence[list[Any]]):
    """A sequence whose row i is `cells[starts[i]:ends[i]]`, filled up to `width` with "".

    Looking at rows one by one is slow. For all of a large table, use `column`.
    """

    cells: np.ndarray  # of objects; the last is a spare ""
    starts: np.ndarray
    ends: np.ndarray
    lines: np.ndarray  # the number of the line on which each row starts
    width: int = 0

    @classmethod
    def of(cls, numbered: Iterable[NumberedRow]) -> CellRows:
        return cls.join(_in_batches(iter(numbered)))

    @classmethod
    def join(cls, batches: Iterable[RowBatch]) -> CellRows:
        lengths, lines = [np.zeros(1, np.int64)], [np.zeros(0, np.int64)]

        def take_cells(batch: RowBatch) -> list[Any]:
            lengths.append(batch.lengths)
            lines.append(batch.lines)
            return batch.cells

        cells = np.fromiter(chain(chain.from_iterable(map(take_cells, batches)), [""]), object)
        bounds = narrow(np.concatenate(lengths).cumsum())
        return cls(cells, bounds[:-1], bounds[1:], narrow(np.concatenate(lines)))

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, which: int | np.integer) -> list[Any]: ...

    @overload
    def __getitem__(self, which: slice) -> CellRows: ...

    def __getitem__(self, which: int | np.integer | slice) -> list[Any] | CellRows:
        if isinstance(which, slice):
            return self.take(which)
        row: list[Any] = self.cells[self.starts[which] : self.ends[which]].tolist()
        return row + [""] * (self.width - len(row))

    def __iter__(self) -> Iterator[list[Any]]:
        return map(self.__getitem__, range(len(self)))

    def numbered(self) -> Iterator[tuple[int, list[Any]]]:
        return zip(map(int, self.lines), self)

    def take(self, which: Any) -> CellRows:
        """Select rows by a slice, a mask or an array of positions. They share the cells."""
        starts, ends, lines = self.starts[which], self.ends[which], self.lines[which]
        return replace(self, starts=starts, ends=ends, lines=lines)

    def lengths(self) -> np.ndarray:
        """Return the number of cells in each row, before it is filled up."""
        lengths: np.ndarray = self.ends - self.starts
        return lengths

    def column(self, column: int) -> list[Any]:
        """Return each row's cell in this column, or "" if the row is too short."""
        positions = np.where(column < self.lengths(), self.starts + column, -1)
        cells: list[Any] = self.cells[positions].tolist()
        return cells


def _in_batches(numbered: Iterator[NumberedRow]) -> Iterator[RowBatch]:
    while batch := list(islice(numbered, _BATCH)):
        lines, rows = zip(*batch)
        first_copy = dict[str, str]().setdefault
        cells = [first_copy(cell, cell) if type(cell) is str else cell for cell in chain(*rows)]
        yield RowBatch(cells, np.array(list(map(len, rows))), np.array(lines))
