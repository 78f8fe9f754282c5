"""Reads the class list that `--classes` names: another pack's classes, JSON, or lines of text.

A text file is often unclear by itself: `label maker` may be a header or a name, and `7 up` a name
or an id and a name. So it is parsed only once the classes *in use*, those that samples have, are
known. They settle what is unclear.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from packer.base.errors import PackerError
from packer.base.text import encode_path, first_few, printable
from packer.layout.listing import compose_accents
from packer.layout.tables.documents import Document, DocumentReader
from packer.pack.history import History
from packer.storage import is_url, open_store

ClassList = tuple[str, ...] | Document  # the names by id, or a file that is not parsed yet
_SortById = Callable[[list[tuple[int, str]]], list[str]]

_HEADING = r"(?:(?:class|label|categor(?:y|ies)|name|id|index|synset)(?:e?s)?[ _]?)+"
_HEADER = re.compile(rf"(?i){_HEADING}(?:[,;\t][\w ,;\t]*)?")  # `class name` or `id,name,remarks`
_HEADER_OR_TITLE = re.compile(rf"(?i){_HEADING}\b[\w ,;\t]*")  # also `Classes of the survey`
_ID_FIRST = re.compile(r"(?P<id>[0-9]+)(?:\.0)?\s*[\s,;:|]\s*(?P<name>.+)")
_ID_LAST = re.compile(r"(?P<name>.+?)\s*[\s,;:|]\s*(?P<id>[0-9]+)")
_DELIMITER = re.compile("[,;\t]")
_DELIMITER_OR_SPACE = re.compile("[ ,;\t]")


def open_class_list(given: str | tuple[str, ...], reader: DocumentReader) -> ClassList:
    """Fetch what the value of `--classes` stands for: names, a pack or a file."""
    if not isinstance(given, str):
        return given
    if is_url(given):
        is_pack = not given.lower().endswith((".txt", ".json", ".csv", ".tsv", ".names"))
    else:
        is_pack = os.path.isabs(given) and os.path.isdir(encode_path(given))
    if is_pack:
        return History(open_store(given, reader.storage_options)).resolve(None).content.classes
    return reader.read(given)


def list_name(class_list: ClassList) -> str:
    """Return what messages call the list."""
    return class_list.name if isinstance(class_list, Document) else "--classes"


def parse_names(
    class_list: ClassList, used: Collection[str], may_start_at_one: bool = False
) -> tuple[str, ...]:
    """Return the names by id. `used` are the classes in use, which must not be listed twice.

    A list that `may_start_at_one`, and does, gets a class named `0` in front, so that its ids stay.
    """
    if isinstance(class_list, Document):
        if not class_list.text:
            raise PackerError(f"{class_list.name} is not text. List the classes in a text file.")
        sort_by_id = partial(_sort_by_id, class_list, may_start_at_one)
        names = tuple(
            _parse_json(class_list, sort_by_id) or _parse_lines(class_list, used, sort_by_id)
        )
    else:
        names = class_list
    if repeated := [name for name, times in Counter(names).items() if times > 1 and name in used]:
        raise PackerError(
            f"{list_name(class_list)} lists {first_few(repeated, 5)} more than once. "
            "Keep one of each."
        )
    return names


def _parse_json(document: Document, sort_by_id: _SortById) -> list[str] | None:
    """Parse a list of names, or an object of names and ids. Return None if it is not JSON."""
    if not document.text.lstrip().startswith(("[", "{")):
        return None
    try:
        parsed = json.loads(document.text)
        if isinstance(parsed, list):
            pairs = list(enumerate(parsed))
        elif all(type(value) is int for value in parsed.values()):
            pairs = [(class_id, name) for name, class_id in parsed.items()]
        else:
            pairs = [(int(class_id), name) for class_id, name in parsed.items()]
        if not all(type(name) in (str, int) for _, name in pairs):
            raise ValueError("a name is not text")
    except (ValueError, RecursionError) as error:
        raise PackerError(
            f'{document.name} is not a class list ({error}). Write it like ["cat", "dog"].'
        ) from None
    return sort_by_id([(i, compose_accents(str(name))) for i, name in pairs])


def _parse_lines(document: Document, used: Collection[str], sort_by_id: _SortById) -> list[str]:
    """Parse a text with a name on each line, alone or with its id or a description."""
    raw_lines = document.text.split("\n")
    written = [line.strip() for line in raw_lines if line.strip()]
    if all(len(line) == 1 for line in written):  # an alphabet, in which `#` and `,` are names
        return written

    lines = [line for line in map(_clean, raw_lines) if line and not _is_comment(line, used)]
    if len(lines) == 1 and lines[0] not in used:  # all the names are on one line
        lines = list(map(_clean, _DELIMITER.split(lines[0])))
    if lines and _is_header(lines[0], used):
        lines = lines[1:]

    lines_are_names = len(lines) > 1 and not set(lines).isdisjoint(used)
    if lines_are_names:
        return lines
    if pairs := _ids_and_names(lines):
        lines = sort_by_id(pairs)
    return _without_descriptions(lines, used)


def _is_comment(line: str, used: Collection[str]) -> bool:
    return line.startswith("#") and line not in used


def _is_header(line: str, used: Collection[str]) -> bool:
    """Guess whether the first line is a header or a title, and not a name."""
    if line in used:
        return False
    # Where the list only names integer labels, `label maker` may as well be the first name.
    pattern = _HEADER if all(map(str.isdigit, used)) else _HEADER_OR_TITLE
    return bool(pattern.fullmatch(line.replace('"', "")))


def _ids_and_names(lines: list[str]) -> list[tuple[int, str]]:
    """Return the pairs of lines such as `0 cat` or `cat,0`, or none if the lines are not such."""
    for pattern in (_ID_FIRST, _ID_LAST):
        matches = [pattern.fullmatch(line.replace('"', "")) for line in lines]
        title_lines = next((i for i, match in enumerate(matches) if match), 0)
        if all(matches[title_lines:]) and len(lines) > 2 * title_lines:
            return [(int(match["id"]), _clean(match["name"])) for match in matches if match]
    return []


def _without_descriptions(lines: list[str], used: Collection[str]) -> list[str]:
    """Cut lines such as `n01440764 tench` after the name, if only that gives the classes in use."""
    if not set(lines).issuperset(used):
        for delimiter in (_DELIMITER, _DELIMITER_OR_SPACE):
            names = [delimiter.split(line)[0].strip() for line in lines]
            if set(names).issuperset(used):
                return names
    return lines


def _sort_by_id(
    document: Document, may_start_at_one: bool, pairs: list[tuple[int, str]]
) -> list[str]:
    """Return the names in the order of their ids, which must count from 0 without gaps."""
    pairs = sorted(pairs)
    if may_start_at_one and pairs and pairs[0][0] == 1:
        pairs.insert(0, (0, "0"))
    for expected, (class_id, name) in enumerate(pairs):
        if class_id != expected:
            raise PackerError(
                f"{document.name} gives {printable(name)} the id {class_id} where {expected} is "
                "due. Ids must count from 0 without gaps; add a name for each unused id."
            )
    return [name for _, name in pairs]


def _clean(line: str) -> str:
    """Remove the spaces, empty cells and quotes that spreadsheets put around a value."""
    line = line.strip().strip(",;").strip()
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        line = quoted[1].replace('""', '"').strip()
    return compose_accents(line)
