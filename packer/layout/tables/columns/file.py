"""Finds the column of a table that names the files. Columns are given by their positions."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from packer import media
from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import first_few, printable
from packer.layout.tables.columns import TableColumns, find_column, no_such_column, show_names
from packer.layout.tables.columns.names import (
    FILE_NAME,
    ID_NAME,
    LABEL_NAME,
    TRIAL_ROWS,
)
from packer.layout.tables.matching.matcher import PathMatcher
from packer.layout.tables.read import CellRows, Table
from packer.options import normal_column

FILE_COLUMN = Question("columns", "file column", "--file-column")

_RowBySample = dict[int, int]  # for each sample that a column names, the last row that does


def find_file_column(
    table: Table, names: list[str], matcher: PathMatcher, given: str | None, guesses: Guesses
) -> TableColumns:
    """Return the table with its file column: the one that `--file-column` gives, or a guess."""
    if given:
        column = find_column(normal_column(given), names)
        if column is None:
            raise no_such_column(normal_column(given), names, table)
        return TableColumns(table, names, column)

    def name_or_number(column: int) -> str:
        return names[column] or str(column + 1)

    def guess() -> Answer:
        name = name_or_number(_guess_file_column(table, names, matcher))
        return Answer(name, f"column {name} names the files", "it names the most", obvious=True)

    def still_fits(name: str) -> bool:
        column = find_column(name, names)
        if column is None:
            return False
        return any(
            matcher.find_all(rows.column(column), table.document.folder).is_found().any()
            for rows in (table.rows[:TRIAL_ROWS], table.rows)
        )

    column = find_column(guesses.decide(FILE_COLUMN, table.document.name, guess, still_fits), names)
    assert column is not None
    return TableColumns(table, names, column)


def _guess_file_column(table: Table, names: list[str], matcher: PathMatcher) -> int:
    """Return the column that names the most files, among the likeliest that name any."""
    for columns, rows in _file_column_trials(table, names):
        column = _best_file_column(table, names, matcher, columns, rows)
        if column is not None:
            return column
    example = first_few(table.rows[0][:4], 4, show=lambda cell: printable(str(cell))[:60])
    line, path = table.rows.lines[0], matcher.paths.example()
    raise PackerError(
        f"No column of {table.document.name} names a file of the source. Line {line} "
        f"has {example}, and the source has files such as {printable(path)}. "
        "Check that the two belong together, or name the column with --file-column."
    )


def _file_column_trials(table: Table, names: list[str]) -> Iterator[tuple[list[int], CellRows]]:
    """Yield groups of columns that may name the files, each with the rows to try them on.

    Row numbers and labels can name files by chance, so the likelier names come first.
    """
    named_file = [i for i, name in enumerate(names) if FILE_NAME.fullmatch(name)]
    named_id = [i for i, name in enumerate(names) if ID_NAME.fullmatch(name)]
    named_otherwise = [i for i in _not_named_label(names) if names[i]]
    unnamed = [i for i, name in enumerate(names) if not name]

    step = len(table.rows) // TRIAL_ROWS + 1
    positions = range(len(table.rows))
    some_rows = table.rows.take([*positions[:TRIAL_ROWS], *positions[TRIAL_ROWS::step]])
    for columns in (named_file, named_id, named_otherwise, unnamed):
        yield columns, some_rows
    for columns in (named_file, named_id):  # the source may hold only a few of the table's files
        yield columns, table.rows


def _best_file_column(
    table: Table, names: list[str], matcher: PathMatcher, columns: list[int], rows: CellRows
) -> int | None:
    """Return the one of `columns` that names the most files in `rows`, or None if none does."""

    def match(column: int) -> _RowBySample:
        found = matcher.find_all(rows.column(column), table.document.folder)
        numbers = np.flatnonzero(found.is_found())
        return dict(zip(found.samples[numbers].tolist(), numbers.tolist()))

    matches = {i: match(i) for i in columns}
    most = max(map(len, matches.values()), default=0)
    if most == 0:
        return None
    best = [i for i in columns if len(matches[i]) == most]
    with_extensions = [i for i in best if any("." in str(cell) for cell in rows.column(i))]
    best = with_extensions or best

    if not holds_file_names(table, best[0]):  # then it may just count the rows
        rivals = [i for i in _not_named_label(names) if holds_file_names(table, i)]
        matches |= {i: match(i) for i in rivals}
        best = [i for i in rivals if _contradicts(matches[i], matches[best[0]])] + best

    chosen, *others = best
    have_names = not names[chosen].isdigit() and all(names[i] for i in others)
    if have_names and any(matches[i] != matches[chosen] for i in others):
        raise UsageError(
            f"In {table.document.name}, the columns {show_names(names, best)} "
            "all name files. Choose one with --file-column."
        )
    return chosen


def _contradicts(one: _RowBySample, other: _RowBySample) -> bool:
    """Return whether two columns put one file in different rows, or different files in one."""
    return not (one.items() <= other.items() or other.items() <= one.items())


def _not_named_label(names: list[str]) -> list[int]:
    return [i for i, name in enumerate(names) if not LABEL_NAME.fullmatch(name)]


def holds_file_names(table: Table, column: int) -> bool:
    """Return whether most cells end in an extension that one of the kinds in `media` claims."""
    cells = [str(cell) for cell in table.rows[:TRIAL_ROWS].column(column) if cell]
    extensions = (media.extension_of(cell.encode(errors="replace")) for cell in cells)
    known = sum(media.kind_of_extension(extension) is not media.FILE for extension in extensions)
    return 2 * known > len(cells)
