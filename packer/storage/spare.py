"""This user's room on the local disk, for the default cache and for files on their way to a URL."""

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


def folder(name: str) -> str:
    root = os.path.join(tempfile.gettempdir(), f"packer-{os.getuid()}")
    os.makedirs(root, 0o700, exist_ok=True)
    if os.lstat(root).st_uid != os.getuid():
        raise PackerError(f"{printable(root)} is another user's. Set TMPDIR to a folder of yours.")
    os.makedirs(path := os.path.join(root, name), exist_ok=True)
    return path


@contextmanager
def workroom() -> Iterator[str]:
    """An empty folder. It is locked while in use, so that those of killed processes can go."""
    parent = folder("tmp")
    for entry in os.scandir(parent):
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > 60:  # its maker has had time to lock it
                with _locked(entry.path):
                    shutil.rmtree(entry.path)
    with tempfile.TemporaryDirectory(dir=parent) as path, _locked(path, needed=False):
        yield path


@contextmanager
def _locked(path: str, needed: bool = True) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(*() if needed else (OSError,)):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
