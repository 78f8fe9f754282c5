"""Words a lack of memory, descriptors or threads that comes up while data is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from packer.base.system.shortages import raise_if_shortage


@contextmanager
def host_shortages_explained(doing: str) -> Iterator[None]:
    """Like `shortages_explained`, for a block that runs the user's functions.

    A GPU's lack of memory passes unchanged, since trainers catch it to find their batch size.
    """
    try:
        yield
    except Exception as error:
        # Not a clause of its own: a generator may be closed at exit, when torch's names are gone.
        if not isinstance(error, torch.OutOfMemoryError):
            raise_if_shortage(error, doing)
        raise
