"""Reads one file behind a URL from start to end, through any number of broken connections."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from xxhash import xxh3_128

from packer.base.errors import Unreachable
from packer.base.text import printable
from packer.storage.remote.clients.base import Client
from packer.storage.remote.clients.streams import Replaced, Stream
from packer.storage.threads import IoThreads

_PIECE = 4 << 20
_SMALLEST_PART = 32 << 20  # of a file that is downloaded over several connections


class Download(io.RawIOBase):
    """A readable file for a client's file. After a fault it goes on where it was.

    All its bytes are of one version. A new connection starts in the middle only if the server
    names the same version. Otherwise it starts over, and must first repeat the bytes read so far.

    `expected_size` saves a request to a server that does not tell sizes.
    """

    def __init__(
        self, client: Client, name: str, expected_size: int | None = None, retry: bool = True
    ) -> None:
        self._stream: Stream | None = None  # while a connection is open
        self._client = client
        self._name = name
        self._retry = retry
        self._position = 0
        self._hash = xxh3_128()  # of the bytes read so far
        self._likely_end = expected_size
        self.size: int | None = None  # both are known after `connect`, if the server tells them
        self.version: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def pieces(self, end: float = math.inf) -> Iterator[bytes]:
        """Yield the rest of the file, or the bytes before the offset `end`."""
        while self._position < end and (data := self._next(int(min(_PIECE, end - self._position)))):
            yield data

    def connect(self) -> None:
        """Open the file now, and not at the first read."""
        self._client.call("read", self._name, self._connected, self._retry)

    def from_offset(self, start: int) -> Download:
        """Return another download of the same version, which begins at `start`."""
        other = Download(self._client, self._name, retry=self._retry)
        other._position, other.size, other.version = start, self.size, self.version
        return other

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _next(self, most: int) -> bytes:
        if self._position == self.size:
            return b""
        data = self._client.call("read", self._name, partial(self._read, most), self._retry)
        self._position += len(data)
        self._hash.update(data)
        return data

    def _read(self, most: int, filesystem: Any, path: str) -> bytes:
        try:
            while True:
                stream = self._connected(filesystem, path)
                if (data := stream.read(most)) or self._is_at_end(stream):
                    return data
                # The connection may have broken. If a second one ends here too, so does the file.
                self._likely_end, self.version = self._position, None
                self._disconnect()
        except Exception as error:
            self._disconnect()
            if isinstance(error, Replaced) and self._position:
                url = printable(self._client.url_of(self._name))
                message = f"{url} was replaced while it was being read. Read it again."
                raise Unreachable(message) from None
            raise

    def _is_at_end(self, stream: Stream) -> bool:
        """Return whether a stream that has no more bytes is known to have given the whole file."""
        if self.size is None:
            return stream.has_sure_end or self._position == self._likely_end
        if self._position != self.size:
            raise ConnectionError(f"it sent {self._position:,} bytes instead of {self.size:,}")
        return True

    def _connected(self, filesystem: Any, path: str) -> Stream:
        """Return a stream that is at our position, and of the version that has been read so far."""
        if self._stream is None:
            stream = self._client.open_stream(filesystem, path, self._position, self.version)
            self._stream = stream
            if stream.start == 0:
                self._skip_known_bytes(stream)
            elif (stream.start, stream.version) != (self._position, self.version):
                raise Replaced
            self.size, self.version = stream.size, stream.version
        return self._stream

    def _skip_known_bytes(self, stream: Stream) -> None:
        skipped, remaining = xxh3_128(), self._position
        while remaining and (piece := stream.read(min(remaining, _PIECE))):
            skipped.update(piece)
            remaining -= len(piece)
        if remaining and not stream.has_sure_end:
            raise ConnectionError("the connection broke")
        if skipped.digest() != self._hash.digest() or remaining:
            raise Replaced

    def _disconnect(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None


def download_file(client: Client, name: str, target: str, expected_size: int | None) -> None:
    """Copy one version of a file to a local path. A missing one leaves nothing there."""
    with Download(client, name, expected_size) as first:
        first.connect()
        size = first.size if first.version else None
        parts = max(1, min(client.parallel_downloads, (size or 0) // _SMALLEST_PART))
        starts = [(size or 0) * part // parts for part in range(parts)]
        downloads = [first, *map(first.from_offset, starts[1:])]
        bounds = list(pairwise([*starts, math.inf]))

        def save(part: int) -> None:
            start, end = bounds[part]
            with downloads[part] as download, open(target, "r+b") as file:
                file.seek(int(start))
                file.writelines(download.pieces(end))

        open(target, "wb").close()
        IoThreads(parts).map(save, range(parts))
