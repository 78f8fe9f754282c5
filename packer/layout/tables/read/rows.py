"""`CellRows`, the cells of a table in one array, so that a million rows need no list each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple, overload

import numpy as np

NumberedRow = tuple[int, Sequence[Any]]  # the number of a row's first line, and its cells

_BATCH = 8192  # rows that are lists at one time


class RowBatch(NamedTuple):
    """Some consecutive rows, on their way into `CellRows`."""

    cells: list[Any]  # those of all the rows, one after another
    lengths: np.ndarray  # of each row
    lines: np.ndarray  # the number of the line on which each row starts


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
        cells, lengths, lines = [], [np.zeros(1, np.int64)], [np.zeros(0, np.int64)]
        for batch in batches:
            # Most columns repeat a few texts, such as the classes. Equal ones become one object.
            first_copy = dict[str, str]().setdefault
            shared = [first_copy(c, c) if type(c) is str else c for c in batch.cells]
            cells.append(np.fromiter(shared, object, len(shared)))
            lengths.append(batch.lengths)
            lines.append(batch.lines)
        cells.append(np.array([""], object))
        bounds = np.concatenate(lengths).cumsum()
        return cls(np.concatenate(cells), bounds[:-1], bounds[1:], np.concatenate(lines))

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
        positions = self.starts + column
        positions[positions >= self.ends] = -1
        cells: list[Any] = self.cells[positions].tolist()
        return cells


def _in_batches(numbered: Iterator[NumberedRow]) -> Iterator[RowBatch]:
    while batch := list(islice(numbered, _BATCH)):
        lines, rows = zip(*batch)
        yield RowBatch(list(chain(*rows)), np.array(list(map(len, rows))), np.array(lines))
