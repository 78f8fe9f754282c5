"""What every place that holds a pack can do. Names are relative to the pack's `.packer` folder."""

from __future__ import annotations

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from xxhash import xxh3_128

from packer.base.errors import PackerError
from packer.base.text import printable

HIDDEN = ".packer"

A = TypeVar("A")
R = TypeVar("R")


class CacheSettings(NamedTuple):
    """None stands for the default."""

    folder: str | None = None
    size: int | None = None


class Store(ABC):
    """A file appears whole or not at all."""

    given: str  # as the user wrote it, less any secret
    name: str  # the same, safe to print
    identity: str  # the same from any current folder
    cache: CacheSettings | None = None  # without one, files are mapped where they lie
    lists = True  # whether `names` and `links` can tell what is there
    has_cheap_links = True  # whether links are made for a pack that has none

    @abstractmethod
    def path(self, name: str) -> str:
        """Where other programs find a file."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def occupied(self) -> bool:
        """Whether anything is there, be it a pack or not."""

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def size(self, name: str) -> int | None: ...

    def has(self, name: str) -> bool:
        """Look for a small file, as quickly as can be and with no second try."""
        return self.size(name) is not None

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return self.each(self.size, names)

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def read_range(self, name: str, start: int, end: int, size: int) -> bytes:
        """Part of a file of this size. Raise `FileNotFoundError`, or `EOFError` if it is cut."""

    def serves_ranges(self) -> bool:
        """Whether `read_range` costs less than the whole file."""
        return True

    @abstractmethod
    def download(self, name: str, target: str, size: int | None = None) -> None:
        """Copy a file to a local path, or raise `FileNotFoundError`. `size` is a hint."""

    def digest(self, name: str) -> str:
        with self.temporary() as temporary:
            self.download(name, temporary)
            return digest_file(temporary)

    def each(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        """Call a function that waits for this store, on many items at once where that helps."""
        return list(map(function, items))

    @abstractmethod
    def free_space(self) -> int | None: ...

    @abstractmethod
    def temporary(self) -> AbstractContextManager[str]:
        """Give an unused local path, for a file that `put` can take."""

    @abstractmethod
    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        """Store a finished file. It is sure to last once `create` has returned."""

    def write(self, name: str, data: bytes, durable: bool = True) -> None:
        with self.temporary() as temporary:
            Path(temporary).write_bytes(data)
            self.put(temporary, name, durable)

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists, and say whether this call did. One rival wins."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def created(self) -> AbstractContextManager[None]:
        """Make room for a pack, and give it back if the block fails with nothing stored."""

    @abstractmethod
    def locked(self, command: str) -> AbstractContextManager[object]:
        """Keep other writers out if that is possible. It only saves wasted work."""

    @abstractmethod
    def links(self) -> dict[str, str | None]:
        """Map each name at the top of the pack to the stored file that it points at, if any."""

    @abstractmethod
    def link(self, visible: str, name: str) -> None:
        """Show a stored file at the top of the pack, by the cheapest means available."""

    @abstractmethod
    def unlink(self, visible: str) -> None: ...


def digest_file(path: str | Path) -> str:
    digest = xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 18):
            digest.update(piece)
    return digest.hexdigest()


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn an error of the operating system into one that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Free some space and run it again; finished work is kept."
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            fix = "Check the permissions."
        else:
            fix = "Check the path and the disk, then try again."
        where = f" ({printable(error.filename)})" if isinstance(error.filename, str | bytes) else ""
        raise PackerError(f"Cannot {doing}: {error.strerror or error}{where}. {fix}") from None
