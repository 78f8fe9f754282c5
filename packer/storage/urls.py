"""Tell URLs from paths, and keep their secrets out of sight."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from packer.base.errors import UsageError

_URL = re.compile(r"(?!file://)([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://")
_ONE_SLASH = re.compile(r"(s3a?|gs|gcs|az|abfss?|hf|https?):/(?!/)", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)(?:[^/@]*|[^/@:]*:[^@]*)@")  # a password may hold a slash
_QUERY = re.compile(r"\?.*", re.DOTALL)
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|cred|sas|connection_string|cookie", re.I)


def is_url(given: object) -> bool:
    return isinstance(given, str) and _URL.match(given) is not None


def public(url: str) -> str:
    """Without user, password, query and final slash."""
    login = _LOGIN.search(url)
    if login and re.match(r"[^/]*:[0-9]+/", login[0]):  # a port, and then an @ in the path
        login = None
    shown = url[: login.start()] + url[login.end() :] if login else url
    scheme, _, rest = _QUERY.sub("", shown).partition("://")
    return f"{scheme}://{rest.rstrip('/')}"


def local_path(given: str | os.PathLike[str]) -> str:
    path = os.fspath(given)
    if slip := _ONE_SLASH.match(path):  # the rest may hold a password
        raise UsageError(
            f"{slip[0]}... lacks a slash, and would be a local folder. Write {slip[0]}/..., "
            "in Python as a str, since pathlib drops the second slash."
        )
    if path.startswith("file://"):
        return unquote(path.removeprefix("file://"))
    # ImageFolder expands it too, and a shell does not in `--out=~/pack`.
    return os.path.expanduser(path) if path.startswith("~/") else path


def scrubbed(message: str, url: str, options: Mapping[str, object]) -> str:
    """A library's message without anything that may be a secret."""
    login, query = _LOGIN.search(url), _QUERY.search(url)
    parts = re.split(r"[:@/]", login[0]) if login else []
    parts += [pair.rpartition("=")[2] for pair in query[0][1:].split("&")] if query else []
    for secret in sorted({*parts, *map(unquote, parts), *_secrets(options)}, key=len, reverse=True):
        if len(secret) > 3:
            message = message.replace(secret, "***")
    return message


def _secrets(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value
