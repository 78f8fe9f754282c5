"""The lock that keeps a second writer out of a local pack. The kernel frees a dead process's."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from packer.base.errors import PackBusy
from packer.base.text import printable
from packer.storage.local.files import is_unsupported

_NOTE_BYTES = 300  # a lock file starts with a note that says who holds it
_open_descriptors: set[int] = set()


@contextmanager
def writer_lock(path: str, pack_name: str, command: str) -> Iterator[bool]:
    """Hold the lock file at `path` during the block, or raise `PackBusy` if another does.

    Yield whether the lock is really held, which it is not on a file system without locks.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    _open_descriptors.add(descriptor)
    try:
        yield _acquire(descriptor, pack_name, command)
    finally:
        _open_descriptors.discard(descriptor)
        os.close(descriptor)


def _acquire(descriptor: int, pack_name: str, command: str) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):  # SMB answers with the second
            raise PackBusy(
                f"{pack_name} is held by {_holder(descriptor)}. Try again when that has finished."
            ) from None
        if not is_unsupported(error):
            raise
        return False
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    holder = f"packer {command} (pid {os.getpid()} on {os.uname().nodename}, since {since})"
    with suppress(OSError):  # gc must work on a full disk
        os.pwrite(descriptor, holder.encode().ljust(_NOTE_BYTES), 0)
    return True


def _holder(descriptor: int) -> str:
    note = b""
    with suppress(OSError):  # on SMB, a lock also keeps others from reading the file
        note = os.pread(descriptor, _NOTE_BYTES, 0).strip()
    return printable(note) or "another command"


def _close_inherited_locks() -> None:
    """Close a forked child's descriptors, with which it would hold a lock after its parent died."""
    while _open_descriptors:
        os.close(_open_descriptors.pop())


os.register_at_fork(after_in_child=_close_inherited_locks)
