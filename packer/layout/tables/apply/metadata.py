"""Stores the cells that are neither file, label nor split as the samples' metadata."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import count, first_few
from packer.layout.samples import SampleLayout, metadata_name
from packer.layout.tables.matching.rows import MatchedTable, TableRow, conflict
from packer.pack.index import to_json

LIST_COLUMNS = Question("columns", "list columns")

_Columns = list[tuple[str, int]]  # the stored name and the position of each, sorted by name


def set_metadata(
    layout: SampleLayout,
    sample_paths: list[bytes],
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

    metadata = [b""] * len(layout)
    first_rows: dict[int, TableRow] = {}
    for table_columns, table_rows in zip(columns, rows):
        for row, entry in _entries(table_columns, table_rows, lists):
            sample = row.sample
            if metadata[sample]:
                merged = _merge(metadata[sample], entry)
                if merged is None:
                    raise conflict(first_rows[sample], row, sample_paths[sample], "metadata")
                metadata[sample] = merged
            else:
                metadata[sample], first_rows[sample] = entry, row
    names = tuple(sorted({name for table_columns in columns for name, _ in table_columns}))
    return replace(layout, columns=names, metadata=metadata)


def _rows_by_sample(table: MatchedTable) -> list[list[TableRow]]:
    by_sample = defaultdict(list)
    for row in table.rows:
        by_sample[row.sample].append(row)
    return list(by_sample.values())


def _list_columns(
    sample_paths: list[bytes],
    columns: Sequence[_Columns],
    rows: Sequence[list[list[TableRow]]],
    guesses: Guesses,
) -> list[str]:
    """Return the columns in which the rows of one file differ, as five captions do.

    Every sample gets a list for such a column, so that all samples look alike.
    """
    examples: dict[str, tuple[TableRow, TableRow]] = {}
    samples = set()
    for table_columns, table_rows in zip(columns, rows):
        for first, *others in (same_file for same_file in table_rows if len(same_file) > 1):
            for name, i in table_columns:
                if other := next((row for row in others if row.cells[i] != first.cells[i]), None):
                    examples.setdefault(name, (first, other))
                    samples.add(first.sample)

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
    if samples and 10 * len(samples) < sum(map(len, rows)):
        first, other = next(iter(examples.values()))
        guesses.doubt(
            LIST_COLUMNS,
            "",
            f"{first_few(lists)} became a list in every sample, although few files have several "
            f"rows, as in {first.location()} and line {other.line}. If that is a mistake, keep "
            "one row for each file and add --reconfigure",
        )
    return lists


def _entries(
    columns: _Columns, rows_by_sample: list[list[TableRow]], lists: list[str]
) -> Iterator[tuple[TableRow, bytes]]:
    """Yield each sample's first row and its metadata."""
    # This gives the same as `to_json` of a dict, which costs several times as much.
    keys = [(to_json(name) + ":", i, name in lists) for name, i in columns]
    for rows in rows_by_sample:
        members = [
            key + to_json([row.cells[i] for row in rows] if is_list else rows[0].cells[i])
            for key, i, is_list in keys
        ]
        yield rows[0], f"{{{','.join(members)}}}".encode()


def _merge(earlier: bytes, later: bytes) -> bytes | None:
    """Return the metadata from two tables as one, or None if they disagree about a column."""
    first, second = json.loads(earlier), json.loads(later)
    if any(first[name] != second[name] for name in first.keys() & second.keys()):
        return None
    return to_json(dict(sorted((first | second).items()))).encode()
