"""Where a pack's files come from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from packer.base.pool import Pool
from packer.layout.listing import FileReader, Listing

_LITTER = {b"thumbs.db", b"ehthumbs.db", b"desktop.ini", b"icon\r", b"__macosx", b"__pycache__"}
_LITTER |= {b"$recycle.bin", b"system volume information", b"lost+found", b"@eadir"}


class Source(FileReader, Protocol):
    """Where a build's files come from. It is pickled for every task, so it holds little."""

    def scan(self, pool: Pool) -> Listing:
        """List the files, without reading them if that is possible."""


def announce(source: Source, paths: Iterable[bytes]) -> None:
    """Say which files are read next, to a source that can fetch many at once."""
    if expect := getattr(source, "expect", None):
        expect(paths)


def is_litter(name: bytes) -> bool:
    return name[:1] == b"." or name.lower() in _LITTER
