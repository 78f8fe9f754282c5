"""Stores the cells that are neither file, label nor split as the samples' metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from packer.base.arrays import slices
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import count, first_few
from packer.base.text.texts import Texts
from packer.layout.samples import SampleLayout, metadata_name
from packer.layout.tables.matching.rows import MatchedTable, TableRow, conflict, first_rows
from packer.pack.index import to_json

LIST_COLUMNS = Question("columns", "list columns")

_Columns = list[tuple[str, int]]  # the stored name and the position of each, sorted by name
_BATCH = 1 << 14  # samples whose JSON is made together


class _RowsBySample(NamedTuple):
    """The rows of a table, grouped by their samples. Rows are given by their positions."""

    table: MatchedTable
    first: np.ndarray  # each sample's first row, ascending
    further: dict[int, list[int]]  # by first row, ascending; only for samples that have several


def set_metadata(
    layout: SampleLayout,
    sample_paths: Texts,
    tables: Sequence[MatchedTable],
    guesses: Guesses,
) -> SampleLayout:
    """Return the layout with the tables' metadata. Two tables may describe one sample."""
    tables = [table for table in tables if table.columns.metadata]
    if not tables:
        return layout
    columns = [
        sorted(
            (metadata_name(table.columns.names[i], layout.fields), i)
            for i in table.columns.metadata
        )
        for table in tables
    ]
    rows = list(map(_rows_by_sample, tables))
    lists = _list_columns(sample_paths, columns, rows, guesses)

    metadata = np.full(len(layout), b"", object)
    for table_columns, table_rows in zip(columns, rows):
        table, first, _ = table_rows
        samples = table.samples[first]
        entries = np.fromiter(_entries(table_columns, table_rows, lists), object, len(first))
        for i in np.flatnonzero(metadata[samples].astype(bool)):
            sample = samples[i]
            entries[i] = _merge(metadata[sample], entries[i])
            if entries[i] is None:
                earlier, row = _first_row_of(sample, tables), table.row(first[i])
                raise conflict(earlier, row, sample_paths[sample], "metadata")
        metadata[samples] = entries
    names = tuple(sorted({name for table_columns in columns for name, _ in table_columns}))
    if dropped := sorted(set(layout.columns).difference(names)):
        layout = layout.with_warnings(
            f"The metadata of {tables[0].document.name} replaces the source's own, so the pack "
            f"lacks {first_few(dropped, 5)}. To keep all, add those columns to the table."
        )
    return replace(layout, columns=names, metadata=metadata.tolist())


def _rows_by_sample(table: MatchedTable) -> _RowsBySample:
    firsts = first_rows(table.samples)
    is_first = firsts == np.arange(len(firsts))
    later = np.flatnonzero(~is_first)
    further: dict[int, list[int]] = {first: [] for first in np.unique(firsts[later]).tolist()}
    for first, row in zip(firsts[later].tolist(), later.tolist()):
        further[first].append(row)
    return _RowsBySample(table, np.flatnonzero(is_first), further)


def _first_row_of(sample: int, tables: Sequence[MatchedTable]) -> TableRow:
    table = next(table for table in tables if sample in table.samples)
    return table.row(int(np.argmax(table.samples == sample)))


def _list_columns(
    sample_paths: Texts,
    columns: Sequence[_Columns],
    rows: Sequence[_RowsBySample],
    guesses: Guesses,
) -> list[str]:
    """Return the columns in which the rows of one file differ, as five captions do.

    Every sample gets a list for such a column, so that all samples look alike.
    """
    examples: dict[str, tuple[TableRow, TableRow]] = {}
    samples = set()
    for table_columns, (table, _, further) in zip(columns, rows):
        cells_by_name = [(name, table.rows.column(i)) for name, i in table_columns if further]
        for first_row, others in further.items():
            for name, cells in cells_by_name:
                if differing := [row for row in others if cells[row] != cells[first_row]]:
                    if name not in examples:
                        examples[name] = table.row(first_row), table.row(differing[0])
                    samples.add(table.samples.item(first_row))

    earlier = guesses.earlier_value(LIST_COLUMNS)
    for name, (first, other) in examples.items():
        if earlier is not None and name not in earlier:  # one new row must not change every sample
            hint = f" To make {name} a list in every sample, add --reconfigure."
            raise conflict(first, other, sample_paths[first.sample], "metadata", hint)

    def guess() -> Answer:
        if not examples:
            return Answer([], "no column holds lists", "each file has one row", obvious=True)
        names = sorted(examples)
        meaning = f"each sample has a list for {first_few(names)}"
        return Answer(names, meaning, f"there are several rows for {count(len(samples), 'file')}")

    lists: list[str] = guesses.decide(LIST_COLUMNS, "", guess, still_fits=lambda _: True)
    if samples and 10 * len(samples) < sum(len(table_rows.first) for table_rows in rows):
        first, other = next(iter(examples.values()))
        guesses.doubt(
            LIST_COLUMNS,
            "",
            f"{first_few(lists)} became a list in every sample, although few files have several "
            f"rows, as in {first.location()} and line {other.line}. If that is a mistake, keep "
            "one row for each file and add --reconfigure",
        )
    return lists


def _entries(columns: _Columns, rows: _RowsBySample, lists: list[str]) -> Iterator[bytes]:
    """Yield the metadata of each sample, in the order of their first rows.

    Each is the same as `to_json` of a dict, which costs several times as much.
    """
    keys = [to_json(name) + ":" for name, _ in columns]
    whole_columns = {i: rows.table.rows.column(i) for name, i in columns if name in lists}

    def values(column: int, first: np.ndarray) -> list[Any]:
        if column not in whole_columns:
            return rows.table.rows.take(first).column(column)
        cells = whole_columns[column]
        return [[cells[i] for i in (row, *rows.further.get(row, ()))] for row in first.tolist()]

    for part in slices(len(rows.first), _BATCH):
        first = rows.first[part]
        members = [_members(key, values(i, first)) for key, (_, i) in zip(keys, columns)]
        # Samples with equal metadata share one object.
        yield from map(cache(lambda *parts: f"{{{','.join(parts)}}}".encode()), *members)


def _members(key: str, values: list[Any]) -> list[str]:
    """Return each value as JSON after the key. A text that recurs is encoded once."""
    if set(map(type, values)) == {str}:
        by_text = {text: key + to_json(text) for text in set(values)}
        return list(map(by_text.__getitem__, values))
    return [key + to_json(value) for value in values]


def _merge(earlier: bytes, later: bytes) -> bytes | None:
    """Return the metadata from two tables as one, or None if they disagree about a column."""
    first, second = json.loads(earlier), json.loads(later)
    if any(first[name] != second[name] for name in first.keys() & second.keys()):
        return None
    return to_json(dict(sorted((first | second).items()))).encode()
