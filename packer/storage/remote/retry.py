"""The one retry policy. It repeats a single request, such as for a page, a part or a range."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from packer.base.errors import PackerError
from packer.storage.remote.failures import Fault
from packer.storage.remote.settings import retries, timeout_seconds

R = TypeVar("R")

_LONGEST_RETRY_AFTER = 40  # times the timeout

exiting = threading.Event()  # set when the interpreter exits, which ends all retries


def retried(request: Callable[[], R], diagnose: Callable[[Exception], Fault], retry: bool) -> R:
    """Return `request()`, and try again after each transient fault, unless `retry` is off.

    `diagnose(error)` describes a transient failure, and raises the error for any other.
    """
    allowed = retries()  # read in any case, so that a bad value is always named
    for tries in count(1):
        try:
            return request()
        except PackerError:
            raise
        except Exception as error:
            fault = diagnose(error)
        if not retry or tries > min(allowed, fault.most_retries):
            break
        if fault.retry_after > _LONGEST_RETRY_AFTER * timeout_seconds():
            raise fault.error_class(
                f"{fault.problem}, and asks to wait {fault.retry_after:,.0f} s. Try again then, "
                "or raise PACKER_TIMEOUT to wait that long."
            )
        if exiting.wait(fault.retry_after + _pause_after(tries)):
            break
    raise fault.error_class(f"{fault.problem}, on each of {tries} tries. {fault.advice}.")


def _pause_after(tries: int) -> float:
    """Return seconds that double from 0.1 to 5, less a random part that spreads out retries."""
    longest: float = min(5, 0.05 * 2 ** min(tries, 10))
    return longest * random.SystemRandom().uniform(0.5, 1)  # leaves the user's seeded state alone
