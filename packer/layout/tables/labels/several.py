"""Reads labels that take several columns: a class for each column, or a vector of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses
from packer.layout.tables.labels import LABEL_TYPE, ParsedLabels, label_type_answer, parse_column
from packer.layout.tables.labels.cells import MISSING_NUMBER, Locate, flag_value, to_cell
from packer.pack.labels import is_class_id

_Row = tuple[str, ...]
_AS_NUMBER = {"true": "1", "false": "0"}


def parse_columns(
    cells: Sequence[Sequence[Any]],
    names: Sequence[str],
    label_type: str | None,
    locate: Locate,
    guesses: Guesses,
    *,
    were_guessed: bool,
) -> ParsedLabels:
    """Parse several columns: as a class each if they hold only yes and no, or else as a vector.

    Columns that `--label-column` gave become `multi` labels even if each row has one class, and
    numbers if they hold -1. That is what programs from the first release expect.
    """
    rows = [tuple(str(to_cell(cell)) for cell in row) for row in cells]
    texts = {
        text for text in set[str]().union(*rows) if text and text.lower() not in MISSING_NUMBER
    }
    other_texts = {text for text in texts if flag_value(text) is None}
    no_is_minus_one = any(text.startswith("-") for text in texts)
    has_zeros = any(flag_value(text) is False and not text.startswith("-") for text in texts)
    are_flags = not other_texts and not (no_is_minus_one and has_zeros)

    if label_type == "float" or (label_type is None and not are_flags):
        return _parse_vectors(rows, locate, guesses)
    if not are_flags:
        odd = other_texts or {text for text in texts if text.startswith("-")}
        first = next(i for i, row in enumerate(rows) if odd.intersection(row))
        raise PackerError(
            f"{locate(first)}: with --label-type {label_type}, each column holds 0 or 1. For other "
            "numbers, give --label-type float. For names, give one --label-column."
        )
    if label_type is None and no_is_minus_one and not were_guessed:
        warning = (
            "The label columns hold only -1 and 1, and are packed as numbers. If those mean no "
            "and yes, give --label-type multi."
        )
        return _parse_vectors(rows, locate, guesses, warning)

    class_ids, warnings = _parse_flags(rows, says_no=has_zeros or no_is_minus_one, locate=locate)
    several = next((i for i, ids in enumerate(class_ids) if ids and len(ids) > 1), None)
    if label_type is None and were_guessed:
        label_type = guesses.decide(
            LABEL_TYPE,
            "",
            lambda: _guess_type(class_ids),
            still_fits=lambda earlier: (
                earlier == "multi" or (earlier == "class" and several is None)
            ),
        )
    if not is_class_id(label_type):
        return ParsedLabels("multi", tuple(names), class_ids, warnings, keeps_unused_classes=True)
    if several is not None:
        raise PackerError(
            f"{locate(several)}: with --label-type {label_type}, only one column may say yes. "
            "Fix the row, or give --label-type multi."
        )
    single_ids = [ids[0] if ids else None for ids in class_ids]
    return ParsedLabels("class", tuple(names), single_ids, warnings, keeps_unused_classes=True)


def _parse_vectors(
    rows: list[_Row], locate: Locate, guesses: Guesses, *warnings: str
) -> ParsedLabels:
    column = [tuple(_AS_NUMBER.get(text.lower(), text) for text in row) for row in rows]
    return ParsedLabels(
        "float", (), parse_column(column, "float", locate, guesses).values, warnings
    )


def _parse_flags(
    rows: list[_Row], says_no: bool, locate: Locate
) -> tuple[list[list[int] | None], tuple[str, ...]]:
    """Return the columns that say yes in each row, and any warning.

    A blank cell is a no. But if the table `says_no` in other cells, a blank row has no label.
    """
    by_row: dict[_Row, list[int] | None] = {}
    says_yes = cache(flag_value)
    for row in dict.fromkeys(rows):
        is_unknown = any(text.lower() in MISSING_NUMBER for text in row)
        has_label = not is_unknown and (any(row) or not says_no)
        by_row[row] = [i for i, text in enumerate(row) if says_yes(text)] if has_label else None
    warnings: tuple[str, ...] = ()
    if says_no and (partly_blank := [row for row in by_row if any(row) and not all(row)]):
        warnings = (
            f"{locate(rows.index(partly_blank[0]))}: a blank label cell was taken for a no, "
            "although other cells spell that out. If it means unknown, write NA.",
        )
    return [by_row[row] for row in rows], warnings


def _guess_type(class_ids: list[list[int] | None]) -> Answer:
    if all(len(ids) == 1 for ids in class_ids if ids is not None):
        return Answer("class", "each sample has one class", "each row says yes once")
    return label_type_answer("multi", "not every row says yes once")
