"""The `Store` of a pack in S3, or in any other file system that fsspec has."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from packer.base.errors import PackerError, Unreachable
from packer.base.text import printable
from packer.storage import threads
from packer.storage.local.temporary import temporary_folder
from packer.storage.remote.clients import open_client
from packer.storage.remote.clients.download import Download, download_file
from packer.storage.store import HIDDEN, UNKNOWN_SIZE, CacheSettings, Store, WriteAt

A = TypeVar("A")
R = TypeVar("R")


class RemoteStore(Store):
    """A pack behind a URL. It has no lock: the conditional write of a commit settles every race."""

    has_cheap_links = False

    def __init__(self, url: str, options: Mapping[str, Any] | None, cache: CacheSettings) -> None:
        self._client = open_client(url, options)
        self.given = self.identity = self._client.url
        self.name = printable(self.given)
        self.cache = cache

    def path(self, name: str) -> str:
        return self._client.url_of(stored(name))

    def exists(self) -> bool:
        return any(self._client.list_folder(HIDDEN))

    def occupied(self) -> bool:
        return any(self._client.list_folder(""))

    def names(self, folder: str) -> list[str]:
        return list(self._list(folder))

    def _list(self, folder: str) -> dict[str, int]:
        """Return the entries of a folder, with their sizes."""
        entries = self._client.list_folder(stored(folder))
        return {name: UNKNOWN_SIZE if size is None else size for name, size, _ in entries}

    def size(self, name: str) -> int | None:
        size = self._reported_size(name)
        if size != UNKNOWN_SIZE:
            return size
        with suppress(FileNotFoundError), Download(self._client, stored(name)) as download:
            return sum(map(len, download.pieces()))
        return None

    def _reported_size(self, name: str, retry: bool = True) -> int | None:
        """Like `size`, but `UNKNOWN_SIZE` if the server does not tell."""
        with suppress(FileNotFoundError):
            size = self._client.info(stored(name), retry).size
            return UNKNOWN_SIZE if size is None else size
        return None

    def has(self, name: str) -> bool:
        try:  # by reading it, since a server may take two requests to tell a size
            self._client.read(stored(name), retry=False)
        except FileNotFoundError:
            return False
        return True

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        folders = sorted({posixpath.dirname(name) for name in names})
        listings = dict(zip(folders, self.each(self._list, folders)))
        return [listings[folder].get(file) for folder, file in map(posixpath.split, names)]

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._client.read(stored(name))
        return None

    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        try:
            self._client.read_range(stored(name), start, end, size, write)
        except Unreachable:
            if self._has_other_size(name, size):  # then the file is at fault, not the server
                raise EOFError from None
            raise

    def _has_other_size(self, name: str, expected: int) -> bool:
        try:
            return self._reported_size(name, retry=False) not in (None, UNKNOWN_SIZE, expected)
        except PackerError:
            return False

    def download(self, name: str, target: str, size: int | None = None) -> None:
        download_file(self._client, stored(name), target, size)

    def each(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        return threads.requests.map(function, items)

    def free_space(self) -> None:
        return None

    @contextmanager
    def temporary(self) -> Iterator[str]:
        with temporary_folder() as folder:
            yield f"{folder}/file"

    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        self._client.upload(temporary, stored(name))

    def write(self, name: str, data: bytes, durable: bool = True) -> None:
        self._client.write(stored(name), data)

    def create(self, name: str, data: bytes) -> bool:
        # A retry is refused if the first try got through and only its reply was lost.
        return self._write_if_absent(name, data) or self.read(name) == data

    def _write_if_absent(self, name: str, data: bytes) -> bool:
        try:
            self._client.write(stored(name), data, exclusive=True)
        except FileExistsError:
            return False
        return True

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._client.delete(stored(name))

    def created(self) -> nullcontext[None]:
        return nullcontext()

    def locked(self, command: str) -> nullcontext[None]:
        """Lock nothing, but refuse a server that would let two commits win.

        Such a server ignores the condition of a write, so it creates the same file twice.
        """
        if self._write_if_absent("lock", b"") and self._write_if_absent("lock", b""):
            self.delete("lock")
            raise PackerError(
                f"The server of {self.name} ignores conditional writes (If-None-Match), so two "
                "commands could overwrite each other's snapshots. Upgrade it, or work on a local "
                "pack and upload that with the server's own tool."
            )
        return nullcontext()

    def links(self) -> dict[str, str | None]:
        return dict.fromkeys(self._list(".."))  # they are copies, which point at nothing

    def link(self, link: str, name: str) -> None:
        self._client.copy(stored(name), link)

    def unlink(self, link: str) -> None:
        self.delete(f"../{link}")


def stored(name: str) -> str:
    """Return a stored file's name as the client knows it: relative to the top of the pack."""
    return posixpath.join(HIDDEN, name)
