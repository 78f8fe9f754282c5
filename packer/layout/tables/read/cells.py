"""`Table`, the rows and cells of a document, and how the text of a cell is tidied."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace

from packer.layout.listing import compose_accents
from packer.layout.tables.documents import Document
from packer.layout.tables.read.rows import CellRows

NamesFile = Callable[[str], bool]  # tells whether a cell names a file of the source

_SPACES = " \t\n\xa0\u2007\u202f\u3000\u200b\ufeff"


@dataclass(frozen=True)
class Table:
    """The rows of a document that are not blank. Cells are text, or else JSON's values."""

    document: Document
    rows: CellRows
    header: list[str] | None = None  # if the format marks it; otherwise it may be among the rows
    delimiter: str = ""
    # Columns that had no header, and are named for the file that they came from.
    columns_named_for_files: tuple[str, ...] = ()

    def named_for_file(self, column_name: str) -> bool:
        return column_name in self.columns_named_for_files

    def from_row(self, start: int) -> Table:
        """Return the table without the rows before `start`."""
        return replace(self, rows=self.rows[start:])


def clean(cell: str) -> str:
    """Return a cell without spaces around it, and with its accents composed."""
    cell = cell.strip(_SPACES)
    return cell if cell.isascii() else compose_accents(cell)


def is_clean(text: str) -> bool:
    """Return whether no cell in this text can need `clean`, which is quick to tell for many."""
    return text.isascii() and " " not in text and "\t" not in text


def loosely(name: str) -> str:
    """Return one spelling for names that differ in case, letter width, spacing or a last period."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
