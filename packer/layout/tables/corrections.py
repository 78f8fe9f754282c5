"""`--corrections`, a table of paths and labels that overrules every other source of labels.

It is read before the labels are settled, so that a sample without one is not left out. It is
applied afterwards, when its cells can be looked up among the pack's classes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Guesses
from packer.base.text import first_few, printable
from packer.base.text.texts import Texts
from packer.layout.samples import SampleLayout
from packer.layout.tables.columns import TableColumns, show_names
from packer.layout.tables.columns.label import named_like_labels
from packer.layout.tables.documents import Document, DocumentReader
from packer.layout.tables.labels import parse_column
from packer.layout.tables.labels.cells import CLASS_ID, LabelCells, Locate, split_items
from packer.layout.tables.matching.rows import TableRow, conflict
from packer.layout.tables.matching.steps import read_and_match
from packer.layout.tables.read import clean
from packer.options import Options
from packer.pack import labels

_CORRECTED_NAME = re.compile(r"(?:correct(?:ed)?|new|fixed|true|right)_?(?:label|class)|correction")


@dataclass(frozen=True)
class Corrections:
    """The rows that correct a label, each by the listing's position of its sample's first file."""

    rows: dict[int, TableRow]
    column: int  # that of the new label


def read_corrections(
    layout: SampleLayout, paths: Texts, document: Document, reader: DocumentReader
) -> tuple[SampleLayout, Corrections]:
    """Return the layout with the corrected samples marked, and the rows for `apply_corrections`."""
    if layout.label_type == "boxes":  # from a source that is a pack
        raise UsageError(
            f"{document.name} cannot correct the labels of this source, which are boxes. Leave out "
            "--corrections. To change boxes, run `packer unpack` and edit the COCO files it writes."
        )
    lines = document.text.strip().split("\n")
    if len(lines) == 1 and re.fullmatch(r"[A-Za-z_ \",;\t]+", lines[0]):  # only a header, so far
        return layout, Corrections({}, 0)
    sample_paths = layout.first_paths(paths)
    # The build keeps none of this table's guesses, since it may be replaced at any time.
    reader = replace(reader, guesses=Guesses())
    (table,) = read_and_match([document], reader, sample_paths, Options())
    column = _label_column(table.columns)
    rows: dict[int, TableRow] = {}
    for row in map(table.row, range(len(table.rows))):
        if row.cells[column] not in ("", None):  # a blank cell changes nothing
            first = rows.setdefault(int(layout.files[row.sample, 0]), row)
            if first.cells[column] != row.cells[column]:
                raise conflict(first, row, sample_paths[row.sample], "labels")
    layout = layout.with_warnings(*table.warnings(), *reader.guesses.warnings())
    return replace(layout, corrected_files=tuple(rows)), Corrections(rows, column)


def apply_corrections(
    layout: SampleLayout, corrections: Corrections, classes_are_fixed: bool
) -> SampleLayout:
    """Return the layout with the corrected labels. Its classes must have their final ids."""
    samples = np.flatnonzero(layout.is_corrected()).tolist()
    rows = [corrections.rows[file] for file in layout.files[samples, 0].tolist()]
    if not rows:
        return layout
    for row, in_labelled_split in zip(rows, layout.in_labelled_split()[samples]):
        if not in_labelled_split:
            raise PackerError(
                f"{row.location()} corrects a sample whose split has no labels. Remove the row, "
                "or give that split its labels with --labels."
            )

    def locate(i: int) -> str:
        return rows[i].location()

    cells = [row.cells[corrections.column] for row in rows]
    classes = _ClassLookup(layout.classes, classes_are_fixed, layout.label_type == "index")
    new_labels: Sequence[Any]
    if layout.label_type == "float":
        new_labels = _parse_targets(cells, layout, locate)
    elif layout.label_type == "multi":
        parsed = LabelCells(cells, locate)
        new_labels = [
            sorted({classes.id_of(name, locate(i)) for name in classes.names_in(cell, parsed)})
            for i, cell in enumerate(parsed.by_row)
        ]
    else:
        new_labels = [classes.id_of(str(cell), locate(i)) for i, cell in enumerate(cells)]

    all_labels = list(layout.targets or labels.class_ids_or_none(layout.class_ids))
    for sample, label in zip(samples, new_labels):
        all_labels[sample] = label
    if added := classes.names[len(layout.classes) :]:
        layout = layout.with_warnings(
            f"{rows[0].document.name} adds classes that no other sample has: "
            f"{first_few(added, 5)}. If one is a typing error, fix it."
        )
    names = tuple(classes.names)
    return layout.with_labels(layout.label_type, names, all_labels, layout.label_origin)


def _label_column(columns: TableColumns) -> int:
    """Return the column of the new labels. The table may have the old ones too."""
    others = [i for i, name in enumerate(columns.names) if name and i != columns.file]
    corrected = [i for i in others if _CORRECTED_NAME.fullmatch(columns.names[i])]
    likely = corrected or named_like_labels(columns, others) or others
    if len(likely) != 1:
        raise PackerError(
            f"{columns.table.document.name} has the columns "
            f"{show_names(columns.names, [columns.file, *others])}, but corrections need one of "
            "paths and one of labels. Name the second one label or corrected_label."
        )
    return likely[0]


def _parse_targets(cells: list[Any], layout: SampleLayout, locate: Locate) -> list[Any]:
    """Parse numeric targets, which must have the shape of the others."""
    cells = [cell.removeprefix("'") if isinstance(cell, str) else cell for cell in cells]
    targets = parse_column(cells, "float", locate, Guesses()).values
    usual = next(target for target in layout.targets or () if target is not None)
    for i, target in enumerate(targets):
        if target is None or np.shape(target) != np.shape(usual):
            raise PackerError(f"{locate(i)}: the label must be like the others, such as {usual}.")
    return targets


class _ClassLookup:
    """Finds the class that a cell means: by its name, or else by its id, or else a new one."""

    def __init__(self, names: Sequence[str], are_fixed: bool, are_ids: bool) -> None:
        self.names = list(names)
        self._ids = {clean(name): i for i, name in reversed(list(enumerate(names)))}
        self._may_add = not are_fixed and not are_ids

    def names_in(self, cell: Any, cells: LabelCells) -> Sequence[str]:
        """Return the classes that a cell of `multi` labels lists."""
        if cell in self._ids:
            return [cell]
        return cells.lists[cell] if cell in cells.lists else split_items(cell, cells.separator)

    def id_of(self, name: str, location: str) -> int:
        # `packer table` writes an apostrophe before a name that would pass for a formula.
        for spelling in (name, name.removeprefix("'")):
            if spelling in self._ids:
                return self._ids[spelling]
        if CLASS_ID.fullmatch(name) and int(name) < len(self.names):
            return int(name)
        if not self._may_add or name.isdigit():
            raise PackerError(
                f"{location}: {printable(name)} is neither the name nor the id of a class. The "
                f"classes are {first_few(self.names, 5)}. Fix it, or add it with --classes."
            )
        self._ids[name] = len(self.names)
        self.names.append(name)
        return self._ids[name]
