"""Reads the distinct cells of a label column as labels of a known type."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.text import count, printable
from packer.layout.tables.labels.cells import (
    CLASS_ID,
    MISSING_NUMBER,
    NO_ID,
    WHOLE_NUMBER,
    Cell,
    LabelCells,
    split_items,
)
from packer.layout.tables.labels.numbers import parse_numbers
from packer.layout.tables.read import loosely
from packer.pack.labels import numbered_classes
from packer.pack.snapshot import LabelType


class CellLabels(NamedTuple):
    """What the distinct cells of a column mean."""

    classes: tuple[str, ...]
    by_cell: dict[Cell, Any]  # a cell that is not here has no label
    warnings: Sequence[str] = ()


def parse_cells(cells: LabelCells, label_type: LabelType) -> CellLabels:
    """Read the cells as labels of this type, or raise `PackerError` at one that does not fit."""
    if label_type == "float":
        return CellLabels((), parse_numbers(cells))
    if label_type == "multi":
        return _parse_flags(cells) if cells.are_flags else _parse_lists_of_classes(cells)
    texts = [cell for cell in cells.distinct if isinstance(cell, str)]
    if lists := [cell for cell in cells.distinct if isinstance(cell, tuple)]:
        raise PackerError(f"{cells.describe(lists[0])} is a list. Use --label-type multi.")
    return _parse_names(texts) if label_type == "class" else _parse_ids(cells, texts)


def _parse_names(texts: list[str]) -> CellLabels:
    classes = tuple(sorted(texts))
    class_ids: dict[Cell, Any] = {name: i for i, name in enumerate(classes)}
    return CellLabels(classes, class_ids, _doubt_similar_names(classes))


def _parse_ids(cells: LabelCells, texts: list[str]) -> CellLabels:
    class_ids: dict[Cell, Any] = {}
    for text in texts:
        if text.lower() in MISSING_NUMBER or text.removesuffix(".0") == NO_ID:
            continue
        match = WHOLE_NUMBER.fullmatch(text)
        if not match or int(match[1]) >= MAX_INDEX:
            raise PackerError(
                f"{cells.describe(text)} is not a class id from 0 to {MAX_INDEX - 1:,}. Fix it, "
                "or give --label-type class for names, or --label-type float for numbers."
            )
        class_ids[text] = int(match[1])
    return CellLabels(numbered_classes(max(class_ids.values(), default=-1) + 1), class_ids)


def _parse_flags(cells: LabelCells) -> CellLabels:
    """Read lists such as `0 1 0`, which have a flag for each class."""
    class_ids = {
        cell: [i for i, flag in enumerate(flags) if float(flag) == 1]
        for cell, flags in cells.lists.items()
    }
    return CellLabels(numbered_classes(cells.list_length), class_ids)


def _parse_lists_of_classes(cells: LabelCells) -> CellLabels:
    """Read lists of names or of ids. An empty cell is a list of none."""
    lists = cells.lists | {text: split_items(text, cells.separator) for text in ("", *cells.texts)}
    names = {item for items in lists.values() for item in items} - {""}
    if names and all(CLASS_ID.fullmatch(name) and int(name) < MAX_INDEX for name in names):
        classes = numbered_classes(max(map(int, names)) + 1)
        warnings = []
    else:
        classes = tuple(sorted(names))
        warnings = _doubt_similar_names(classes)
    id_of_name = {name: i for i, name in enumerate(classes)}
    class_ids = {
        cell: sorted({id_of_name[item] for item in items if item}) for cell, items in lists.items()
    }
    return CellLabels(classes, class_ids, warnings)


def _doubt_similar_names(classes: Sequence[str]) -> list[str]:
    """Warn of classes such as `cat` and `Cat.`, which may be one."""
    loose_spellings = list(map(loosely, classes))
    uses = Counter(loose_spellings)
    pairs = sorted(pair for pair in zip(loose_spellings, classes) if uses[pair[0]] > 1)
    alike = [name for _, name in pairs]
    if not alike:
        return []
    return [
        f"{count(len(alike), 'class')} are spelled almost alike, such as "
        f"{printable(alike[0])} and {printable(alike[1])}. They stay apart. If they are "
        "one class, give them one spelling."
    ]
