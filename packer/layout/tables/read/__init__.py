"""Splits the text of a table into rows and cells.

`delimited` reads CSV with any usual delimiter and lists of `path label` lines, `records` reads
JSON, and `cells` has the `Table` that both return.
"""

from __future__ import annotations

from packer.layout.tables.documents import Document
from packer.layout.tables.read.cells import Table, clean, loosely
from packer.layout.tables.read.delimited import NamesFile, read_delimited
from packer.layout.tables.read.records import is_json, read_json

__all__ = ["Table", "clean", "loosely", "read_table"]


def read_table(document: Document, names_file: NamesFile, split_numbers: bool) -> Table:
    """Return the rows of a table in any format.

    `names_file` tells whether a cell names a file of the source. With `split_numbers`, each
    number in a line such as `a.jpg 3 1 12` is a cell of its own.
    """
    if is_json(document.text):
        return read_json(document)
    return read_delimited(document, names_file, split_numbers)
