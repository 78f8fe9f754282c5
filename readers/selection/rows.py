"""`SelectedRows`: the index rows of samples that may come from several packs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from packer.base.arrays import groups
from packer.pack.index import Rows

T = TypeVar("T")


class SelectedRows:
    """A sequence of samples of a `Selection`, with their index rows.

    Packs differ in their fields and shards, so each part keeps `Rows` of its own. Code works on
    `by_part`, one part at a time, and `interleave` puts the results back into the samples' order.
    """

    __slots__ = ("_row_numbers", "by_part", "parts")

    def __init__(self, parts: np.ndarray, by_part: dict[int, Rows]) -> None:
        self.parts = parts  # each sample's part, as a position in `Selection.parts`
        self.by_part = by_part  # the rows of each part's samples, in their order; parts ascend
        self._row_numbers: np.ndarray | None = None  # each sample's position in its part's rows

    @classmethod
    def join(cls, pieces: Sequence[SelectedRows]) -> SelectedRows:
        """Return the samples of all the pieces, end to end."""
        by_part = {
            part: Rows.join([piece.by_part[part] for piece in pieces if part in piece.by_part])
            for part in sorted({part for piece in pieces for part in piece.by_part})
        }
        return cls(np.concatenate([piece.parts for piece in pieces]), by_part)

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, which: slice) -> SelectedRows:
        parts = self.parts[which]
        if len(self.by_part) == 1:
            ((part, rows),) = self.by_part.items()
            return SelectedRows(parts, {part: rows[which]})
        if self._row_numbers is None:
            self._row_numbers = np.empty(len(self), np.int64)
            for _, positions in groups(self.parts):
                self._row_numbers[positions] = np.arange(len(positions))
        numbers = self._row_numbers[which]
        by_part = {part: self.by_part[part][numbers[among]] for part, among in groups(parts)}
        return SelectedRows(parts, by_part)

    def interleave(self, items_by_part: Mapping[int, Iterable[T]]) -> Iterator[T]:
        """Given one item for each row of each part, yield the items in the samples' order.

        An item is taken from its part only when it is asked for.
        """
        iterators = {part: iter(items) for part, items in items_by_part.items()}
        if len(iterators) == 1:
            return iterators.popitem()[1]
        return (next(iterators[part]) for part in self.parts.tolist())
