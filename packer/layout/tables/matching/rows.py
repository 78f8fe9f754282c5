"""Finds the one sample that each row of a table is about.

A row's *candidates* are the samples that its file cell may name. The steps here narrow them down
until one is left, or none.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from packer.base.errors import PackerError
from packer.base.text import count, first_few, printable
from packer.layout.splits import split_in_name
from packer.layout.tables.columns import TableColumns
from packer.layout.tables.documents import Document
from packer.layout.tables.matching.index import ABSENT
from packer.layout.tables.matching.matcher import Candidates, PathMatcher
from packer.layout.tables.matching.sample_paths import SamplePaths, path_as_text
from packer.layout.tables.read import CellRows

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
    rows: CellRows  # those that name a sample
    samples: np.ndarray  # that of each of `rows`, as a position in the layout
    unmatched: CellRows  # those that name none
    shares_samples: bool = False  # whether another table is about the same samples

    @property
    def document(self) -> Document:
        return self.columns.table.document

    def row(self, i: int) -> TableRow:
        return TableRow(int(self.samples[i]), self.document, int(self.rows.lines[i]), self.rows[i])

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

        def show(i: int) -> str:
            return _show_file_cell(self.unmatched, i, self.columns.file)

        examples = first_few(range(len(self.unmatched)), _EXAMPLES, show)
        if len(self.unmatched) <= _EXAMPLES:  # a longer list ends in dots already
            examples += "."
        rows = count(len(self.unmatched), "row")
        return [f"{self.document.name} has {rows} without a file: {examples}"]


def match_rows(columns: TableColumns, matcher: PathMatcher, source_name: str) -> MatchedTable:
    """Find each row's sample. The table's paths may start with the source's own name."""
    document, rows = columns.table.document, columns.table.rows
    file_cells = rows.column(columns.file)
    candidates = matcher.find_all(file_cells, document.folder)
    _drop_other_sources(candidates, source_name)
    scope = _guess_scope(document, matcher.paths, candidates)
    if scope is not None:
        _keep_bare_names_in(scope, candidates, file_cells, matcher.paths)

    samples, is_found = candidates.samples, candidates.is_found()
    namesakes: dict[str, _Namesakes] = {}  # by file cell
    width = len(columns.names)
    for i in np.flatnonzero(is_found & (candidates.is_ambiguous | (rows.lengths() > width))):
        row = TableRow(samples[i], document, rows.lines[i], rows[i])
        if candidates.is_ambiguous[i]:
            cell = str(file_cells[i])
            if cell not in namesakes:
                namesakes[cell] = _Namesakes(candidates.of_ambiguous[cell], matcher.paths)
            samples[i] = namesakes[cell].choose(row, columns.file)
        if any(row.cells[width:]):
            raise PackerError(
                f"{row.location()} has {len(row.cells)} cells, but the table has {width} columns. "
                "Put quotes around a cell that holds the delimiter."
            )

    if not is_found.any():
        raise PackerError(
            f"No row of {document.name} names a file of the source. It has "
            f"{_show_file_cell(rows, 0, columns.file)}, and the source has files such as "
            f"{printable(matcher.paths.example())}. Check --file-column."
        )
    matched = rows if is_found.all() else rows.take(is_found)
    return MatchedTable(columns, matched, samples[is_found], rows.take(~is_found))


def _show_file_cell(rows: CellRows, i: int, file_column: int) -> str:
    cell = printable(str(rows[i][file_column]))[:80] or "(empty)"
    return f"{cell} (line {rows.lines[i]})"


def _drop_other_sources(candidates: Candidates, source_name: str) -> None:
    """Take their candidates from the rows that are about a folder beside the source.

    A cell may start above the source, as `data/train/1.jpg` does if the source is `train`. Then a
    row for `data/test/1.jpg` must not match the same file.
    """
    leading_to_source = [
        prefix_id
        for prefix, prefix_id in candidates.id_of_prefix.items()
        if prefix == "" or prefix.rpartition("/")[2] == source_name
    ]
    is_beside = ~np.isin(candidates.prefix_ids, leading_to_source)
    # If no row leads to the source, that has another name now, so any prefix may mean it.
    if (candidates.is_found() & ~is_beside).any():
        candidates.samples[is_beside] = ABSENT
        candidates.is_ambiguous[is_beside] = False


def _guess_scope(document: Document, paths: SamplePaths, candidates: Candidates) -> str | None:
    """Return the folder that the table is about, ending in /, or None for the whole source.

    That is the table's own folder, if it has samples. Failing that, the table's name may say:
    `train.csv` is about the one top folder that has `train` in its name. Its rows then cannot reach
    a file of the same name in `test`, unless most of them are evidently about another folder.
    """
    if document.folder and paths.are_inside(document.folder).any():
        return document.folder
    if document.split is None:
        return None
    word = document.split.removesuffix("ing")
    top_folders = paths.top_folders()
    matching = [folder for folder in top_folders if word in folder.lower()]
    if len(matching) != 1:
        return None
    scope = matching[0] + "/"
    if candidates.is_ambiguous.any():
        return scope
    # A class folder may have such a word in its name too, so only other splits are ruled out.
    if not all(map(split_in_name, top_folders)):
        return None
    inside = paths.are_inside(scope)[candidates.samples[candidates.is_found()]]
    return scope if 2 * inside.sum() > len(inside) else None


def _keep_bare_names_in(
    scope: str, candidates: Candidates, file_cells: list[Any], paths: SamplePaths
) -> None:
    """Narrow the candidates down. A name without a folder must not reach outside `scope`."""
    is_inside = paths.are_inside(scope)
    narrowed = {  # many rows may have such a name, so it is narrowed once
        cell: [i for i in samples if is_inside[i]]
        for cell, samples in candidates.of_ambiguous.items()
    }
    is_outside = candidates.is_found() & ~is_inside[candidates.samples]
    for i in np.flatnonzero(is_outside | candidates.is_ambiguous):
        cell = str(file_cells[i])
        if "/" not in cell.replace("\\", "/").removeprefix("./"):
            candidates.set(i, cell, narrowed.get(cell, []))


class _Namesakes:
    """The candidates of one file cell, if it has several. Other cells of a row tell them apart."""

    def __init__(self, candidates: list[int], paths: SamplePaths) -> None:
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


def row_among(tables: Sequence[MatchedTable], i: int) -> TableRow:
    """Return a row by its position among the rows of all the tables."""
    for table in tables[:-1]:
        if i < len(table.rows):
            return table.row(i)
        i -= len(table.rows)
    return tables[-1].row(i)


def first_rows(samples: np.ndarray) -> np.ndarray:
    """Given each row's sample, return for each row the position of that sample's first row."""
    first_of_sample = np.full(samples.max(initial=0) + 1, len(samples))
    np.minimum.at(first_of_sample, samples, np.arange(len(samples)))
    return np.asarray(first_of_sample[samples])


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
