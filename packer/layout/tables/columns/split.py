"""Finds the column of a table that gives each sample's split, and reads its cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import first_few
from packer.layout.splits import is_split
from packer.layout.tables.columns import TableColumns, find_column
from packer.layout.tables.columns.names import POSSIBLE_SPLIT_NAMES
from packer.layout.tables.labels.cells import PLAIN_NUMBER, to_cell
from packer.layout.tables.read import loosely

SPLIT_COLUMN = Question("splits", "split column", "--split-column")

_LONGEST_SPLIT_NAME = 100  # bytes
_CUB_SPLITS = {"1": "train", "0": "test"}  # in the file train_test_split.txt of CUB-200


def guess_split_column(
    columns: TableColumns, candidates: Sequence[int], guesses: Guesses
) -> TableColumns:
    """Return the columns with the one of `candidates` that holds splits, if there is one."""
    subject = columns.table.document.name
    names = columns.names

    def still_fits(name: str | None) -> bool:
        return name is None or name in (names[i] for i in candidates)

    name = guesses.decide(SPLIT_COLUMN, subject, lambda: _guess(columns, candidates), still_fits)
    if name is None:
        return columns
    columns = replace(columns, split=find_column(name, names))
    if _is_like_cub(columns, names.index(name)):
        guesses.doubt(SPLIT_COLUMN, subject, f"in {name}, 1 was taken for train and 0 for test")
        return replace(columns, split_of_cell=_CUB_SPLITS)
    return columns


def split_named_by(cell: Any, columns: TableColumns, location: str) -> str | None:
    """Return the split that a cell stands for, with `Train` spelled `train`; None if empty."""
    text = str(to_cell(cell))
    if meanings := columns.split_of_cell:
        for key, split in meanings.items():
            if _as_number(text) == _as_number(key):
                return split
        if text and "*" not in meanings:
            raise PackerError(
                f"{location}: --split-column does not say which split {text!r:.80} stands for. "
                "Add it, or add *=train for all other cells."
            )
        return meanings.get("*")
    is_plain = "/" not in text and text.isprintable() and not text.startswith(".")
    if not is_plain or len(text.encode()) > _LONGEST_SPLIT_NAME:  # it becomes part of file names
        raise PackerError(f"{location}: {text!r:.80} cannot name a split. Use a plain word.")
    usual_spelling = loosely(text)
    return usual_spelling if is_split(usual_spelling) else text or None


def _as_number(text: str) -> float | str:
    """Return one value for cells such as `1`, `1.0` and `True`, and other text loosely spelled."""
    word = loosely(text)
    return float(text) if PLAIN_NUMBER.fullmatch(text) else {"true": 1, "false": 0}.get(word, word)


def _guess(columns: TableColumns, candidates: Sequence[int]) -> Answer:
    """Choose the first column that is named `split`, or that may be one and holds only splits."""
    for i in candidates:
        name = columns.names[i]
        meaning = f"column {name} gives the splits"
        is_list_of_splits = columns.table.named_for_file(name) and name.endswith(
            ("split", "splits", "partition")
        )
        may_be_split = name in POSSIBLE_SPLIT_NAMES or name.isdigit() or is_list_of_splits
        if name == "split" or _is_like_cub(columns, i):
            return Answer(name, meaning, "its name says so")
        if may_be_split and _holds_splits(columns, i):
            return Answer(name, meaning, "it holds only names of splits")
        if is_list_of_splits:
            cells = sorted(_distinct_cells(columns, i))
            raise UsageError(
                f"{name} seems to give the splits, as {first_few(cells, 5)}. Say what those stand "
                f"for, as in --split-column {name}:0=train,1=val,2=test."
            )
    return Answer(None, "no column gives the splits", "none holds them", obvious=True)


def _is_like_cub(columns: TableColumns, column: int) -> bool:
    name = columns.names[column]
    is_that_file = name == "train_test_split" and columns.table.named_for_file(name)
    return is_that_file and _distinct_cells(columns, column) <= set(_CUB_SPLITS)


def _holds_splits(columns: TableColumns, column: int) -> bool:
    values = _distinct_cells(columns, column)
    if not values or not all(map(is_split, values)):
        return False
    # With only `train` in it, and nothing but the file beside it, it may as well hold a class.
    return len(values) > 1 or len(columns.names) > 2


def _distinct_cells(columns: TableColumns, column: int) -> set[str]:
    return set(map(str, columns.table.rows.column(column))) - {""}
