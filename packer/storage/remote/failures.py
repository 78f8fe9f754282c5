"""Sorts the errors of fsspec, botocore and aiohttp into those that a retry may cure and others."""

from __future__ import annotations

import errno

from packer.base.errors import Unreachable
from packer.base.text import printable
from packer.storage.remote.endpoint import Endpoint

_LOCAL_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}
_ARGUMENT_ERRORS = TypeError, ValueError, ImportError, NotImplementedError


class AccessDenied(Unreachable):
    """The server refuses these credentials, or there are none."""


def raise_if_permanent(error: BaseException, endpoint: Endpoint, headline: str) -> str:
    """Raise unless another try may work, and otherwise return the cause in words.

    A missing file becomes `FileNotFoundError`, and a lost race to create one `FileExistsError`.
    Our own errors start with `headline`, such as "Cannot read URL".
    """
    original = error.__cause__ or error  # fsspec wraps the error of the library below it
    status, code = _http_status(original)
    if code == "NoSuchBucket":
        bucket = printable(endpoint.public_url.split("/")[2])
        raise Unreachable(
            f"{headline}: the bucket {bucket} does not exist. Create it, or check its name and "
            "AWS_ENDPOINT_URL."
        ) from None

    # Over HTTP, fsspec takes any failed HEAD for a missing file. There, only the status counts.
    is_wrapped_http = endpoint.family == "http" and original is not error
    if status in (404, 410) or (isinstance(error, FileNotFoundError) and not is_wrapped_http):
        raise FileNotFoundError(errno.ENOENT, "No such file", endpoint.public_url) from None
    if status == 412 or isinstance(error, FileExistsError):
        raise FileExistsError(errno.EEXIST, "File exists", endpoint.public_url) from None
    if not status and getattr(error, "errno", None) in _LOCAL_DISK_ERRORS:
        raise error

    if status:
        cause = f"the server answered {status} {code}".strip()
    else:
        cause = endpoint.describe(original)
    advice = endpoint.credential_advice
    if "Credential" in type(original).__name__:
        raise AccessDenied(f"{headline}: there are no usable credentials. {advice}.") from None
    if status in (401, 403) or isinstance(error, PermissionError):
        raise AccessDenied(f"{headline}: access was denied ({cause}). {advice}.") from None
    if not _is_transient(original, status, code):
        raise Unreachable(f"{headline}: {cause}. Check the URL and the storage options.") from None
    return cause


def _is_transient(error: BaseException, status: int, code: str) -> bool:
    """Return whether the network or the server is at fault, and not the request."""
    if status == 501:  # Not Implemented
        return False
    if status:
        return status in (408, 409, 429) or status >= 500 or code == "RequestTimeout"
    return not isinstance(error, _ARGUMENT_ERRORS) and "Validation" not in type(error).__name__


def _http_status(error: BaseException) -> tuple[int, str]:
    """Return the HTTP status or 0, and S3's name for the error or an empty string."""
    reply = getattr(error, "response", None)
    if isinstance(reply, dict):  # botocore
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = printable(str(reply.get("Error", {}).get("Code", "")))
        return status, "" if code.isdigit() else code
    status = getattr(error, "status", 0)  # aiohttp
    if not isinstance(status, int):
        return 0, ""
    return status, ""
