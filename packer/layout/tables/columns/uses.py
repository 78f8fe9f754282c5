"""Gives each column of a build's tables its use: label, split or metadata."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packer.base.guesses import Guesses
from packer.layout.tables.columns import TableColumns, find_column, no_such_column
from packer.layout.tables.columns.label import (
    guess_label_columns,
    holds_sentences,
    named_like_labels,
)
from packer.layout.tables.columns.names import LABEL_NAME
from packer.layout.tables.columns.split import guess_split_column
from packer.options import Options, normal_column, parse_split_column


def assign_uses(
    tables: Sequence[TableColumns],
    shares_samples: Sequence[bool],
    options: Options,
    guesses: Guesses,
    class_folders: int,
) -> list[TableColumns]:
    """Return the tables with their label, split and metadata columns.

    `shares_samples` tells, for each table, whether it is about the same samples as another. Only
    such a table may lack a column that a flag names, since the other may have it.
    """
    label_names = [normal_column(name) for name in options.label_column]
    tables = _with_split_columns(tables, label_names, options, guesses)
    if options.no_labels or (label_names == ["none"] and "none" not in tables[0].names):
        pass
    elif label_names:
        tables = _with_given_labels(tables, shares_samples, label_names)
    else:
        tables = _with_guessed_labels(tables, shares_samples, options, guesses, class_folders)
    return [_with_metadata(columns, options) for columns in tables]


def _free_columns(columns: TableColumns) -> list[int]:
    """Return the columns that have no use yet."""
    taken = (columns.file, columns.split, *columns.labels)
    return [i for i, name in enumerate(columns.names) if name and i not in taken]


def _with_split_columns(
    tables: Sequence[TableColumns], label_names: list[str], options: Options, guesses: Guesses
) -> list[TableColumns]:
    if options.split_column == "none":
        return list(tables)
    if options.split_column is None:
        return [
            guess_split_column(
                columns,
                [i for i in _free_columns(columns) if columns.names[i] not in label_names],
                guesses,
            )
            for columns in tables
        ]
    name, split_of_cell = parse_split_column(options.split_column)
    found = [find_column(name, columns.names) for columns in tables]
    if all(column is None for column in found):
        raise no_such_column(name, tables[-1].names, tables[-1].table)
    return [
        replace(columns, split=column, split_of_cell=split_of_cell)
        for columns, column in zip(tables, found)
    ]


def _with_given_labels(
    tables: Sequence[TableColumns], shares_samples: Sequence[bool], label_names: list[str]
) -> list[TableColumns]:
    found = [[find_column(name, columns.names) for name in label_names] for columns in tables]
    some_table_has_them = any(None not in labels for labels in found)
    result = []
    for columns, labels, is_shared in zip(tables, found, shares_samples):
        is_bare_list = not _free_columns(columns)
        if None not in labels:
            columns = replace(columns, labels=[i for i in labels if i is not None])
        elif not (some_table_has_them and (is_shared or is_bare_list)):
            raise no_such_column(label_names[labels.index(None)], columns.names, columns.table)
        result.append(columns)
    return result


def _with_guessed_labels(
    tables: Sequence[TableColumns],
    shares_samples: Sequence[bool],
    options: Options,
    guesses: Guesses,
    class_folders: int,
) -> list[TableColumns]:
    group_name = normal_column(options.split_by or "")
    group_may_be_label = LABEL_NAME.fullmatch(group_name)
    some_are_named = any(named_like_labels(columns, _free_columns(columns)) for columns in tables)
    result = []
    for columns, is_shared in zip(tables, shares_samples):
        free = _free_columns(columns)
        candidates = [i for i in free if columns.names[i] != group_name or group_may_be_label]
        labels = guess_label_columns(
            columns,
            candidates,
            guesses,
            by_name_only=is_shared and some_are_named,
            class_folders=class_folders,
        )
        columns = replace(columns, labels=labels)
        result.append(columns if labels else _name_captions(columns))
    return result


def _name_captions(columns: TableColumns) -> TableColumns:
    """In a list of files and sentences that has no header, name the second column `text`."""
    free = _free_columns(columns)
    if columns.table.header is not None or len(free) != 1 or not holds_sentences(columns, free[0]):
        return columns
    return replace(columns, names=["text" if i in free else n for i, n in enumerate(columns.names)])


def _with_metadata(columns: TableColumns, options: Options) -> TableColumns:
    # `--split-by` finds its column in the metadata, so that one is there even if it is the label.
    group_name = normal_column(options.split_by or "")
    groups = [i for i in columns.labels if columns.names[i] == group_name and i != columns.file]
    return replace(columns, metadata=sorted([*_free_columns(columns), *groups]))
