"""Turns the cells of a label column, or the labels of a Python dataset, into labels.

`cells` sorts the cells into texts and lists, `guess` decides the label type, and `parse` reads the
cells as that type, with `numbers` for the type `float`. `several` reads labels that take several
columns, and `patterns` is for `--label-pattern`. `packer.pack.labels` defines the types.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses, Question
from packer.layout.tables.labels.cells import LabelCells, Locate
from packer.layout.tables.labels.guess import guess_label_type
from packer.layout.tables.labels.parse import parse_cells
from packer.pack.snapshot import LabelType

LABEL_TYPE = Question("label type", "label type", "--label-type")

_MEANINGS = {
    "class": "the labels are names of classes",
    "index": "the labels are class ids",
    "multi": "a sample can have several classes",
    "float": "the labels are numeric targets",
}


@dataclass(frozen=True)
class ParsedLabels:
    """The labels in a column."""

    type: LabelType
    classes: tuple[str, ...]
    values: list[Any]  # for each cell: a position in `classes`, a number, a list of either, or None
    warnings: tuple[str, ...] = ()
    keeps_unused_classes: bool = False  # as in `SampleLayout`


def parse_column(
    column: Sequence[Any],
    label_type: str | None,
    locate: Locate,
    guesses: Guesses,
    name: str = "label",
    delimiter: str = "",
) -> ParsedLabels:
    """Parse one column as `label_type`, or as the type that its cells suggest if that is None.

    The column's `name` and its table's `delimiter` are evidence for that guess.
    """
    cells = LabelCells(column, locate)
    doubts: dict[str, list[str]] = {}  # by the type that they are about

    def guess() -> Answer:
        guessed, doubts[guessed] = guess_label_type(cells, name, delimiter)
        return label_type_answer(guessed, _evidence(cells, guessed), obvious=guessed == "class")

    def still_fits(earlier: LabelType) -> bool:
        try:
            parse_cells(cells, earlier)
        except PackerError:
            return False
        return True

    chosen = cast(LabelType, label_type or guesses.decide(LABEL_TYPE, "", guess, still_fits))
    classes, label_of_cell, warnings = parse_cells(cells, chosen)
    values = list(map(label_of_cell.get, cells.by_row))
    if not cells.are_all_texts:  # None is no label, whereas an empty cell can be one of no classes
        values = [None if given is None else value for given, value in zip(column, values)]
    return ParsedLabels(chosen, classes, values, (*doubts.get(chosen, ()), *warnings))


def label_type_answer(label_type: str, evidence: str, obvious: bool = False) -> Answer:
    """Return the answer to `LABEL_TYPE` that chooses this type."""
    return Answer(label_type, _MEANINGS[label_type], evidence, obvious)


def _evidence(cells: LabelCells, label_type: LabelType) -> str:
    if label_type == "index":
        unused_zero = "" if "0" in cells.texts else "; no sample has the id 0"
        return f"all are whole numbers{unused_zero}"
    if label_type == "multi":
        return "some cells list several"
    return "not all are whole numbers" if label_type == "float" else "they are words"
