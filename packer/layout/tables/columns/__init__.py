"""Decides what the columns of a table are for: the file, the label, the split or metadata.

`header` finds the header and names the columns. A flag such as `--label-column` then gives a
column its use, or else `guess` does, from the cells and from the usual `names` of such columns.
"""

from __future__ import annotations

from dataclasses import dataclass

from packer.base.errors import UsageError
from packer.base.text import first_few
from packer.layout.tables.columns import guess
from packer.layout.tables.columns.header import name_columns
from packer.layout.tables.columns.names import LABEL_NAME, LISTED_IN_MESSAGES
from packer.layout.tables.matcher import PathMatcher
from packer.layout.tables.read import Table
from packer.options import Options, normal_column


@dataclass(frozen=True)
class TableColumns:
    """The rows of a table below its header, and the positions of the columns of each use."""

    table: Table  # each row has at least a cell for each name
    names: list[str]  # empty for a column that is not used
    file: int
    labels: list[int]
    split: int | None
    metadata: list[int]


def find_columns(table: Table, matcher: PathMatcher, options: Options) -> TableColumns:
    file_name = normal_column(options.file_column or "")
    label_names = [normal_column(name) for name in options.label_column]
    group_name = normal_column(options.split_by or "")

    table, names = name_columns(table, matcher, file_name if options.file_column else None)
    if file_name:
        file = _column_named(file_name, names, table)
    else:
        file = guess.file_column(table, names, matcher)
    if table.header is None:
        names = [name if any(row[i] for row in table.rows) else "" for i, name in enumerate(names)]
    others = [i for i, name in enumerate(names) if name and i != file]

    split = guess.split_column(table, names, [i for i in others if names[i] not in label_names])
    others = [i for i in others if i != split]

    if label_names == ["none"] and "none" not in names:
        labels = []
    elif label_names:
        labels = [_column_named(name, names, table) for name in label_names]
    else:
        group_may_be_label = LABEL_NAME.fullmatch(group_name)
        candidates = [i for i in others if names[i] != group_name or group_may_be_label]
        labels = guess.label_columns(table, names, candidates)

    # `--split-by` finds its column in the metadata, so that one is there even if it is the label.
    metadata = [i for i in others if i not in labels or names[i] == group_name]
    return TableColumns(table, names, file, labels, split, metadata)


def _column_named(name: str, names: list[str], table: Table) -> int:
    """Return the position of the column that a flag gives by its name, or its number from 1."""
    if name in names:
        return names.index(name)
    if name.isascii() and name.isdigit() and 0 < int(name) <= len(names):
        return int(name) - 1
    choices = first_few(list(filter(None, names)), LISTED_IN_MESSAGES)
    raise UsageError(f"{table.document.name} has no column {name!r}. It has {choices}.")
