"""The `Client` for any fsspec file system, such as that of Google Cloud, Azure or a zip.

A listing or an upload is one call of the library, which may make many requests. Only the library
can retry one of those.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from packer.storage.remote.clients.base import (
    Client,
    Entry,
    checked_range,
    load_library,
    new_filesystem,
)
from packer.storage.remote.clients.streams import Replaced, Stream
from packer.storage.remote.watchdog import ANY_SIZE, ONE_REQUEST, Watchdog
from packer.storage.store import WriteAt

R = TypeVar("R")

_WITHOUT_FOLDERS = ("gs", "gcs", "az", "abfs", "abfss")
_BLOCK = 16 << 20  # what a stream asks for at once


class GenericClient(Client):
    """Calls the library in another thread, so that a `Watchdog` can give up on it."""

    def info(self, name: str, retry: bool = True) -> Entry:
        return self._watched("find", name, _fresh_info, retry=retry)

    def read(self, name: str, retry: bool = True) -> bytes:
        def request(filesystem: Any, path: str) -> bytes:
            filesystem.invalidate_cache(path)
            return bytes(filesystem.cat_file(path))

        return self._watched("read", name, request, ANY_SIZE, retry)

    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        from fsspec import AbstractFileSystem

        def request(filesystem: Any, path: str) -> bytes:
            # fsspec's own `cat_file` opens the file, which would read a block ahead.
            opens_file = type(filesystem).cat_file is AbstractFileSystem.cat_file
            options = {"cache_type": "none"} if opens_file else {}
            data = filesystem.cat_file(path, start=start, end=end, **options)
            return checked_range(data, start, end, size)

        timeouts = ANY_SIZE if end - start > _BLOCK else ONE_REQUEST
        write(0, self._watched("read", name, request, timeouts))

    def open_stream(self, filesystem: Any, path: str, start: int, version: str | None) -> Stream:
        return Watchdog().in_thread(partial(_Blocks, filesystem, path, start if version else 0))

    def list_folder(self, name: str) -> Iterator[Entry]:
        def request(filesystem: Any, path: str) -> list[Entry]:
            filesystem.invalidate_cache(path)
            by_path = {
                entry["name"].rstrip("/"): entry for entry in filesystem.ls(path, detail=True)
            }
            by_path.pop(path, None)  # some stores list the folder itself
            return [Entry.of(posixpath.basename(key), entry) for key, entry in by_path.items()]

        with suppress(FileNotFoundError):
            yield from self._watched("list", name, request, ANY_SIZE)

    def list_files(self) -> Iterator[Entry]:
        def request(filesystem: Any, root: str) -> list[Entry]:
            found = filesystem.find(root, detail=True).items()
            return [Entry.of(path.removeprefix(root).removeprefix("/"), its) for path, its in found]

        self.reconnect()  # a connection may hold old listings, or an archive that has been replaced
        with suppress(FileNotFoundError):
            yield from self._watched("list", "", request, ANY_SIZE)

    def write(self, name: str, data: bytes, exclusive: bool = False) -> None:
        options = {"mode": "create"} if exclusive else {}
        self._write(name, lambda fs, path: fs.pipe_file(path, data, **options))

    def upload(self, local_path: str, name: str) -> None:
        self._write(name, lambda fs, path: fs.put_file(local_path, path))

    def copy(self, name: str, target: str) -> None:
        def request(filesystem: Any, path: str) -> None:
            original = self._join(self._connection().root, name)
            with suppress(FileNotFoundError):
                etag = filesystem.info(path).get("ETag")
                if etag and etag == filesystem.info(original).get("ETag"):
                    return
            filesystem.cp_file(original, path)

        self._write(target, request)

    def delete(self, name: str) -> None:
        self._watched("delete", name, lambda fs, path: fs.rm_file(path))

    def _open_filesystem(self) -> tuple[Any, str]:
        url = self._endpoint.secret_url
        if "gs://" in url or "gcs://" in url:
            # Unless told before its import, gcsfs also uses gRPC, which may hang after a fork.
            os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        load_library(self._endpoint.protocol)
        return Watchdog().in_thread(partial(new_filesystem, url, self._endpoint.options))

    def _write(self, name: str, request: Callable[[Any, str], object]) -> None:
        """Run a request that writes a file, after making its folder if the store has folders."""

        def with_folder(filesystem: Any, path: str) -> None:
            if self.family not in _WITHOUT_FOLDERS:
                filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            filesystem.invalidate_cache(path)
            request(filesystem, path)

        self._watched("write", name, with_folder, ANY_SIZE)

    def _watched(
        self,
        verb: str,
        name: str,
        request: Callable[[Any, str], R],
        timeouts: int = ONE_REQUEST,
        retry: bool = True,
    ) -> R:
        """Like `call`, for a request that might wait forever."""

        def watched(filesystem: Any, path: str) -> R:
            return Watchdog(timeouts).in_thread(partial(request, filesystem, path))

        return self.call(verb, name, watched, retry)


def _fresh_info(filesystem: Any, path: str) -> Entry:
    filesystem.invalidate_cache(path)  # some libraries keep listings although they are told not to
    details = filesystem.info(path)
    if details["type"] == "directory":
        raise FileNotFoundError(path)
    return Entry.of(path, details)


class _Blocks:
    """The `Stream` of an fsspec file.

    The library may ask for each block anew, and so get it from a newer version. So a block counts
    only if the file still has its first version afterwards.
    """

    has_sure_end = True

    def __init__(self, filesystem: Any, path: str, start: int) -> None:
        self._filesystem = filesystem
        self._entry = _fresh_info(filesystem, path)
        self._file = filesystem.open(path, "rb", cache_type="none")
        self._file.seek(start)
        self._unread = memoryview(b"")
        self._position = self.start = start
        self.size, self.version = self._entry.size, self._entry.version

    def read(self, most: int) -> bytes:
        if not self._unread and self._position != self.size:
            self._unread = memoryview(Watchdog().in_thread(self._next_block))
        data, self._unread = bytes(self._unread[:most]), self._unread[most:]
        self._position += len(data)
        return data

    def close(self) -> None:
        with suppress(Exception):  # the connection may be gone
            Watchdog().in_thread(self._file.close)

    def _next_block(self) -> bytes:
        block: bytes = self._file.read(_BLOCK)
        if _fresh_info(self._filesystem, self._entry.name) != self._entry:
            raise Replaced
        return block
