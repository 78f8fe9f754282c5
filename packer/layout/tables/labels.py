"""Decide what kind of labels some cells hold, and read them."""

from __future__ import annotations

import ast
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, cast

from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.text import count, printable
from packer.layout.tables.read import clean, loosely
from packer.pack.snapshot import LabelType

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_WHOLE = re.compile(r"\+?([0-9]{1,18})(?:[.,]0*)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NUMERIC = re.compile(  # with either decimal mark, and perhaps with groups of thousands
    r"[-+\u2212]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[,.'\xa0\u202f][0-9]{3})+|(?=[.][0-9]))"
    r"(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?"
)
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2},[0-9]{3}")
_GROUP = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}([.,])[0-9]{3}(?:\1[0-9]{3})*")
_DECIMAL_MARK = re.compile(r"([.,])[0-9]*(?:[eE][-+]?[0-9]+)?\Z")
_IDS = re.compile(r"[0-9]+(?:,[0-9]+)+")
_WITH_UNIT = re.compile(r"-?[^\w\s]{0,2} ?-?[0-9][0-9.,]* ?[^0-9\s]{0,4}")
_NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?")

Cell = str | tuple[str, ...]


@dataclass
class Labels:
    type: LabelType
    classes: tuple[str, ...]
    values: list[Any]  # for each cell: a place in `classes`, a number, a list of either, or None
    warnings: list[str] = field(default_factory=list)

    def doubt_classes(self, advice: str) -> None:
        if self.type == "class" and len(self.classes) > max(50, 0.9 * len(self.values)):
            self.warnings.append(
                f"Nearly every sample has a class of its own ({len(self.classes):,} classes). "
                f"If these are not labels, {advice}."
            )


def read(
    given: Sequence[Any],
    wanted: str | None,
    where: Callable[[int], str],
    column: str = "label",
    delimiter: str = "",
) -> Labels:
    """`where` names the place of a cell in a message."""
    if (nested := next((i for i, its in enumerate(given) if is_nested(its)), None)) is not None:
        raise PackerError(
            f"{where(nested)}: the label {given[nested]!r:.80} is not a name, a number or a flat "
            "list of those. Give it another name than `label`, or choose with --label-column."
        )
    cells = list(map(_cell, given))
    reader = _Reader(cells, where, delimiter)
    kind = cast(
        LabelType, wanted or reader.guess(plural=column.endswith("s") and column != "class")
    )
    classes, meaning = reader.meanings(kind)
    values = [None if its is None else meaning.get(cell) for its, cell in zip(given, cells)]
    found = Labels(kind, classes, values, reader.warnings)
    if not wanted:
        found.doubt_classes("choose others with --label-column, or set --label-type")
    return found


def read_columns(
    rows: Sequence[Sequence[Any]],
    names: Sequence[str],
    wanted: str | None,
    where: Callable[[int], str],
    delimiter: str,
) -> Labels:
    """Several columns are one class each if they hold 0 and 1, and otherwise numbers."""
    if wanted in ("class", "index"):
        raise PackerError(f"--label-type {wanted} takes one --label-column, not {len(names)}.")
    truth = {"true": "1", "false": "0"}
    cells = [tuple(truth.get(c.lower(), c) for c in map(str, map(_cell, row))) for row in rows]
    labels = read(cells, "float", where, delimiter=delimiter)
    wrong = next((i for i, its in enumerate(labels.values) if its and not {*its} <= {0, 1}), None)
    if wanted == "float" or (wanted is None and wrong is not None):
        return labels
    if wrong is not None:
        raise PackerError(f"{where(wrong)}: with --label-type multi, each column holds 0 or 1.")
    hot = [its and [i for i, on in enumerate(its) if on] for its in labels.values]
    return Labels("multi", tuple(names), hot)


def is_nested(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict)


def _cell(value: Any) -> Cell:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return tuple(clean(str(_cell(item))) for item in value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


class _Reader:
    """Works on the distinct cells, of which there are usually few."""

    def __init__(self, cells: list[Cell], where: Callable[[int], str], delimiter: str) -> None:
        self._cells, self._where, self._delimiter = cells, where, delimiter
        self._distinct = [cell for cell in dict.fromkeys(cells) if cell != ""]
        self._lists = {c: parts for c in self._distinct if (parts := _as_list(c)) is not None}
        self._lists = self._lists or _rows_of_numbers(self._distinct)
        self._texts = [c for c in self._distinct if isinstance(c, str) and c not in self._lists]
        self.warnings: list[str] = []

    def guess(self, plural: bool) -> str:
        if self._lists:
            return self._guess_lists()
        texts = self._texts
        if all(map(_INDEX.fullmatch, texts)):
            return "index"
        numbers = [text for text in texts if _NUMERIC.fullmatch(text)]
        others = [t for t in texts if not _NUMERIC.fullmatch(t) and t.lower() not in _NO_NUMBER]
        fractions = [text for text in numbers if re.search(r"[.,]|[eE]-", text)]
        if fractions and not others:
            if self._delimiter not in (";", "\t") and all(map(_IDS.fullmatch, fractions)):
                raise self._unclear(fractions[0], "a number, or several classes", "float or multi")
            if all(map(_WHOLE.fullmatch, numbers)) and not any(map(_THOUSANDS.fullmatch, numbers)):
                self.warnings.append(
                    f"{self._place(fractions[0])} makes the labels numeric targets, though all "
                    "are whole. If they are class ids, give --label-type index."
                )
            return "float"
        if self._is_multi(plural):
            return "multi"
        if fractions and len(numbers) > len(others):
            raise self._unclear(others[0], "a class among numbers, or a mistake", "class or float")
        if others and all(map(_WITH_UNIT.fullmatch, others)) and len(others) > len(numbers):
            units = {re.sub(r"[-0-9.,\s]", "", text) for text in others}
            if len(units) == 1 and any(re.search(r"[0-9][.,][0-9]", text) for text in others):
                raise PackerError(
                    f"{self._place(others[0])} looks like a number with a unit. Remove the "
                    "units, or give --label-type class."
                )
        if 2 * len(numbers) > len(texts):
            odd = next(text for text in texts if not _INDEX.fullmatch(text))
            self.warnings.append(
                f"{self._place(odd)} is not a plain whole number from 0 up, so all labels are "
                "names, and their ids differ from their values. --label-type changes that."
            )
        return "class"

    def _guess_lists(self) -> str:
        parts = [part for its in self._lists.values() for part in its]
        if all(map(_NUMBER.fullmatch, parts)) and not all(map(str.isdigit, parts)):
            return "float"
        if all(map(_NUMBER.fullmatch, parts)) and self._width() > 1 and not self._is_hot():
            for cell, its in self._lists.items():
                if any(float(a) >= float(b) for a, b in pairwise(its)):  # as in boxes or columns
                    raise self._unclear(cell, "class ids, or numbers", "multi or float")
        return "multi"

    def _width(self) -> int:
        """The length of the lists, if every label is one and all are equally long; or 0."""
        lengths = {*map(len, self._lists.values())}
        return lengths.pop() if len(lengths) == 1 and not self._texts else 0

    def _is_hot(self) -> bool:
        """Whether the lists have a flag for each class. As ids, they would all say the same."""
        flags = {part.removesuffix(".0") for its in self._lists.values() for part in its}
        return self._width() > 1 and (flags <= {"0", "1"} or flags == {"-1", "1"})

    def _is_multi(self, plural: bool) -> bool:
        """Spaces and commas also occur in names, so they need more evidence than `|` and `;`."""
        separator = self._separator()
        whole, splits = set(self._texts), {t: _split(t, separator) for t in self._texts}
        joined = {text: parts for text, parts in splits.items() if len(parts) > 1}
        uses = Counter(part for parts in splits.values() for part in {*parts})
        if joined and (separator in "|;" or all(map(_INDEX.fullmatch, uses))):
            return True
        if plural and any(whole.intersection(parts) for parts in joined.values()):
            return True
        for text, parts in joined.items():
            recur = all(uses[part] > 1 for part in parts) and (plural or separator == ",")
            if whole.issuperset(parts) or (recur and 2 * len(uses) < sum(uses.values())):
                raise self._unclear(text, "one class, or several", "class or multi")
        return False

    def _separator(self) -> str:
        texts = [re.sub(r"&#?\w+;", "", text) for text in self._texts]  # `&amp;` separates nothing
        return next((mark for mark in "|;," if any(mark in text for text in texts)), " ")

    def meanings(self, kind: str) -> tuple[tuple[str, ...], dict[Cell, Any]]:
        if kind == "float":
            return (), self._numbers()
        if kind == "multi" and self._is_hot():
            flags = self._lists.items()
            on = {c: [i for i, part in enumerate(its) if float(part) == 1] for c, its in flags}
            return _counted(self._width() - 1), on
        if kind == "multi":
            separator = self._separator()
            lists = self._lists | {t: _split(t, separator) for t in ("", *self._texts)}
            names = {part for parts in lists.values() for part in parts} - {""}
            numeric = bool(names) and all(_INDEX.fullmatch(n) and int(n) < MAX_INDEX for n in names)
            classes = _counted(max(map(int, names))) if numeric else self._sorted(names)
            ids = {name: i for i, name in enumerate(classes)}
            return classes, {c: sorted({ids[p] for p in parts if p}) for c, parts in lists.items()}
        if several := [cell for cell in self._distinct if isinstance(cell, tuple)]:
            raise PackerError(f"{self._place(several[0])} is a list. Use --label-type multi.")
        texts = cast(list[str], self._distinct)
        if kind == "class":
            classes = self._sorted(set(texts))
            return classes, {name: i for i, name in enumerate(classes)}
        found: dict[Cell, Any] = {t: self._index(t) for t in texts if t.lower() not in _NO_NUMBER}
        return _counted(max(found.values(), default=-1)), found

    def _sorted(self, names: set[str]) -> tuple[str, ...]:
        loose = {name: loosely(name) for name in names}
        spellings = Counter(loose.values())
        if alike := sorted((key, name) for name, key in loose.items() if spellings[key] > 1):
            self.warnings.append(
                f"{count(len(alike), 'class')} are spelled almost alike, such as "
                f"{printable(alike[0][1])} and {printable(alike[1][1])}. They stay apart."
            )
        return tuple(sorted(names))

    def _index(self, text: str) -> int:
        match = _WHOLE.fullmatch(text)
        if not match or int(match[1]) >= MAX_INDEX:
            raise PackerError(
                f"{self._place(text)} is not a class id from 0 to {MAX_INDEX - 1:,}. Mend it, or "
                "give --label-type class for names, or --label-type float for numbers."
            )
        return int(match[1])

    def _numbers(self) -> dict[Cell, Any]:
        parts = [*self._texts, *(part for its in self._lists.values() for part in its)]
        # The column's decimal mark is the one that cannot be a separator of thousands.
        marks = {m[1] for p in parts if (m := _DECIMAL_MARK.search(p)) and not _GROUP.fullmatch(p)}
        comma = marks == {","}
        grouping = "." if comma else "," if marks == {"."} else ""
        grouped = re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{grouping}'\s][0-9]{{3}})+(?![0-9])")

        def number(part: str, cell: Cell) -> float | None:
            if not part or part.lower() in _NO_NUMBER:
                return None
            plain = part.replace("\u2212", "-")
            if start := grouped.match(plain):
                plain = re.sub("[^-0-9]", "", start[0]) + plain[start.end() :]
            if comma:
                plain = "" if "." in plain else plain.replace(",", ".")
            if not _NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
                raise PackerError(
                    f"{self._place(cell)} is not clearly a number. Write numbers like 1234.5, "
                    "with no separator for thousands, or leave the cell empty."
                )
            return float(plain)

        found: dict[Cell, Any] = {text: number(text, text) for text in self._texts}
        shape = None if found else next(map(len, self._lists.values()), None)
        for cell, its in self._lists.items():
            if len(its) != shape:
                raise PackerError(f"{self._place(cell)} has another length than the other labels.")
            numbers = [number(part, cell) for part in its]
            found[cell] = None if None in numbers else numbers
        return found

    def _place(self, cell: Cell) -> str:
        shown = cell if isinstance(cell, str) else list(cell)
        return f"{self._where(self._cells.index(cell))}: the label {shown!r:.80}"

    def _unclear(self, cell: Cell, readings: str, types: str) -> PackerError:
        return PackerError(f"{self._place(cell)} may be {readings}. Give --label-type {types}.")


def _as_list(cell: Cell) -> tuple[str, ...] | None:
    """A list as JSON, Python or NumPy prints it."""
    if isinstance(cell, tuple):
        return cell
    if cell[0] != "[" or cell[-1] != "]" or "[" in cell[1:]:
        return None
    inner = cell[1:-1]
    if quoted := re.findall(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", inner):
        try:
            return tuple(clean(ast.literal_eval(part)) for part in quoted)
        except (SyntaxError, ValueError):
            return None
    return _split(inner, "," if "," in inner else " ")


def _rows_of_numbers(cells: list[Cell]) -> dict[Cell, tuple[str, ...]]:
    """The cells as lists, if each holds the same count of several numbers, as in `0 1 0`."""
    for separator in " |;,":
        rows: dict[Cell, tuple[str, ...]] = {}
        for cell in cells:
            rows[cell] = parts = _split(str(cell), separator)
            # Two numbers around a comma may be one number, and so may `1,234,567`.
            several = len(parts) > 1 + (separator == ",") and not _NUMERIC.fullmatch(str(cell))
            if not several or len(parts) != len(rows[cells[0]]):
                break
            if not all(map(_NUMBER.fullmatch, parts)):
                break
        else:
            return rows
    return {}


def _split(text: str, separator: str) -> tuple[str, ...]:
    return tuple(part for part in map(clean, text.split(separator)) if part)


def _counted(largest: int) -> tuple[str, ...]:
    return tuple(map(str, range(largest + 1)))
