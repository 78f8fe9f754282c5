"""Tells URLs from paths, and keeps the secrets in URLs out of messages and records."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from packer.base.errors import UsageError

_URL = re.compile(r"(?!file://)([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://")  # fsspec chains with ::
_ONE_SLASH = re.compile(r"(s3a?|gs|gcs|az|abfss?|hf|https?):/(?!/)", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)(?:[^/@]*|[^/@:]*:[^@]*)@")  # a password may hold a slash
# In these, what stands before the @ is the container or the bucket.
_CONTAINER_AT_ACCOUNT = re.compile(r"(abfss?|az|wasbs?|oci)://[^/@:]*@", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"[^/]*:[0-9]+/")
_QUERY = re.compile(r"\?.*", re.DOTALL)
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|cred|sas|connection_string|cookie", re.I)
_SHORTEST_SECRET = 4  # hiding a shorter text would garble ordinary words


def is_url(given: object) -> bool:
    """Return whether this is a URL. A `file://` URL counts as a path."""
    return isinstance(given, str) and _URL.match(given) is not None


def public(url: str) -> str:
    """Return a URL without user, password, query and final slash."""
    login = _find_login(url)
    # In `host:8000/a@b`, what looks like a login is a port and then an @ in the path.
    if login and not _HOST_AND_PORT.match(login[0]):
        url = url[: login.start()] + url[login.end() :]
    scheme, _, rest = _QUERY.sub("", url).partition("://")
    return f"{scheme}://{rest.rstrip('/')}"


def local_path(given: str | os.PathLike[str]) -> str:
    """Return the path that the user means by something that is no URL."""
    path = os.fspath(given)
    if mistyped := _ONE_SLASH.match(path):
        scheme = mistyped[0]  # only this is shown, since the rest may hold a password
        raise UsageError(
            f"{scheme}... lacks a slash, and would be a local folder. Write {scheme}/..., "
            "in Python as a str, since pathlib drops the second slash."
        )
    if path.startswith("file://"):
        return unquote(path.removeprefix("file://"))
    # ImageFolder expands a ~ too, and a shell does not in `--out=~/pack`.
    return os.path.expanduser(path) if path.startswith("~/") else path


def hide_secrets(message: str, url: str, options: Mapping[str, object]) -> str:
    """Return a library's message with `***` for what may be a secret of the URL or its options."""
    secrets = {*_secrets_in_url(url), *_secrets_in_options(options)}
    for secret in sorted(secrets, key=len, reverse=True):  # one may be part of another
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _find_login(url: str) -> re.Match[str] | None:
    container_ends = {container.end() for container in _CONTAINER_AT_ACCOUNT.finditer(url)}
    return next((at for at in _LOGIN.finditer(url) if at.end() not in container_ends), None)


def _secrets_in_url(url: str) -> list[str]:
    """Return the parts of the login and the values in the query, as written and unquoted."""
    parts: list[str] = []
    if login := _find_login(url):
        parts += re.split(r"[:@/]", login[0])
    if query := _QUERY.search(url):
        parts += [pair.rpartition("=")[2] for pair in query[0][1:].split("&")]
    return [*parts, *map(unquote, parts)]


def _secrets_in_options(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in_options(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value
