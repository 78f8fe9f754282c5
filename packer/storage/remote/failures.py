"""Sorts the errors of fsspec and its libraries into those that a retry may cure and others."""

from __future__ import annotations

import errno
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from packer.base.errors import Unreachable
from packer.base.system.shortages import raise_if_shortage, shortages_explained
from packer.base.text import printable
from packer.storage.remote.endpoint import Endpoint
from packer.storage.remote.watchdog import Stalled

_ARGUMENT_ERRORS = TypeError, ValueError, ImportError, NotImplementedError
_TRANSIENT_S3_CODES = (
    "RequestTimeout",
    "SlowDown",
    "XAmzContentSHA256Mismatch",
)  # whatever the status
_EXPIRED_S3_CODES = "ExpiredToken", "TokenRefreshRequired"
# A busy machine can fail to get its role's credentials. But most often there are none, and the
# user should hear that soon.
_RETRIES_WITHOUT_CREDENTIALS = 2
_NETWORK_ADVICE = (
    "Check the network and the server; PACKER_RETRIES and PACKER_TIMEOUT allow more time"
)


class AccessDenied(Unreachable):
    """The server refuses these credentials, or there are none."""


class BadStatus(Exception):
    """An HTTP reply that reports an error."""

    def __init__(self, status: int, headers: Any) -> None:
        self.status, self.headers = status, headers


class Fault(NamedTuple):
    """A failure that another try may cure, and the error to raise if none does."""

    problem: str  # such as "Cannot read URL: the server answered 503"
    advice: str = _NETWORK_ADVICE
    error_class: type[Unreachable] = Unreachable
    retry_after: float = 0  # the seconds that the server asks us to wait
    most_retries: float = math.inf
    needs_new_connection: bool = False


class _ErrorReply(NamedTuple):
    status: int = 0  # 0 if no server answered
    code: str = ""  # S3's name for the error
    headers: Mapping[str, str] | None = None


def diagnose(error: Exception, endpoint: Endpoint, doing: str) -> Fault:
    """Describe a transient failure, and raise for any other.

    A missing file becomes `FileNotFoundError`, and a lost race to create one `FileExistsError`.
    Our own errors start with "Cannot `doing`".
    """
    original = error.__cause__ or error  # fsspec wraps the error of the library below it
    status, code, headers = _error_reply(original)
    if not status:  # a server's own lack of memory or disk is not this machine's
        raise_if_shortage(error, doing)
    if code == "NoSuchBucket":
        bucket = printable(endpoint.public_url.split("/")[2])
        raise Unreachable(
            f"Cannot {doing}: the S3 bucket {bucket} does not exist. Create it, or check its name "
            "and AWS_ENDPOINT_URL."
        ) from None
    if status in (404, 410) or isinstance(error, FileNotFoundError):
        raise FileNotFoundError(errno.ENOENT, "No such file") from None
    if status == 412 or isinstance(error, FileExistsError):
        raise FileExistsError(errno.EEXIST, "File exists", endpoint.public_url) from None
    if status:
        cause = f"the server answered {status} {code}".strip()
    else:
        _require_free_descriptor(doing)
        cause = endpoint.describe(original)

    advice, error_name = endpoint.credential_advice, type(original).__name__
    if "Credential" in error_name or "Retrieval" in error_name or code in _EXPIRED_S3_CODES:
        # A connection keeps the outcome of its search for credentials.
        problem = f"Cannot {doing}: there are no usable credentials ({cause})"
        most_retries = math.inf if "Retrieval" in error_name else _RETRIES_WITHOUT_CREDENTIALS
        return Fault(problem, advice, AccessDenied, 0, most_retries, needs_new_connection=True)
    if is_transient_status(status) or code in _TRANSIENT_S3_CODES:
        return Fault(f"Cannot {doing}: {cause}", retry_after=_retry_after(headers or {}))
    if status in (401, 403) or isinstance(error, PermissionError):
        raise AccessDenied(f"Cannot {doing}: access was denied ({cause}). {advice}.") from None
    is_read_only = getattr(error, "errno", None) == errno.EROFS
    if status or is_read_only or isinstance(original, _ARGUMENT_ERRORS) or "Valid" in error_name:
        advice = "Check the URL and the storage options"
        raise Unreachable(f"Cannot {doing}: {cause}. {advice}.") from None
    return Fault(f"Cannot {doing}: {cause}", needs_new_connection=isinstance(error, Stalled))


def is_transient_status(status: int) -> bool:
    """Return whether an HTTP status blames the server's state, and not the request."""
    return status in (408, 409, 429) or (status >= 500 and status != 501)  # 501: Not Implemented


def _require_free_descriptor(doing: str) -> None:
    """Raise a `Shortage` if none is left. The resolver reports that as an unknown host."""
    with suppress(OSError), shortages_explained(doing):
        os.close(os.open(os.devnull, os.O_RDONLY))


def _error_reply(error: BaseException) -> _ErrorReply:
    """Return what the server answered. Each library keeps that in another place."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        metadata = response.get("ResponseMetadata", {})
        code = printable(str(response.get("Error", {}).get("Code", "")))
        status, headers = metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders")
        return _ErrorReply(status, "" if code.isdigit() else code, headers)
    if type(error) is OSError and str(error).startswith("Forbidden"):  # gcsfs
        return _ErrorReply(403)
    places = [(response, "status_code"), (error, "status")]  # httpx and Azure; aiohttp and ours
    if type(error).__module__.startswith("gcsfs"):  # aiohttp's `code` is 400 for a broken reply
        places.append((error, "code"))
    for holder, attribute in places:
        status = getattr(holder, attribute, None)
        if isinstance(status, int) and 300 <= status < 600:
            return _ErrorReply(status, "", getattr(holder, "headers", None))
    return _ErrorReply()


def _retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that a reply asks us to wait. It may give a number or a date."""
    by_name = {name.lower(): value.strip() for name, value in headers.items()}
    text = by_name.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        if text.replace(".", "", 1).isdigit():
            return float(text)
        until = parsedate_to_datetime(text).timestamp()
        # The server's clock may differ from ours.
        date = by_name.get("date")
        return max(0, until - (parsedate_to_datetime(date).timestamp() if date else time.time()))
    return 0
