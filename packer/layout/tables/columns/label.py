"""Guesses which columns of a table hold the labels.

Where several fit equally well, the build stops and names the flag that chooses.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from packer.base.errors import UsageError
from packer.base.guesses import Answer, Guesses, Question
from packer.layout.splits import SPLIT_FLAG_NAME
from packer.layout.tables.columns import TableColumns, show_names
from packer.layout.tables.columns.file import holds_file_names
from packer.layout.tables.columns.names import (
    CAPTION_NAME,
    ID_NAME,
    LABEL_NAME,
    REMARK_NAME,
    TRIAL_ROWS,
)
from packer.layout.tables.labels.cells import (
    MISSING_NUMBER,
    PLAIN_NUMBER,
    flag_value,
    is_nested,
    to_cell,
)

LABEL_COLUMNS = Question("columns", "label columns", "--label-column")

_FEWEST_ROWS_TO_COUNT = 10  # fewer ascending numbers may be labels that are in order by chance
_FEWEST_SENTENCES = 5
_WORDS_OF_A_SENTENCE = 4


def guess_label_columns(
    columns: TableColumns,
    candidates: Sequence[int],
    guesses: Guesses,
    *,
    by_name_only: bool,
    class_folders: int,
) -> list[int]:
    """Return those of `candidates` that hold the labels: none, one, or one for each class.

    `by_name_only` is for a table beside another that evidently has the labels. `class_folders` is
    the number of classes that the source has without any table.
    """
    names = columns.names

    def guess() -> Answer:
        if named := named_like_labels(columns, candidates):
            return _one_column(columns, named, "its name says so")
        if by_name_only:
            return _no_column("another table has them")
        return _guess_by_elimination(columns, candidates, class_folders)

    def still_fits(earlier: list[str]) -> bool:
        return set(earlier) <= {names[i] for i in candidates}

    chosen = guesses.decide(LABEL_COLUMNS, columns.table.document.name, guess, still_fits)
    return list(map(names.index, chosen))


def named_like_labels(columns: TableColumns, candidates: Sequence[int]) -> list[int]:
    """Return the candidate named `label`, or else those with names such as `class`."""
    exact = [i for i in candidates if columns.names[i] == "label"]
    return exact or [i for i in candidates if LABEL_NAME.fullmatch(columns.names[i])]


def are_flag_columns(columns: TableColumns, candidates: Sequence[int]) -> bool:
    """Return whether there are several columns, and all hold only yes and no, as 1 and 0 do."""
    if len(candidates) < 2 or any(SPLIT_FLAG_NAME.fullmatch(columns.names[i]) for i in candidates):
        return False
    cells = {str(to_cell(row[i])) for row in columns.table.rows[:TRIAL_ROWS] for i in candidates}
    values = {flag_value(cell) for cell in cells if cell and cell.lower() not in MISSING_NUMBER}
    # Numbers for names would make a poor list of classes.
    return True in values and None not in values and columns.table.header is not None


def holds_sentences(columns: TableColumns, column: int) -> bool:
    """Return whether the cells are long texts that seldom repeat, as captions are."""
    cells = columns.table.rows[:TRIAL_ROWS].column(column)
    texts = [cell for cell in cells if cell and isinstance(cell, str)]
    words = [word for text in texts for word in text.split() if not PLAIN_NUMBER.fullmatch(word)]
    are_long = len(texts) >= _FEWEST_SENTENCES and len(words) >= _WORDS_OF_A_SENTENCE * len(texts)
    # Lists of tags are long too, but they keep to few words.
    return are_long and len(set(texts)) > 0.8 * len(texts) and len(set(words)) > len(texts)


def _guess_by_elimination(
    columns: TableColumns, candidates: Sequence[int], class_folders: int
) -> Answer:
    """Choose among the columns that could be the label, where none is named like one."""
    names = columns.names
    possible = [i for i in candidates if _could_be_label(columns, i)]
    if not possible:
        return _no_column("no column can hold any", obvious=True)
    if len(possible) == 1:
        name = names[possible[0]]
        if any(CAPTION_NAME.fullmatch(names[i]) for i in candidates):
            return _no_column("it has captions, and no column is named like a label")
        if holds_sentences(columns, possible[0]):
            return _no_column(f"column {name} holds sentences")
        if 1 < class_folders < len(columns.table.rows) and _counts_rows(columns, possible[0]):
            return _no_column(f"column {name} only counts the rows")
        return _one_column(columns, possible, "no other column can hold them")

    # Hugging Face's tables describe their files, and call a label `label`.
    if columns.table.document.file_name.startswith("metadata."):
        return _no_column("no column is named label")
    if are_flag_columns(columns, possible):
        meaning = f"each of {len(possible)} columns is a class"
        return Answer([names[i] for i in possible], meaning, "they hold only yes and no")
    suggestive = [i for i in possible if LABEL_NAME.fullmatch(names[i].rpartition("_")[2])]
    return _one_column(columns, suggestive or possible, "its name says so")


def _one_column(columns: TableColumns, likely: list[int], evidence: str) -> Answer:
    if len(likely) > 1:
        raise UsageError(
            f"In {columns.table.document.name}, any of the columns "
            f"{show_names(columns.names, likely)} could be the label. Choose with --label-column, "
            "or give --label-column none."
        )
    name = columns.names[likely[0]]
    return Answer([name], f"column {name} holds the labels", evidence, obvious=name == "label")


def _no_column(evidence: str, obvious: bool = False) -> Answer:
    return Answer([], "it holds no labels", evidence, obvious)


def _could_be_label(columns: TableColumns, column: int) -> bool:
    """Rule out ids, remarks, nested JSON and the names of other files, such as masks."""
    name, table = columns.names[column], columns.table
    if ID_NAME.fullmatch(name) or REMARK_NAME.fullmatch(name) or holds_file_names(table, column):
        return False
    return not any(map(is_nested, table.rows[:TRIAL_ROWS].column(column)))


def _counts_rows(columns: TableColumns, column: int) -> bool:
    """Return whether the cells are whole numbers, each larger than the one above."""
    cells = list(map(str, columns.table.rows.column(column)))
    if len(cells) < _FEWEST_ROWS_TO_COUNT or not all(map(str.isdecimal, cells)):
        return False
    return all((len(a), a) < (len(b), b) for a, b in pairwise(cells))
