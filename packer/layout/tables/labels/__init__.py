"""Turns the cells of a label column, or the labels of a Python dataset, into labels.

`cells` sorts the cells into texts and lists, `guess` decides the label type, and `parse` reads the
cells as that type, with `numbers` for the type `float`. `packer.pack.labels` defines the types.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from packer.base.errors import PackerError
from packer.layout.tables.labels.cells import LabelCells, Locate, to_cell
from packer.layout.tables.labels.guess import guess_label_type
from packer.layout.tables.labels.parse import parse_cells
from packer.pack.labels import is_class_id
from packer.pack.snapshot import LabelType

_TRUTH_VALUES = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class ParsedLabels:
    """The labels in a column."""

    type: LabelType
    classes: tuple[str, ...]
    values: list[Any]  # for each cell: a position in `classes`, a number, a list of either, or None
    warnings: tuple[str, ...] = ()

    def warn_if_unique(self, advice: str) -> ParsedLabels:
        """Add a warning if hardly any two samples share a class, as with captions or ids."""
        if self.type != "class" or len(self.classes) <= max(50, 0.9 * len(self.values)):
            return self
        warning = (
            f"Nearly every sample has a class of its own ({len(self.classes):,} classes). "
            f"If these are not labels, {advice}."
        )
        return replace(self, warnings=(*self.warnings, warning))


def parse_column(
    column: Sequence[Any],
    label_type: str | None,
    locate: Locate,
    name: str = "label",
    delimiter: str = "",
) -> ParsedLabels:
    """Parse one column as `label_type`, or as the type that its cells suggest if that is None.

    The column's `name` and its table's `delimiter` are evidence for that guess.
    """
    cells = LabelCells(column, locate)
    if label_type:
        return _parse(column, cells, cast(LabelType, label_type), [])
    guessed_type, warnings = guess_label_type(cells, name, delimiter)
    labels = _parse(column, cells, guessed_type, warnings)
    return labels.warn_if_unique("choose others with --label-column, or set --label-type")


def parse_columns(
    rows: Sequence[Sequence[Any]], names: Sequence[str], label_type: str | None, locate: Locate
) -> ParsedLabels:
    """Parse several columns: as a class each if they hold only 0 and 1, or else as a vector."""
    if is_class_id(label_type):
        raise PackerError(f"--label-type {label_type} takes one --label-column, not {len(names)}.")
    column = [
        tuple(_TRUTH_VALUES.get(text.lower(), text) for text in map(str, map(to_cell, row)))
        for row in rows
    ]
    vectors = parse_column(column, "float", locate)
    if label_type == "float":
        return vectors
    for i, vector in enumerate(vectors.values):
        if vector is not None and not set(vector) <= {0, 1}:
            if label_type is None:
                return vectors
            raise PackerError(f"{locate(i)}: with --label-type multi, each column holds 0 or 1.")
    class_ids = [
        None if vector is None else [i for i, flag in enumerate(vector) if flag]
        for vector in vectors.values
    ]
    return ParsedLabels("multi", tuple(names), class_ids)


def _parse(
    column: Sequence[Any], cells: LabelCells, label_type: LabelType, warnings: list[str]
) -> ParsedLabels:
    classes, label_of_cell, more_warnings = parse_cells(cells, label_type)
    # None is no label, whereas an empty cell can be a label with no classes.
    values = [
        None if given is None else label_of_cell.get(cell)
        for given, cell in zip(column, cells.by_row)
    ]
    return ParsedLabels(label_type, classes, values, (*warnings, *more_warnings))
