"""Files without a name, and the way of an open file to a process that is being started."""

from __future__ import annotations

import multiprocessing.context
import multiprocessing.reduction
import os
import tempfile
from typing import Any


def new_nameless_file() -> int:
    """Return the descriptor of a new, empty file that goes away when it is closed everywhere.

    On Linux it lives in memory, but not in /dev/shm, so the size of that folder does not limit it.
    """
    if hasattr(os, "memfd_create"):
        return os.memfd_create("readers")
    with tempfile.TemporaryFile() as temporary:
        return os.dup(temporary.fileno())


def is_starting_process() -> bool:
    """Private API of Python: whether this thread is pickling the arguments of a new process.

    Nothing documented tells that, under spawn and forkserver, from any other pickling or copying.
    """
    return multiprocessing.context.get_spawning_popen() is not None


def for_new_process(descriptor: int) -> Any:
    """Private API of Python: wrap an open file for the process that is being started.

    There, `detach()` gives its descriptor. The documented objects that can cross to a new process,
    such as connections, cannot be read at an offset.
    """
    return multiprocessing.reduction.DupFd(descriptor)
