"""Finds the samples that a table's cell may name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from packer.base.text import encode_path
from packer.layout.listing import compose_accents
from packer.media.text import WINDOWS_1252

# The samples that each text names. Nearly every text names one, which takes less room than a list.
_SamplesByText = dict[str, int | list[int]]
_NUMBERED_ROW = re.compile(r"(.+\.\w+)#[0-9]+")  # lists of captions have a.jpg#0, a.jpg#1, ...


class PathMatcher:
    """Looks cells up among the paths of the samples' first files.

    A cell may hold a path from the source or from the table's folder, a longer path that starts
    above the source, or a *tail*: the last few parts of a path. The extension is optional, and case
    counts only where it tells files apart. Each lookup table is made when a cell first needs it.
    """

    def __init__(self, paths: Sequence[bytes]) -> None:
        self.paths = list(map(path_as_text, paths))  # by sample
        self._most_parts = max(path.count(b"/") for path in paths) + 1
        self._by_tail: dict[tuple[int, bool], _SamplesByText] = {}  # see `_tails`
        # Searching a name's namesakes again for each of their rows would take quadratic time.
        self._ambiguous: dict[tuple[str, str], tuple[list[int], str]] = {}
        self._by_path: _SamplesByText = {}
        for sample, path in enumerate(self.paths):
            _add(self._by_path, path, sample)

    def find(self, cell: Any, folder: str) -> tuple[list[int], str]:
        """Return the samples that a cell may name, and the start of it that lies above the source.

        `folder` is where the table lies. This runs for every row, so the usual cases come first.
        """
        if type(cell) not in (str, int) or cell == "":
            return [], ""
        cell = str(cell)
        if not cell.isascii():
            with suppress(UnicodeError):  # JSON can escape the bytes of a name that is not UTF-8
                cell = path_as_text(encode_path(cell))
        exact = self._by_path.get(folder + cell, self._by_path.get(cell))
        if exact is not None:
            return _as_list(exact), ""

        if cell.startswith(
            ("'=", "'+", "'-", "'@")
        ):  # as `packer table` keeps it from being a formula
            return self.find(cell[1:], folder)
        if "#" in cell and (numbered := _NUMBERED_ROW.fullmatch(cell)):
            return self.find(numbered[1], folder)
        is_bare_name = "/" not in cell and "\\" not in cell
        if is_bare_name and (by_name := self._by_tail.get((1, False))):
            sample = by_name.get(cell)
            if isinstance(sample, int):
                return [sample], ""
        parts = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")]
        if not parts or not self._may_be_file_name(parts[-1].casefold()):
            return [], ""
        if is_bare_name and isinstance(sample := self._tails(1, False).get(cell), int):
            return [sample], ""
        if found := self._ambiguous.get((cell, folder)):
            return found
        samples, prefix = self._find_by_tail(parts, folder)
        if len(samples) > 1:
            self._ambiguous[cell, folder] = samples, prefix
        return samples, prefix

    def names_file(self, cell: Any, folder: str) -> bool:
        samples, _ = self.find(cell, folder)
        return bool(samples)

    def _find_by_tail(self, parts: list[str], folder: str) -> tuple[list[int], str]:
        """Try ever shorter tails of a cell, first as it is written and then in any case."""
        for ignore_case in (False, True):
            for length in range(min(len(parts), self._most_parts), 0, -1):
                tail = "/".join(parts[-length:])
                key = tail.casefold() if ignore_case else tail
                samples = _as_list(self._tails(length, ignore_case).get(key, []))
                # A path that starts at the table's folder, or at the source, beats a longer one.
                for start in dict.fromkeys((folder, "")):
                    slashes = start.count("/") + length - 1
                    as_deep = [i for i in samples if self.paths[i].count("/") == slashes]
                    if whole := [i for i in as_deep if self.paths[i].startswith(start)]:
                        return whole, "/".join(parts[:-length])
                if samples and length == len(parts):
                    return samples, ""
        return [], ""

    def _may_be_file_name(self, name: str) -> bool:
        """Rule a cell out cheaply.

        Titles, headers and labels are looked up too, and each would have every lookup table made.
        """
        stems, extensions = self._stems_and_extensions
        stem, _, extension = name.rpartition(".")
        return name in stems or (stem in stems and extension in extensions)

    @cached_property
    def _stems_and_extensions(self) -> tuple[set[str], set[str]]:
        stems, extensions = set(), set()
        for path in self.paths:
            stem, dot, extension = path.rpartition("/")[2].casefold().rpartition(".")
            stems.add(stem if dot else extension)
            extensions.add(extension)
        return stems, extensions

    def _tails(self, length: int, ignore_case: bool) -> _SamplesByText:
        """Return the samples by the last `length` parts of their paths, extension or not."""
        if (length, ignore_case) not in self._by_tail:
            tails = self._by_tail[length, ignore_case] = {}
            for sample, path in enumerate(self.paths):
                parts = path.rsplit("/", length)
                if len(parts) >= length:
                    tail = "/".join(parts[-length:])
                    if ignore_case:
                        tail = tail.casefold()
                    _add(tails, tail, sample)
                    if "." in parts[-1]:
                        _add(tails, tail.rpartition(".")[0], sample)
        return self._by_tail[length, ignore_case]


def path_as_text(path: bytes) -> str:
    """Return a path as a table would spell it."""
    try:
        return compose_accents(path.decode())
    except UnicodeDecodeError:
        return path.decode(WINDOWS_1252, "surrogateescape")


def _add(samples_by_text: _SamplesByText, text: str, sample: int) -> None:
    earlier = samples_by_text.setdefault(text, sample)
    if isinstance(earlier, list):
        earlier.append(sample)
    elif earlier != sample:
        samples_by_text[text] = [earlier, sample]


def _as_list(samples: int | list[int]) -> list[int]:
    return samples if isinstance(samples, list) else [samples]
