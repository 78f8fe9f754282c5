"""The list of a source's files, which is the result of the first step of a build."""

from __future__ import annotations

import re
import unicodedata
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from packer.base.guesses import Guess
from packer.base.problems import Outcome, Problem, Problems
from packer.base.text import decode_path, encode_path
from packer.base.text.texts_builder import TextsBuilder

if TYPE_CHECKING:  # a scan can start before all of this is imported
    import numpy as np

    from packer.base.text.texts import Texts
    from packer.layout.samples import SampleLayout

UNREAD = 0  # the stamp of a file that cannot be read just now, and whose packed copy stays

TAR_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)


class FileReader(Protocol):
    """The part of a source that reads the files of its listing."""

    identity: str  # a rebuild from a source with another identity needs --reconfigure
    name: str  # short, for the pack's default name

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        """Return a listed file's bytes, never half of an edit, and their stamp.

        Raise `Unreadable` if that is not possible just now.
        """


@dataclass(frozen=True)
class Listing:
    """A source's files, in any order. Paths are bytes, relative, with `/` between folders.

    A file's *stamp* is a number other than 0 that changes whenever the file may have changed,
    such as a hash of its size and times. A rebuild reads only the files that have a new stamp.
    """

    paths: Texts
    sizes: np.ndarray
    stamps: np.ndarray
    problems: Problems  # what the scan met and did not list
    warnings: tuple[str, ...] = ()
    folders: tuple[bytes, ...] = ()  # those of the top two levels, even if they are empty
    empty_folders: tuple[bytes, ...] = ()  # those without any entry; they end in /
    wrapper: bytes = b""  # the folder around everything in an archive, which paths leave out
    layout: SampleLayout | None = None  # from a source that already knows its samples
    guesses: tuple[Guess, ...] = ()  # those that the scan had to make

    def listed_path(self, path: str) -> bytes:
        """Return a path that a user wrote, as `paths` would have it."""
        return (encode_path(path) + b"/").removeprefix(self.wrapper).removesuffix(b"/")


class ListingBuilder:
    """Collects files during a scan. `finish` turns them into a `Listing`."""

    def __init__(self) -> None:
        self.paths = TextsBuilder()
        self.sizes, self.stamps = array("q"), array("q")
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.folders: list[bytes] = []
        self.empty_folders: list[bytes] = []

    def add(self, path: bytes, size: int, stamp: int) -> None:
        self.paths.append(path)
        self.sizes.append(size)
        self.stamps.append(stamp)

    def add_all(self, paths: list[bytes], sizes: list[int], stamps: list[int]) -> None:
        self.paths.extend(paths)
        self.sizes.fromlist(sizes)
        self.stamps.fromlist(stamps)

    def leave_out(self, path: bytes, outcome: Outcome, reason: str = "") -> None:
        self.problems.append(Problem(decode_path(path), outcome, reason))

    def ignore(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            self.leave_out(path, Outcome.IGNORED)

    def extend(self, other: ListingBuilder) -> None:
        self.paths.extend(other.paths)
        self.sizes += other.sizes
        self.stamps += other.stamps
        self.problems += other.problems
        self.warnings += other.warnings
        self.folders += other.folders
        self.empty_folders += other.empty_folders

    def finish(self, **details: Any) -> Listing:
        """`details` are the `wrapper`, the `layout` and the `guesses` of the listing."""
        import numpy as np

        from packer.base.text.texts import Texts

        return Listing(
            Texts.built(self.paths),
            np.frombuffer(self.sizes, np.int64),
            np.frombuffer(self.stamps, np.int64),
            Problems(self.problems),
            tuple(self.warnings),
            tuple(self.folders),
            tuple(self.empty_folders),
            **details,
        )


def compose_accents(name: str) -> str:
    """Spell accents as a keyboard types them. Names from macOS have them decomposed."""
    return unicodedata.normalize("NFC", name)


def has_tar_suffix(name: str) -> bool:
    """Return whether a name ends like that of a tar, compressed or not."""
    return bool(TAR_SUFFIX.search(name))
