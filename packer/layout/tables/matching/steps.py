"""Takes a build's tables from their documents to rows that have samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from packer.base.text.texts import Texts
from packer.layout.tables.columns.header import name_columns
from packer.layout.tables.documents import Document, DocumentReader
from packer.layout.tables.matching.joins import NamedTable, join_tables, name_for_file
from packer.layout.tables.matching.matcher import PathMatcher
from packer.layout.tables.matching.rows import MatchedTable, match_rows
from packer.layout.tables.read import read_table
from packer.options import Options, normal_column


def read_and_match(
    documents: Sequence[Document],
    reader: DocumentReader,
    sample_paths: Texts,
    options: Options,
) -> list[MatchedTable]:
    """Parse each table and find the samples of its rows. The large matcher is freed on return."""
    matcher = PathMatcher(sample_paths)
    file_name = normal_column(options.file_column) if options.file_column else None
    split_numbers = bool(options.label_column)
    tables = []
    for document in documents:
        names_file = partial(matcher.names_file, folder=document.folder)
        table = read_table(document, reader, names_file, split_numbers)
        tables.append(NamedTable(*name_columns(table, matcher, file_name)))
    joined = join_tables(tables, matcher, options.file_column, reader.guesses)
    return _note_shared_samples(
        [match_rows(columns, matcher, reader.source_name) for columns in joined]
    )


def _note_shared_samples(tables: list[MatchedTable]) -> list[MatchedTable]:
    """Mark the tables that are about the same samples as another.

    Without a header, each would have a column named `2`. So those are named for their files.
    """
    if len(tables) == 1:
        return tables
    samples = [np.flatnonzero(np.bincount(table.samples)) for table in tables]  # each once
    result = []
    for table, own in zip(tables, samples):
        others = [other for other in samples if other is not own]
        if any(2 * np.isin(own, other).sum() > min(len(own), len(other)) for other in others):
            columns = table.columns
            named = name_for_file(NamedTable(columns.table, columns.names), key=columns.file)
            columns = replace(columns, table=named.table, names=named.names)
            table = replace(table, columns=columns, shares_samples=True)
        result.append(table)
    return result
