"""The `Client` for a plain web server, which can only be read.

fsspec holds the aiohttp session and the user's options. The requests are made here, since fsspec
hides the status and the headers of a reply.
"""

from __future__ import annotations

import errno
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from packer.storage.remote.clients.base import (
    Client,
    Entry,
    checked_range,
    load_library,
    new_filesystem,
)
from packer.storage.remote.clients.download import Download
from packer.storage.remote.clients.streams import Body, Stream
from packer.storage.remote.failures import BadStatus, is_transient_status
from packer.storage.remote.settings import timeout_seconds
from packer.storage.remote.watchdog import Watchdog
from packer.storage.store import WriteAt


class WebClient(Client):
    """Makes GET and HEAD requests. The server need not support ranges, or tell sizes."""

    def info(self, name: str, retry: bool = True) -> Entry:
        def request(filesystem: Any, path: str) -> Entry:
            try:
                reply = _headers_only(filesystem, "HEAD", path)
                if reply.size is not None:
                    return Entry(name, reply.size, reply.version)
            except BadStatus as error:  # a signed URL, for one, allows only GET
                if error.status == 404 or is_transient_status(error.status):
                    raise
            try:
                reply = _headers_only(filesystem, "GET", path, Range="bytes=0-0")
            except BadStatus as error:
                if error.status != 416:  # Range Not Satisfiable
                    raise
                return Entry(name, 0)
            return Entry(name, reply.size, reply.version)

        return self.call("find", name, request, retry)

    def read(self, name: str, retry: bool = True) -> bytes:
        with Download(self, name, retry=retry) as download:
            return b"".join(download.pieces())

    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        def request(filesystem: Any, path: str) -> bytes:
            return checked_range(_get_range(filesystem, path, start, end), start, end, size)

        write(0, self.call("read", name, request))

    def serves_ranges(self, name: str) -> bool:
        """Return whether the server sends only one byte of this small file when so asked."""
        return len(self.call("read", name, lambda fs, path: _get_range(fs, path, 1, 2))) == 1

    def open_stream(self, filesystem: Any, path: str, start: int, version: str | None) -> Stream:
        headers = {"Range": f"bytes={start}-", "If-Range": version} if start and version else {}
        return Watchdog().on_loop(filesystem.loop, _open(filesystem, "GET", path, **headers))

    def list_folder(self, name: str) -> Iterator[Entry]:
        return iter(())

    def list_files(self) -> Iterator[Entry]:
        return iter(())

    def _refuse_to_write(self, *_: object, **__: object) -> NoReturn:
        raise OSError(errno.EROFS, "Read-only file system", self.url)

    write = upload = copy = delete = _refuse_to_write

    def _escape(self, name: str) -> str:
        return quote(name, errors="surrogateescape")

    def _open_filesystem(self) -> tuple[Any, str]:
        """The URL's login and query go into the options, because fsspec may log the URL."""
        import aiohttp

        load_library(self._endpoint.protocol)
        options, parts = self._endpoint.options, urlsplit(self._endpoint.secret_url)
        timeout = aiohttp.ClientTimeout(
            None, sock_connect=timeout_seconds(), sock_read=timeout_seconds()
        )
        session: dict[str, Any] = {"timeout": timeout, "trust_env": True, "read_bufsize": 1 << 20}
        session |= options.get("client_kwargs", {})
        session["headers"] = dict(session.get("headers") or {})
        headers = {"Accept-Encoding": "identity", **options.get("headers", {})}

        authorization = None
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            authorization = f"Basic {b64encode(login.encode()).decode()}"
        for given in (session["headers"], headers):
            for header in [header for header in given if header.lower() == "authorization"]:
                authorization = given.pop(header)
        if authorization:
            authorize = _authorizing(self.url, authorization)
            session["middlewares"] = (authorize, *session.get("middlewares", ()))

        params = parse_qsl(parts.query, keep_blank_values=True)
        options = {"params": params, **options, "headers": headers, "client_kwargs": session}
        return new_filesystem(self.url, options)


def _authorizing(url: str, authorization: str) -> Callable[[Any, Any], Any]:
    """Return an aiohttp middleware that adds the header, but not after a redirect to another host.

    Given as an ordinary header, aiohttp would refuse it wherever a netrc file names the host.
    """
    from yarl import URL

    def origin(url: URL) -> tuple[object, ...]:
        return url.scheme, url.host, url.port

    async def authorize(request: Any, send: Any) -> Any:
        if origin(request.url) == origin(URL(url)):
            request.headers["Authorization"] = authorization
        return await send(request)

    return authorize


async def _open(filesystem: Any, method: str, url: str, **headers: str) -> Body:
    """Send one request, and return its reply's body unread."""
    session = await filesystem.set_session()
    options = filesystem.kwargs | {"headers": filesystem.kwargs["headers"] | headers}
    reply = await session.request(method, filesystem.encode_url(url), **options)
    if reply.status >= 300:
        reply.release()
        raise BadStatus(reply.status, reply.headers)
    is_encoded = reply.headers.get("Content-Encoding", "identity") != "identity"
    if is_encoded:  # aiohttp decodes it, so its length, ranges and ETag are not those of our bytes
        body = Body(reply.content.read, reply.release, None, None, None)
    else:
        content_range, etag = reply.headers.get("Content-Range"), reply.headers.get("ETag")
        body = Body(reply.content.read, reply.release, content_range, reply.content_length, etag)
        if reply.status == 206 and not content_range:
            body.size = None
    is_chunked = "chunked" in reply.headers.get("Transfer-Encoding", "").lower()
    body.has_sure_end = is_chunked or reply.content_length is not None
    return body


def _headers_only(filesystem: Any, method: str, url: str, **headers: str) -> Stream:
    body = Watchdog().on_loop(filesystem.loop, _open(filesystem, method, url, **headers))
    body.close()
    return body


def _get_range(filesystem: Any, url: str, start: int, end: int) -> bytes:
    watchdog = Watchdog()

    async def get() -> bytes:
        body = await _open(filesystem, "GET", url, Range=f"bytes={start}-{end - 1}")
        return await body.read_all(watchdog)

    return watchdog.on_loop(filesystem.loop, get())
