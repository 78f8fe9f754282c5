"""Finds a table's header among its first rows, and gives every column a name.

Above the data there may be a title, a header, and rows whose file is gone. Any may be missing.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.layout.tables.columns.names import FILE_NAME, ID_NAME, LABEL_NAME, TRIAL_ROWS
from packer.layout.tables.labels.cells import PLAIN_NUMBER
from packer.layout.tables.matching.matcher import PathMatcher
from packer.layout.tables.read import CellRows, Table
from packer.options import normal_column

_TOP_ROWS = 50  # the header is among these
_PATH_OR_ID = re.compile(r"[0-9/\\]|\.\w{2,5}\Z")
_UNNAMED = re.compile("unnamed_[0-9]+")  # as pandas calls a column without a name


def name_columns(
    table: Table, matcher: PathMatcher, file_column: str | None
) -> tuple[Table, list[str]]:
    """Return the table without its title and header rows, and the name of each column.

    Without a header, columns are named for their numbers from 1. Short rows are filled up with
    empty cells. `file_column` is the name that `--file-column` gives.
    """
    has_json_keys = table.header is not None
    if not has_json_keys:
        table = _take_header(table, matcher, file_column)
    if not table.rows:
        raise PackerError(f"{table.document.name} has no rows. Check that it is the right file.")

    if table.header is None:
        width = _commonest(table.rows.lengths().tolist())
        names = [str(number) for number in range(1, width + 1)]
    else:
        names = list(map(normal_column, table.header))
        names = ["" if _UNNAMED.fullmatch(name) else name for name in names]
    if has_json_keys:
        table, names = _merge_spellings(table, names)
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise PackerError(
            f"{table.document.name} has several columns named {printable(repeated[0])}. Rename one."
        )

    return replace(table, rows=replace(table.rows, width=len(names))), names


def _take_header(table: Table, matcher: PathMatcher, file_column: str | None) -> Table:
    """Return the table from its first row of data on, with its `header` if it has one."""
    if not table.rows:
        return table
    usual_cells = _commonest(list(map(_filled_cells, table.rows[:TRIAL_ROWS])))

    def is_count_of_rows(position: int, row: list[str]) -> bool:
        """CelebA's lists start with their length, which is also the name of the last file."""
        return position == 0 and usual_cells > 2 and len(row) == 1 and row[0].isdigit()

    # Go down to the first row that names a file. On the way, note rows that name a file column.
    above_data, evident_headers, file_cells = [], [], list[int]()
    for position, row in enumerate(table.rows[:_TOP_ROWS]):
        if _names_file_column(row, file_column) and _filled_cells(row) >= min(2, usual_cells):
            evident_headers.append(position)
        elif is_count_of_rows(position, row):
            pass
        elif file_cells := _cells_with_files(row, matcher, table):
            break
        above_data.append(row)
    full_rows = [i for i, row in enumerate(above_data) if _filled_cells(row) >= usual_cells]

    header: int | None
    if evident_headers:
        header = max(evident_headers, key=lambda i: _filled_cells(above_data[i]))
    else:
        header = _guess_unusual_header(above_data, full_rows, file_cells)
    if header is None and _lacks_name_of_file_column(above_data, usual_cells, file_cells):
        return replace(table.from_row(len(above_data)), header=["file", *above_data[-1]])
    if header is None:
        return table.from_row(min(full_rows, default=len(above_data)))
    return replace(table.from_row(header + 1), header=above_data[header])


def _guess_unusual_header(
    above_data: list[list[str]], full_rows: list[int], file_cells: list[int]
) -> int | None:
    """Return the position of a header that has none of the usual names for a file column.

    `full_rows` are those that have as many cells as the data. `file_cells` are the columns in which
    the first row of data names a file, and are empty if none of the top rows does.
    """

    def is_data_without_file(row: list[str]) -> bool:
        return any(_PATH_OR_ID.search(row[i]) for i in file_cells if i < len(row))

    def names_label_column(row: list[str]) -> bool:
        return any(LABEL_NAME.fullmatch(normal_column(cell)) for cell in row)

    candidates = [i for i in full_rows if not is_data_without_file(above_data[i])]
    if not candidates:
        return None
    if not file_cells:  # the rows may have ids that another table explains, as in `1 cat`
        first = above_data[candidates[0]]
        starts_with_id = _PATH_OR_ID.search(first[0]) and not names_label_column(first)
        return None if starts_with_id else candidates[0]
    return next((i for i in candidates if names_label_column(above_data[i])), candidates[-1])


def _lacks_name_of_file_column(
    above_data: list[list[str]], usual_cells: int, file_cells: list[int]
) -> bool:
    """Return whether the row above the data names every column but the first, as R writes it."""
    if not above_data or file_cells[:1] != [0] or usual_cells < 3:
        return False
    row = above_data[-1]
    is_data = "." in row[0] or "/" in row[0] or any(map(PLAIN_NUMBER.fullmatch, row))
    return len(row) == _filled_cells(row) == usual_cells - 1 and not is_data


def _names_file_column(row: list[str], file_column: str | None) -> bool:
    return any(
        name == file_column or FILE_NAME.fullmatch(name) or ID_NAME.fullmatch(name)
        for name in map(normal_column, row)
    )


def _cells_with_files(row: list[str], matcher: PathMatcher, table: Table) -> list[int]:
    return [i for i, cell in enumerate(row) if matcher.names_file(cell, table.document.folder)]


def _merge_spellings(table: Table, names: list[str]) -> tuple[Table, list[str]]:
    """Join the columns of JSON keys such as `Label` and `label`, if no row has both."""
    if len(set(names)) == len(names):
        return table, names
    names = list(names)
    rows = list(table.rows)
    for later, name in enumerate(names):
        first = names.index(name)
        if first < later and all(row[later] is None or row[first] is None for row in rows):
            names[later] = ""
            for row in rows:
                if row[later] is not None:
                    row[first] = row[later]
    return replace(table, rows=CellRows.of(zip(table.rows.lines, rows))), names


def _filled_cells(row: list[Any]) -> int:
    return sum(map(bool, row))


def _commonest(numbers: list[int]) -> int:
    return Counter(numbers).most_common(1)[0][0]
