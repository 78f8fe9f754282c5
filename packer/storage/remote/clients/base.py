"""`Client`, the interface for requests to a URL, with the connection and retries that all share."""

from __future__ import annotations

import atexit
import os
import posixpath
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from packer.base.errors import PackerError, UsageError
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import printable
from packer.storage.remote import failures
from packer.storage.remote.clients.streams import Stream
from packer.storage.remote.endpoint import Endpoint
from packer.storage.remote.retry import exiting, retried
from packer.storage.remote.watchdog import Stalled
from packer.storage.store import WriteAt

R = TypeVar("R")

# The keys under which various stores give a value that changes with a file's bytes.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created"),
    *("blob_id", "xet_hash", "CRC"),
)


class Entry(NamedTuple):
    """What a store says of one file or folder."""

    name: str  # in a listing, relative to the folder that was listed
    size: int | None  # None if the store does not tell
    version: str | None = None  # changes whenever the bytes do; None if the store has no such thing

    @classmethod
    def of(cls, name: str, details: Mapping[str, Any]) -> Entry:
        """Make one from the dict that fsspec has for a file."""
        size = details.get("size")
        values = [str(details[key]) for key in _VERSION_KEYS if details.get(key)]
        return cls(name, size, repr([size, *values]) if values else None)


class _Connection(NamedTuple):
    filesystem: Any
    root: str  # the path in it that the URL stands for
    generation: int


# These are keyed by process id, since a forked child needs its own. It also keeps its parent's
# entries, because finalizing one would close the parent's sockets.
_connections: dict[tuple[int, str], _Connection] = {}
_connect_locks: dict[tuple[int, str], threading.Lock] = {}


class Client(ABC):
    """Makes requests for the files under one URL. Their names are relative to it.

    A missing file raises `FileNotFoundError`, and a failing server `Unreachable`. Every request is
    retried after a transient fault, unless `retry` is off.

    Each process connects on first use. The object itself holds no connection, so it can be pickled.
    """

    parallel_downloads = 1  # how many parts of one large file are worth downloading at once

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._generation = 0  # a connection of an earlier one is not used
        self.url = endpoint.public_url
        self.family = endpoint.family  # "s3", "http", or another fsspec protocol

    @abstractmethod
    def info(self, name: str, retry: bool = True) -> Entry:
        """Return a file's size and version. A folder counts as missing."""

    @abstractmethod
    def read(self, name: str, retry: bool = True) -> bytes:
        """Return all of a file."""

    @abstractmethod
    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        """Pass a range of a file to `write`, as `Store.read_range` does."""

    @abstractmethod
    def open_stream(self, filesystem: Any, path: str, start: int, version: str | None) -> Stream:
        """The request, for `call`, that opens a file at `start`, or else at its first byte.

        `version` is that of an earlier stream, if this one is to continue it.
        """

    @abstractmethod
    def list_folder(self, name: str) -> Iterator[Entry]:
        """Yield the files and folders in a folder. A missing one has none."""

    @abstractmethod
    def list_files(self) -> Iterator[Entry]:
        """Yield all files under the URL, at any depth. If it is one file, that has no name."""

    @abstractmethod
    def write(self, name: str, data: bytes, exclusive: bool = False) -> None:
        """Write a file. With `exclusive`, raise `FileExistsError` if it exists."""

    @abstractmethod
    def upload(self, local_path: str, name: str) -> None:
        """Write a file of any size from the local disk."""

    @abstractmethod
    def copy(self, name: str, target: str) -> None:
        """Copy a file within the store, unless the target is known to have the same bytes."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file."""

    @abstractmethod
    def _open_filesystem(self) -> tuple[Any, str]:
        """Return `new_filesystem` for the endpoint, with what this client adds to its options."""

    def url_of(self, name: str) -> str:
        """Return a file's URL, without secrets."""
        return self._join(self.url, name)

    def reconnect(self) -> None:
        """Have this client, and its copies in other processes, use no connection made so far."""
        self._generation = time.time_ns()

    def call(self, verb: str, name: str, request: Callable[[Any, str], R], retry: bool = True) -> R:
        """Return `request(filesystem, path)` for a file, under the retry policy.

        `request` should be one request, and must not wait forever. Error messages start with
        "Cannot `verb`".
        """

        def send() -> R:
            filesystem, root, _ = self._connection()
            return request(filesystem, self._join(root, name))

        def diagnose(error: Exception) -> failures.Fault:
            doing = f"{verb} {printable(self.url_of(name))}"
            fault = failures.diagnose(error, self._endpoint, doing)
            if fault.needs_new_connection:
                self.reconnect()
            return fault

        return retried(send, diagnose, retry)

    def _join(self, root: str, name: str) -> str:
        """Append a name to a URL or a path. Object stores do not resolve `..`, so this does."""
        name = posixpath.normpath(name)
        while name.partition("/")[0] == "..":
            root = root.rpartition("/")[0]
            name = name[len("../") :]
        return root if name in ("", ".") else f"{root}/{self._escape(name)}"

    def _escape(self, name: str) -> str:
        return name

    def _connection(self) -> _Connection:
        key = os.getpid(), self._endpoint.key
        with _connect_locks.setdefault(key, threading.Lock()):
            if key not in _connections or _connections[key].generation < self._generation:
                filesystem, root = self._connect()
                _connections[key] = _Connection(filesystem, root.rstrip("/"), self._generation)
                # Registered after the libraries' own clean-up, so it runs before that.
                atexit.register(exiting.set)
            return _connections[key]

    def _connect(self) -> tuple[Any, str]:
        try:
            return self._open_filesystem()
        except (PackerError, Stalled, ConnectionError, TimeoutError):
            raise
        except Exception as error:
            doing = f"use {printable(self.url)}"
            raise_if_shortage(error, doing)
            if isinstance(error, ImportError):
                raise self._endpoint.missing_library(error) from None
            raise UsageError(
                f"Cannot {doing}: {self._endpoint.describe(error)}. Check the URL and the storage "
                "options."
            ) from None


def load_library(protocol: str) -> None:
    """Import the library of a protocol, and start fsspec's event loop if that needs it."""
    import fsspec.asyn

    if fsspec.get_filesystem_class(protocol).async_impl:
        try:
            fsspec.asyn.get_loop()
        except BaseException:
            # fsspec would keep a loop that no thread runs, and every later request would hang.
            fsspec.asyn.reset_lock()
            raise


def new_filesystem(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """Return a file system that shares no sockets and no listings, and the URL's path in it."""
    import fsspec

    uncached = {"use_listings_cache": False, "skip_instance_cache": True}
    filesystem, root = fsspec.core.url_to_fs(url, **{**options, **uncached})
    return filesystem, root


def checked_range(data: bytes, start: int, end: int, size: int) -> bytes:
    """Return the range that a reply should hold, or raise an error that is retried."""
    if len(data) == size:  # some servers ignore the range
        return data[start:end]
    if len(data) != end - start:
        raise ConnectionError(f"it sent {len(data):,} bytes instead of {end - start:,}")
    return data
