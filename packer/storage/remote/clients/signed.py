"""A short cut for ranges from S3: sign each file's URL once, then use plain HTTP.

It takes a fraction of the processor time of a request through s3fs. A fault of the network or the
server is raised, for the retry policy. After any other failure the caller asks s3fs, which knows
about regions, certificates and renewing credentials.
"""

from __future__ import annotations

import http.client
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

from packer.storage.remote.failures import BadStatus, is_transient_status
from packer.storage.remote.settings import timeout_seconds
from packer.storage.store import WriteAt

_PIECE_BYTES = 1 << 20  # a reply is passed on in pieces, whose memory is used again
_SIGNATURE_SECONDS = 3600
_IDLE_SECONDS = 4  # servers close a connection that has been idle for about five seconds
_FAILURES_TO_GIVE_UP = 3  # if no read has ever worked, as with another region's bucket


class SignedReads:
    """Reads ranges through signed URLs, for all threads of one process.

    `sign(path, seconds)` returns a URL of a file that is valid for that long.
    """

    def __init__(self, sign: Callable[[str, int], str]) -> None:
        self._sign = sign
        self._urls: dict[str, tuple[SplitResult, float]] = {}  # each with when to renew it
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []  # each with its last use
        self._has_worked = False
        self._failures = 0

    def read(self, path: str, start: int, end: int, write: WriteAt) -> bool:
        """Pass a range of a file to `write`, or return False if the caller must ask s3fs."""
        if not self._has_worked and self._failures >= _FAILURES_TO_GIVE_UP:
            return False
        url = self._signed_url(path)
        if _is_proxied(url.scheme, url.netloc):
            return False
        connection = self._connection(url)
        try:
            reply = self._ask(connection, url, f"bytes={start}-{end - 1}")
            if reply and reply.status == 206 and reply.length == end - start:
                _pass_on(reply, end - start, write)
                self._has_worked = True
                self._idle.append((connection, time.monotonic()))
                return True
            if reply and is_transient_status(reply.status):
                raise BadStatus(reply.status, reply.headers)
        except BaseException:
            connection.close()
            raise
        connection.close()
        self._urls.pop(path, None)
        self._failures += 1
        return False

    def _ask(
        self, connection: http.client.HTTPConnection, url: SplitResult, byte_range: str
    ) -> http.client.HTTPResponse | None:
        """Send a request. Return None if it is this way of connecting that may be at fault."""
        was_idle = connection.sock is not None
        if not was_idle and not self._has_worked:
            try:
                connection.connect()
            except OSError:  # as with a certificate that only s3fs was told of
                return None
        try:
            target = f"{url.path}?{url.query}".rstrip("?")
            connection.request("GET", target, headers={"Range": byte_range})
            return connection.getresponse()
        except ConnectionError:
            if was_idle:  # the server had closed it
                return None
            raise

    def _signed_url(self, path: str) -> SplitResult:
        now = time.monotonic()
        url, renew_at = self._urls.get(path, (None, now))
        if url is None or renew_at < now:
            url = urlsplit(self._sign(path, _SIGNATURE_SECONDS))
            self._urls[path] = url, now + _SIGNATURE_SECONDS / 2
        return url

    def _connection(self, url: SplitResult) -> http.client.HTTPConnection:
        """Take an idle connection that should still be open, or else make a new one."""
        with suppress(IndexError):  # other threads take from the list too, so ask it only by `pop`
            while True:
                connection, last_use = self._idle.pop()
                if time.monotonic() - last_use < _IDLE_SECONDS:
                    return connection
                connection.close()
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=timeout_seconds())
        return http.client.HTTPSConnection(
            url.netloc, timeout=timeout_seconds(), context=_tls_context()
        )


def _pass_on(reply: http.client.HTTPResponse, length: int, write: WriteAt) -> None:
    received = 0
    while piece := reply.read(_PIECE_BYTES):
        write(received, piece)
        received += len(piece)
    if received != length:
        raise ConnectionError(f"it sent {received:,} bytes instead of {length:,}")


@cache
def _is_proxied(scheme: str, host: str) -> bool:
    return scheme in getproxies() and not proxy_bypass(host)


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
