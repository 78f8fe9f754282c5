"""The paths of the samples as a table would spell them, and the indexes that look them up."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from packer.base.arrays import narrow
from packer.base.text.texts import Texts
from packer.layout.listing import compose_accents
from packer.layout.tables.matching.index import TextFilter, TextIndex, are_equal
from packer.media.text import WINDOWS_1252


class SamplePaths:
    """The path of each sample's first file, as text. Each index is made when it is first needed.

    A *tail* is the last few parts of a path, with or without the extension.
    """

    def __init__(self, paths: Texts) -> None:
        if not paths.data.isascii():
            paths = Texts.of(_encode(path_as_text(path)) for path in paths)
        self._paths = paths
        self._by_path = TextIndex(self._paths)
        self._by_tail: dict[tuple[int, bool], TextIndex] = {}  # by `length` and `ignore_case`

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, sample: int) -> str:
        return _decode(self._paths[sample])

    def example(self) -> str:
        """Return the path that sorts first, for messages."""
        return _decode(min(self._paths))

    @cached_property
    def most_parts(self) -> int:
        return int(self.part_counts.max())

    def top_folders(self) -> set[str]:
        paths = self._paths.take(self.part_counts > 1)
        slashes = self._slashes()
        tops = Texts(paths.data, paths.starts, slashes[slashes.searchsorted(paths.starts)])
        is_repeat = np.zeros(len(tops), bool)  # as nearly all are, since neighbours share folders
        is_repeat[1:] = are_equal(tops[1:], tops[:-1])
        return set(map(_decode, tops.take(~is_repeat)))

    def are_inside(self, folder: str) -> np.ndarray:
        """Return a mask of the samples that lie below a folder, which ends in /."""
        paths, start = self._paths, _encode(folder)
        starts = Texts(paths.data, paths.starts, np.minimum(paths.starts + len(start), paths.ends))
        return are_equal(starts, Texts.of([start]).take(np.zeros(len(paths), np.int8)))

    def with_path(self, path: str) -> list[int]:
        """Return the samples that have this path. Two may, if their accents are encoded apart."""
        return sorted(self._by_path.find(_encode(path)))

    def with_each_path(self, paths: list[str]) -> np.ndarray:
        """Return the one sample that has each path, or else `ABSENT` or `SEVERAL`."""
        return self._by_path.find_all(_to_texts(paths))

    def with_tail(self, tail: str, length: int, ignore_case: bool) -> list[int]:
        """Return the samples that have this tail, which has `length` parts."""
        key = _encode(tail.casefold() if ignore_case else tail)
        return sorted(i % len(self) for i in self._tails(length, ignore_case).find(key))

    def with_each_tail(self, tails: list[str], length: int, ignore_case: bool) -> np.ndarray:
        """Return the one sample that has each tail, or else `ABSENT` or `SEVERAL`."""
        keys = _casefold(_to_texts(tails)) if ignore_case else _to_texts(tails)
        positions = self._tails(length, ignore_case).find_all(keys)
        return np.where(positions < 0, positions, positions % len(self))

    def may_have_name(self, name: str) -> bool:
        """Return whether a file may have this name, in any case and with or without extension."""
        key = _encode(name.casefold())
        return len(key) in self._name_lengths and self._names.may_have(key)

    def may_have_each_name(self, names: list[str]) -> np.ndarray:
        keys = _casefold(_to_texts(names))
        if self._name_lengths.isdisjoint(keys.lengths().tolist()):
            return np.zeros(len(names), bool)
        return self._names.may_have_each(keys)

    @cached_property
    def _name_lengths(self) -> set[int]:
        """These rule out most headers and labels, and cost far less than `_names`."""
        counts = (np.bincount(texts.lengths()) for texts in self._names_and_stems())
        return {length for count in counts for length in np.flatnonzero(count).tolist()} - {0}

    @cached_property
    def _names(self) -> TextFilter:
        return TextFilter(*self._names_and_stems())

    def _names_and_stems(self) -> tuple[Texts, Texts]:
        _, names = _casefold(self._paths).rpartition(b"/")
        stems, _ = names.rpartition(b".")
        return names, stems

    def _tails(self, length: int, ignore_case: bool) -> TextIndex:
        if (length, ignore_case) not in self._by_tail:
            paths = _casefold(self._paths) if ignore_case else self._paths
            tails = _tails_of(paths, length, is_long_enough=self.part_counts >= length)
            self._by_tail[length, ignore_case] = TextIndex(tails)
        return self._by_tail[length, ignore_case]

    @cached_property
    def part_counts(self) -> np.ndarray:
        slashes, paths = self._slashes(), self._paths
        return narrow(slashes.searchsorted(paths.ends) - slashes.searchsorted(paths.starts) + 1)

    def _slashes(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self._paths.data, np.uint8) == ord("/"))


def path_as_text(path: bytes) -> str:
    """Return a path as a table would spell it."""
    try:
        return compose_accents(path.decode())
    except UnicodeDecodeError:
        return path.decode(WINDOWS_1252, "surrogateescape")


def _tails_of(paths: Texts, length: int, is_long_enough: np.ndarray) -> Texts:
    """Return the tails of all the paths, followed by all of them again without their extensions.

    A tail is empty if its path has too few parts, or has no extension to lose.
    """
    above, names = paths.rpartition(b"/")
    first_parts = names
    for _ in range(length - 1):
        above, first_parts = above.rpartition(b"/")
    starts, dots = first_parts.starts, names.rfind(b".")
    ends = np.where(is_long_enough, paths.ends, starts)
    stem_ends = np.where(is_long_enough & (dots > names.starts), dots, starts)
    return Texts(paths.data, np.tile(narrow(starts), 2), narrow(np.append(ends, stem_ends)))


def _to_texts(strings: list[str]) -> Texts:
    data = _encode("\0".join(strings) + "\0")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
    if len(ends) != len(strings):  # a cell of JSON can hold that character too
        return Texts.of(map(_encode, strings))
    return Texts(data, np.append(0, ends[:-1] + 1), ends)


def _casefold(texts: Texts) -> Texts:
    if texts.data.isascii():
        return Texts(texts.data.lower(), texts.starts, texts.ends)
    return Texts.of(_encode(_decode(text).casefold()) for text in texts)


def _encode(text: str) -> bytes:
    """Unlike `encode_path`, this takes any text, and gives no two texts the same bytes."""
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
