"""`Client`, through which every request to a URL goes, with retries and clear errors."""

from __future__ import annotations

import atexit
import os
import posixpath
import random
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from packer.base.errors import PackerError, Unreachable
from packer.base.text import printable
from packer.storage.remote.endpoint import Connection, Endpoint
from packer.storage.remote.failures import raise_if_permanent
from packer.storage.remote.settings import retries, timeout_seconds
from packer.storage.remote.signed import SignedReads

R = TypeVar("R")

# The S3 options that allow `SignedReads`. Others might say how to connect, which only s3fs heeds.
_SIGNABLE_OPTIONS = {"anon", "endpoint_url", "key", "profile", "secret", "token"}

# These are keyed by process id, since a forked child needs its own. It also keeps its parent's
# entries, because finalizing one would close the parent's sockets.
_connections: dict[tuple[int, str], Connection] = {}
_signed_reads: dict[tuple[int, str], SignedReads] = {}
_connect_locks: dict[int, threading.Lock] = {}

_exiting = threading.Event()  # set when the interpreter exits, which ends all retries


class Client:
    """Makes requests for the files under one URL. Their names are relative to it.

    Each process connects on first use. The object itself holds no connection, so it can be pickled.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._endpoint = Endpoint(url, options)
        self.url = self._endpoint.public_url
        self.kind = self._endpoint.family  # "s3", "http", or another fsspec protocol

    def url_of(self, name: str) -> str:
        """Return a file's URL, without secrets."""
        return self._join(self.url, name)

    def call(self, verb: str, name: str, request: Callable[[Any, str], R], retry: bool = True) -> R:
        """Return `request(filesystem, path)` for a file, and try again after a passing fault.

        A missing file and a lost race to create one raise the usual `OSError`s. Other errors
        become `Unreachable`, whose message starts with "Cannot `verb`".
        """
        further_attempts = retries()  # read in any case, so that a bad value is always named
        attempts = 1 + further_attempts if retry else 1
        for attempt in range(1, attempts + 1):
            filesystem, root = self._connection()
            try:
                return request(filesystem, self._join(root, name))
            except PackerError:
                raise
            except Exception as error:
                headline = f"Cannot {verb} {printable(self.url_of(name))}"
                cause = raise_if_permanent(error, self._endpoint, headline)
            if attempt == attempts or _exiting.is_set():
                break
            time.sleep(_pause_after(attempt))
        raise Unreachable(
            f"{headline}: {cause}, on each of {attempt} tries. "
            "Check the network and the server; PACKER_RETRIES and PACKER_TIMEOUT allow more time."
        )

    def whole(self, filesystem: Any, path: str) -> bytes:
        """The request, for `call`, that reads all of a small file."""
        # Left to itself, s3fs would first ask for the size.
        options = {"max_concurrency": 1} if self.kind == "s3" else {}
        data: bytes = filesystem.cat_file(path, **options)
        return data

    def try_signed_read(self, name: str, start: int, end: int) -> bytes | None:
        """Return a range through `SignedReads`, or None if that is impossible or has failed."""
        if self.kind != "s3" or not self._endpoint.options.keys() <= _SIGNABLE_OPTIONS:
            return None
        key = os.getpid(), self._endpoint.key
        if key not in _signed_reads:  # of threads that race here, the first one's stays
            _signed_reads.setdefault(key, SignedReads(self._sign, timeout_seconds()))
        return _signed_reads[key].read(name, start, end)

    def _sign(self, name: str, seconds: int) -> str:
        return str(self.call("read", name, lambda fs, path: fs.url(path, seconds)))

    def _join(self, root: str, name: str) -> str:
        """Append a name to a URL or a path. Object stores do not resolve `..`, so this does."""
        name = posixpath.normpath(name)
        while name.partition("/")[0] == "..":
            root = root.rpartition("/")[0]
            name = name[len("../") :]
        if name in ("", "."):
            return root
        if self.kind == "http":
            name = quote(name, errors="surrogateescape")
        return f"{root}/{name}"

    def _connection(self) -> Connection:
        key = os.getpid(), self._endpoint.key
        if key not in _connections:
            with _connect_locks.setdefault(os.getpid(), threading.Lock()):
                if key not in _connections:
                    _connections[key] = self._endpoint.connect()
                    # Registered after the libraries' own clean-up, so it runs before that.
                    atexit.register(_exiting.set)
        return _connections[key]


def _pause_after(attempt: int) -> float:
    """Return seconds that double from 0.1 to 5, less a random part that spreads out retries."""
    longest: float = min(5, 0.05 * 2**attempt)
    return longest * random.SystemRandom().uniform(0.5, 1)  # leaves the user's seeded state alone
