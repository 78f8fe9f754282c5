"""`Store`, the interface to the place that holds a pack."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from packer.storage.local.files import digest_file

HIDDEN = ".packer"  # the folder in a pack that holds all its files, except the links
UNKNOWN_SIZE = -1  # of a file that exists, on a server that does not tell sizes

A = TypeVar("A")
R = TypeVar("R")

WriteAt = Callable[[int, bytes], object]  # takes an offset within a range, and the bytes from there


class CacheSettings(NamedTuple):
    """Where the cache lies and how many bytes it may take. None stands for the default."""

    folder: str | None = None
    size: int | None = None


class Store(ABC):
    """The files of one pack. A file that is written appears whole or not at all.

    A file's *name* is its path relative to the pack's `.packer` folder, such as
    `snapshots/000001.json`. So `../train-000000.tar` names a file at the top of the pack.
    """

    given: str  # the pack's path or URL as the user wrote it, less any secret
    name: str  # the same, safe to print
    identity: str  # the same, but independent of the current folder
    cache: CacheSettings | None = None  # without one, files are mapped where they lie
    lists = True  # whether it can list files, so that `names` and `links` tell what is there
    has_cheap_links = True  # whether `link` usually costs less than a copy of the file

    @abstractmethod
    def path(self, name: str) -> str:
        """Return the path or URL at which other programs find a file."""

    @abstractmethod
    def exists(self) -> bool:
        """Return whether a pack is there."""

    @abstractmethod
    def occupied(self) -> bool:
        """Return whether anything is there, be it a pack or not."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Return the entries of a folder, without the folder's name. A missing one has none."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """Return a file's size, or None if it is missing."""

    def has(self, name: str) -> bool:
        """Return whether a small file exists, as quickly as can be and with no second try."""
        return self.size(name) is not None

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        """Return the `size` of many files, or `UNKNOWN_SIZE` where that would take a download."""
        return self.each(self.size, names)

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it is missing."""

    @abstractmethod
    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        """Pass a range of a file that should have `size` bytes to `write`, in one piece or more.

        After a fault, the whole range is written again. So its pieces count only once this returns,
        and then they all come from one reply.

        Raise `FileNotFoundError` if the file is missing, and `EOFError` if it is cut short.
        """

    def serves_ranges(self) -> bool:
        """Return whether `read_range` costs less than reading the whole file."""
        return True

    @abstractmethod
    def download(self, name: str, target: str, size: int | None = None) -> None:
        """Copy a file to a local path, or raise `FileNotFoundError`. `size` is a hint."""

    def digest(self, name: str) -> str:
        """Return the `digest_file` of a file."""
        with self.temporary() as temporary:
            self.download(name, temporary)
            return digest_file(temporary)

    def each(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        """Map a function that waits for this store over items, many at once where that helps."""
        return list(map(function, items))

    @abstractmethod
    def free_space(self) -> int | None:
        """Return the bytes that can still be stored, or None if that is unknown."""

    def temporary_name(self) -> str:
        """Return an unused name for a stored file that only the running command needs."""
        return f"tmp/{os.urandom(12).hex()}.part"

    @abstractmethod
    def temporary(self) -> AbstractContextManager[str]:
        """Give an unused local path, for a file that `put` can take. The path goes afterwards."""

    @abstractmethod
    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        """Store a finished file from a `temporary` path.

        A durable file is sure to survive a power cut once a later `create` has returned.
        """

    def write(self, name: str, data: bytes, durable: bool = True) -> None:
        """Like `put`, for bytes in memory."""
        with self.temporary() as temporary:
            Path(temporary).write_bytes(data)
            self.put(temporary, name, durable)

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists, and return whether this call did.

        Of several processes that try at once, exactly one wins. Commits rely on that.
        """

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it exists."""

    @abstractmethod
    def created(self) -> AbstractContextManager[None]:
        """Make the pack's folders, and remove them again if the block fails with nothing stored."""

    @abstractmethod
    def locked(self, command: str) -> AbstractContextManager[object]:
        """Keep other writers out during the block, if the store can. They are told `command`.

        A lock only saves wasted work: the pack stays right without it.
        """

    @abstractmethod
    def links(self) -> dict[str, str | None]:
        """Map each entry at the top of the pack to the stored file that it points at, if any."""

    @abstractmethod
    def link(self, link: str, name: str) -> None:
        """Show a stored file as `link` at the top of the pack, by the cheapest means available."""

    @abstractmethod
    def unlink(self, link: str) -> None:
        """Remove an entry at the top of the pack, if it exists."""
