"""Reads Excel and OpenDocument spreadsheets. Cells become text, as in a CSV saved from them."""

from __future__ import annotations

import io
import zipfile
from typing import Any

from packer.base.errors import PackerError
from packer.base.system.libraries import optional_library
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import first_few
from packer.layout.tables.documents import ZIP_MAGIC, Document, DocumentReader
from packer.layout.tables.read.cells import NamesFile, Table, clean
from packer.layout.tables.read.rows import CellRows

_TRIAL_ROWS = 300


def read_spreadsheet(document: Document, reader: DocumentReader, names_file: NamesFile) -> Table:
    """Return the one sheet that names files of the source, or else the first."""
    tables = {name: _table(document, rows) for name, rows in _sheets(document, reader).items()}
    naming_files = [
        name
        for name, table in tables.items()
        if any(names_file(cell) for row in table.rows[:_TRIAL_ROWS] for cell in row)
    ]
    if len(naming_files) > 1:
        raise PackerError(
            f"In {document.name}, the sheets {first_few(naming_files)} all name files. Save each "
            "one that you need as a file of its own, and give each a --labels."
        )
    return tables[(naming_files or list(tables))[0]]


def _sheets(document: Document, reader: DocumentReader) -> dict[str, list[list[Any]]]:
    need = f"The spreadsheet {document.name}"
    calamine = optional_library("python_calamine", "excel", need)
    try:
        if document.binary.startswith(ZIP_MAGIC):
            members = zipfile.ZipFile(io.BytesIO(document.binary)).infolist()
            reader.require_small(document.name, sum(member.file_size for member in members))
        book = calamine.load_workbook(io.BytesIO(document.binary))
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        raise_if_shortage(error, f"read {document.name}")
        raise PackerError(
            f"{document.name} is not a spreadsheet that can be read ({error}). Save it again as "
            ".xlsx, or as CSV in UTF-8."
        ) from None
    return sheets or {"": []}


def _table(document: Document, sheet: list[list[Any]]) -> Table:
    numbered = ((line, list(map(_as_text, row))) for line, row in enumerate(sheet, 1))
    return Table(document, CellRows.of((line, row) for line, row in numbered if any(row)))


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # as Excel shows it: all its numbers are floats, and 7.0 is 7
    return clean(str(value))
