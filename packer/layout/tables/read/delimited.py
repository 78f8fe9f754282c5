"""Reads tables in plain text: CSV with any usual delimiter, and lists of `path label` lines."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise

import numpy as np

from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses, Question
from packer.layout.tables.documents import Document
from packer.layout.tables.read.cells import NamesFile, Table, clean, is_clean
from packer.layout.tables.read.rows import CellRows, RowBatch

QUOTES = Question("columns", "quotes")

_NumberedRow = tuple[int, list[str]]  # the number of a row's first line, and its cells

_DELIMITERS = ",;\t| "  # a space stands for a list
_SELDOM_QUOTED = "\t|"  # many programs write these without quoting, whatever quotes the text holds
_TRIAL_CHARACTERS = 1 << 18
_TRIAL_ROWS = 500
_PIECE_CHARACTERS = 1 << 16  # a text is split into cells in pieces of about this length

# The path ends at its extension if it has one, so both it and the label may hold spaces.
_PATH = r".*?\.[A-Za-z][A-Za-z0-9]{1,4}(?:#[0-9]+)?"  # lists of captions number them: a.jpg#0
_LIST_LINE = re.compile(rf'"([^"]*)"\s+(.*)|({_PATH})\s+(.*)|(\S+)\s+(.*)')
_NUMBERS = re.compile(r"[-+.0-9eE\s]+")


class _BadQuotes(Exception):
    """A quote that opens on this line is not closed in its row."""

    def __init__(self, line: int) -> None:
        self.line = line


def read_delimited(
    document: Document, names_file: NamesFile, split_numbers: bool, guesses: Guesses
) -> Table:
    """Return the table's rows, of which the first may be a title or a header."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(document.text), 2**31 - 1)))
    delimiter = _guess_delimiter(document.text, names_file)
    if delimiter == " ":
        rows = _read_list(document.text, names_file, split_numbers)
    elif delimiter in _SELDOM_QUOTED:
        rows = _read_seldom_quoted(document, delimiter, names_file, guesses)
    else:
        rows = _read_csv(document, delimiter, names_file)
    return Table(document, rows, delimiter=delimiter)


def _guess_delimiter(text: str, names_file: NamesFile) -> str:
    start = text[:_TRIAL_CHARACTERS]
    return max(_DELIMITERS, key=lambda delimiter: _score(start, delimiter, names_file))


def _score(text: str, delimiter: str, names_file: NamesFile) -> tuple[int, ...]:
    """Rate a delimiter. The right one sets file names apart, makes even rows, and comes first."""
    is_list = delimiter == " "
    try:
        numbered = _list_rows(text) if is_list else _strictly_quoted_rows(text, delimiter)
        rows = [row for _, row in islice(numbered, _TRIAL_ROWS)]
    except _BadQuotes:
        rows = list(_unquoted_rows(text.replace('"', ""), delimiter)[:_TRIAL_ROWS])
    if not rows:
        return (0,)
    rows_with_file = sum(any(map(names_file, row[:16])) for row in rows[:50])
    usual_width, even_rows = Counter(map(len, rows)).most_common(1)[0]
    divides_rows = not is_list and usual_width > 1  # spaces are too common to count as evidence
    if is_list and usual_width == 1:
        even_rows = 0
    first_cell_length = len(rows[-1][0])
    return rows_with_file, divides_rows, even_rows, -first_cell_length


def _read_list(text: str, names_file: NamesFile, split_numbers: bool) -> CellRows:
    """Return rows of a path and the rest of the line, or of a path and each word after it."""
    rows = CellRows.of(_list_rows(text))
    not_numbers = (row for row in rows if len(row) > 1 and not _NUMBERS.fullmatch(row[-1]))
    wants_words = split_numbers or _has_header_above_numbers(rows, names_file)
    if wants_words and not any(names_file(row[0]) for row in not_numbers):
        return _split_into_words(rows)
    if rows and _looks_like_heading(rows[0][0], names_file):
        # Under a header of several words, each word of a row is a column.
        words = _split_into_words(rows)
        if (words.lengths() == len(words[0])).all():
            return words
    return rows


def _has_header_above_numbers(rows: CellRows, names_file: NamesFile) -> bool:
    """Return whether the line above the first file has a word for each of that file's numbers."""
    for above, row in pairwise(_split_into_words(rows[:50])):
        if len(row) > 1 and names_file(row[0]):
            fits = len(above) > 1 and len(row) - len(above) in (0, 1)  # the files may have no name
            return fits and not any(map(_NUMBERS.fullmatch, above))
    return False


def _looks_like_heading(cell: str, names_file: NamesFile) -> bool:
    return not re.search(r"[0-9./\\]", cell) and not names_file(cell)


def _split_into_words(rows: CellRows) -> CellRows:
    return CellRows.of((line, [row[0], *"".join(row[1:]).split()]) for line, row in rows.numbered())


def _read_csv(document: Document, delimiter: str, names_file: NamesFile) -> CellRows:
    if '"' not in document.text:
        return _unquoted_rows(document.text, delimiter)
    try:
        rows = _quoted_rows(document.text, delimiter)
        _require_no_swallowed_rows(rows, document.text, delimiter, names_file)
    except _BadQuotes as error:
        raise PackerError(
            f"{document.name}, line {error.line}: a quote is opened and not closed in that row. "
            'Close it, and write a quote inside a cell as "".'
        ) from None
    return rows


def _quoted_rows(text: str, delimiter: str) -> CellRows:
    try:
        return CellRows.of(_strictly_quoted_rows(text, delimiter))
    except _BadQuotes:
        return CellRows.of(_loosely_quoted_rows(text, delimiter))


def _read_seldom_quoted(
    document: Document, delimiter: str, names_file: NamesFile, guesses: Guesses
) -> CellRows:
    """Read a table whose quotes may enclose cells, as in CSV, or may be part of the text."""
    as_text = _unquoted_rows(document.text, delimiter)
    if '"' not in document.text or not any(cell.startswith('"') for cell in as_text.cells):
        return as_text
    try:
        as_csv = CellRows.of(_strictly_quoted_rows(document.text, delimiter))
        _require_no_swallowed_rows(as_csv, document.text, delimiter, names_file)
    except _BadQuotes:
        as_csv = CellRows.of([])

    def guess() -> Answer:
        if not as_csv:
            return Answer(False, "quotes are part of the text", "not all of them enclose a cell")
        if reason := _reason_for_quotes(as_text, as_csv):
            return Answer(True, "quotes enclose cells", reason, obvious=True)
        return Answer(False, "quotes are part of the text", "no cell needs them")

    enclose = guesses.decide(QUOTES, document.name, guess, lambda was: bool(as_csv) or not was)
    return as_csv if enclose else as_text


def _reason_for_quotes(as_text: CellRows, as_csv: CellRows) -> str | None:
    """Return the sign that a CSV writer put the quotes there, given both ways to read them."""
    if not np.array_equal(as_text.lengths(), as_csv.lengths()):
        return "some cells hold a line break or the delimiter"
    quoted = [cell for cell in as_text.cells if cell.startswith('"')]
    if any('""' in cell[1:-1] for cell in quoted):
        return "quotes inside them are doubled"
    if any(cell.startswith('"') for cell in as_text[0][:1] + as_text[-1][:1]):
        return "the first cells have them too"
    if all("," in cell or cell == '""' for cell in quoted):  # as Excel writes it
        return "only cells with commas have them"
    below_header = map(as_text[1:].column, range(len(as_text[-1])))
    if len(as_text) > 2 and any(all(c.startswith('"') for c in cells) for cells in below_header):
        return "a whole column has them"
    return None


def _list_rows(text: str) -> Iterator[_NumberedRow]:
    """Yield each line as a path and, if more follows, one cell with all the rest."""
    for number, line in enumerate(map(clean, _lines(text)), 1):
        if match := _LIST_LINE.fullmatch(line):
            yield number, [clean(cell) for cell in match.groups() if cell is not None]
        elif line:
            yield number, [line.strip('"')]


def _unquoted_rows(text: str, delimiter: str) -> CellRows:
    """Return a row for each line that is not blank, taking quotes as text."""
    return CellRows.join(_split_lines(text, delimiter))


def _split_lines(text: str, delimiter: str) -> Iterator[RowBatch]:
    """Split thousands of lines with one call, which is far quicker than one call for each."""
    first_line = 1
    for piece in _pieces(text):
        joined = piece.removesuffix("\n").replace("\n", delimiter)
        cells = joined.split(delimiter)
        if not is_clean(joined.replace(delimiter, ",")):
            cells = list(map(clean, cells))
        distinct: dict[str, str] = {}
        cells = list(map(distinct.setdefault, cells, cells))

        # Each cell ends in a delimiter or a line break, and the line breaks end the rows too.
        data = np.frombuffer(piece.encode(errors="replace"), np.uint8)
        cell_endings = data[(data == ord(delimiter)) | (data == ord("\n"))]
        lengths = np.diff(np.flatnonzero(cell_endings == ord("\n")), prepend=-1)
        batch = RowBatch(cells, lengths, first_line + np.arange(len(lengths)))
        yield batch.without_blank_rows() if "" in distinct else batch
        first_line += len(lengths)


def _pieces(text: str) -> Iterator[str]:
    """Yield a text in pieces of whole lines. Every line ends in a line break."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PIECE_CHARACTERS) + 1 or len(text)
        yield text[start:end].removesuffix("\n") + "\n"
        start = end


def _lines(text: str) -> Iterator[str]:
    """Yield each line with its line break, in pieces, since `StringIO` takes 4 bytes a letter."""
    return chain.from_iterable(map(io.StringIO, _pieces(text)))


def _strictly_quoted_rows(text: str, delimiter: str) -> Iterator[_NumberedRow]:
    """Yield the rows of well-formed CSV."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    first_line = 1
    try:
        for cells in reader:
            if any(row := list(map(clean, cells))):
                yield first_line, row
            first_line = reader.line_num + 1
    except csv.Error:
        raise _BadQuotes(first_line) from None


def _loosely_quoted_rows(text: str, delimiter: str) -> Iterator[_NumberedRow]:
    """Yield rows in which quotes that do not enclose their whole cell are text.

    The `csv` module would drop those quotes.
    """
    cell = rf' *(?:"((?:[^"]|"")*+)"[^\S\n]*|([^{delimiter}\n]*))([{delimiter}\n])'
    row = []
    first_line = line = 1
    for match in re.finditer(cell, text + "\n"):
        quoted, plain, terminator = match.groups()
        if plain and plain.rfind('"') == 0:  # its only quote opens it
            raise _BadQuotes(line)
        row.append(clean(plain if quoted is None else quoted.replace('""', '"')))
        line += match[0].count("\n")
        if terminator == "\n":
            if any(row):
                yield first_line, row
            row = []
            first_line = line


def _require_no_swallowed_rows(
    rows: CellRows, text: str, delimiter: str, names_file: NamesFile
) -> None:
    """Raise `_BadQuotes` if two stray quotes made one valid cell of all the rows between them.

    The sign is a line inside a cell that reads like a row, for a file that no real row names.
    """
    line_after_last = text.count("\n") + (1 if text.endswith("\n") else 2)
    next_row_lines = np.append(rows.lines[1:], line_after_last)
    long_rows = np.flatnonzero(next_row_lines > rows.lines + 1)
    if not len(long_rows):
        return
    lines = text.split("\n")
    all_cells: set[str] | None = None  # made only if it is needed
    for i in long_rows:
        row, first_line = rows[i], int(rows.lines[i])
        for inner_line in lines[first_line : next_row_lines[i] - 1]:
            inner_row = list(map(clean, inner_line.split(delimiter)))
            if len(inner_row) < len(row):
                continue
            for cell, inner_cell in zip(row, inner_row):
                if names_file(inner_cell) and names_file(cell):
                    if all_cells is None:
                        all_cells = set(rows.cells)
                    if inner_cell not in all_cells:
                        raise _BadQuotes(first_line)
