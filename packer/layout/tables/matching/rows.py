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
from packer.layout.splits import split_in_name
from packer.layout.tables.columns import TableColumns
from packer.layout.tables.documents import Document
from packer.layout.tables.matching.matcher import PathMatcher, path_as_text

_EXAMPLES = 5  # rows that a warning lists


class TableRow(NamedTuple):
    """A row that names a sample."""

    sample: int  # its position in the layout
    document: Document
    line: int
    cells: list[Any]

    def location(self) -> str:
        return f"{self.document.name}, line {self.line}"


@dataclass(frozen=True)
class MatchedTable:
    """A table whose rows have been matched with samples."""

    columns: TableColumns
    rows: list[TableRow]
    unmatched: list[str]  # the rows that name no sample, as messages show them
    shares_samples: bool = False  # whether another table is about the same samples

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
        row = TableRow(candidates[0], table.document, line, cells)
        if len(candidates) > 1:
            row = row._replace(
                sample=_choose_by_other_cells(row, columns.file, candidates, matcher.paths)
            )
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

    That is the table's own folder, if it has samples. Failing that, the table's name may say:
    `train.csv` is about the one top folder that has `train` in its name. Its rows then cannot reach
    a file of the same name in `test`, unless most of them are evidently about another folder.
    """
    if document.folder and any(path.startswith(document.folder) for path in paths):
        return document.folder
    if document.split is None:
        return None
    word = document.split.removesuffix("ing")
    top_folders = {path.partition("/")[0] for path in paths if "/" in path}
    matching = [folder for folder in top_folders if word in folder.lower()]
    if len(matching) != 1:
        return None
    scope = matching[0] + "/"
    if any(len(samples) > 1 for samples in candidates):
        return scope
    # A class folder may have such a word in its name too, so only other splits are ruled out.
    if not all(map(split_in_name, top_folders)):
        return None
    inside = [paths[samples[0]].startswith(scope) for samples in candidates if samples]
    return scope if 2 * sum(inside) > len(inside) else None


def _keep_bare_names_in(
    scope: str, candidates: list[list[int]], columns: TableColumns, paths: list[str]
) -> Iterator[list[int]]:
    """Yield each row's candidates. A name without a folder must not reach outside `scope`."""
    for samples, cells in zip(candidates, columns.table.rows):
        has_folder = "/" in str(cells[columns.file]).replace("\\", "/").removeprefix("./")
        yield samples if has_folder else [i for i in samples if paths[i].startswith(scope)]


def _choose_by_other_cells(
    row: TableRow, file_column: int, candidates: list[int], paths: list[str]
) -> int:
    """Return the one candidate whose folder another cell names, such as the split or the label."""
    words = set(map(str, row.cells))
    chosen = [i for i in candidates if words.intersection(paths[i].split("/")[:-1])]
    if len(chosen) != 1:
        cell = printable(str(row.cells[file_column]))
        first, second, *_ = sorted(printable(paths[i]) for i in candidates)
        raise PackerError(
            f"{row.location()}: {cell} may be {first} or {second}. Write more of the path in the "
            "table, or leave the others out with --exclude."
        )
    return chosen[0]


def conflict(
    earlier: TableRow, later: TableRow, path: bytes, what: str, hint: str = ""
) -> PackerError:
    """Return the error for two rows that disagree about the sample at `path`."""
    same_table = earlier.document is later.document
    later_location = f"line {later.line}" if same_table else later.location()
    return PackerError(
        f"{earlier.location()} and {later_location} conflict: they give "
        f"{printable(path_as_text(path))} different {what}. Keep one of them.{hint}"
    )
