"""One file behind a URL as a stream, read from start to end."""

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
    """A readable file for a URL. After a network fault it goes on where it was."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._file: Any = None  # fsspec's, while a connection is open
        self._position = 0
        path, question_mark, query = url.partition("?")
        folder, _, name = path.rpartition("/")
        self._client = Client(folder + question_mark + query, options)
        self._name = unquote(name) if self._client.kind == "http" else name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._client.call("read", self._name, partial(self._read, len(buffer)))
        except FileNotFoundError:  # that names the client's URL, which is only the folder's
            raise FileNotFoundError(errno.ENOENT, "No such file") from None
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _read(self, size: int, filesystem: Any, path: str) -> bytes:
        try:
            if self._file is None:
                self._open_at_position(filesystem, path)
            data: bytes = self._file.read(size)
            return data
        except Exception:
            self._disconnect()
            raise

    def _open_at_position(self, filesystem: Any, path: str) -> None:
        if self._client.kind == "http":
            # Without blocks there is one request, which needs no support for ranges.
            self._file = filesystem.open(path, "rb", block_size=0)
            self._skip(self._position)
        else:
            self._file = filesystem.open(path, "rb", block_size=_BLOCK)
            self._file.seek(self._position)

    def _skip(self, count: int) -> None:
        while count:
            piece = self._file.read(min(count, _BLOCK))
            if not piece:
                url = printable(self._client.url_of(self._name))
                raise Unreachable(f"{url} shrank while it was being read. Read it again.")
            count -= len(piece)

    def _disconnect(self) -> None:
        if self._file is not None:
            with suppress(Exception):  # the connection may be gone
                self._file.close()
            self._file = None
