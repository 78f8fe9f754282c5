"""Finds the one sample that each row of a table is about.

A row's *candidates* are the samples that its file cell may name. The steps here narrow them down
until one is left, or none.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from packer.base.errors import PackerError
from packer.base.text import count, first_few, printable
from packer.layout.tables.columns import TableColumns
from packer.layout.tables.documents import Document
from packer.layout.tables.matcher import PathMatcher

_EXAMPLES = 5  # rows that a warning lists


class TableRow(NamedTuple):
    """A row that names a sample."""

    sample: int  # its position in the layout
    columns: TableColumns
    line: int
    cells: list[Any]

    def location(self) -> str:
        return f"{self.columns.table.document.name}, line {self.line}"


@dataclass(frozen=True)
class MatchedTable:
    """A table whose rows have been matched with samples."""

    columns: TableColumns
    rows: list[TableRow]
    unmatched: list[str]  # the rows that name no sample, as messages show them

    @property
    def document(self) -> Document:
        return self.columns.table.document

    def summary(self) -> dict[str, Any]:
        """Return how the table was understood, as the report has it."""
        columns = self.columns
        return {
            "table": self.document.name,
            "rows": len(columns.table.rows),
            "rows_without_file": len(self.unmatched),
            "file_column": columns.names[columns.file],
            "label_columns": [columns.names[i] for i in columns.labels],
        }

    def warnings(self) -> list[str]:
        if not self.unmatched:
            return []
        examples = first_few(self.unmatched, _EXAMPLES, show=str)
        if len(self.unmatched) <= _EXAMPLES:  # a longer list ends in dots already
            examples += "."
        rows = count(len(self.unmatched), "row")
        return [f"{self.document.name} has {rows} without a file: {examples}"]


def match_rows(columns: TableColumns, matcher: PathMatcher, source_name: str) -> MatchedTable:
    """Find each row's sample. The table's paths may start with the source's own name."""
    table = columns.table
    all_candidates = _find_candidates(columns, matcher, source_name)
    scope = _guess_scope(table.document, matcher.paths, all_candidates)
    narrowed: Iterable[list[int]] = all_candidates
    if scope is not None:
        narrowed = _keep_bare_names_in(scope, all_candidates, columns, matcher.paths)

    rows, unmatched = [], []
    width = len(columns.names)
    for candidates, cells, line in zip(narrowed, table.rows, table.lines):
        if not candidates:
            cell = printable(str(cells[columns.file]))[:80] or "(empty)"
            unmatched.append(f"{cell} (line {line})")
            continue
        row = TableRow(candidates[0], columns, line, cells)
        if len(candidates) > 1:
            row = row._replace(sample=_choose_by_other_cells(row, candidates, matcher.paths))
        if any(cells[width:]):
            raise PackerError(
                f"{row.location()} has {len(cells)} cells, but the table has {width} columns. "
                "Put quotes around a cell that holds the delimiter."
            )
        rows.append(row)

    if not rows:
        raise PackerError(
            f"No row of {table.document.name} names a file of the source. It has {unmatched[0]}, "
            f"and the source has files such as {printable(min(matcher.paths))}. Check "
            "--file-column."
        )
    return MatchedTable(columns, rows, unmatched)


def _find_candidates(
    columns: TableColumns, matcher: PathMatcher, source_name: str
) -> list[list[int]]:
    """Return each row's candidates.

    A cell may start above the source, as `data/train/1.jpg` does if the source is `train`. Then a
    row for `data/test/1.jpg`, from a folder beside the source, must not match the same file.
    """
    folder = columns.table.document.folder
    candidates = []
    prefixes = []  # the part of each cell that lies above the source; None without a match
    for cells in columns.table.rows:
        samples, prefix = matcher.find(cells[columns.file], folder)
        candidates.append(samples)
        prefixes.append(prefix if samples else None)

    leading_to_source = {
        prefix
        for prefix in set(prefixes)
        if prefix is not None and (prefix == "" or prefix.rpartition("/")[2] == source_name)
    }
    if not leading_to_source:  # the source has another name now, so any prefix may mean it
        return candidates
    return [
        samples if prefix in leading_to_source else []
        for samples, prefix in zip(candidates, prefixes)
    ]


def _guess_scope(document: Document, paths: list[str], candidates: list[list[int]]) -> str | None:
    """Return the folder that the table is about, ending in /, or None for the whole source.

    That is the table's own folder, if it has samples. Failing that, ambiguous rows are settled by
    the table's name: `train.csv` is about the one top folder that has `train` in its name.
    """
    if document.folder and any(path.startswith(document.folder) for path in paths):
        return document.folder
    if document.split is None or all(len(samples) < 2 for samples in candidates):
        return None
    word = document.split.removesuffix("ing")
    top_folders = {path.partition("/")[0] for path in paths if "/" in path}
    matching = [folder for folder in top_folders if word in folder.lower()]
    return matching[0] + "/" if len(matching) == 1 else None


def _keep_bare_names_in(
    scope: str, candidates: list[list[int]], columns: TableColumns, paths: list[str]
) -> Iterator[list[int]]:
    """Yield each row's candidates. A name without a folder must not reach outside `scope`."""
    for samples, cells in zip(candidates, columns.table.rows):
        has_folder = "/" in str(cells[columns.file]).replace("\\", "/").removeprefix("./")
        yield samples if has_folder else [i for i in samples if paths[i].startswith(scope)]


def _choose_by_other_cells(row: TableRow, candidates: list[int], paths: list[str]) -> int:
    """Return the one candidate whose folder another cell names, such as the split or the label."""
    words = set(map(str, row.cells))
    chosen = [i for i in candidates if words.intersection(paths[i].split("/")[:-1])]
    if len(chosen) != 1:
        cell = printable(str(row.cells[row.columns.file]))
        first, second, *_ = sorted(printable(paths[i]) for i in candidates)
        raise PackerError(
            f"{row.location()}: {cell} may be {first} or {second}. Write more of the path in the "
            "table, or leave the others out with --exclude."
        )
    return chosen[0]
