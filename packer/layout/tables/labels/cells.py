"""The distinct cells of a label column, sorted into plain texts and lists."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from packer.base.errors import PackerError
from packer.layout.tables.read import clean

Cell = str | tuple[str, ...]  # a tuple if it was a list already, as in JSON
Locate = Callable[[int], str]  # says, for a message, where the cell at a position comes from

CLASS_ID = re.compile(r"0|[1-9][0-9]{0,17}")  # without the leading zeros of a name such as `007`
WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,18})(?:[.,]0*)?")
PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
ANY_NUMBER = re.compile(  # with either decimal mark, and perhaps with groups of thousands
    r"[-+\u2212]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[,.'\xa0\u202f][0-9]{3})+|(?=[.][0-9]))"
    r"(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?"
)
MISSING_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?")  # in lower case

NO_ID = "-1"  # among class ids, it marks a sample without a label
_FLAGS: dict[float | str, bool] = {1: True, "true": True, 0: False, -1: False, "false": False}
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_HTML_ENTITY = re.compile(r"&#?\w+;")


class LabelCells:
    """The cells of a label column. Most work is done on the distinct ones, which are few."""

    def __init__(self, column: Sequence[Any], locate: Locate) -> None:
        self._locate = locate
        self.are_all_texts = set(map(type, column)) == {str}  # as in any CSV
        self.by_row: Sequence[Cell] = column if self.are_all_texts else _to_cells(column, locate)
        self.distinct = [cell for cell in dict.fromkeys(self.by_row) if cell != ""]
        # The cells that are evidently lists, with their items, and then all the others.
        self.lists = _bracketed_lists(self.distinct) or _rows_of_numbers(self.distinct)
        self.texts = [c for c in self.distinct if isinstance(c, str) and c not in self.lists]

    @cached_property
    def list_items(self) -> list[str]:
        return [item for items in self.lists.values() for item in items]

    @cached_property
    def list_length(self) -> int:
        """The length of the lists, if every label is one and all are equally long; or else 0."""
        lengths = set(map(len, self.lists.values()))
        return lengths.pop() if len(lengths) == 1 and not self.texts else 0

    @cached_property
    def are_flags(self) -> bool:
        """Whether the lists have a yes or a no for each class, as `0 1 0` does, and not ids."""
        values = {item.removesuffix(".0") for item in self.list_items}
        return self.list_length > 1 and (values <= {"0", "1"} or values == {"-1", "1"})

    @cached_property
    def separator(self) -> str:
        """The character that separates the classes in a text, if texts hold several."""
        texts = [_HTML_ENTITY.sub("", text) for text in self.texts]  # `&amp;` separates nothing
        return next((mark for mark in "|;," if any(mark in text for text in texts)), " ")

    def describe(self, cell: Cell) -> str:
        """Return the start of a message about a cell: where it first occurs, and what it holds."""
        shown = cell if isinstance(cell, str) else list(cell)
        return f"{self._locate(self.by_row.index(cell))}: the label {shown!r:.80}"


def _to_cells(column: Sequence[Any], locate: Locate) -> list[Cell]:
    for i, value in enumerate(column):
        if is_nested(value):
            raise PackerError(
                f"{locate(i)}: the label {value!r:.80} is not a name, a number or a flat list "
                "of those. Give it another name than `label`, or choose with --label-column."
            )
    return list(map(to_cell, column))


def is_nested(value: Any) -> bool:
    """Return whether a JSON value has more structure than a flat list, and so is no label."""
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict)


def to_cell(value: Any) -> Cell:
    """Return a value from JSON or Python as text, or as a tuple of texts."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return tuple(clean(str(to_cell(item))) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def flag_value(text: str) -> bool | None:
    """Return whether a cell says yes or no, as `1` and `0` or `1` and `-1` do; None if neither."""
    return _FLAGS.get(float(text) if PLAIN_NUMBER.fullmatch(text) else text.lower())


def split_items(text: str, separator: str) -> tuple[str, ...]:
    """Split a cell into its tidied items, without empty ones."""
    return tuple(item for item in map(clean, text.split(separator)) if item)


def _bracketed_lists(cells: list[Cell]) -> dict[Cell, tuple[str, ...]]:
    return {cell: items for cell in cells if (items := _list_items(cell)) is not None}


def _list_items(cell: Cell) -> tuple[str, ...] | None:
    """Return the items of a flat list as JSON, Python or NumPy prints it; None for other text."""
    if isinstance(cell, tuple):
        return cell
    if cell[0] != "[" or cell[-1] != "]" or "[" in cell[1:]:
        return None
    inner = cell[1:-1]
    if quoted := _QUOTED.findall(inner):
        try:
            return tuple(clean(ast.literal_eval(item)) for item in quoted)
        except (SyntaxError, ValueError):
            return None
    return split_items(inner, "," if "," in inner else " ")


def _rows_of_numbers(cells: list[Cell]) -> dict[Cell, tuple[str, ...]]:
    """Return the cells as lists, if each holds the same count of several numbers, as `0 1 0`."""
    for separator in " |;,":
        if rows := _split_into_numbers(cells, separator):
            return rows
    return {}


def _split_into_numbers(cells: list[Cell], separator: str) -> dict[Cell, tuple[str, ...]]:
    # Two numbers around a comma may be one number, and so may `1,234,567`.
    fewest = 3 if separator == "," else 2
    rows: dict[Cell, tuple[str, ...]] = {}
    for cell in cells:
        items = rows[cell] = split_items(str(cell), separator)
        has_several = len(items) >= fewest and not ANY_NUMBER.fullmatch(str(cell))
        as_long_as_first = len(items) == len(rows[cells[0]])
        if not (has_several and as_long_as_first and all(map(PLAIN_NUMBER.fullmatch, items))):
            return {}
    return rows
