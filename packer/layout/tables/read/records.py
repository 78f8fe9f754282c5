"""Reads tables in JSON: JSON Lines, an array of objects, or one object that maps files to labels.

A *record* is the JSON object of one row.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from packer.base.errors import PackerError
from packer.layout.tables.documents import Document
from packer.layout.tables.read.cells import Table, clean
from packer.layout.tables.read.rows import CellRows

_COMMENT = "(?:#|//|```).*"
_JSON_START = re.compile(rf'(?:\s|{_COMMENT})*+(?:\{{\s*["}}]|\[\s*[{{\[\]])')
_BETWEEN_RECORDS = re.compile(rf"(?:[\s,\[\]\ufeff]|{_COMMENT})*+")
_EXTENSION = re.compile(r"\.\w{2,5}\Z")
_MOST_KEYS = 10_000


def is_json(text: str) -> bool:
    """Guess whether a table is JSON, from how it starts after any comments."""
    return bool(_JSON_START.match(text))


def read_json(document: Document) -> Table:
    """Return a table with a column for each key. A cell is None where a record lacks the key."""
    records = _records(document)
    first_two = list(islice(records, 2))
    if len(first_two) == 1 and _maps_files(first_two[0][1]):
        line, files = first_two[0]
        records = ((line, _record_of_file(file, value)) for file, value in files.items())
    else:
        records = chain(first_two, records)

    header: dict[str, Any] = {}  # its keys are those of all the records so far

    def cells_of(record: dict[str, Any]) -> list[Any]:
        header.update(record)
        if len(header) > _MOST_KEYS:
            raise PackerError(
                f"{document.name} has over {_MOST_KEYS:,} keys. Give every row the same few."
            )
        return [clean(v) if isinstance(v, str) else v for v in map(record.get, header)]

    rows = CellRows.of((line, cells_of(record)) for line, record in records)
    if rows and len(rows[0]) < len(header):  # later records brought further keys
        width = len(header)
        rows = CellRows.of(
            (line, row + [None] * (width - len(row))) for line, row in rows.numbered()
        )
    return Table(document, rows, list(header))


def _records(document: Document) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each record after the number of its first line."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN and Infinity are no values
    text = document.text
    line = 1
    end = 0
    while (gap := _BETWEEN_RECORDS.match(text, end)) and (start := gap.end()) < len(text):
        line += text.count("\n", end, start)
        try:
            record, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _not_a_record(document, error.lineno, error.msg) from None
        except (ValueError, RecursionError):
            raise _not_a_record(document, line, "it is nested too deeply") from None
        if not isinstance(record, dict):
            raise _not_a_record(document, line, str(record))
        yield line, record
        line += text.count("\n", start, end)


def _not_a_record(document: Document, line: int, detail: str) -> PackerError:
    return PackerError(
        f"{document.name}, line {line}: not a JSON object ({detail[:60]!r}). "
        'Write each row like {"file": "a.jpg", "label": "cat"}.'
    )


def _maps_files(record: dict[str, Any]) -> bool:
    """Guess whether the keys of the only object are files, as in `{"a.jpg": "cat"}`."""
    return any(map(_EXTENSION.search, record))


def _record_of_file(file: str, value: Any) -> dict[str, Any]:
    return {**value, "file": file} if isinstance(value, dict) else {"file": file, "label": value}
