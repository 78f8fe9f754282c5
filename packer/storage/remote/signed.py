"""A short cut for ranges from S3: sign each file's URL once, then use plain HTTP.

It takes a fraction of the processor time of a request through s3fs. It only ever tries: whatever
goes wrong, the caller asks s3fs, which knows about retries, regions and renewing credentials.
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

_VALID = 3600  # seconds
_IDLE = 4  # servers close a connection that has been idle for about five seconds
_REFUSALS = 3


class SignedReads:
    """For one process. `sign(name, seconds)` gives a file's URL."""

    def __init__(self, sign: Callable[[str, int], str], timeout: float) -> None:
        self._sign, self._timeout = sign, timeout
        self._urls: dict[str, tuple[SplitResult, float]] = {}
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self._proven, self._failures = False, 0

    def read(self, name: str, start: int, end: int) -> bytes | None:
        if not self._proven and self._failures >= _REFUSALS:  # as with another region's bucket
            return None
        url = self._url(name)
        if _is_proxied(url.scheme, url.netloc):
            return None
        connection = self._connection(url)
        with suppress(OSError, http.client.HTTPException):
            wanted = {"Range": f"bytes={start}-{end - 1}"}
            connection.request("GET", f"{url.path}?{url.query}".rstrip("?"), headers=wanted)
            reply = connection.getresponse()
            if reply.status == 206 and reply.length == end - start:
                data, self._proven = reply.read(), True
                self._idle.append((connection, time.monotonic()))
                return data
        connection.close()
        self._urls.pop(name, None)
        self._failures += 1
        return None

    def _url(self, name: str) -> SplitResult:
        now, known = time.monotonic(), self._urls.get(name)
        if known is None or known[1] < now:
            known = self._urls[name] = urlsplit(self._sign(name, _VALID)), now + _VALID / 2
        return known[0]

    def _connection(self, url: SplitResult) -> http.client.HTTPConnection:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE:
                    return connection
                connection.close()
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=self._timeout)
        return http.client.HTTPSConnection(url.netloc, timeout=self._timeout, context=_trust())


@cache
def _is_proxied(scheme: str, host: str) -> bool:
    return scheme in getproxies() and not proxy_bypass(host)


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()
