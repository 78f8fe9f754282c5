"""Requests to whatever lies behind a URL: a connection per process, retries and clear errors."""

from __future__ import annotations

import atexit
import errno
import logging
import os
import posixpath
import random
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from packer.base.errors import PackerError, Unreachable, UsageError
from packer.base.text import printable
from packer.storage import threads, urls
from packer.storage.remote.signed import SignedReads

R = TypeVar("R")

_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# Any other option might say how to connect, which only s3fs heeds.
_PLAIN_OPTIONS = {"anon", "endpoint_url", "key", "profile", "secret", "token"}
_LOCAL_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}
_HOPELESS = TypeError, ValueError, ImportError, NotImplementedError
_CREDENTIALS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, "
    'set FSSPEC_S3_ANON=true or pass storage_options={"anon": True}',
    "http": "Put a login or token into the URL, or pass headers in storage_options",
}

# By process. A child keeps its parent's, since finalizing one would close the parent's sockets.
_connections: dict[tuple[int, str], tuple[Any, str]] = {}
_signed: dict[tuple[int, str], SignedReads] = {}
_locks: dict[int, threading.Lock] = {}
_exiting = threading.Event()


class Denied(Unreachable):
    """The server refuses these credentials."""


def setting(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    with suppress(ValueError):
        if 0 <= float(text) < 1e6:
            return float(text)
    raise UsageError(f"{name}={printable(text)} must be a number, such as {default}.")


def timeout_seconds() -> float:
    """The seconds for which a server may be silent."""
    return setting("PACKER_TIMEOUT", 15)


class Client:
    """Names are relative to the URL. It holds no connection, so it can be pickled."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._url, self._options = url, dict(options or {})
        self.url = urls.public(url)
        self.protocol = url.partition(":")[0].lower()
        self.kind = _EXTRAS.get(self.protocol, self.protocol)
        self._key = repr((url, self._options))

    def where(self, name: str) -> str:
        return self._join(self.url, name)

    def call(self, verb: str, name: str, request: Callable[[Any, str], R], retry: bool = True) -> R:
        """Run `request(filesystem, path)` until it works or is hopeless.

        A missing file and a lost race to create one pass through as the usual `OSError`s.
        """
        attempts = 1 + int(setting("PACKER_RETRIES", 7)) * retry
        for attempt in range(1, attempts + 1):
            filesystem, root = self._connect()
            try:
                return request(filesystem, self._join(root, name))
            except PackerError:
                raise
            except Exception as error:
                cause = self._judge(error, f"Cannot {verb} {printable(self.where(name))}")
            pause = min(5, 0.05 * 2**attempt) * random.SystemRandom().uniform(0.5, 1)
            if attempt == attempts or _exiting.is_set():
                break
            time.sleep(pause)
        raise Unreachable(
            f"Cannot {verb} {printable(self.where(name))}: {cause}, on each of {attempt} tries. "
            "Check the network and the server; PACKER_RETRIES and PACKER_TIMEOUT allow more time."
        )

    def shortcut(self, name: str, start: int, end: int) -> bytes | None:
        """Try for a range in the cheapest way that the store has."""
        if self.kind != "s3" or not self._options.keys() <= _PLAIN_OPTIONS:
            return None
        key = os.getpid(), self._key
        reads = _signed.get(key) or _signed.setdefault(
            key, SignedReads(self._sign, timeout_seconds())
        )
        return reads.read(name, start, end)

    def _sign(self, name: str, seconds: int) -> str:
        return str(self.call("read", name, lambda fs, path: fs.url(path, seconds)))

    def whole(self, filesystem: Any, path: str) -> bytes:
        """The request for a small file. Left to itself, s3fs would first ask for the size."""
        data: bytes = filesystem.cat_file(
            path, **{"max_concurrency": 1} if self.kind == "s3" else {}
        )
        return data

    def _join(self, root: str, name: str) -> str:
        name = posixpath.normpath(name)
        while name.partition("/")[0] == "..":
            root, name = root.rpartition("/")[0], name[3:]
        if name in ("", "."):
            return root
        return f"{root}/{quote(name, errors='surrogateescape') if self.kind == 'http' else name}"

    def _judge(self, error: BaseException, doing: str) -> str:
        """Raise unless another try may work, and return the cause in words."""
        # fsspec wraps the library's error, and takes any failed HEAD for a missing file.
        inner = error.__cause__ or error
        status, code = _status(inner)
        missing = isinstance(error, FileNotFoundError) and (self.kind != "http" or inner is error)
        if code == "NoSuchBucket":
            bucket = printable(self.url.split("/")[2])
            raise Unreachable(
                f"{doing}: the bucket {bucket} does not exist. Create it, or check its name and "
                "AWS_ENDPOINT_URL."
            ) from None
        if missing or status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, "No such file", self.url) from None
        if isinstance(error, FileExistsError) or status == 412:
            raise FileExistsError(errno.EEXIST, "File exists", self.url) from None
        if getattr(error, "errno", None) in _LOCAL_FAULTS and not status:
            raise error
        said = f"the server answered {status} {code}".strip() if status else self._words(inner)
        how = _CREDENTIALS.get(self.kind, "Check the credentials")
        if "Credential" in type(inner).__name__:
            raise Denied(f"{doing}: there are no usable credentials. {how}.") from None
        if status in (401, 403) or isinstance(error, PermissionError):
            raise Denied(f"{doing}: access was denied ({said}). {how}.") from None
        passing = status in (408, 409, 429) or code == "RequestTimeout" or status >= 500
        invalid = isinstance(inner, _HOPELESS) or "Validation" in type(inner).__name__
        if status == 501 or (not passing if status else invalid):
            raise Unreachable(f"{doing}: {said}. Check the URL and the storage options.") from None
        return said

    def _words(self, error: BaseException) -> str:
        if "Timeout" in type(error).__name__:
            return f"the server was silent for {timeout_seconds():g} s"
        text = str(error).strip().rstrip(".") or type(error).__name__
        return printable(" ".join(urls.scrubbed(text, self._url, self._options).split())[:300])

    def _connect(self) -> tuple[Any, str]:
        key = os.getpid(), self._key
        if key not in _connections:
            with _locks.setdefault(os.getpid(), threading.Lock()):
                if key not in _connections:
                    _connections[key] = self._open()
        return _connections[key]

    def _open(self) -> tuple[Any, str]:
        try:
            import fsspec

            fsspec.get_filesystem_class(self.protocol)
            url, options = self._url, dict(self._options)
            if self.kind == "http":
                url, options = self.url, _http_options(url, options)
            elif self.kind == "s3":
                url, options = self.url, _s3_options(url, options)
            fresh = {"use_listings_cache": False, "skip_instance_cache": True}
            filesystem, root = fsspec.core.url_to_fs(url, **options | fresh)
        except ImportError as error:
            extra = _EXTRAS.get(self.protocol)
            fix = (
                f"Install it with `pip install 'packer[{extra}]'`" if extra else self._words(error)
            )
            raise PackerError(
                f"{printable(self.url)} needs a library for {self.protocol}:// URLs. {fix}."
            ) from None
        except PackerError:
            raise
        except Exception as error:
            raise UsageError(
                f"Cannot use {printable(self.url)}: {self._words(error)}. Check the URL and the "
                "storage options."
            ) from None
        if self.kind == "s3":
            filesystem.retries = 1  # `call` retries
        atexit.register(_exiting.set)
        return filesystem, root.rstrip("/")


def _http_options(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Secrets travel beside the URL, because fsspec logs that."""
    import aiohttp

    logging.getLogger("fsspec.http").addFilter(_has_no_traceback)  # which would show the query
    parts, headers = urlsplit(url), {"Accept-Encoding": "identity"}
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    timeout = aiohttp.ClientTimeout(
        None, sock_connect=timeout_seconds(), sock_read=timeout_seconds()
    )
    session = {"timeout": timeout, "trust_env": True, "read_bufsize": 1 << 20}
    return {
        "params": parse_qsl(parts.query, keep_blank_values=True),
        **options,
        "headers": headers | options.get("headers", {}),
        "client_kwargs": session | options.get("client_kwargs", {}),
    }


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _s3_options(url: str, options: dict[str, Any]) -> dict[str, Any]:
    if urls.public(url) != url.rstrip("/"):
        raise UsageError(
            f"The URL of {printable(urls.public(url))} has a login or a query, which S3 does not "
            f"take. {_CREDENTIALS['s3']}."
        )
    config = {
        "connect_timeout": timeout_seconds(),
        "read_timeout": timeout_seconds(),
        "max_pool_connections": 2 * threads.CONNECTIONS,
        "signature_version": "s3v4",
        "retries": {"total_max_attempts": 1},
    }
    return {**options, "config_kwargs": config | options.get("config_kwargs", {})}


def _status(error: BaseException) -> tuple[int, str]:
    """The HTTP status and its name, or 0 if the server gave none."""
    if isinstance(reply := getattr(error, "response", None), dict):  # botocore
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = printable(str(reply.get("Error", {}).get("Code", "")))
        return status, "" if code.isdigit() else code
    status = getattr(error, "status", 0)
    return status if isinstance(status, int) else 0, ""
