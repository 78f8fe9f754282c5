"""Give a layout the labels, splits and metadata of its tables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.text import count, printable
from packer.layout import NO_SPLIT, Layout, column_name
from packer.layout.inputs import Document
from packer.layout.splits import is_split, split_in_name
from packer.layout.tables import columns, labels
from packer.layout.tables.columns import Columns
from packer.layout.tables.match import Matcher
from packer.layout.tables.read import clean, loosely, read
from packer.options import Options
from packer.pack import index
from packer.pack.index import to_json


class _Row(NamedTuple):
    sample: int
    columns: Columns
    line: int
    cells: list[Any]

    def place(self) -> str:
        return f"{self.columns.table.document.name}, line {self.line}"


@dataclass(slots=True)
class _Entry:
    """What the tables say of one sample."""

    row: _Row
    label: Any
    split: str | None
    metadata: bytes


def apply(
    layout: Layout, paths: list[bytes], documents: Sequence[Document], options: Options, source: str
) -> None:
    """`source` is the source's own name, with which a table's paths may start."""
    matcher = Matcher([paths[i] for i in layout.files[:, 0].tolist()])
    tables, rows = [], []
    for document in documents:
        table = read(document, partial(matcher.knows, document.folder), bool(options.label_column))
        tables.append(columns.find(table, matcher, options))
        rows += _match(tables[-1], matcher, source, layout)
    matcher.release()
    by_folder = _labels_of_folders(layout, rows)
    found = _labels(rows, list(by_folder.values()), options)
    if found and any(field.name in ("label", "labels") for field in layout.fields):
        raise UsageError("A --field named label and the labels of a table clash. Rename the field.")

    # Lists such as train.txt and val.txt give their names to the splits.
    by_name = list(layout.splits) == [""] and len(tables) > 1
    named = {id(t): _split_in_name(t.table.document) if by_name else None for t in tables}
    if None in named.values():
        named = {}
    kept = [sorted((column_name(t.names[i], layout.fields), i) for i in t.metadata) for t in tables]
    keys = {id(t): [(to_json(name) + ":", i) for name, i in its] for t, its in zip(tables, kept)}
    entries: list[_Entry | None] = [None] * len(layout.files)
    for row, label in zip(rows, found.values if found else [None] * len(rows)):
        cells, its = row.cells, row.columns
        split = named.get(id(its)) if its.split is None else _split_name(row, cells[its.split])
        entry = _Entry(row, label, split, _describe(cells, keys[id(its)]))
        if earlier := entries[row.sample]:
            _merge(earlier, entry, options.label_type == "multi", matcher.paths[row.sample])
        else:
            entries[row.sample] = entry

    if names := sorted({name for its in kept for name, _ in its}):
        layout.columns = tuple(names)
        layout.metadata = [entry.metadata if entry else b"" for entry in entries]
    if found:
        layout.doubts = []
    given = dict(zip(by_folder, found.values[len(rows) :])) if found else {}
    _place(layout, paths, entries, found, given)


def _describe(cells: list[Any], keys: list[tuple[str, int]]) -> bytes:
    """The same as `to_json` of a dict, which costs several times as much for each row."""
    return f"{{{','.join([key + to_json(cells[i]) for key, i in keys])}}}".encode() if keys else b""


def _match(its: Columns, matcher: Matcher, source: str, layout: Layout) -> list[_Row]:
    table = its.table
    name, folder = table.document.name, table.document.folder
    choices, starts = [], []
    for row in table.rows:
        samples, start = matcher.find(row[its.file], folder)
        choices.append(samples)
        starts.append(start if samples else None)

    # Paths that start above the source must not reach into it from a folder beside it.
    if own := {s for s in set(starts) if s == "" or (s and s.rpartition("/")[2] == source)}:
        choices = [samples if start in own else [] for samples, start in zip(choices, starts)]
    # Nor may a bare name reach from the table's own part of the source into another.
    scope = folder if folder and any(p.startswith(folder) for p in matcher.paths) else None
    if scope is None and any(len(samples) > 1 for samples in choices):
        word = (_split_in_name(table.document) or "\0").removesuffix("ing")
        tops = {path.partition("/")[0] for path in matcher.paths if "/" in path}
        if len(likely := [top for top in tops if word in top.lower()]) == 1:
            scope = likely[0] + "/"

    rows, lost = [], []
    for samples, cells, line in zip(choices, table.rows, table.lines):
        cell = str(cells[its.file])
        if scope and "/" not in cell.replace("\\", "/").removeprefix("./"):
            samples = [i for i in samples if matcher.paths[i].startswith(scope)]
        if len(samples) > 1:  # another cell, such as the split, may name the folder
            words = set(map(str, cells))
            inside = [i for i in samples if words.intersection(matcher.paths[i].split("/")[:-1])]
            if len(inside) != 1:
                first, second = sorted(printable(matcher.paths[i]) for i in samples)[:2]
                raise PackerError(
                    f"{name}, line {line}: {printable(cell)} may be {first} or {second}. Write "
                    "more of the path in the table, or leave the others out with --exclude."
                )
            samples = inside
        if not samples:
            lost.append(f"{printable(cell)[:80] or '(empty)'} (line {line})")
        elif any(cells[len(its.names) :]):
            raise PackerError(
                f"{name}, line {line} has {len(cells)} cells, but the table has "
                f"{len(its.names)} columns. Put quotes around a cell that holds the delimiter."
            )
        else:
            rows.append(_Row(samples[0], its, line, cells))
    if not rows:
        raise PackerError(
            f"No row of {name} names a file of the source. It has {lost[0]}, and the source has "
            f"files such as {printable(min(matcher.paths))}. Check --file-column."
        )
    if lost:
        layout.warnings.append(
            f"{name} has {count(len(lost), 'row')} without a file: {', '.join(lost[:5])}"
            + (", ..." if len(lost) > 5 else ".")
        )
    layout.tables.append(
        {
            "table": name,
            "rows": len(table.rows),
            "rows_without_file": len(lost),
            "file_column": its.names[its.file],
            "label_columns": [its.names[i] for i in its.labels],
        }
    )
    return rows


def _labels_of_folders(layout: Layout, rows: list[_Row]) -> dict[int, str]:
    """For the splits that no table covers, if their class folders have the tables' names."""
    bare = layout.labelled() & ~np.isin(layout.split, layout.split[[row.sample for row in rows]])
    bare &= layout.label != index.NO_LABEL
    if not bare.any() or any(len(row.columns.labels) != 1 for row in rows):
        return {}
    written = {str(row.cells[row.columns.labels[0]]) for row in rows}
    names = list(map(clean, layout.classes))
    shared = bare & np.isin(layout.label, [i for i, name in enumerate(names) if name in written])
    samples = np.flatnonzero(bare & np.isin(layout.split, layout.split[shared]))
    return {i: names[label] for i, label in zip(samples.tolist(), layout.label[samples].tolist())}


def _labels(rows: list[_Row], folders: list[str], options: Options) -> labels.Labels | None:
    """A label for each row and then each folder; None if no table has a label column."""
    having = [row for row in rows if row.columns.labels]
    if not having:
        if options.label_type:
            raise UsageError("--label-type needs labels. Name their column with --label-column.")
        return None
    first, wanted = having[0].columns, options.label_type
    names, delimiter = [first.names[i] for i in first.labels], first.table.delimiter

    def where(i: int) -> str:
        return having[i].place() if i < len(having) else "A class folder"

    if len(names) > 1:
        cells = [[row.cells[i] for i in row.columns.labels] for row in having]
        found = labels.read_columns(cells, options.label_column, wanted, where, delimiter)
    else:
        cells = [row.cells[row.columns.labels[0]] for row in having]
        found = labels.read(cells + folders, wanted, where, names[0], delimiter)
    if all(value is None for value in found.values):
        raise PackerError(
            f"{first.table.document.name} has no label in the column {', '.join(names)}. Choose "
            "another with --label-column, or give --label-column none."
        )
    values = iter(found.values)
    found.values = [next(values) if row.columns.labels else None for row in rows] + [*values]
    return found


def _merge(earlier: _Entry, later: _Entry, several: bool, path: str) -> None:
    """Rows may repeat. With `--label-type multi`, each may also add labels."""
    if several and earlier.label is not None and later.label is not None:
        earlier.label = later.label = sorted({*earlier.label, *later.label})
    for part, what in (("label", "labels"), ("split", "splits"), ("metadata", "metadata")):
        if getattr(earlier, part) != getattr(later, part):
            hint = " If a file can have several, add --label-type multi." * (part == "label")
            one, other = earlier.row, later.row
            second = f"line {other.line}" if one.columns is other.columns else other.place()
            raise PackerError(
                f"{one.place()} and {second} conflict: they give {printable(path)} different "
                f"{what}. Keep one of them.{hint}"
            )


def _place(
    layout: Layout,
    paths: list[bytes],
    entries: list[_Entry | None],
    found: labels.Labels | None,
    by_folder: dict[int, Any],
) -> None:
    """Move samples to their splits and label them. Drop those that the tables leave out."""
    listed = np.array([entry is not None for entry in entries])
    listed[list(by_folder)] = True
    was_labelled, dropped = layout.labelled(), np.zeros(len(entries), bool)
    ids = {name: i for i, name in enumerate(layout.splits)}
    for sample, entry in enumerate(entries):
        if entry and entry.split:
            layout.split[sample] = ids.setdefault(entry.split, len(ids))
    if "" in ids and len(ids) > 1:
        dropped = layout.split == ids[""]

    has_label = was_labelled
    if found:
        values = [entry.label if entry else by_folder.get(i) for i, entry in enumerate(entries)]
        if found.type == "multi":  # empty cells mean no class, unless the split has only those
            tagged = set(layout.split[[bool(value) for value in values]].tolist())
            values = [v if s in tagged else None for v, s in zip(values, layout.split.tolist())]
        has_label = np.array([value is not None for value in values])
        layout.label_type, layout.classes = found.type, found.classes
        layout.warnings += found.warnings
        layout.label[:] = index.NO_LABEL
        layout.targets = values if found.type in ("multi", "float") else None
        if layout.targets is None:
            layout.label[has_label] = [value for value in values if value is not None]
    # A split of which no sample has a label, such as a competition's test set, stays whole.
    with_labels = set(layout.split[has_label & ~dropped].tolist())
    layout.splits = {name: i in with_labels for name, i in ids.items()}
    if found:
        dropped |= (layout.labelled() | (layout.split == NO_SPLIT)) & ~has_label

    def examples(samples: np.ndarray) -> str:
        return ", ".join(map(printable, sorted(paths[i] for i in layout.files[samples, 0])[:3]))

    for samples, fate in ((~listed & dropped, "left out"), (~listed & ~dropped, "packed")):
        if samples.any():
            fate += " without labels" if found and fate == "packed" else ""
            layout.warnings.append(
                f"{count(int(samples.sum()), 'file')} without a row in the table will be {fate}, "
                f"such as {examples(samples)}."
            )
    layout.skip(~listed & dropped, paths, "it has no row in the table")
    layout.skip(dropped[listed | ~dropped], paths, "its row in the table lacks a label or a split")


def _split_name(row: _Row, cell: Any) -> str | None:
    name = "" if cell is None else str(cell)
    if "/" in name or not name.isprintable() or len(name.encode()) > 100 or name.startswith("."):
        raise PackerError(f"{row.place()}: {name!r:.80} cannot name a split. Use a plain word.")
    return (loosely(name) if is_split(loosely(name)) else name) or None


def _split_in_name(document: Document) -> str | None:
    return split_in_name(os.path.basename(document.name))
