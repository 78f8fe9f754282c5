"""A `Stream` is one version of a file, open for reading in order. It retries nothing."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from typing import Protocol

from packer.storage.remote.watchdog import Watchdog


class Stream(Protocol):
    """A file that a client has opened."""

    start: int  # the offset in the file of its first byte
    size: int | None  # of the whole file, if the server tells
    version: str | None  # if the server gives one that is sure to change with the bytes
    has_sure_end: bool  # False if a broken connection looks like the end of the file

    def read(self, most: int) -> bytes:
        """Return the next bytes, or none at the end."""

    def close(self) -> None: ...


class Replaced(Exception):
    """The file of a stream has been replaced by another version."""


class Body:
    """The `Stream` of an HTTP reply's body, which arrives on an event loop. Make it there."""

    def __init__(
        self,
        read: Callable[[int], Awaitable[bytes]],
        close: Callable[[], object],
        content_range: str | None,
        content_length: int | None,
        etag: str | None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._read = read
        self._close = close
        self._error: Exception | None = None
        self.start, self.size = 0, content_length
        if content_range and (numbers := re.search(r"(\d+)-\d+/(\d*)", content_range)):
            self.start, self.size = int(numbers[1]), int(numbers[2]) if numbers[2] else None
        self.version = etag if etag and not etag.startswith("W/") else None  # W/ marks a weak one
        self.has_sure_end = content_length is not None

    def read(self, most: int) -> bytes:
        watchdog = Watchdog()
        return watchdog.on_loop(self._loop, self._read_some(most, watchdog))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._close)

    async def read_all(self, watchdog: Watchdog) -> bytes:
        """Return the rest, and close the stream."""
        try:
            data = await self._read_some(sys.maxsize, watchdog)
            if self._error:
                raise self._error
            return data
        finally:
            self._close()

    async def _read_some(self, most: int, watchdog: Watchdog) -> bytes:
        """Return what came before an error, and keep the error for the next call."""
        pieces: list[bytes] = []
        try:
            while most and not self._error and (piece := await self._read(min(most, 1 << 20))):
                pieces.append(piece)
                most -= len(piece)
                watchdog.note_progress()
        except Exception as error:
            self._error = error
        if self._error and not pieces:
            raise self._error
        return b"".join(pieces)
