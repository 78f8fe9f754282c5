"""Lists and reads annotation files. A relative path lies in the source, and an absolute one not."""

from __future__ import annotations

import json
import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property

from packer import media
from packer.base.arrays import slices
from packer.base.errors import PackerError
from packer.base.text import decode_path, encode_path, printable
from packer.layout.listing import Listing
from packer.layout.tables.documents import DocumentReader
from packer.storage import is_url

_FETCHED_AT_ONCE = 256
_IMAGE_EXTENSIONS = {*media.IMAGE.extensions, *media.IMAGE.joining_extensions}


class AnnotationFiles:
    """The files that annotations may lie in. The source's top folder is the empty path."""

    def __init__(self, listing: Listing, reader: DocumentReader) -> None:
        assert reader.source is not None
        self._source, self._listing, self._reader = reader.source[0], listing, reader
        self._positions = {decode_path(path): i for i, path in enumerate(listing.paths)}
        self._sorted = sorted(self._positions)
        identity = self._source.identity
        self._source_folder = identity if os.path.isdir(encode_path(identity)) else None
        self.used: set[int] = set()  # the positions in the listing of the annotation files

    @cached_property
    def image_stems(self) -> set[str]:
        """The stems of the source's images."""
        return {stem(path) for path in self._sorted if is_image(path)}

    def given(self, path: str) -> str:
        """Return a path that the options record, as the other methods take it."""
        if is_url(path):
            inside = f"{path}/".removeprefix(self._source.identity + "/").removesuffix("/")
            return inside if inside != path else path
        if os.path.isabs(path):
            return path
        return "" if path == "." else decode_path(self._listing.listed_path(path))

    def join(self, folder: str, path: str) -> str:
        """Follow a path from a folder. It may lead into a source that is a folder, or out of it."""
        if self._source_folder is None:
            joined = posixpath.normpath(posixpath.join(folder, path))
            return "" if joined == "." else joined
        joined = posixpath.normpath(posixpath.join(self._source_folder, folder, path))
        return f"{joined}/".removeprefix(self._source_folder + "/").removesuffix("/")

    def in_full(self, path: str) -> str:
        """Return a path with the source's own folders in front, if the source is a folder."""
        return posixpath.join(self._source_folder or "", path)

    def is_file(self, path: str) -> bool:
        return os.path.isfile(encode_path(path)) if os.path.isabs(path) else path in self._positions

    def is_folder(self, path: str) -> bool:
        if os.path.isabs(path):
            return os.path.isdir(encode_path(path))
        return next(self._listed_below(path), None) is not None

    def below(self, folder: str) -> list[str]:
        """Return the files in a folder and its subfolders, sorted and without hidden ones."""
        if not os.path.isabs(folder):
            return list(self._listed_below(folder))
        found: list[str] = []
        for parent, folders, names in os.walk(encode_path(folder), onerror=_refuse_folder):
            folders[:] = [name for name in folders if not name.startswith(b".")]
            paths = (os.path.join(parent, name) for name in names if not name.startswith(b"."))
            found += (self.join("", decode_path(path)) for path in paths if os.path.isfile(path))
        return sorted(found)

    def directly_in(self, folder: str) -> list[str]:
        if not os.path.isabs(folder):
            return [p for p in self._listed_below(folder) if posixpath.dirname(p) == folder]
        try:
            names = sorted(map(decode_path, os.listdir(encode_path(folder))))
        except OSError:  # such a folder is only searched for optional files
            return []
        paths = (f"{folder}/{name}" for name in names if not name.startswith("."))
        return list(filter(self.is_file, paths))

    def mark_used(self, path: str) -> None:
        """Note that a file belongs to the annotations, so that it does not count as left out."""
        if path in self._positions:
            self.used.add(self._positions[path])

    def read(self, path: str) -> bytes:
        self.mark_used(path)
        return self._reader.read_bytes(path, self._positions.get(path))

    def read_each(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield many small files. A remote source fetches them side by side."""
        prefetch = getattr(self._source, "prefetch", None)
        for part in slices(len(paths), _FETCHED_AT_ONCE):
            if prefetch:
                prefetch([encode_path(path) for path in paths[part] if path in self._positions])
            yield from ((path, self.read(path)) for path in paths[part])

    @property
    def encoding(self) -> str | None:
        return self._reader.encoding

    def decode(self, data: bytes) -> str:
        """Return a file's text, or raise `ValueError`."""
        try:
            return data.decode(self.encoding or json.detect_encoding(data)).removeprefix("\ufeff")
        except UnicodeError:
            raise ValueError(
                f"it is not text in {self.encoding or 'UTF-8 or UTF-16'}; name its encoding with "
                "--encoding"
            ) from None

    def text(self, path: str) -> str:
        try:
            return self.decode(self.read(path))
        except ValueError as error:
            raise PackerError(f"Cannot read {printable(path)}: {error}.") from None

    def lines(self, path: str) -> list[str]:
        """Return a list's lines that are not blank, without the spaces around them."""
        return list(filter(None, map(str.strip, self.text(path).splitlines())))

    def _listed_below(self, folder: str) -> Iterator[str]:
        start = f"{folder}/" if folder else ""
        for position in range(bisect_left(self._sorted, start), len(self._sorted)):
            if not self._sorted[position].startswith(start):
                return
            yield self._sorted[position]


def _refuse_folder(error: OSError) -> None:
    raise PackerError(
        f"Cannot read {printable(error.filename)}: {error.strerror}. Check its permissions."
    )


def is_image(path: str) -> bool:
    return media.extension_of(encode_path(path)) in _IMAGE_EXTENSIONS


def extension(path: str) -> str:
    return posixpath.splitext(path)[1][1:].lower()


def without_extension(path: str) -> str:
    return posixpath.splitext(path)[0]


def stem(path: str) -> str:
    return without_extension(posixpath.basename(path))


def with_folder_renamed(path: str, old: str, new: str) -> str:
    """Replace the last folder with the name `old`, if the path has one."""
    before, found, after = f"/{path}".rpartition(f"/{old}/")
    return f"{before}/{new}/{after}"[1:] if found else path
