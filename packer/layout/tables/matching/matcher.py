"""Finds the samples that a table's cell may name. Those are the cell's *candidates*."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from packer.base.text import encode_path
from packer.layout.tables.matching.index import ABSENT, SEVERAL
from packer.layout.tables.matching.sample_paths import SamplePaths, path_as_text
from packer.pack.reading.texts import Texts

_BATCH = 1 << 16  # cells that are looked up together
_NUMBERED_ROW = re.compile(r"(.+\.\w+)#[0-9]+")  # lists of captions have a.jpg#0, a.jpg#1, ...
_ESCAPED_FORMULA = ("'=", "'+", "'-", "'@")  # as `packer table` keeps a name from being a formula


@dataclass
class Candidates:
    """What `PathMatcher.find` says about each cell of a column."""

    samples: np.ndarray  # each cell's first candidate, or `ABSENT`
    prefixes: np.ndarray  # of objects: the start of each cell that lies above the source
    is_ambiguous: np.ndarray  # whether each cell has several candidates
    of_ambiguous: dict[str, list[int]]  # all the candidates of those cells, by their text

    def is_found(self) -> np.ndarray:
        return np.asarray(self.samples != ABSENT)

    def set(self, position: int | np.integer, cell: Any, samples: list[int]) -> None:
        self.samples[position] = samples[0] if samples else ABSENT
        self.is_ambiguous[position] = len(samples) > 1
        if len(samples) > 1:
            self.of_ambiguous[str(cell)] = samples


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

        if text.startswith(_ESCAPED_FORMULA):
            return self.find(text[1:], folder)
        if numbered := _NUMBERED_ROW.fullmatch(text):
            return self.find(numbered[1], folder)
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
        samples = np.empty(len(cells), np.int64)
        prefixes = np.full(len(cells), "", object)
        for start in range(0, len(cells), _BATCH):
            batch = slice(start, start + _BATCH)
            samples[batch], prefixes[batch] = self._find_usual(_as_texts(cells[batch]), folder)

        candidates = Candidates(samples, prefixes, np.zeros(len(cells), bool), {})
        for i in np.flatnonzero(samples == SEVERAL):
            found, prefixes[i] = self.find(cells[i], folder)
            candidates.set(i, cells[i], found)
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

    def _find_usual(self, texts: list[str], folder: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's sample or `ABSENT`, and its prefix. `SEVERAL` leaves it to `find`."""
        samples = self.paths.with_each_path([folder + text for text in texts] if folder else texts)
        prefixes = np.full(len(texts), "", object)
        if folder and (rest := samples == ABSENT).any():
            samples[rest] = self.paths.with_each_path(_select(texts, rest))
        if (rest := samples == ABSENT).any():
            samples[rest], prefixes[rest] = self._find_longest_tails(_select(texts, rest))
        return samples, prefixes

    def _find_longest_tails(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Take the first step of `_find_by_tail`, which is the last if it finds just one sample."""
        joined = "".join(texts)
        are_bare_names = "/" not in joined and "\\" not in joined and "." not in texts
        names = texts if are_bare_names else [(_parts(text) or [""])[-1] for text in texts]
        may_be_file = self.paths.may_have_each_name(names) & np.array(names, object).astype(bool)

        samples = np.full(len(texts), ABSENT)
        prefixes = np.full(len(texts), "", object)
        if are_bare_names and may_be_file.any():
            samples = self.paths.with_each_tail(texts, 1)
        elif not are_bare_names:
            tails_by_length: dict[int, dict[int, str]] = defaultdict(dict)
            first_copy = dict[str, str]().setdefault
            for i in np.flatnonzero(may_be_file).tolist():
                parts = _parts(texts[i])
                length = min(len(parts), self.paths.most_parts)
                tails_by_length[length][i] = "/".join(parts[-length:])
                prefix = "/".join(parts[:-length])
                prefixes[i] = first_copy(prefix, prefix)
            for length, tails in tails_by_length.items():
                samples[list(tails)] = self.paths.with_each_tail(list(tails.values()), length)

        samples[may_be_file & (samples == ABSENT)] = SEVERAL
        if "'" in joined or "#" in joined:  # `find` may drop the start or the end of such cells
            samples[[text.startswith(_ESCAPED_FORMULA) or "#" in text for text in texts]] = SEVERAL
        return samples, prefixes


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


def _parts(text: str) -> list[str]:
    return [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]


def _select(texts: list[str], mask: np.ndarray) -> list[str]:
    return list(compress(texts, mask.tolist()))
