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
    namesakes: dict[str, _Namesakes] = {}  # by file cell
    width = len(columns.names)
    for candidates, cells, line in zip(narrowed, table.rows, table.lines):
        if not candidates:
            cell = printable(str(cells[columns.file]))[:80] or "(empty)"
            unmatched.append(f"{cell} (line {line})")
            continue
        row = TableRow(candidates[0], table.document, line, cells)
        if len(candidates) > 1:
            cell = str(cells[columns.file])
            if cell not in namesakes:
                namesakes[cell] = _Namesakes(candidates, matcher.paths)
            row = row._replace(sample=namesakes[cell].choose(row, columns.file))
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
    ambiguous: dict[str, list[int]] = {}  # many rows may have such a name, so it is narrowed once
    for samples, cells in zip(candidates, columns.table.rows):
        cell = str(cells[columns.file])
        if "/" in cell.replace("\\", "/").removeprefix("./"):
            yield samples
        elif cell in ambiguous:
            yield ambiguous[cell]
        else:
            inside = [i for i in samples if paths[i].startswith(scope)]
            if len(samples) > 1:
                ambiguous[cell] = inside
            yield inside


class _Namesakes:
    """The candidates of one file cell, if it has several. Other cells of a row tell them apart."""

    def __init__(self, candidates: list[int], paths: list[str]) -> None:
        self._candidates, self._paths = candidates, paths
        self._by_folder_name: dict[str, list[int]] = {}
        for i in candidates:
            for name in set(paths[i].split("/")[:-1]):
                self._by_folder_name.setdefault(name, []).append(i)

    def choose(self, row: TableRow, file_column: int) -> int:
        """Return the one whose folder another cell names, such as the split or the label."""
        chosen = {i for cell in row.cells for i in self._by_folder_name.get(str(cell), ())}
        if len(chosen) != 1:
            cell = printable(str(row.cells[file_column]))
            first, second, *_ = sorted(printable(self._paths[i]) for i in self._candidates)
            raise PackerError(
                f"{row.location()}: {cell} may be {first} or {second}. Write more of the path in "
                "the table, or leave the others out with --exclude."
            )
        return chosen.pop()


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
