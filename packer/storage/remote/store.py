"""The `Store` of a pack in S3, or in any other file system that fsspec has."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.storage import threads
from packer.storage.local.temporary import temporary_folder
from packer.storage.remote.client import Client
from packer.storage.store import HIDDEN, CacheSettings, Store

A = TypeVar("A")
R = TypeVar("R")

_S3_UPLOAD = {"chunksize": 16 << 20, "max_concurrency": 4}  # that many parts are in memory
_WITHOUT_FOLDERS = ("s3", "gs", "gcs", "az", "abfs")


class RemoteStore(Store):
    """A pack behind a URL. It has no lock: the conditional write of a commit settles every race."""

    has_cheap_links = False

    def __init__(self, url: str, options: Mapping[str, Any] | None, cache: CacheSettings) -> None:
        self._client = Client(url, options)
        self.given = self.identity = self._client.url
        self.name = printable(self.given)
        self.cache = cache

    def _call(
        self, verb: str, name: str, request: Callable[[Any, str], R], retry: bool = True
    ) -> R:
        """Like `Client.call`, for the name of a stored file."""
        return self._client.call(verb, posixpath.join(HIDDEN, name), request, retry)

    def path(self, name: str) -> str:
        return self._client.url_of(posixpath.join(HIDDEN, name))

    def exists(self) -> bool:
        return bool(self._list(""))

    def occupied(self) -> bool:
        return bool(self._list(".."))

    def names(self, folder: str) -> list[str]:
        return list(self._list(folder))

    def _list(self, folder: str) -> dict[str, int | None]:
        """Return the entries of a folder, with their sizes."""

        def request(filesystem: Any, path: str) -> dict[str, int | None]:
            sizes = {}
            for entry in filesystem.ls(path, detail=True):
                entry_path = entry["name"].rstrip("/")
                if entry_path != path:  # some stores list the folder itself
                    sizes[entry_path.rpartition("/")[2]] = entry.get("size")
            return sizes

        with suppress(FileNotFoundError):
            return self._call("list", folder, request)
        return {}

    def size(self, name: str, retry: bool = True) -> int | None:
        with suppress(FileNotFoundError):
            info = self._call("find", name, lambda fs, path: fs.info(path), retry)
            if info["type"] == "file":
                return int(info["size"] or 0)
        return None

    def has(self, name: str) -> bool:
        try:  # by reading it, since asking for a missing file's size takes two requests
            self._call("read", name, self._client.whole, retry=False)
        except FileNotFoundError:
            return False
        return True

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        folders = sorted({posixpath.dirname(name) for name in names})
        listings = dict(zip(folders, self.each(self._list, folders)))
        return [listings[folder].get(file) for folder, file in map(posixpath.split, names)]

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._call("read", name, self._client.whole)
        return None

    def read_range(self, name: str, start: int, end: int, size: int) -> bytes:
        def request(filesystem: Any, path: str) -> bytes:
            data: bytes = filesystem.cat_file(path, start=start, end=end)
            if len(data) == size:  # some servers ignore the range
                return data[start:end]
            if len(data) != end - start:
                raise ConnectionError(f"it sent {len(data):,} bytes instead of {end - start:,}")
            return data

        try:
            if data := self._client.try_signed_read(posixpath.join(HIDDEN, name), start, end):
                return data
            return self._call("read", name, request)
        except PackerError:
            if self._has_other_size(name, size):  # then the file is at fault, not the server
                raise EOFError from None
            raise

    def _has_other_size(self, name: str, expected: int) -> bool:
        try:
            return self.size(name, retry=False) not in (None, expected)
        except PackerError:
            return False

    def download(self, name: str, target: str, size: int | None = None) -> None:
        def request(filesystem: Any, path: str) -> None:
            filesystem.get_file(path, target)
            received = os.path.getsize(target)
            if received == size:
                return
            stored = filesystem.size(path)  # which a server need not tell
            if stored and received != stored:
                raise ConnectionError(f"it sent only {received:,} bytes")

        self._call("read", name, request)

    def each(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        return threads.requests.map(function, items)

    def free_space(self) -> None:
        return None

    @contextmanager
    def temporary(self) -> Iterator[str]:
        with temporary_folder() as folder:
            yield f"{folder}/file"

    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        options = _S3_UPLOAD if self._client.kind == "s3" else {}
        self._write(name, lambda fs, path: fs.put_file(temporary, path, **options))

    def write(self, name: str, data: bytes, durable: bool = True) -> None:
        self._write(name, lambda fs, path: fs.pipe_file(path, data))

    def create(self, name: str, data: bytes) -> bool:
        # A retry is refused if the first try got through and only its reply was lost.
        return self._write_if_absent(name, data) or self.read(name) == data

    def _write_if_absent(self, name: str, data: bytes) -> bool:
        try:
            self._write(name, lambda fs, path: fs.pipe_file(path, data, mode="create"))
        except FileExistsError:
            return False
        return True

    def _write(self, name: str, request: Callable[[Any, str], object]) -> None:
        """Run a request that writes a file, after making its folder if the store has folders."""

        def with_folder(filesystem: Any, path: str) -> None:
            if self._client.kind not in _WITHOUT_FOLDERS:
                filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            request(filesystem, path)

        self._call("write", name, with_folder)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("delete", name, lambda fs, path: fs.rm_file(path))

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
        def request(filesystem: Any, path: str) -> None:
            top = path.rpartition(f"/{HIDDEN}/")[0]
            copy = f"{top}/{link}"
            with suppress(FileNotFoundError):
                # The defaults differ, so that two files without an ETag do not count as equal.
                if filesystem.info(copy).get("ETag", 0) == filesystem.info(path).get("ETag", None):
                    return
            filesystem.cp_file(path, copy)

        self._call("copy", name, request)

    def unlink(self, link: str) -> None:
        self.delete(f"../{link}")
