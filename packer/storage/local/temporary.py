"""This user's temporary folders, for the default cache and for files on their way to or from a URL.

They lie in `packer-<uid>` in the system's temporary folder.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from packer.base.errors import PackerError
from packer.base.text import printable

_SECONDS_TO_LOCK = 60  # by when the maker of a folder has surely locked it


def user_folder(name: str) -> str:
    """Return a lasting folder that belongs to this user, and make it if need be."""
    root = os.path.join(tempfile.gettempdir(), f"packer-{os.getuid()}")
    os.makedirs(root, 0o700, exist_ok=True)
    if os.lstat(root).st_uid != os.getuid():
        raise PackerError(f"{printable(root)} is another user's. Set TMPDIR to a folder of yours.")
    path = os.path.join(root, name)
    os.makedirs(path, exist_ok=True)
    return path


@contextmanager
def temporary_folder() -> Iterator[str]:
    """Give an empty folder for the time of the block.

    It is locked while in use. An unlocked one is a killed process's, and a later call removes it.
    """
    parent = user_folder("tmp")
    _remove_abandoned(parent)
    with tempfile.TemporaryDirectory(dir=parent) as path, _opened(path) as descriptor:
        with suppress(OSError):  # the file system may have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield path


def _remove_abandoned(parent: str) -> None:
    for entry in os.scandir(parent):
        with suppress(OSError):  # such as that its maker holds the lock
            if time.time() - entry.stat().st_mtime > _SECONDS_TO_LOCK:
                with _opened(entry.path) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(entry.path)


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
