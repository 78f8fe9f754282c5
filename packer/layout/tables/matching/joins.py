"""Joins tables that share an id column, as the lists of CUB-200 do.

There `images.txt` gives each file a number, and the other lists have only that number. Their
columns are added to the table that names the files.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import count, printable
from packer.layout.tables.columns import TableColumns
from packer.layout.tables.columns.file import FILE_COLUMN, find_file_column
from packer.layout.tables.matching.matcher import PathMatcher
from packer.layout.tables.read import CellRows, Table
from packer.layout.tables.read.rows import NumberedRow
from packer.options import normal_column

JOIN = Question("columns", "join", "--file-column")

_KEY_NAME = re.compile(r"\w*(?:id|key)")


class NamedTable(NamedTuple):
    """The rows of a table below its header, and the name of each column."""

    table: Table
    names: list[str]


def join_tables(
    tables: Sequence[NamedTable], matcher: PathMatcher, file_column: str | None, guesses: Guesses
) -> list[TableColumns]:
    """Return the tables that name files, with the columns of the other tables added to them."""
    found: list[TableColumns | PackerError] = []
    for table, names in tables:
        if table.header is None:  # an empty column is left over from a spare delimiter
            filled = [any(table.rows.column(i)) for i in range(len(names))]
            names = [name if is_filled else "" for name, is_filled in zip(names, filled)]
        try:
            found.append(find_file_column(table, names, matcher, file_column, guesses))
        except PackerError as error:
            found.append(error)

    # Ids such as 1 and 2 may name files by chance, so a list that explains them comes first.
    has_id_list = any(
        isinstance(columns, TableColumns) and _is_id_list(columns) for columns in found
    )
    result = [columns for columns in found if isinstance(columns, TableColumns)]
    for named, columns in zip(tables, found):
        if isinstance(columns, TableColumns):
            may_have_ids = has_id_list and named.table.header is None and columns.file == 0
            if not may_have_ids or file_column:
                continue
        keys = [_shared_key(other, named) for other in result]
        if any(keys):
            result = [
                _join(other, named, *key, guesses) if key else other
                for other, key in zip(result, keys)
                if other is not columns
            ]
            guesses.withdraw(FILE_COLUMN, named.table.document.name)
        elif isinstance(columns, PackerError):
            raise columns
    return result


def name_for_file(named: NamedTable, key: int) -> NamedTable:
    """Name the columns of a table without a header, but for `key`, after the table's file."""
    table, names = named
    if table.header is not None or table.columns_named_for_files:
        return named
    stem = normal_column(table.document.file_name.rpartition(".")[0] or table.document.file_name)
    values = [i for i, name in enumerate(names) if name and i != key]
    new_names = {i: stem if len(values) == 1 else f"{stem}_{i + 1}" for i in values}
    table = replace(table, columns_named_for_files=tuple(new_names.values()))
    return NamedTable(table, [new_names.get(i, name) for i, name in enumerate(names)])


def _is_id_list(columns: TableColumns) -> bool:
    """Return whether a table without a header has an id of its own in front of each file."""
    rows = columns.table.rows
    has_no_header = columns.table.header is None
    return has_no_header and columns.file > 0 and len(set(rows.column(0))) == len(rows)


def _shared_key(files: TableColumns, other: NamedTable) -> tuple[int, int] | None:
    """Return the positions, in both tables, of the column to join them by."""
    if other.table.header is None:
        if not _is_id_list(files):
            return None
        ids, other_ids = _cells(files.table, 0), _cells(other.table, 0)
        # A list of classes is numbered from 1 too, but is far shorter.
        return (0, 0) if 2 * len(ids & other_ids) > max(len(ids), len(other_ids)) else None
    shared = [name for name in other.names if name and name in files.names]
    keys = [name for name in shared if _KEY_NAME.fullmatch(name)] or shared
    if len(keys) != 1:
        return None
    key, other_key = files.names.index(keys[0]), other.names.index(keys[0])
    if _cells(files.table, key).isdisjoint(_cells(other.table, other_key)):
        return None
    return key, other_key


def _join(
    files: TableColumns, other: NamedTable, key: int, other_key: int, guesses: Guesses
) -> TableColumns:
    """Add the columns of `other` to `files`. A row is repeated for each row that has its id."""
    other = name_for_file(other, other_key)
    table, document = files.table, other.table.document
    added = [i for i, name in enumerate(other.names) if name and i != other_key]
    if clashes := [other.names[i] for i in added if other.names[i] in files.names]:
        raise PackerError(
            f"{table.document.name} and {document.name} both have a column named "
            f"{printable(clashes[0])}, so they cannot be joined. Rename one."
        )

    rows_by_id: dict[str, list[int]] = defaultdict(list)
    for position, other_id in enumerate(other.table.rows.column(other_key)):
        rows_by_id[str(other_id)].append(position)
    added_columns = list(map(other.table.rows.column, added))
    lacking = sum(str(own_id) not in rows_by_id for own_id in table.rows.column(key))

    def joined_rows() -> Iterator[NumberedRow]:
        width = len(files.names)
        for line, row in files.table.rows.numbered():
            partners = rows_by_id.get(str(row[key]), [])
            additions = [[column[i] for column in added_columns] for i in partners]
            for cells in additions or [[""] * len(added)]:
                yield line, [*row[:width], *cells, *row[width:]]

    meaning = f"its rows go with those of {table.document.name}"
    guesses.note(JOIN, document.name, Answer(table.document.name, meaning, "they share their ids"))
    if lacking:
        reason = f"it lacks the ids of {count(lacking, 'row')} of {table.document.name}"
        guesses.doubt(JOIN, document.name, reason)

    names = [*files.names, *(other.names[i] for i in added)]
    header = None
    if table.header is None:
        names[key] = "id"
    else:
        header = [*table.header, *((other.table.header or other.names)[i] for i in added)]
    named_for_files = (*table.columns_named_for_files, *other.table.columns_named_for_files)
    table = replace(
        table,
        rows=CellRows.of(joined_rows()),
        header=header,
        columns_named_for_files=named_for_files,
    )
    return replace(files, table=table, names=names)


def _cells(table: Table, column: int) -> set[str]:
    return set(map(str, table.rows.column(column)))
