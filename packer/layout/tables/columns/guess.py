"""Guesses which columns of a table hold the file, the split and the label.

Columns are given by their positions. Where several fit equally well, the build stops and names
the flag that chooses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from packer import media
from packer.base.errors import PackerError, UsageError
from packer.base.text import first_few, printable
from packer.layout.splits import is_split
from packer.layout.tables.columns.names import (
    CAPTION_NAME,
    FILE_NAME,
    ID_NAME,
    LABEL_NAME,
    LISTED_IN_MESSAGES,
    POSSIBLE_SPLIT_NAMES,
    REMARK_NAME,
)
from packer.layout.tables.labels.cells import is_nested
from packer.layout.tables.matcher import PathMatcher
from packer.layout.tables.read import Table

_TRIAL_ROWS = 300

_Rows = list[list[Any]]
_RowBySample = dict[int, int]  # for each sample that a column names, the last row that does


def file_column(table: Table, names: list[str], matcher: PathMatcher) -> int:
    """Return the column that names the most files, among the likeliest that name any."""
    for columns, rows in _file_column_trials(table, names):
        column = _best_file_column(table, names, matcher, columns, rows)
        if column is not None:
            return column
    example = first_few(table.rows[0][:4], 4, show=lambda cell: printable(str(cell))[:60])
    raise PackerError(
        f"No column of {table.document.name} names a file of the source. Line {table.lines[0]} "
        f"has {example}, and the source has files such as {printable(min(matcher.paths))}. "
        "Check that the two belong together, or name the column with --file-column."
    )


def split_column(table: Table, names: list[str], candidates: Sequence[int]) -> int | None:
    """Return the first column that is named `split`, or that may be one and holds only splits."""
    for i in candidates:
        may_be_split = names[i] in POSSIBLE_SPLIT_NAMES or names[i].isdigit()
        if names[i] == "split" or (may_be_split and _holds_splits(table, i, len(names))):
            return i
    return None


def label_columns(table: Table, names: list[str], candidates: Sequence[int]) -> list[int]:
    """Return the one column that holds the labels, or none."""
    likely = (
        [i for i in candidates if names[i] == "label"]
        or [i for i in candidates if LABEL_NAME.fullmatch(names[i])]
        or _labels_by_elimination(table, names, candidates)
    )
    if len(likely) > 1:
        raise UsageError(
            f"In {table.document.name}, any of the columns {_show_names(names, likely)} "
            "could be the label. Choose with --label-column, or give --label-column none."
        )
    return likely


def _file_column_trials(table: Table, names: list[str]) -> Iterator[tuple[list[int], _Rows]]:
    """Yield groups of columns that may name the files, each with the rows to try them on.

    Row numbers and labels can name files by chance, so the likelier names come first.
    """
    named_file = [i for i, name in enumerate(names) if FILE_NAME.fullmatch(name)]
    named_id = [i for i, name in enumerate(names) if ID_NAME.fullmatch(name)]
    named_otherwise = [i for i in _not_named_label(names) if names[i]]
    unnamed = [i for i, name in enumerate(names) if not name]

    step = len(table.rows) // _TRIAL_ROWS + 1
    some_rows = table.rows[:_TRIAL_ROWS] + table.rows[_TRIAL_ROWS::step]
    for columns in (named_file, named_id, named_otherwise, unnamed):
        yield columns, some_rows
    for columns in (named_file, named_id):  # the source may hold only a few of the table's files
        yield columns, table.rows


def _best_file_column(
    table: Table, names: list[str], matcher: PathMatcher, columns: list[int], rows: _Rows
) -> int | None:
    """Return the one of `columns` that names the most files in `rows`, or None if none does."""

    def match(column: int) -> _RowBySample:
        results = (matcher.find(row[column], table.document.folder) for row in rows)
        return {samples[0]: number for number, (samples, _) in enumerate(results) if samples}

    matches = {i: match(i) for i in columns}
    most = max(map(len, matches.values()), default=0)
    if most == 0:
        return None
    best = [i for i in columns if len(matches[i]) == most]
    with_extensions = [i for i in best if any("." in str(row[i]) for row in rows)]
    best = with_extensions or best

    if not _holds_file_names(table, best[0]):  # then it may just count the rows
        rivals = [i for i in _not_named_label(names) if _holds_file_names(table, i)]
        matches |= {i: match(i) for i in rivals}
        best = [i for i in rivals if _contradicts(matches[i], matches[best[0]])] + best

    chosen, *others = best
    have_names = not names[chosen].isdigit() and all(names[i] for i in others)
    if have_names and any(matches[i] != matches[chosen] for i in others):
        raise UsageError(
            f"In {table.document.name}, the columns {_show_names(names, best)} "
            "all name files. Choose one with --file-column."
        )
    return chosen


def _contradicts(one: _RowBySample, other: _RowBySample) -> bool:
    """Return whether two columns put one file in different rows, or different files in one."""
    return not (one.items() <= other.items() or other.items() <= one.items())


def _not_named_label(names: list[str]) -> list[int]:
    return [i for i, name in enumerate(names) if not LABEL_NAME.fullmatch(name)]


def _holds_file_names(table: Table, column: int) -> bool:
    """Return whether most cells end in an extension that one of the kinds in `media` claims."""
    cells = [str(row[column]) for row in table.rows[:_TRIAL_ROWS] if row[column]]
    extensions = (media.extension_of(cell.encode(errors="replace")) for cell in cells)
    known = sum(media.kind_of_extension(extension) is not media.FILE for extension in extensions)
    return 2 * known > len(cells)


def _holds_splits(table: Table, column: int, width: int) -> bool:
    values = {str(row[column]) for row in table.rows} - {""}
    if not values or not all(map(is_split, values)):
        return False
    # With only `train` in it, and nothing but the file beside it, it may as well hold a class.
    return len(values) > 1 or width > 2


def _labels_by_elimination(table: Table, names: list[str], candidates: Sequence[int]) -> list[int]:
    """Return the columns that could be the label, in a table where none is named like one."""
    possible = [i for i in candidates if _could_be_label(table, names[i], i)]
    # Hugging Face's tables describe their files, and call a label `label`.
    is_hugging_face = table.document.file_name.startswith("metadata.")
    has_captions = any(CAPTION_NAME.fullmatch(names[i]) for i in candidates)
    if len(possible) == 1 and has_captions:
        return []
    if len(possible) > 1 and is_hugging_face:
        return []
    return possible


def _could_be_label(table: Table, name: str, column: int) -> bool:
    """Rule out ids, remarks, nested JSON and the names of other files, such as masks."""
    if ID_NAME.fullmatch(name) or REMARK_NAME.fullmatch(name) or _holds_file_names(table, column):
        return False
    return not any(is_nested(row[column]) for row in table.rows[:_TRIAL_ROWS])


def _show_names(names: list[str], columns: Sequence[int]) -> str:
    return first_few([names[i] for i in columns], LISTED_IN_MESSAGES)
