"""Find a table's header, and which columns hold the file, the label and the split."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from packer import media
from packer.base.errors import PackerError, UsageError
from packer.base.text import printable
from packer.layout.splits import is_split
from packer.layout.tables.labels import is_nested
from packer.layout.tables.match import Matcher
from packer.layout.tables.read import Table
from packer.options import Options, normal_column

_MEDIA = "(?:image|img|audio|wav|photo|clip|video)"
_FILE_NAMES = (  # the likelier first
    re.compile(rf"(?:{_MEDIA}_?)?(?:file_?(?:name|path)?|path|fname)s?|{_MEDIA}(?:s|_?name)?"),
    re.compile(rf"(?:(?:{_MEDIA}|file|sample)_?)?id|id_code|name|key"),
)
_LABEL_NAME = re.compile(
    r"(?:label|class|target|tag)(?:e?s|_?(?:name|id|index))?|categor(?:y|ies)|y"
)
_PROSE_NAME = re.compile(
    r"(?:\w+_)?(?:text|caption|transcript|transcription|sentence|prompt|"
    r"description)s?"
)
_ASIDE_NAME = re.compile("(?:comment|note|remark)s?")
_SPLIT_NAMES = ("set", "subset", "partition", "fold", "usage", "phase")
_TITLE_ROWS, _TRIALS = 50, 300


@dataclass
class Columns:
    """A table's rows below its header, and what the columns are for."""

    table: Table
    names: list[str]  # empty for a column that is not used
    file: int
    labels: list[int]
    split: int | None
    group: str  # the column of --split-by, which is metadata even if it is the label

    @property
    def metadata(self) -> list[int]:
        taken = (self.file, self.split, *(i for i in self.labels if self.names[i] != self.group))
        return [i for i, name in enumerate(self.names) if name and i not in taken]


def find(table: Table, matcher: Matcher, options: Options) -> Columns:
    """This takes the header and any title out of the table's rows."""
    where, wanted = table.document.name, options.file_column and normal_column(options.file_column)
    header = table.header if table.header is not None else _take_header(table, matcher, wanted)
    if not table.rows:
        raise PackerError(f"{where} has no rows. Check that it is the right file.")
    width = Counter(map(len, table.rows)).most_common(1)[0][0]
    names = [str(i + 1) for i in range(width)] if header is None else [*map(normal_column, header)]
    names = ["" if re.fullmatch("unnamed_[0-9]+", name) else name for name in names]
    if table.header is not None:
        names = _merge_spellings(table, names)
    if twice := [name for name, times in Counter(names).items() if name and times > 1]:
        raise PackerError(f"{where} has several columns named {printable(twice[0])}. Rename one.")
    for row in table.rows:
        row += [""] * (len(names) - len(row))

    file = _named(wanted, names, where) if wanted else _file_column(table, names, matcher)
    if header is None:
        names = [name if any(row[i] for row in table.rows) else "" for i, name in enumerate(names)]
    others = [i for i, name in enumerate(names) if name and i != file]
    asked = [normal_column(name) for name in options.label_column]
    split = next(
        (i for i in others if names[i] not in asked and _holds_splits(table, names, i)), None
    )
    by = normal_column(options.split_by or "")
    if asked:
        none = asked == ["none"] and "none" not in names
        labels = [] if none else [_named(name, names, where) for name in asked]
    else:
        free = [i for i in others if names[i] != by or _LABEL_NAME.fullmatch(by)]
        labels = _label_column(table, names, [i for i in free if i != split])
    return Columns(table, names, file, labels, split, by)


def _take_header(table: Table, matcher: Matcher, wanted: str | None) -> list[str] | None:
    rows, folder = table.rows[:_TITLE_ROWS], table.document.folder
    width = Counter(map(_filled, table.rows[:_TRIALS])).most_common(1)[0][0] if rows else 0
    named = None  # the last row above the data that reads like a header
    data, cells = len(rows), list[int]()
    for at, row in enumerate(rows):
        names = list(map(normal_column, row))
        known = wanted in names or any(p.fullmatch(n) for n in names for p in _FILE_NAMES)
        if known and _filled(row) >= min(2, width):
            if named is None or _filled(row) > _filled(rows[named]):
                named = at
        elif cells := [i for i, cell in enumerate(row) if matcher.find(cell, folder)[0]]:
            data = at
            break
    if named is None:
        # Above the data there may be a title, a header, and rows whose file is gone.
        for at, row in enumerate(rows[:data]):
            like_data = any(
                re.search(r"[0-9/\\]|\.\w{2,5}\Z", c) for i in cells for c in row[i : i + 1]
            )
            if _filled(row) >= width and not like_data and (named is None or cells):
                named = at
                if any(_LABEL_NAME.fullmatch(normal_column(cell)) for cell in row) or not cells:
                    break
    if named is None:
        start = next((at for at, row in enumerate(rows[:data]) if _filled(row) >= width), data)
        del table.rows[:start], table.lines[:start]
        return None
    header = rows[named]
    del table.rows[: named + 1], table.lines[: named + 1]
    return header


def _filled(row: list[Any]) -> int:
    return sum(map(bool, row))


def _merge_spellings(table: Table, names: list[str]) -> list[str]:
    """JSON rows may spell one key in several ways."""
    for i, name in enumerate(names):
        first = names.index(name)
        if first < i and all(row[i] is None or row[first] is None for row in table.rows):
            names[i] = ""
            for row in table.rows:
                row[first] = row[first] if row[i] is None else row[i]
    return names


def _file_column(table: Table, names: list[str], matcher: Matcher) -> int:
    rows = table.rows[:_TRIALS] + table.rows[_TRIALS :: len(table.rows) // _TRIALS + 1]
    tiers = [[i for i, name in enumerate(names) if p.fullmatch(name)] for p in _FILE_NAMES]
    # Row numbers and labels can name files by chance, so a likely name must be tried first.
    rest = [i for i, name in enumerate(names) if not _LABEL_NAME.fullmatch(name)]
    tiers += [[i for i in rest if names[i]], [i for i in rest if not names[i]]]
    for tier, some in [
        *((tier, rows) for tier in tiers),
        *((tier, table.rows) for tier in tiers[:2]),
    ]:
        found = {i: _distinct_files(some, i, matcher, table) for i in tier}
        if most := max(map(len, found.values()), default=0):
            best = [i for i in tier if len(found[i]) == most]
            best = [i for i in best if any("." in str(row[i]) for row in some)] or best
            if not _has_file_names(table, best[0]):  # then it may just count the rows
                named = [i for i in rest if _has_file_names(table, i)]
                found |= {i: _distinct_files(some, i, matcher, table) for i in named}
                rivals = [i for i in named if _disagree(found[i], found[best[0]])]
                best = rivals + best
            headed = not names[best[0]].isdigit() and all(names[i] for i in best[1:])
            if headed and any(found[i] != found[best[0]] for i in best):
                raise UsageError(
                    f"In {table.document.name}, the columns {_listed([names[i] for i in best])} "
                    "all name files. Choose one with --file-column."
                )
            return best[0]
    example = ", ".join(printable(str(cell))[:60] for cell in table.rows[0][:4])
    raise PackerError(
        f"No column of {table.document.name} names a file of the source. Line {table.lines[0]} "
        f"has {example}, and the source has files such as {printable(min(matcher.paths))}. "
        "Check that the two belong together, or name the column with --file-column."
    )


def _disagree(one: dict[int, int], other: dict[int, int]) -> bool:
    """Whether two columns put one file in different rows, or different files in one."""
    return bool(one) and not (one.items() <= other.items() or other.items() <= one.items())


def _has_file_names(table: Table, column: int) -> bool:
    cells = [str(row[column]) for row in table.rows[:_TRIALS] if row[column]]
    extensions = (media.extension_of(cell.encode(errors="replace")) for cell in cells)
    return 2 * sum(
        media.kind_of_extension(extension).name != "file" for extension in extensions
    ) > len(cells)


def _distinct_files(
    rows: list[list[Any]], column: int, matcher: Matcher, table: Table
) -> dict[int, int]:
    """For each file that the column names, the last row that does."""
    found = (matcher.find(row[column], table.document.folder)[0] for row in rows)
    return {samples[0]: number for number, samples in enumerate(found) if samples}


def _holds_splits(table: Table, names: list[str], column: int) -> bool:
    if names[column] in _SPLIT_NAMES or names[column].isdigit():
        found = {str(row[column]) for row in table.rows} - {""}
        return bool(found) and all(map(is_split, found)) and len(found) + len(names) > 3
    return names[column] == "split"


def _label_column(table: Table, names: list[str], others: list[int]) -> list[int]:
    likely = [i for i in others if _LABEL_NAME.fullmatch(names[i])]
    likely = [i for i in likely if names[i] == "label"] or likely
    if not likely:
        unlikely = _FILE_NAMES[1], _ASIDE_NAME
        likely = [i for i in others if not any(p.fullmatch(names[i]) for p in unlikely)]
        likely = [i for i in likely if not _has_file_names(table, i)]  # such as the masks'
        likely = [i for i in likely if not any(is_nested(row[i]) for row in table.rows[:_TRIALS])]
        # Hugging Face's tables describe their files, and call a label `label`.
        described = os.path.basename(table.document.name).startswith("metadata.")
        if any(_PROSE_NAME.fullmatch(names[i]) for i in others) and (described or len(likely) == 1):
            return []
        if described and len(likely) > 1:
            return []
    if len(likely) > 1:
        raise UsageError(
            f"In {table.document.name}, any of the columns {_listed([names[i] for i in likely])} "
            "could be the label. Choose with --label-column, or give --label-column none."
        )
    return likely


def _named(name: str, names: list[str], where: str) -> int:
    if name in names:
        return names.index(name)
    if name.isascii() and name.isdigit() and 0 < int(name) <= len(names):
        return int(name) - 1
    raise UsageError(f"{where} has no column {name!r}. It has {_listed([n for n in names if n])}.")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(printable, names[:20])) + (", ..." if len(names) > 20 else "")
