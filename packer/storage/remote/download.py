"""One file behind a URL, read from start to end."""

from __future__ import annotations

import errno
import io
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from packer.base.errors import Unreachable
from packer.base.text import printable
from packer.storage.remote.client import Client

_BLOCK = 16 << 20


class Download(io.RawIOBase):
    """After a fault it goes on where it was."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._file: Any = None
        path, mark, query = url.partition("?")
        folder, _, name = path.rpartition("/")
        self._client, self._at = Client(folder + mark + query, options), 0
        self._name = unquote(name) if self._client.kind == "http" else name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._client.call("read", self._name, partial(self._read, len(buffer)))
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file") from None
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        self._drop()
        super().close()

    def _read(self, size: int, filesystem: Any, path: str) -> bytes:
        try:
            if self._file is None:
                self._open(filesystem, path)
            data: bytes = self._file.read(size)
            return data
        except Exception:
            self._drop()
            raise

    def _open(self, filesystem: Any, path: str) -> None:
        if self._client.kind != "http":
            self._file = filesystem.open(path, "rb", block_size=_BLOCK)
            self._file.seek(self._at)
            return
        # Without blocks there is one request, which needs no support for ranges.
        self._file, left = filesystem.open(path, "rb", block_size=0), self._at
        while left:
            if not (piece := self._file.read(min(left, _BLOCK))):
                where = printable(self._client.where(self._name))
                raise Unreachable(f"{where} shrank while it was being read. Read it again.")
            left -= len(piece)

    def _drop(self) -> None:
        if self._file is not None:
            with suppress(Exception):  # the connection may be gone
                self._file.close()
            self._file = None
