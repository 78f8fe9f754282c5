"""The list of a source's files."""

from __future__ import annotations

import re
from array import array
from dataclasses import dataclass, field

from packer.layout import Layout

TAR_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)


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


def has_tar_suffix(name: str) -> bool:
    return bool(TAR_SUFFIX.search(name))
