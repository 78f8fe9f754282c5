"""Split a table into cells: CSV with any usual delimiter, `path label` lists, and JSON."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from packer.errors import PackerError
from packer.layout.inputs import Document

_SAMPLE_ROWS = 500
_COMMENT = "(?:#|//|```).*"
_SPACE = " \t\n\xa0\u2007\u202f\u3000\u200b\ufeff"
# The path ends at its extension if it has one, so both it and the label may hold spaces.
_LISTED = re.compile(r'"([^"]*)"\s+(.*)|(.*?\.[A-Za-z][A-Za-z0-9]{1,4})\s+(.*)|(\S+)\s+(.*)')


@dataclass
class Table:
    document: Document
    rows: list[list[Any]]  # none is blank
    lines: list[int]
    header: list[str] | None = None  # if the format marks it
    delimiter: str = ""


def read(document: Document, names_a_file: Callable[[str], bool]) -> Table:
    if re.match(rf'(?:\s|{_COMMENT})*+(?:\{{\s*["}}]|\[\s*[{{\]])', document.text):
        return _json(document)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(document.text), 2**31 - 1)))
    delimiter = max(",;\t| ", key=lambda d: _fit(document.text[: 1 << 18], d, names_a_file))
    try:
        numbered = list(_rows(document.text, delimiter, strict=True))
    except _BadQuotes as error:
        if delimiter != "\t" and error.unclosed:
            raise PackerError(
                f"{document.name}, line {error.line}: a quote is opened and never closed. "
                'Close it, and write a quote inside a cell as "".'
            ) from None
        numbered = list(_rows(document.text, delimiter, strict=False))
    if delimiter == " " and numbered and not re.search(r"[0-9./\\]", numbered[0][1][0]):
        # Under a header of several words, each word of a row is a column.
        words = [(line, [row[0], *"".join(row[1:]).split()]) for line, row in numbered]
        if len({len(row) for _, row in words}) == 1 and not names_a_file(numbered[0][1][0]):
            numbered = words
    return Table(document, [r for _, r in numbered], [n for n, _ in numbered], None, delimiter)


def clean(cell: str) -> str:
    cell = cell.strip(_SPACE)
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell)


def loosely(name: str) -> str:
    """The same for names that differ in case, letter width, spacing or a final period."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


class _BadQuotes(Exception):
    def __init__(self, line: int, unclosed: bool) -> None:
        self.line, self.unclosed = line, unclosed


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    if delimiter == " ":
        for number, line in enumerate(map(clean, text.split("\n")), 1):
            if match := _LISTED.fullmatch(line):
                yield number, [clean(cell) for cell in match.groups() if cell is not None]
            elif line:
                yield number, [line.strip('"')]
        return
    # Many programs write tab-separated text without quoting, whatever quotes it holds.
    literal = delimiter == "\t" and not strict
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
    )
    start = 1
    try:
        for cells in reader:
            if any(row := list(map(clean, cells))):
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(start, "end of data" in str(error) or reader.line_num > start) from None


def _fit(text: str, delimiter: str, names_a_file: Callable[[str], bool]) -> tuple[float, ...]:
    """The right delimiter sets file names free, makes even rows, and comes first in them."""
    try:
        rows = [row for _, row in islice(_rows(text, delimiter, True), _SAMPLE_ROWS)]
    except _BadQuotes:
        rows = [row for _, row in islice(_rows(text, delimiter, False), _SAMPLE_ROWS)]
    if not rows:
        return (0,)
    width, even = Counter(map(len, rows)).most_common(1)[0]
    named = sum(any(map(names_a_file, row[:16])) for row in rows[:50])
    marked = delimiter != " " and width > 1
    return named, marked, even * (width > 1 or delimiter != " "), -len(rows[-1][0])


def _json(document: Document) -> Table:
    """JSON Lines, one array of objects, or one object that maps files to labels."""
    decoder, text = json.JSONDecoder(parse_constant=lambda _: None), document.text
    records, lines, at, line = [], [], 0, 1
    between = re.compile(rf"(?:[\s,\[\]\ufeff]|{_COMMENT})*+")
    while (start := between.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            record, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            record, line = (
                getattr(error, "msg", "it is nested too deeply"),
                getattr(error, "lineno", line),
            )
        if not isinstance(record, dict):
            raise PackerError(
                f"{document.name}, line {line}: not a JSON object ({str(record)[:60]!r}). "
                'Write each row like {"file": "a.jpg", "label": "cat"}.'
            )
        records.append(record)
        lines.append(line)
        line += text.count("\n", start, at)
    if len(records) == 1 and any(re.search(r"\.\w{2,5}\Z", key) for key in records[0]):
        records = [
            {**value, "file": key} if isinstance(value, dict) else {"file": key, "label": value}
            for key, value in records[0].items()
        ]
        lines *= len(records)
    header = list(dict.fromkeys(key for record in records for key in record))
    if len(header) > 10_000:
        raise PackerError(f"{document.name} has over 10,000 keys. Give every row the same few.")
    rows = [[clean(v) if isinstance(v, str) else v for v in map(r.get, header)] for r in records]
    return Table(document, rows, lines, header)
