"""Gives samples the labels that their rows have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Guesses
from packer.base.text.texts import Texts
from packer.layout.samples import SampleLayout, has_label_field
from packer.layout.tables.labels import ParsedLabels, parse_column
from packer.layout.tables.labels.cells import Locate, to_cell
from packer.layout.tables.labels.patterns import capture_labels
from packer.layout.tables.labels.several import parse_columns
from packer.layout.tables.matching.rows import MatchedTable, conflict, first_rows, row_among
from packer.layout.tables.read import clean
from packer.options import Options
from packer.pack.labels import NO_LABEL


def set_labels(
    layout: SampleLayout,
    sample_paths: Texts,
    tables: Sequence[MatchedTable],
    has_folder_label: np.ndarray,
    options: Options,
    guesses: Guesses,
) -> tuple[SampleLayout, np.ndarray]:
    """Return the layout with the tables' labels, and a mask of those that folders gave.

    The cells of all tables are parsed as one column. Rows that disagree about a sample are refused.
    """
    if has_label_field(layout.fields):
        raise UsageError("A --field named label and the labels of a table clash. Rename the field.")
    tables = [table for table in tables if table.columns.labels]
    samples = np.concatenate([table.samples for table in tables])  # of each row
    first = tables[0].columns
    names = [first.names[i] for i in first.labels]

    def locate(i: int) -> str:
        return row_among(tables, i).location() if i < len(samples) else "A class folder"

    folder_classes: dict[int, str] = {}
    if any(len(table.columns.labels) > 1 for table in tables):
        parsed = parse_columns(
            _cells_of_several_columns(tables, names, options),
            options.label_column or list(map(first.spelling, first.labels)),
            options.label_type,
            locate,
            guesses,
            were_guessed=not options.label_column,
        )
    else:
        column = []
        for table in tables:
            column += table.rows.column(table.columns.labels[0])
        if options.label_pattern:
            column = _capture(column, options.label_pattern, options.label_type, locate)
        folder_classes = _classes_of_unlisted_splits(layout, has_folder_label, samples, column)
        column += folder_classes.values()
        delimiter = first.table.delimiter
        parsed = parse_column(column, options.label_type, locate, guesses, names[0], delimiter)
    if all(value is None for value in parsed.values):
        raise PackerError(
            f"{tables[0].document.name} has no label in the column {', '.join(names)}. Choose "
            "another with --label-column, or give --label-column none."
        )

    labels = _label_of_each_sample(sample_paths, tables, samples, parsed, options)
    for sample, label in zip(folder_classes, parsed.values[len(samples) :]):
        labels[sample] = label
    if parsed.type == "multi":
        labels = _without_empty_splits(labels, layout.split)
    layout = layout.with_labels(parsed.type, parsed.classes, labels, origin="tables")
    layout = replace(layout, keeps_unused_classes=parsed.keeps_unused_classes)
    keeps_folder_label = np.zeros(len(layout), bool)
    keeps_folder_label[list(folder_classes)] = True
    return layout.with_warnings(*parsed.warnings), keeps_folder_label


def _cells_of_several_columns(
    tables: Sequence[MatchedTable], names: list[str], options: Options
) -> list[tuple[Any, ...]]:
    """Return each row's label cells. Guessed columns are put in the order of the first table's."""
    cells: list[tuple[Any, ...]] = []
    for table in tables:
        columns = table.columns.labels
        if not options.label_column:
            if {table.columns.names[i] for i in columns} != set(names):
                raise UsageError(
                    f"{tables[0].document.name} and {table.document.name} have different label "
                    "columns. Choose them with --label-column."
                )
            columns = list(map(table.columns.names.index, names))
        cells += zip(*map(table.rows.column, columns))
    return cells


def _capture(column: list[Any], pattern: str, label_type: str | None, locate: Locate) -> list[Any]:
    texts = [str(to_cell(cell)) for cell in column]
    labels = capture_labels(texts, pattern, label_type)
    for i, (text, label) in enumerate(zip(texts, labels)):
        if text and label is None:
            raise PackerError(
                f"{locate(i)}: --label-pattern {pattern!r} does not match the label {text!r:.80}. "
                "Fix either, or give --label-column none to look for the label in the path."
            )
    return [label if text else text for text, label in zip(texts, labels)]


def _classes_of_unlisted_splits(
    layout: SampleLayout, has_folder_label: np.ndarray, with_rows: np.ndarray, column: list[Any]
) -> dict[int, str]:
    """Return, by sample, the class folder of each sample in a split that no table covers.

    That is how ImageNet comes: a table for `val`, and class folders in `train`. A split's folders
    count only if the tables have some of their names as labels.
    """
    covered_splits = layout.split[with_rows]
    has_class_folder = has_folder_label & (layout.class_ids != NO_LABEL)
    unlisted = has_class_folder & ~np.isin(layout.split, covered_splits)
    if not unlisted.any():
        return {}
    in_tables = set(map(str, column))
    names = list(map(clean, layout.classes))
    shared_ids = [i for i, name in enumerate(names) if name in in_tables]
    agreeing_splits = layout.split[unlisted & np.isin(layout.class_ids, shared_ids)]
    samples = np.flatnonzero(unlisted & np.isin(layout.split, agreeing_splits))
    class_ids = layout.class_ids[samples].tolist()
    return {sample: names[class_id] for sample, class_id in zip(samples.tolist(), class_ids)}


def _label_of_each_sample(
    sample_paths: Texts,
    tables: Sequence[MatchedTable],
    samples: np.ndarray,
    parsed: ParsedLabels,
    options: Options,
) -> list[Any]:
    """Return each sample's label. Its rows must agree, except that `multi` labels add up."""
    values = np.fromiter(parsed.values, object, len(samples))
    firsts = first_rows(samples)
    labels = np.full(len(sample_paths), None, object)
    labels[samples] = values[firsts]
    later = np.flatnonzero(firsts != np.arange(len(samples)))
    for i, sample, label in zip(later, samples[later], values[later]):
        earlier = labels[sample]
        if options.label_type == "multi" and earlier is not None and label is not None:
            labels[sample] = sorted({*earlier, *label})
        elif earlier != label:
            first_row, row = row_among(tables, firsts[i]), row_among(tables, int(i))
            hint = " If a file can have several, add --label-type multi."
            raise conflict(first_row, row, sample_paths[sample], "labels", hint)
    by_sample: list[Any] = labels.tolist()
    return by_sample


def _without_empty_splits(labels: list[Any], splits: np.ndarray) -> list[Any]:
    """Remove the labels of each split whose cells are all empty, such as a test set.

    In any other split, an empty cell is a label with no classes.
    """
    splits_with_classes = set(splits[[bool(label) for label in labels]].tolist())
    return [
        label if split in splits_with_classes else None
        for label, split in zip(labels, splits.tolist())
    ]
