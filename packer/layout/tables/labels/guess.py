"""Guesses the label type from the cells. If they allow two, it stops and asks for the flag."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise

from packer.base.errors import PackerError
from packer.layout.tables.labels.cells import (
    ANY_NUMBER,
    CLASS_ID,
    MISSING_NUMBER,
    NO_ID,
    PLAIN_NUMBER,
    WHOLE_NUMBER,
    Cell,
    LabelCells,
    split_items,
)
from packer.pack.snapshot import LabelType

_FRACTION_MARK = re.compile(r"[.,]|[eE]-")
_ONE_COMMA_GROUP = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2},[0-9]{3}")  # such as 1,000
_IDS_WITH_COMMAS = re.compile(r"[0-9]+(?:,[0-9]+)+")
_WITH_UNIT = re.compile(r"-?[^\w\s]{0,2} ?-?[0-9][0-9.,]* ?[^0-9\s]{0,4}")  # such as $1.50 or 3 kg
_DECIMAL_COMMA_DELIMITERS = (";", "\t")  # tables have these where a comma is the decimal mark


def guess_label_type(
    cells: LabelCells, column_name: str, delimiter: str
) -> tuple[LabelType, list[str]]:
    """Return the label type, and warnings if the guess is doubtful."""
    if cells.lists:
        return _guess_type_of_lists(cells), []
    if all(map(CLASS_ID.fullmatch, cells.texts)):
        return "index", []
    if set(cells.texts) == {NO_ID, "1"}:  # no and yes, which as names get the ids 0 and 1
        return "class", []
    others = [text for text in cells.texts if text != NO_ID]
    if all(map(CLASS_ID.fullmatch, others)) and not set(others) <= {"0", "1"}:
        return "index", [
            f"{cells.describe(NO_ID)} was taken to mean no label, and the other numbers for class "
            "ids. If it is a class or a target, give --label-type class or --label-type float."
        ]

    numbers = [text for text in cells.texts if ANY_NUMBER.fullmatch(text)]
    fractions = [text for text in numbers if _FRACTION_MARK.search(text)]
    words = [
        text
        for text in cells.texts
        if not ANY_NUMBER.fullmatch(text) and text.lower() not in MISSING_NUMBER
    ]
    if fractions and not words:
        _refuse_ids_with_commas(cells, fractions, delimiter)
        return "float", _doubt_whole_targets(cells, numbers, fractions)
    if _hold_several_classes(cells, column_name):
        return "multi", []
    if fractions and len(numbers) > len(words):
        raise _unclear(cells, words[0], "a class among numbers, or a mistake", "class or float")
    if len(words) > len(numbers):
        _refuse_numbers_with_unit(cells, words)
    return "class", _doubt_numbers_as_names(cells, numbers)


def _guess_type_of_lists(cells: LabelCells) -> LabelType:
    """Decide between lists of classes and vectors of numbers."""
    if not all(map(PLAIN_NUMBER.fullmatch, cells.list_items)):
        return "multi"
    if not all(map(str.isdigit, cells.list_items)):
        return "float"
    if cells.list_length > 1 and not cells.are_flags:
        # People list ids in ascending order. Other lists of one length may be boxes or columns.
        for cell, items in cells.lists.items():
            if any(float(a) >= float(b) for a, b in pairwise(items)):
                raise PackerError(
                    f"{cells.describe(cell)} may be class ids, or numbers. Give --label-type multi "
                    "or float, or choose one of them with --label-column, as in --label-column 2."
                )
    return "multi"


def _hold_several_classes(cells: LabelCells, column_name: str) -> bool:
    """Guess whether texts such as `cat dog` are several classes, and not one name.

    Spaces and commas also occur in names, so they need more evidence than `|` and `;`.
    """
    separator = cells.separator
    items_by_text = {text: split_items(text, separator) for text in cells.texts}
    compound = {text: items for text, items in items_by_text.items() if len(items) > 1}
    if not compound:
        return False
    uses = Counter(item for items in items_by_text.values() for item in set(items))
    if separator in "|;" or all(map(CLASS_ID.fullmatch, uses)):
        return True

    whole_texts = set(cells.texts)
    name_is_plural = column_name.endswith("s") and column_name != "class"
    if name_is_plural and any(whole_texts.intersection(items) for items in compound.values()):
        return True

    items_are_common = 2 * len(uses) < uses.total()
    recurrence_counts = items_are_common and (name_is_plural or separator == ",")
    for text, items in compound.items():
        each_occurs_alone = whole_texts.issuperset(items)
        each_recurs = all(uses[item] > 1 for item in items)
        if each_occurs_alone or (each_recurs and recurrence_counts):
            raise _unclear(cells, text, "one class, or several", "class or multi")
    return False


def _refuse_ids_with_commas(cells: LabelCells, fractions: list[str], delimiter: str) -> None:
    """Stop at cells such as `1,5`, unless the table's delimiter suggests a decimal comma."""
    may_be_ids = all(map(_IDS_WITH_COMMAS.fullmatch, fractions))
    if may_be_ids and delimiter not in _DECIMAL_COMMA_DELIMITERS:
        raise _unclear(cells, fractions[0], "a number, or several classes", "float or multi")


def _refuse_numbers_with_unit(cells: LabelCells, words: list[str]) -> None:
    """Stop if all the words are numbers with one unit, and some of those have decimals."""
    if not all(map(_WITH_UNIT.fullmatch, words)):
        return
    units = {re.sub(r"[-0-9.,\s]", "", word) for word in words}
    if len(units) == 1 and any(re.search(r"[0-9][.,][0-9]", word) for word in words):
        raise PackerError(
            f"{cells.describe(words[0])} looks like a number with a unit. Remove the units, or "
            "give --label-type class."
        )


def _doubt_whole_targets(cells: LabelCells, numbers: list[str], fractions: list[str]) -> list[str]:
    """Warn of targets such as `1.0` and `2.0`, which may be class ids that pandas wrote."""
    all_whole = all(map(WHOLE_NUMBER.fullmatch, numbers))
    if not all_whole or any(map(_ONE_COMMA_GROUP.fullmatch, numbers)):
        return []
    return [
        f"{cells.describe(fractions[0])} makes the labels numeric targets, though all are whole. "
        "If they are class ids, give --label-type index."
    ]


def _doubt_numbers_as_names(cells: LabelCells, numbers: list[str]) -> list[str]:
    """Warn if most of the class names are numbers, which may have been meant as ids."""
    if 2 * len(numbers) <= len(cells.texts):
        return []
    not_an_id = next(text for text in cells.texts if not CLASS_ID.fullmatch(text))
    return [
        f"{cells.describe(not_an_id)} is not a plain whole number from 0 up, so all labels are "
        "names, and their ids differ from their values. --label-type changes that."
    ]


def _unclear(cells: LabelCells, cell: Cell, meanings: str, types: str) -> PackerError:
    return PackerError(f"{cells.describe(cell)} may be {meanings}. Give --label-type {types}.")
