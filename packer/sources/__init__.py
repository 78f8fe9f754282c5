"""Where a pack's files come from."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from packer.pool import Pool

if TYPE_CHECKING:
    from packer.layout import Layout

_LITTER = {b"thumbs.db", b"ehthumbs.db", b"desktop.ini", b"icon\r", b"__macosx", b"__pycache__"}
_LITTER |= {b"$recycle.bin", b"system volume information", b"lost+found", b"@eadir"}


class Unreadable(Exception):
    """A file that cannot be read just now. The pack keeps the copy that it has."""


@dataclass
class Listing:
    """A source's files in any order. Paths are bytes, relative, with `/` between folders.

    A stamp is a number other than 0 that changes whenever the file may have changed.
    """

    paths: list[bytes] = field(default_factory=list)
    sizes: array[int] = field(default_factory=lambda: array("q"))
    stamps: array[int] = field(default_factory=lambda: array("q"))
    ignored: list[bytes] = field(default_factory=list)  # hidden files and litter; folders end in /
    refused: dict[bytes, str] = field(default_factory=dict)  # never packed, with the reason
    unreadable: dict[bytes, str] = field(default_factory=dict)  # files or whole folders
    folders: list[bytes] = field(default_factory=list)  # of the top two levels, even if empty
    empty: list[bytes] = field(default_factory=list)  # folders without any entry; they end in /
    wrapper: bytes = b""  # the folder around everything in an archive, which paths leave out
    layout: Layout | None = None  # from a source that knows its samples
    warnings: list[str] = field(default_factory=list)

    def add(self, path: bytes, size: int, stamp: int) -> None:
        self.paths.append(path)
        self.sizes.append(size)
        self.stamps.append(stamp)

    def extend(self, other: Listing) -> None:
        self.paths += other.paths
        self.sizes += other.sizes
        self.stamps += other.stamps
        self.ignored += other.ignored
        self.refused |= other.refused
        self.unreadable |= other.unreadable
        self.folders += other.folders
        self.empty += other.empty


class Source(Protocol):
    """It is pickled for every task, so it holds little."""

    identity: str  # a rebuild from a source with another identity needs --reconfigure
    name: str  # short, for the pack's default name

    def scan(self, pool: Pool) -> Listing: ...

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        """Return a listed file's bytes, never torn, and their stamp; or raise `Unreadable`."""


def announce(source: Source, paths: Iterable[bytes]) -> None:
    """Say which files are read next, to a source that can fetch many at once."""
    if expect := getattr(source, "expect", None):
        expect(paths)


def is_litter(name: bytes) -> bool:
    return name[:1] == b"." or name.lower() in _LITTER


def shared_start(names: list[bytes]) -> bytes:
    first, last = min(names, default=b""), max(names, default=b"")
    return first[: next((i for i, (a, b) in enumerate(zip(first, last)) if a != b), len(first))]


def text(path: bytes) -> str:
    """A path as text, the same under any locale. Bytes that are not UTF-8 survive `raw`."""
    return path.decode("utf-8", "surrogateescape")


def raw(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")
