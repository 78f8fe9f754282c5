"""The environment variables that say how long and how often a request is tried."""

from __future__ import annotations

import os
from contextlib import suppress

from packer.base.errors import UsageError
from packer.base.text import printable

_LONGEST_TIMEOUT = 24 * 3600  # what 0 stands for


def timeout_seconds() -> float:
    """Return the seconds for which a server may be silent."""
    return _number_from_environment("PACKER_TIMEOUT", 15) or _LONGEST_TIMEOUT


def retries() -> int:
    """Return how many more times a failed request is tried."""
    return int(_number_from_environment("PACKER_RETRIES", 7))


def _number_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    with suppress(ValueError):
        if 0 <= float(text) < 1e6:
            return float(text)
    raise UsageError(f"{name}={printable(text)} must be a number, such as {default}.")
