"""A URL with its storage options, and how to open an fsspec file system for it."""

from __future__ import annotations

import logging
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from packer.base.errors import PackerError, UsageError
from packer.base.text import printable
from packer.storage import threads, urls
from packer.storage.remote.settings import timeout_seconds

# The protocols that we tune. Each maps to its family, which is also the extra that installs it.
_FAMILIES = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
_CREDENTIAL_ADVICE = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, "
    'set FSSPEC_S3_ANON=true or pass storage_options={"anon": True}',
    "http": "Put a login or token into the URL, or pass headers in storage_options",
}
_LONGEST_CAUSE = 300  # characters of a library's message


class Connection(NamedTuple):
    """An fsspec file system, and the path in it that an endpoint's URL stands for."""

    filesystem: Any
    root: str


class Endpoint:
    """A URL and its storage options. Both may hold secrets, so messages show only `public_url`."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._url = url
        self.options = dict(options or {})
        self.public_url = urls.public(url)
        self.protocol = url.partition(":")[0].lower()
        self.family = _FAMILIES.get(self.protocol, self.protocol)  # "s3", "http" or the protocol
        self.key = repr((url, self.options))  # endpoints with equal keys can share a connection

    @property
    def credential_advice(self) -> str:
        return _CREDENTIAL_ADVICE.get(self.family, "Check the credentials")

    def describe(self, error: BaseException) -> str:
        """Return a library's error as one short line without secrets."""
        if "Timeout" in type(error).__name__:
            return f"the server was silent for {timeout_seconds():g} s"
        text = str(error).strip().rstrip(".") or type(error).__name__
        words = urls.hide_secrets(text, self._url, self.options).split()
        return printable(" ".join(words)[:_LONGEST_CAUSE])

    def connect(self) -> Connection:
        """Open a new file system, which shares no sockets and no listings with any other."""
        try:
            import fsspec

            fsspec.get_filesystem_class(self.protocol)  # raises if its library is missing
            url, options = self._fsspec_arguments()
            uncached = {"use_listings_cache": False, "skip_instance_cache": True}
            filesystem, root = fsspec.core.url_to_fs(url, **(options | uncached))
        except ImportError as error:
            raise self._missing_library(error) from None
        except PackerError:
            raise
        except Exception as error:
            raise UsageError(
                f"Cannot use {printable(self.public_url)}: {self.describe(error)}. Check the URL "
                "and the storage options."
            ) from None
        if self.family == "s3":
            _turn_off_s3fs_retries(filesystem)
        return Connection(filesystem, root.rstrip("/"))

    def _fsspec_arguments(self) -> tuple[str, dict[str, Any]]:
        if self.family == "http":
            return self.public_url, self._http_options()
        if self.family == "s3":
            return self.public_url, self._s3_options()
        return self._url, self.options

    def _http_options(self) -> dict[str, Any]:
        """Return options that carry the URL's login and query, because fsspec logs the URL."""
        import aiohttp

        _drop_logged_tracebacks()
        parts = urlsplit(self._url)
        headers = {"Accept-Encoding": "identity"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        timeout = aiohttp.ClientTimeout(
            None, sock_connect=timeout_seconds(), sock_read=timeout_seconds()
        )
        session = {"timeout": timeout, "trust_env": True, "read_bufsize": 1 << 20}
        return {
            "params": parse_qsl(parts.query, keep_blank_values=True),
            **self.options,
            "headers": headers | self.options.get("headers", {}),
            "client_kwargs": session | self.options.get("client_kwargs", {}),
        }

    def _s3_options(self) -> dict[str, Any]:
        if self.public_url != self._url.rstrip("/"):
            raise UsageError(
                f"The URL of {printable(self.public_url)} has a login or a query, which S3 does "
                f"not take. {self.credential_advice}."
            )
        config = {
            "connect_timeout": timeout_seconds(),
            "read_timeout": timeout_seconds(),
            "max_pool_connections": 2 * threads.CONNECTIONS,
            "signature_version": "s3v4",
            "retries": {"total_max_attempts": 1},  # `Client.call` retries
        }
        return {**self.options, "config_kwargs": config | self.options.get("config_kwargs", {})}

    def _missing_library(self, error: ImportError) -> PackerError:
        if self.protocol in _FAMILIES:
            fix = f"Install it with `pip install 'packer[{self.family}]'`"
        else:
            fix = self.describe(error)  # fsspec names the library
        return PackerError(
            f"{printable(self.public_url)} needs a library for {self.protocol}:// URLs. {fix}."
        )


def _turn_off_s3fs_retries(filesystem: Any) -> None:
    """Have s3fs try each request once, since `Client.call` retries.

    Private API of s3fs: no argument sets its own retries, only the attribute `retries`.
    """
    filesystem.retries = 1


def _drop_logged_tracebacks() -> None:
    """Keep fsspec from logging the tracebacks of HTTP requests, which show a URL's query.

    Private API of fsspec: the name of that logger is not documented.
    """
    logging.getLogger("fsspec.http").addFilter(_has_no_traceback)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info
