"""Reads labels of the type `float`, with a point or a comma as their decimal mark."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

from packer.base.errors import PackerError
from packer.layout.tables.labels.cells import MISSING_NUMBER, PLAIN_NUMBER, Cell, LabelCells

_LAST_MARK = re.compile(r"([.,])[0-9]*(?:[eE][-+]?[0-9]+)?\Z")
_MAY_BE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}([.,])[0-9]{3}(?:\1[0-9]{3})*")
_THOUSANDS_MARKS = {".": ",", ",": ".", None: ""}  # by decimal mark


def parse_numbers(cells: LabelCells) -> dict[Cell, Any]:
    """Return each cell's number, or its list of numbers; None if any of those is missing."""
    parser = _NumberParser(cells)
    labels: dict[Cell, Any] = {text: parser.parse(text, text) for text in cells.texts}
    # Either all the labels are single numbers, or all are lists as long as the first.
    length = None if cells.texts else next(map(len, cells.lists.values()), None)
    for cell, items in cells.lists.items():
        if len(items) != length:
            raise PackerError(
                f"{cells.describe(cell)} has another length than the other labels. Give every "
                "label the same count of numbers."
            )
        numbers = [parser.parse(item, cell) for item in items]
        labels[cell] = None if None in numbers else numbers
    return labels


def _guess_decimal_mark(numbers: Iterable[str]) -> str | None:
    """Return the one mark that somewhere cannot be a separator of thousands, if there is one."""
    marks = {
        match[1]
        for number in numbers
        if (match := _LAST_MARK.search(number)) and not _MAY_BE_THOUSANDS.fullmatch(number)
    }
    return marks.pop() if len(marks) == 1 else None


class _NumberParser:
    """Parses the numbers of one column, which must all have the same decimal mark."""

    def __init__(self, cells: LabelCells) -> None:
        self._cells = cells
        self._decimal_mark = _guess_decimal_mark([*cells.texts, *cells.list_items])
        separators = _THOUSANDS_MARKS[self._decimal_mark] + r"'\s"
        self._grouped = re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+(?![0-9])")

    def parse(self, text: str, cell: Cell) -> float | None:
        """Return the number in `text`, which is a cell or one of its items; None if it has none."""
        if not text or text.lower() in MISSING_NUMBER:
            return None
        plain = text.replace("\u2212", "-")
        if grouped := self._grouped.match(plain):
            plain = re.sub("[^-0-9]", "", grouped[0]) + plain[grouped.end() :]
        has_wrong_mark = self._decimal_mark == "," and "." in plain
        if self._decimal_mark == ",":
            plain = plain.replace(",", ".")
        if has_wrong_mark or not PLAIN_NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
            raise PackerError(
                f"{self._cells.describe(cell)} is not clearly a number. Write numbers like 1234.5, "
                "with no separator for thousands, or leave the cell empty."
            )
        return float(plain)
