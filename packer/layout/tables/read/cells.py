"""`Table`, the rows and cells of a document, and how the text of a cell is tidied."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, replace
from typing import Any

from packer.layout.listing import compose_accents
from packer.layout.tables.documents import Document

_SPACES = " \t\n\xa0\u2007\u202f\u3000\u200b\ufeff"


@dataclass(frozen=True)
class Table:
    """The rows of a document that are not blank. Cells are text, unless they come from JSON."""

    document: Document
    rows: list[list[Any]]
    lines: list[int]  # the number of the line on which each row starts
    header: list[str] | None = None  # if the format marks it; otherwise it may be among the rows
    delimiter: str = ""

    def from_row(self, start: int) -> Table:
        """Return the table without the rows before `start`."""
        return replace(self, rows=self.rows[start:], lines=self.lines[start:])


def clean(cell: str) -> str:
    """Return a cell without spaces around it, and with its accents composed."""
    cell = cell.strip(_SPACES)
    return cell if cell.isascii() else compose_accents(cell)


def loosely(name: str) -> str:
    """Return one spelling for names that differ in case, letter width, spacing or a last period."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
