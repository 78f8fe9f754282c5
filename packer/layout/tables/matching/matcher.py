"""Finds the samples that a table's cell may name. Those are the cell's *candidates*."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np

from packer.base.arrays import slices
from packer.base.text import encode_path
from packer.base.text.texts import Texts
from packer.layout.tables.matching.index import ABSENT, SEVERAL
from packer.layout.tables.matching.sample_paths import SamplePaths, path_as_text

_BATCH = 1 << 15  # cells that are looked up together
_TRIAL_NAMES = 20  # if none of so many is a file's, an index of names may not be needed
_NUMBERED_ROW = re.compile(r"(.+\.\w+)#[0-9]+")  # lists of captions have a.jpg#0, a.jpg#1, ...
_ESCAPED_FORMULA = ("'=", "'+", "'-", "'@")  # as `packer table` keeps a name from being a formula


@dataclass
class Candidates:
    """What `PathMatcher.find` says about each cell of a column."""

    samples: np.ndarray  # each cell's first candidate, or `ABSENT`
    prefix_ids: np.ndarray  # for the start of each cell that lies above the source
    id_of_prefix: dict[str, int]
    is_ambiguous: np.ndarray  # whether each cell has several candidates
    of_ambiguous: dict[str, list[int]]  # all the candidates of those cells, by their text

    @classmethod
    def none(cls, count: int) -> Candidates:
        samples, prefix_ids = np.full(count, ABSENT), np.zeros(count, np.int32)
        return cls(samples, prefix_ids, {"": 0}, np.zeros(count, bool), {})

    def is_found(self) -> np.ndarray:
        return np.asarray(self.samples != ABSENT)

    def set(self, position: int | np.integer, cell: Any, samples: list[int]) -> None:
        self.samples[position] = samples[0] if samples else ABSENT
        self.is_ambiguous[position] = len(samples) > 1
        if len(samples) > 1:
            self.of_ambiguous[str(cell)] = samples

    def set_prefix(self, position: int | np.integer, prefix: str) -> None:
        self.prefix_ids[position] = self.id_of_prefix.setdefault(prefix, len(self.id_of_prefix))


class PathMatcher:
    """Looks cells up among the paths of the samples' first files.

    A cell may hold a path from the source or from the table's folder, a longer path that starts
    above the source, or a *tail*: the last few parts of a path. The extension is optional, and case
    counts only where it tells files apart.

    `find` has these rules. `find_all` gives the same answers, and the usual ones in bulk.
    """

    def __init__(self, paths: Texts) -> None:
        self.paths = SamplePaths(paths)
        # Searching a name's namesakes again for each of their rows would take quadratic time.
        self._ambiguous_cells: dict[tuple[str, str], tuple[list[int], str]] = {}
        self._ambiguous_tails: dict[tuple[str, str, bool], tuple[list[int], list[int]]] = {}

    def names_file(self, cell: Any, folder: str) -> bool:
        samples, _ = self.find(cell, folder)
        return bool(samples)

    def find(self, cell: Any, folder: str) -> tuple[list[int], str]:
        """Return the samples that a cell may name, and the start of it that lies above the source.

        `folder` is where the table lies.
        """
        text = _as_text(cell)
        if not text:
            return [], ""
        if found := self._ambiguous_cells.get((text, folder)):
            return found
        if exact := (folder and self.paths.with_path(folder + text)) or self.paths.with_path(text):
            return exact, ""

        if (unmarked := _without_mark(text)) != text:
            return self.find(unmarked, folder)
        parts = _parts(text)
        # Titles, headers and labels are looked up too, and each would have every index made.
        if not parts or not self.paths.may_have_name(parts[-1]):
            return [], ""
        samples, prefix = self._find_by_tail(parts, folder)
        if len(samples) > 1:
            self._ambiguous_cells[text, folder] = samples, prefix
        return samples, prefix

    def find_all(self, cells: list[Any], folder: str) -> Candidates:
        """Return what `find` does, for each cell of a column."""
        candidates = Candidates.none(len(cells))
        for part in slices(len(cells), _BATCH):
            samples, prefixes = self._find_usual(_as_texts(cells[part]), folder)
            candidates.samples[part] = samples
            for position, prefix in prefixes.items():
                candidates.set_prefix(part.start + position, prefix)

        for i in np.flatnonzero(candidates.samples == SEVERAL):
            found, prefix = self.find(cells[i], folder)
            candidates.set(i, cells[i], found)
            candidates.set_prefix(i, prefix)
        return candidates

    def _find_by_tail(self, parts: list[str], folder: str) -> tuple[list[int], str]:
        """Try ever shorter tails of a cell, first as it is written and then in any case."""
        for ignore_case in (False, True):
            for length in range(min(len(parts), self.paths.most_parts), 0, -1):
                samples, whole = self._with_tail(parts[-length:], folder, ignore_case)
                if whole:
                    return whole, "/".join(parts[:-length])
                if samples and length == len(parts):
                    return samples, ""
        return [], ""

    def _with_tail(
        self, parts: list[str], folder: str, ignore_case: bool
    ) -> tuple[list[int], list[int]]:
        """Return the samples that have a tail, and those of them for which it is the whole path.

        A whole path starts at the table's folder, or else at the source.
        """
        tail = "/".join(parts)
        if found := self._ambiguous_tails.get((tail, folder, ignore_case)):
            return found
        samples = self.paths.with_tail(tail, len(parts), ignore_case)
        for start in dict.fromkeys((folder, "")):
            slashes = start.count("/") + len(parts) - 1
            as_deep = [i for i in samples if self.paths[i].count("/") == slashes]
            if whole := [i for i in as_deep if self.paths[i].startswith(start)]:
                break
        if len(samples) > 1:
            self._ambiguous_tails[tail, folder, ignore_case] = samples, whole
        return samples, whole

    def _find_usual(self, texts: list[str], folder: str) -> tuple[np.ndarray, dict[int, str]]:
        """Take the steps of `find` for many cells. Return their samples, and prefixes by position.

        A sample is `ABSENT` if there is none, and `SEVERAL` if the cell is left to `find`.
        """
        samples = self.paths.with_each_path([folder + text for text in texts] if folder else texts)
        if folder and (rest := samples == ABSENT).any():
            samples[rest] = self.paths.with_each_path(_select(texts, rest))
        if (rest := samples == ABSENT).any():
            names = _select(texts, rest)
            if _are_bare_names(names) and any(map(self.paths.may_have_name, names[:_TRIAL_NAMES])):
                samples[rest] = self.paths.with_each_tail(names, 1, ignore_case=False)

        unmarked, parts = {}, {}
        for i in np.flatnonzero(samples == ABSENT).tolist():
            if (text := _without_mark(texts[i])) != texts[i]:
                unmarked[i] = text
            elif cell_parts := _parts(text):
                parts[i] = cell_parts
        prefixes = self._find_each_by_tail(parts, samples) if parts else {}
        if unmarked:
            positions = list(unmarked)
            samples[positions], their_prefixes = self._find_usual(list(unmarked.values()), folder)
            prefixes |= {positions[i]: prefix for i, prefix in their_prefixes.items()}
        return samples, prefixes

    def _find_each_by_tail(
        self, parts: dict[int, list[str]], samples: np.ndarray
    ) -> dict[int, str]:
        """Fill `samples` in at the positions in `parts`, and return the prefixes.

        This tries the tails that `_find_by_tail` does, up to the first that any sample has.
        """
        may_be_file = self.paths.may_have_each_name([cell[-1] for cell in parts.values()])
        remaining = list(compress(parts, may_be_file))
        prefixes: dict[int, str] = {}
        if not remaining:
            return prefixes
        for ignore_case, length in product((False, True), range(self.paths.most_parts, 0, -1)):
            trying = [i for i in remaining if len(parts[i]) >= length]
            if not trying:
                continue
            tails = ["/".join(parts[i][-length:]) for i in trying]
            found = self.paths.with_each_tail(tails, length, ignore_case)
            is_whole_cell = np.array([len(parts[i]) == length for i in trying])
            is_whole_path = self.paths.part_counts[found.clip(0)] == length
            samples[trying] = np.where(is_whole_cell | is_whole_path | (found < 0), found, SEVERAL)
            prefixes |= {i: "/".join(parts[i][:-length]) for i in compress(trying, found >= 0)}
            remaining = list(compress(remaining, samples[remaining] == ABSENT))
        return prefixes


def _as_text(cell: Any) -> str:
    """Return a cell spelled as paths are, or "" if it can be no path."""
    if type(cell) not in (str, int):
        return ""
    text = str(cell)
    if not text.isascii():
        with suppress(UnicodeError):  # JSON can escape the bytes of a name that is not UTF-8
            text = path_as_text(encode_path(text))
    return text


def _as_texts(cells: list[Any]) -> list[str]:
    if set(map(type, cells)) == {str} and "".join(cells).isascii():
        return cells
    return list(map(_as_text, cells))


def _without_mark(text: str) -> str:
    """Drop the apostrophe before a cell, or else a caption's number after it, if it has one."""
    if text.startswith(_ESCAPED_FORMULA):
        return text[1:]
    numbered = "#" in text and _NUMBERED_ROW.fullmatch(text)
    return numbered[1] if numbered else text


def _are_bare_names(texts: list[str]) -> bool:
    """Return whether no cell has a folder, or anything else that `find` may drop."""
    joined = "".join(texts)
    return not any(mark in joined for mark in "/\\#'") and "." not in texts


def _parts(text: str) -> list[str]:
    return [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]


def _select(texts: list[str], mask: np.ndarray) -> list[str]:
    return list(compress(texts, mask.tolist()))
