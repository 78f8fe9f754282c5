"""Splits a table into rows and cells.

`delimited` reads CSV with any usual delimiter and lists of `path label` lines, `records` reads
JSON, `frames` reads Parquet files and DataFrames, and `spreadsheets` reads Excel's files. `cells`
has the `Table` that they all return, and `rows` its `CellRows`.
"""

from __future__ import annotations

from packer.layout.tables.documents import PARQUET_MAGIC, Document, DocumentReader
from packer.layout.tables.read.cells import NamesFile, Table, clean, loosely
from packer.layout.tables.read.delimited import read_delimited
from packer.layout.tables.read.frames import read_frame, read_parquet
from packer.layout.tables.read.records import is_json, read_json
from packer.layout.tables.read.rows import CellRows
from packer.layout.tables.read.spreadsheets import read_spreadsheet

__all__ = ["CellRows", "Table", "clean", "loosely", "read_table"]


def read_table(
    document: Document, reader: DocumentReader, names_file: NamesFile, split_numbers: bool
) -> Table:
    """Return the rows of a table in any format.

    `names_file` tells whether a cell names a file of the source. With `split_numbers`, each
    number in a line such as `a.jpg 3 1 12` is a cell of its own.
    """
    if document.frame is not None:
        return read_frame(document)
    if document.binary.startswith(PARQUET_MAGIC):
        return read_parquet(document, reader)
    if document.binary:
        return read_spreadsheet(document, reader, names_file)
    if is_json(document.text):
        return read_json(document)
    return read_delimited(document, names_file, split_numbers, reader.guesses)
