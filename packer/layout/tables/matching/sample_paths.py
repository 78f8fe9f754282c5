"""The paths of the samples as a table would spell them, and the indexes that look them up."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from packer.layout.listing import compose_accents
from packer.layout.tables.matching.index import TextFilter, TextIndex, are_equal
from packer.media.text import WINDOWS_1252
from packer.pack.reading.texts import Texts


class SamplePaths:
    """The path of each sample's first file, as text. Each index is made when it is first needed.

    A *tail* is the last few parts of a path, with or without the extension.
    """

    def __init__(self, paths: Texts) -> None:
        self._paths = paths if paths.data.isascii() else to_texts(map(path_as_text, paths))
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
        return int(self._count_parts().max())

    def top_folders(self) -> set[str]:
        paths = self._paths.take(self._count_parts() > 1)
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
        return self._by_path.find_all(to_texts(paths))

    def with_tail(self, tail: str, length: int, ignore_case: bool) -> list[int]:
        """Return the samples that have this tail, which has `length` parts."""
        key = _encode(tail.casefold() if ignore_case else tail)
        return sorted(i % len(self) for i in self._tails(length, ignore_case).find(key))

    def with_each_tail(self, tails: list[str], length: int) -> np.ndarray:
        """Return the one sample that has each tail, or else `ABSENT` or `SEVERAL`."""
        positions = self._tails(length, False).find_all(to_texts(tails))
        return np.where(positions < 0, positions, positions % len(self))

    def may_have_name(self, name: str) -> bool:
        """Return whether a file may have this name, in any case and with or without extension."""
        return self._names.may_have(_encode(name.casefold()))

    def may_have_each_name(self, names: list[str]) -> np.ndarray:
        return self._names.may_have_each(_casefold(to_texts(names)))

    @cached_property
    def _names(self) -> TextFilter:
        _, names = _casefold(self._paths).rpartition(b"/")
        stems, _ = names.rpartition(b".")
        return TextFilter(names, stems)

    def _tails(self, length: int, ignore_case: bool) -> TextIndex:
        """Return an index of all the samples' tails, and after those of all without extension."""
        if (length, ignore_case) not in self._by_tail:
            paths = _casefold(self._paths) if ignore_case else self._paths
            above, names = paths.rpartition(b"/")
            starts = names.starts
            for _ in range(length - 1):
                above, part = above.rpartition(b"/")
                starts = part.starts
            stems, _ = names.rpartition(b".")
            # A tail stays empty if the path is too short for it, or has no extension to lose.
            is_long = self._count_parts() >= length
            ends = np.where(is_long, paths.ends, starts)
            stem_ends = np.where(is_long & (stems.lengths() > 0), stems.ends, starts)
            tails = Texts(paths.data, np.tile(starts, 2), np.concatenate([ends, stem_ends]))
            del above, names, starts, stems, ends, stem_ends  # before the index needs room
            self._by_tail[length, ignore_case] = TextIndex(tails)
        return self._by_tail[length, ignore_case]

    def _count_parts(self) -> np.ndarray:
        slashes, paths = self._slashes(), self._paths
        return np.asarray(slashes.searchsorted(paths.ends) - slashes.searchsorted(paths.starts) + 1)

    def _slashes(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self._paths.data, np.uint8) == ord("/"))


def path_as_text(path: bytes) -> str:
    """Return a path as a table would spell it."""
    try:
        return compose_accents(path.decode())
    except UnicodeDecodeError:
        return path.decode(WINDOWS_1252, "surrogateescape")


def to_texts(strings: Iterable[str]) -> Texts:
    if isinstance(strings, list) and (joined := "".join(strings)).isascii():  # a byte a letter
        bounds = np.fromiter(map(len, ["", *strings]), np.int64).cumsum()
        return Texts(joined.encode(), bounds[:-1], bounds[1:])
    return Texts.of(map(_encode, strings))


def _casefold(texts: Texts) -> Texts:
    if texts.data.isascii():
        return Texts(texts.data.lower(), texts.starts, texts.ends)
    return to_texts(_decode(text).casefold() for text in texts)


def _encode(text: str) -> bytes:
    """Unlike `encode_path`, this takes any text, and gives no two texts the same bytes."""
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
