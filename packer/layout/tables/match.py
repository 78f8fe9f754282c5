"""Find the samples that a table's cell may mean."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from packer.base.text import encode_path
from packer.media.text import WINDOWS_1252


class Matcher:
    """A cell is a path, or the end of one, with or without its extension."""

    def __init__(self, paths: Sequence[bytes]) -> None:
        self.paths = list(map(_spelled, paths))
        self._depth = max(path.count(b"/") for path in paths) + 1
        self._tails: dict[tuple[int, bool], dict[str, int | list[int]]] = {}
        self._exact: dict[str, int | list[int]] = {}
        for i, path in enumerate(self.paths):
            _add(self._exact, path, i)

    def find(self, cell: Any, folder: str = "") -> tuple[list[int], str]:
        """The samples, and the start of the cell that lies above the source, if any.

        `folder` is where the table lies.
        """
        if type(cell) not in (str, int) or cell == "":
            return [], ""
        cell = str(cell)
        if not cell.isascii():
            with suppress(UnicodeError):  # JSON can escape the bytes of a name that is not UTF-8
                cell = _spelled(encode_path(cell))
        if (found := self._exact.get(folder + cell, self._exact.get(cell))) is not None:
            return _listed(found), ""
        bare = "/" not in cell and "\\" not in cell
        if bare and isinstance(only := self._tails.get((1, False), {}).get(cell), int):
            return [only], ""
        parts = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")]
        if not parts or not self._may_be_name(parts[-1].casefold()):
            return [], ""
        if bare and isinstance(only := self._ends(1, False).get(cell), int):
            return [only], ""
        for fold in (False, True):
            for size in range(min(len(parts), self._depth), 0, -1):
                tail = "/".join(parts[-size:])
                samples = _listed(self._ends(size, fold).get(tail.casefold() if fold else tail, []))
                # A path that starts at the table's folder, or at the source, beats a longer one.
                for above in dict.fromkeys((folder, "")):
                    depth = above.count("/") + size - 1
                    whole = [i for i in samples if self.paths[i].count("/") == depth]
                    if whole := [i for i in whole if self.paths[i].startswith(above)]:
                        return whole, "/".join(parts[:-size])
                if samples and size == len(parts):
                    return samples, ""
        return [], ""

    def knows(self, folder: str, cell: str) -> bool:
        return bool(self.find(cell, folder)[0])

    def release(self) -> None:
        """Free the memory that only `find` needs."""
        self._exact, self._tails = {}, {}
        vars(self).pop("_pieces", None)

    def _may_be_name(self, name: str) -> bool:
        """Titles, headers and labels are tried too, and each would have every index made."""
        (stems, extensions), (stem, _, extension) = self._pieces, name.rpartition(".")
        return name in stems or (stem in stems and extension in extensions)

    @cached_property
    def _pieces(self) -> tuple[set[str], set[str]]:
        stems, extensions = set(), set()
        for path in self.paths:
            stem, dot, extension = path.rpartition("/")[2].casefold().rpartition(".")
            stems.add(stem if dot else extension)
            extensions.add(extension)
        return stems, extensions

    def _ends(self, size: int, fold: bool) -> dict[str, int | list[int]]:
        if (size, fold) not in self._tails:
            tails = self._tails[size, fold] = {}
            for i, path in enumerate(self.paths):
                if len(parts := path.rsplit("/", size)) >= size:
                    tail = "/".join(parts[-size:])
                    tail = tail.casefold() if fold else tail
                    _add(tails, tail, i)
                    if "." in parts[-1]:
                        _add(tails, tail.rpartition(".")[0], i)
        return self._tails[size, fold]


def _spelled(path: bytes) -> str:
    """As a table would spell it."""
    try:
        return unicodedata.normalize("NFC", path.decode())
    except UnicodeDecodeError:
        return path.decode(WINDOWS_1252, "surrogateescape")


def _add(found: dict[str, int | list[int]], key: str, sample: int) -> None:
    earlier = found.setdefault(key, sample)
    if isinstance(earlier, list):
        earlier.append(sample)
    elif earlier != sample:
        found[key] = [earlier, sample]


def _listed(found: int | list[int]) -> list[int]:
    return found if isinstance(found, list) else [found]
