"""Gathers what the rows of all tables say about each sample: its label, split and metadata."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.text import printable
from packer.layout.samples import SampleLayout, has_label_field, metadata_name
from packer.layout.splits import is_split
from packer.layout.tables.labels import ParsedLabels, parse_column, parse_columns
from packer.layout.tables.matcher import path_as_text
from packer.layout.tables.read import clean, loosely
from packer.layout.tables.rows import MatchedTable, TableRow
from packer.options import Options
from packer.pack.index import to_json
from packer.pack.labels import NO_LABEL

_LONGEST_SPLIT_NAME = 100  # bytes


@dataclass(slots=True)
class SampleEntry:
    """What the tables say about one sample."""

    row: TableRow  # the first that names it
    label: Any  # as in `ParsedLabels.values`
    split: str | None
    metadata: bytes


@dataclass(frozen=True)
class TableEntries:
    """What the tables say about all the samples."""

    by_sample: list[SampleEntry | None]  # None for a sample without a row
    labels: ParsedLabels | None  # None if no table has a label column
    folder_labels: dict[int, Any]  # by sample, for those that keep the class of their folder
    metadata_columns: tuple[str, ...]


def gather_entries(
    layout: SampleLayout, paths: list[bytes], tables: Sequence[MatchedTable], options: Options
) -> TableEntries:
    """Parse the cells of all matched rows. Refuse rows that disagree about a sample."""
    folder_classes = _classes_of_unlisted_splits(layout, tables)
    labels = _parse_labels(tables, list(folder_classes.values()), options)
    if labels is not None and has_label_field(layout.fields):
        raise UsageError("A --field named label and the labels of a table clash. Rename the field.")

    # The values are those of the rows that have a label column, and then those of the folders.
    label_values = iter(labels.values if labels else ())
    by_sample: list[SampleEntry | None] = [None] * len(layout)
    column_names = set[str]()
    for table, table_split in zip(tables, _guess_splits_of_tables(layout, tables)):
        metadata_columns = _metadata_columns(table, layout)
        column_names.update(name for name, _ in metadata_columns)
        row_labels = label_values if table.columns.labels else repeat(None)
        for entry in _entries(table, row_labels, table_split, metadata_columns):
            sample = entry.row.sample
            if earlier := by_sample[sample]:
                entry = _merge(earlier, entry, paths[layout.files[sample, 0]], options)
            by_sample[sample] = entry
    folder_labels = dict(zip(folder_classes, label_values))
    return TableEntries(by_sample, labels, folder_labels, tuple(sorted(column_names)))


def _classes_of_unlisted_splits(
    layout: SampleLayout, tables: Sequence[MatchedTable]
) -> dict[int, str]:
    """Return, by sample, the class folder of each sample in a split that no table covers.

    That is how ImageNet comes: a table for `val`, and class folders in `train`. A split's folders
    count only if the tables have some of their names as labels.
    """
    covered_splits = layout.split[[row.sample for table in tables for row in table.rows]]
    has_class_folder = layout.in_labelled_split() & (layout.class_ids != NO_LABEL)
    unlisted = has_class_folder & ~np.isin(layout.split, covered_splits)
    if not unlisted.any() or any(len(table.columns.labels) != 1 for table in tables):
        return {}
    in_tables = {str(row.cells[table.columns.labels[0]]) for table in tables for row in table.rows}
    names = list(map(clean, layout.classes))
    shared_ids = [i for i, name in enumerate(names) if name in in_tables]
    agreeing_splits = layout.split[unlisted & np.isin(layout.class_ids, shared_ids)]
    samples = np.flatnonzero(unlisted & np.isin(layout.split, agreeing_splits))
    class_ids = layout.class_ids[samples].tolist()
    return {sample: names[class_id] for sample, class_id in zip(samples.tolist(), class_ids)}


def _parse_labels(
    tables: Sequence[MatchedTable], folder_classes: list[str], options: Options
) -> ParsedLabels | None:
    """Parse the label cells of all tables as one column, and after them the folders' classes."""
    rows = [row for table in tables if table.columns.labels for row in table.rows]
    if not rows:
        if options.label_type:
            raise UsageError("--label-type needs labels. Name their column with --label-column.")
        return None
    first = rows[0].columns
    names = [first.names[i] for i in first.labels]

    def locate(i: int) -> str:
        return rows[i].location() if i < len(rows) else "A class folder"

    if len(names) > 1:
        cells = [[row.cells[i] for i in row.columns.labels] for row in rows]
        labels = parse_columns(cells, options.label_column, options.label_type, locate)
    else:
        column = [row.cells[row.columns.labels[0]] for row in rows] + folder_classes
        labels = parse_column(column, options.label_type, locate, names[0], first.table.delimiter)
    if all(value is None for value in labels.values):
        raise PackerError(
            f"{first.table.document.name} has no label in the column {', '.join(names)}. Choose "
            "another with --label-column, or give --label-column none."
        )
    return labels


def _guess_splits_of_tables(
    layout: SampleLayout, tables: Sequence[MatchedTable]
) -> Sequence[str | None]:
    """Return the split that each table lists, or None for each.

    Lists such as `train.txt` and `val.txt` make the splits of a source that has none.
    """
    splits = [table.document.split for table in tables]
    source_has_splits = list(layout.splits) != [""]
    if source_has_splits or len(tables) < 2 or None in splits:
        return [None] * len(tables)
    return splits


def _metadata_columns(table: MatchedTable, layout: SampleLayout) -> list[tuple[str, int]]:
    """Return the stored name and the position of each metadata column, sorted by name."""
    names = table.columns.names
    return sorted((metadata_name(names[i], layout.fields), i) for i in table.columns.metadata)


def _entries(
    table: MatchedTable,
    labels: Iterator[Any],
    table_split: str | None,
    metadata_columns: list[tuple[str, int]],
) -> Iterator[SampleEntry]:
    """Yield an entry for each row, taking one of `labels` for each."""
    split_column = table.columns.split
    json_keys = [(to_json(name) + ":", i) for name, i in metadata_columns]
    for row, label in zip(table.rows, labels):
        split = table_split if split_column is None else _split_name(row, row.cells[split_column])
        metadata = b""
        if json_keys:  # the same as `to_json` of a dict, which costs several times as much
            members = ",".join([key + to_json(row.cells[i]) for key, i in json_keys])
            metadata = f"{{{members}}}".encode()
        yield SampleEntry(row, label, split, metadata)


def _split_name(row: TableRow, cell: Any) -> str | None:
    """Return the split that a cell names, with `Train` spelled `train`; None if it is empty."""
    name = "" if cell is None else str(cell)
    is_plain = "/" not in name and name.isprintable() and not name.startswith(".")
    if not is_plain or len(name.encode()) > _LONGEST_SPLIT_NAME:  # it becomes part of file names
        raise PackerError(f"{row.location()}: {name!r:.80} cannot name a split. Use a plain word.")
    usual_spelling = loosely(name)
    return usual_spelling if is_split(usual_spelling) else name or None


def _merge(earlier: SampleEntry, later: SampleEntry, path: bytes, options: Options) -> SampleEntry:
    """Join two rows for one sample. They must agree, but with `--label-type multi` labels add."""
    if options.label_type == "multi" and earlier.label is not None and later.label is not None:
        earlier = replace(earlier, label=sorted({*earlier.label, *later.label}))
    elif earlier.label != later.label:
        hint = " If a file can have several, add --label-type multi."
        raise _conflict(earlier.row, later.row, path, "labels", hint)
    if earlier.split != later.split:
        raise _conflict(earlier.row, later.row, path, "splits")
    if earlier.metadata != later.metadata:
        raise _conflict(earlier.row, later.row, path, "metadata")
    return earlier


def _conflict(
    earlier: TableRow, later: TableRow, path: bytes, what: str, hint: str = ""
) -> PackerError:
    same_table = earlier.columns is later.columns
    later_location = f"line {later.line}" if same_table else later.location()
    return PackerError(
        f"{earlier.location()} and {later_location} conflict: they give "
        f"{printable(path_as_text(path))} different {what}. Keep one of them.{hint}"
    )
