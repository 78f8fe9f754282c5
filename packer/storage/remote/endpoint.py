"""A URL with its storage options, and how to speak of them without their secrets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.storage import urls
from packer.storage.remote.settings import timeout_seconds

# The protocols with a client of their own. Each maps to its family, which is also its extra.
_FAMILIES = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
_CREDENTIAL_ADVICE = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public S3 "
    'bucket, set FSSPEC_S3_ANON=true or pass storage_options={"anon": True}',
    "http": "Put a login or token into the URL, or pass headers in storage_options",
}
_LONGEST_CAUSE = 300  # characters of a library's message


class Endpoint:
    """A URL and its storage options. Both may hold secrets, so messages show only `public_url`."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.secret_url = url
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
        words = urls.hide_secrets(text, self.secret_url, self.options).split()
        return printable(" ".join(words)[:_LONGEST_CAUSE])

    def missing_library(self, error: ImportError) -> PackerError:
        if self.protocol in _FAMILIES:
            fix = f"Install it with `pip install 'packer[{self.family}]'`"
        else:
            fix = self.describe(error)  # fsspec names the library
        return PackerError(
            f"{printable(self.public_url)} needs a library for {self.protocol}:// URLs. {fix}."
        )
