"""Give classes their ids: those of `--classes`, else those that the pack has, else new ones."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from packer.base.errors import PackerError
from packer.base.text import count, encode_path, printable
from packer.layout import Layout
from packer.layout.inputs import Document, Inputs
from packer.options import Options
from packer.pack import index
from packer.pack.history import History
from packer.storage import is_url, open_store

Pinned = Sequence[str] | Document

_HEADING = r"(?:(?:class|label|categor(?:y|ies)|name|id|index|synset)(?:e?s)?[ _]?)+"
_HEADER = re.compile(rf"(?i){_HEADING}(?:[,;\t][\w ,;\t]*)?")
_TITLE = re.compile(rf"(?i){_HEADING}\b[\w ,;\t]*")
_ID_FIRST = re.compile(r"(?P<id>[0-9]+)(?:\.0)?\s*[\s,;:|]\s*(?P<name>.+)")
_ID_LAST = re.compile(r"(?P<name>.+?)\s*[\s,;:|]\s*(?P<id>[0-9]+)")


def read(given: str | tuple[str, ...], inputs: Inputs) -> Pinned:
    if not isinstance(given, str):
        return given
    if is_url(given) or (os.path.isabs(given) and os.path.isdir(encode_path(given))):
        return History(open_store(given)).resolve(None).content.classes
    return inputs.read(given)


def assign(
    layout: Layout, known: Sequence[str], pinned: Pinned | None, options: Options, keep_unused: bool
) -> None:
    """Replace the layout's own numbering of its classes."""
    if layout.label_type == "float" or not any(layout.splits.values()):
        if pinned is not None and layout.label_type == "float":
            raise PackerError("--classes needs classes, but the labels are numbers. Leave it out.")
        layout.classes = tuple(known if pinned is None else _names(pinned, ()))
        return
    has_id = layout.label != index.NO_LABEL
    ids = np.flatnonzero(np.bincount(layout.label[has_id].astype(np.int64))).tolist()
    ids = ids or sorted({i for its in layout.targets or () for i in its or ()})
    used, local = [layout.classes[i] for i in ids], layout.classes
    numeric = layout.label_type == "index" or (layout.label_type == "multi" and _counts_up(local))

    if pinned is not None:
        final = _names(pinned, {*map(_normal, used)})
        place = {_normal(name): i for i, name in enumerate(final)}
        place |= {name: i for i, name in enumerate(final)}
        where = pinned.name if isinstance(pinned, Document) else "--classes"
        missing = [name for name in used if name not in place and _normal(name) not in place]
        # With a list of numbers, one new label must not turn all the others from names into ids.
        by_id = missing and not all(map(str.isdigit, final))
        if numeric and (by_id or options.label_type == "index"):
            _require_name_for(ids[-1] if ids else -1, final, pinned)
            layout.classes = tuple(final)
            return
        if missing:
            raise PackerError(
                f"{where} lacks {count(len(missing), 'class')} of the source: "
                f"{_some(missing)}. It has {_some(final)}. Add to its end, or use --exclude."
                + " If the labels are places in that list, give --label-type index."
                * numeric
            )
        new = [place.get(name, place.get(_normal(name), 0)) for name in local]
        if isinstance(pinned, Document) and (idle := {*range(len(final))} - {new[i] for i in ids}):
            layout.warnings.append(
                f"{where} gives ids to {count(len(idle), 'class')} with no samples: "
                f"{_some([final[i] for i in sorted(idle)])}."
            )
    elif numeric:
        layout.classes = tuple(known) if tuple(known[: len(local)]) == local else local
        return
    else:
        old = set(known)
        if len(old) > 1 and used and old.isdisjoint(used):
            layout.warnings.append(
                f"No sample has any of the pack's classes ({_some(known)}) now, and the new ones "
                f"({_some(used)}) get ids after those. If a table has a new column, pin the labels "
                "with --label-column. To number from 0 again, build a new pack."
            )
        final = [*known, *(name for name in (local if keep_unused else used) if name not in old)]
        place = {name: i for i, name in enumerate(final)}
        new = [place.get(name, 0) for name in local]

    layout.classes = tuple(final)
    layout.label[has_id] = np.array(new, np.uint64)[layout.label[has_id]]
    if layout.targets is not None:
        layout.targets = [its and sorted(new[i] for i in its) for its in layout.targets]


def names_for_ids(pinned: Pinned, largest_id: int) -> tuple[str, ...]:
    """Return the names in a class list, for labels that are positions in it."""
    names = _names(pinned, {str(largest_id)})
    _require_name_for(largest_id, names, pinned)
    return tuple(names)


def _require_name_for(class_id: int, names: Sequence[str], pinned: Pinned) -> None:
    if class_id >= len(names):
        where = pinned.name if isinstance(pinned, Document) else "--classes"
        raise PackerError(
            f"{where} names {count(len(names), 'class')}, but the label {class_id} occurs. "
            "Ids count from 0. Add the missing names."
        )


def _counts_up(names: Sequence[str]) -> bool:
    return bool(names) and all(name == str(i) for i, name in enumerate(names))


def _names(pinned: Pinned, used: Collection[str]) -> list[str]:
    if isinstance(pinned, Document):
        where, names = pinned.name, _from_json(pinned) or _from_lines(pinned, used)
    else:
        where, names = "--classes", list(pinned)
    if twice := [name for name, times in Counter(names).items() if times > 1 and name in used]:
        raise PackerError(f"{where} lists {_some(twice)} more than once. Keep one of each.")
    return names


def _from_json(document: Document) -> list[str] | None:
    """A list of names, or an object that maps names to ids or ids to names."""
    if not document.text.lstrip().startswith(("[", "{")):
        return None
    try:
        found = json.loads(document.text)
        if isinstance(found, list):
            pairs = list(enumerate(found))
        elif all(type(value) is int for value in found.values()):
            pairs = [(number, name) for name, number in found.items()]
        else:
            pairs = [(int(number), name) for number, name in found.items()]
        if not all(type(name) in (str, int) for _, name in pairs):
            raise ValueError("a name is not text")
    except (ValueError, RecursionError) as error:
        raise PackerError(
            f'{document.name} is not a class list ({error}). Write it like ["cat", "dog"].'
        ) from None
    return _by_id([(number, _normal(str(name))) for number, name in pairs], document)


def _from_lines(document: Document, used: Collection[str]) -> list[str]:
    """A name on each line, alone or with its id. The classes in use settle what is unclear."""
    written = [line.strip() for line in document.text.split("\n") if line.strip()]
    if all(len(line) == 1 for line in written):  # an alphabet, in which `#` and `,` are names
        return written
    lines = [_cell(line) for line in document.text.split("\n")]
    lines = [line for line in lines if line and (line in used or not line.startswith("#"))]
    if len(lines) == 1 and lines[0] not in used:
        lines = list(map(_cell, re.split("[,;\t]", lines[0])))
    # Where the list only names integer labels, `label maker` may as well be the first name.
    header = _HEADER if all(map(str.isdigit, used)) else _TITLE
    if lines and lines[0] not in used and header.fullmatch(lines[0].replace('"', "")):
        del lines[0]
    if set(lines).isdisjoint(used) or len(lines) < 2:
        for pattern in (_ID_FIRST, _ID_LAST):
            matches = [pattern.fullmatch(line.replace('"', "")) for line in lines]
            start = next((i for i, match in enumerate(matches) if match), 0)  # after any title
            if lines and all(matches[start:]) and len(lines) > 2 * start:
                pairs = [(int(m["id"]), _cell(m["name"])) for m in matches if m]
                lines = _by_id(pairs, document)
                break
        for marks in ("[,;\t]", "[ ,;\t]"):  # more follows the name, as in `n01440764 tench`
            firsts = [re.split(marks, line)[0].strip() for line in lines]
            if not set(lines).issuperset(used) and set(firsts).issuperset(used):
                return firsts
    return lines


def _by_id(pairs: list[tuple[int, str]], document: Document) -> list[str]:
    for expected, (number, name) in enumerate(sorted(pairs)):
        if number != expected:
            raise PackerError(
                f"{document.name} gives {printable(name)} the id {number} where {expected} is due. "
                "Ids must count from 0 without gaps; add a name for each unused id."
            )
    return [name for _, name in sorted(pairs)]


def _cell(line: str) -> str:
    """Without what spreadsheets put around a value."""
    line = line.strip().strip(",;").strip()
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line)
    return _normal(quoted[1].replace('""', '"').strip() if quoted else line)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(printable, names[:5])) + (", ..." if len(names) > 5 else "")
