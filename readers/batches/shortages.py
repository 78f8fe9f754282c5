"""Explains a lack of memory, descriptors or threads that comes up while data is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from packer.base.system.shortages import raise_if_shortage


def raise_if_host_shortage(error: Exception, doing: str) -> None:
    """Like `raise_if_shortage`, for an error from code that may use a GPU.

    A GPU's lack of memory passes unchanged, since trainers catch it to find their batch size.
    """
    if not isinstance(error, torch.OutOfMemoryError):
        raise_if_shortage(error, doing)


@contextmanager
def host_shortages_explained(doing: str) -> Iterator[None]:
    """Like `shortages_explained`, with `raise_if_host_shortage`."""
    try:
        yield
    except Exception as error:
        raise_if_host_shortage(error, doing)
        raise
