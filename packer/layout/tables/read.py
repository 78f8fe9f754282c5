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
from itertools import islice, pairwise
from typing import Any

from packer.base.errors import PackerError
from packer.layout.inputs import Document

_SAMPLE_ROWS = 500
_COMMENT = "(?:#|//|```).*"
_SPACE = " \t\n\xa0\u2007\u202f\u3000\u200b\ufeff"
# The path ends at its extension if it has one, so both it and the label may hold spaces.
_LISTED = re.compile(r'"([^"]*)"\s+(.*)|(.*?\.[A-Za-z][A-Za-z0-9]{1,4})\s+(.*)|(\S+)\s+(.*)')
_NUMBERS = re.compile(r"[-+.0-9eE\s]+")

Numbered = tuple[int, list[str]]  # a row that is not blank, after the line on which it starts


@dataclass
class Table:
    document: Document
    rows: list[list[Any]]  # none is blank
    lines: list[int]
    header: list[str] | None = None  # if the format marks it
    delimiter: str = ""


def read(document: Document, names_a_file: Callable[[str], bool], by_column: bool) -> Table:
    """With `by_column`, the numbers after the path in a list are a column each."""
    if re.match(rf'(?:\s|{_COMMENT})*+(?:\{{\s*["}}]|\[\s*[{{\[\]])', document.text):
        return _json(document)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(document.text), 2**31 - 1)))
    delimiter = max(",;\t| ", key=lambda d: _fit(document.text[: 1 << 18], d, names_a_file))
    if delimiter == " ":
        numbered = list(_listed(document.text))
        first = numbered[0][1][0] if numbered else "."
        headed = not re.search(r"[0-9./\\]", first) and not names_a_file(first)
        data = (row[-1] for _, row in numbered if names_a_file(row[0]))
        numeric = by_column and all(map(_NUMBERS.fullmatch, data))
        if headed or numeric:
            # Under a header of several words, each word of a row is a column.
            words = [(line, [row[0], *"".join(row[1:]).split()]) for line, row in numbered]
            if numeric or len({len(row) for _, row in words}) == 1:
                numbered = words
    else:
        numbered = _delimited(document, delimiter, names_a_file)
    return Table(document, [r for _, r in numbered], [n for n, _ in numbered], None, delimiter)


def clean(cell: str) -> str:
    cell = cell.strip(_SPACE)
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell)


def loosely(name: str) -> str:
    """The same for names that differ in case, letter width, spacing or a final period."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


class _BadQuotes(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def _delimited(
    document: Document, delimiter: str, names_a_file: Callable[[str], bool]
) -> list[Numbered]:
    # Many programs write tabs and bars without quoting, whatever quotes the text holds.
    unquoted, text = delimiter in "\t|", document.text
    try:
        try:
            rows = list(_quoted(text, delimiter))
        except _BadQuotes:
            if unquoted:
                raise
            rows = list(_loosely_quoted(text, delimiter))
        _require_separate(rows, text, delimiter, names_a_file)
    except _BadQuotes as error:
        if unquoted:
            return list(_literal(text, delimiter))
        raise PackerError(
            f"{document.name}, line {error.line}: a quote is opened and not closed in that row. "
            'Close it, and write a quote inside a cell as "".'
        ) from None
    return rows


def _listed(text: str) -> Iterator[Numbered]:
    for number, line in enumerate(map(clean, text.split("\n")), 1):
        if match := _LISTED.fullmatch(line):
            yield number, [clean(cell) for cell in match.groups() if cell is not None]
        elif line:
            yield number, [line.strip('"')]


def _literal(text: str, delimiter: str) -> Iterator[Numbered]:
    for number, line in enumerate(text.split("\n"), 1):
        if any(row := list(map(clean, line.split(delimiter)))):
            yield number, row


def _quoted(text: str, delimiter: str) -> Iterator[Numbered]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if any(row := list(map(clean, cells))):
                yield start, row
            start = reader.line_num + 1
    except csv.Error:
        raise _BadQuotes(start) from None


def _loosely_quoted(text: str, delimiter: str) -> Iterator[Numbered]:
    """Quotes that do not enclose their whole cell are text, which `csv` would drop."""
    cell = rf' *(?:"((?:[^"]|"")*+)"[^\S\n]*|([^{delimiter}\n]*))([{delimiter}\n])'
    row, start, line = [], 1, 1
    for match in re.finditer(cell, text + "\n"):
        quoted, plain, after = match.groups()
        if plain and plain.rfind('"') == 0:
            raise _BadQuotes(line)
        row.append(clean(plain if quoted is None else quoted.replace('""', '"')))
        line += match[0].count("\n")
        if after == "\n":
            if any(row):
                yield start, row
            row, start = [], line


def _require_separate(
    rows: list[Numbered], text: str, delimiter: str, names_a_file: Callable[[str], bool]
) -> None:
    """Two stray quotes make a valid cell of all the rows between them."""
    if '"' not in text:
        return
    lines, listed = text.split("\n"), None
    for (start, row), (end, _) in pairwise([*rows, (len(lines) + 1, [])]):
        for line in lines[start : end - 1]:
            for own, cell in zip(row, cells := list(map(clean, line.split(delimiter)))):
                if len(cells) >= len(row) and names_a_file(cell) and names_a_file(own):
                    listed = listed or {its for _, other in rows for its in other}
                    if cell not in listed:
                        raise _BadQuotes(start)


def _fit(text: str, delimiter: str, names_a_file: Callable[[str], bool]) -> tuple[float, ...]:
    """The right delimiter sets file names free, makes even rows, and comes first in them."""
    try:
        found = _listed(text) if delimiter == " " else _quoted(text, delimiter)
        rows = [row for _, row in islice(found, _SAMPLE_ROWS)]
    except _BadQuotes:
        found = _literal(text.replace('"', ""), delimiter)
        rows = [row for _, row in islice(found, _SAMPLE_ROWS)]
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
