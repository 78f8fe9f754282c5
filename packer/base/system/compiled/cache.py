"""The files that keep compiled kernels from one run to the next.

An entry is a file whose name is a hash of all that its code was made from, so none is ever stale.
Its content is executed. So it is read only if no other user can have written it, and only if it
passes its checksum. The cache only saves time: no failure here is an error.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import re
import secrets
import stat
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

_CHECKSUM_BYTES = 32
_LONGEST_WAIT_SECONDS = 120  # for another process's compiling; it may have been suspended
_UNUSED_SECONDS = 30 * 24 * 3600  # after which an entry is deleted
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+)?")


def cache_folders() -> list[str]:
    """Return where kernels are looked for. They are saved in the first place that works."""
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = []
    if chosen := os.environ.get("PACKER_KERNEL_DIR"):
        folders.append(os.path.abspath(os.path.expanduser(chosen)))
    elif os.path.isabs(home_cache) and os.path.isdir(os.path.dirname(home_cache.rstrip("/"))):
        folders.append(os.path.join(home_cache, "packer-kernels"))
    with suppress(OSError):  # there may be no temporary folder
        folders.append(os.path.join(tempfile.gettempdir(), f"packer-kernels-{os.getuid()}"))
    return folders


def load(key: str) -> bytes | None:
    """Return what was saved under a key, which is a SHA-256 in hex, or None."""
    with closing(_trusted_folders()) as folders:
        for folder in folders:
            with suppress(OSError), open(_open(folder, f"{key}.kernel", os.O_RDONLY), "rb") as file:
                if _is_trusted(file.fileno()):
                    checksum, data = file.read(_CHECKSUM_BYTES), file.read()
                    if checksum == _checksum(key, data):
                        return data
    return None


def save(key: str, data: bytes) -> None:
    """Save an entry, if any of the folders takes it."""
    temporary = f"{key}.kernel.{secrets.token_hex(8)}"
    with closing(_trusted_folders(create=True)) as folders:
        for folder in folders:
            try:
                _delete_unused(folder)
                with open(
                    _open(folder, temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb"
                ) as file:
                    file.write(_checksum(key, data) + data)
                os.replace(temporary, f"{key}.kernel", src_dir_fd=folder, dst_dir_fd=folder)
                return
            except OSError:
                _delete(folder, temporary)


@contextmanager
def turn_to_compile(key: str) -> Iterator[None]:
    """Make other processes wait during the block, or first wait for one that is in its own.

    Those that waited then go on together. They find the entry, or, if it could not be saved,
    compile side by side.
    """
    name = f"{key}.kernel.lock"
    with ExitStack() as stack:
        for folder in stack.enter_context(closing(_trusted_folders(create=True))):
            with suppress(OSError):
                lock = _open(folder, name, os.O_RDWR | os.O_CREAT)
                stack.callback(os.close, lock)
                if _try_to_lock(lock):
                    stack.callback(_delete, folder, name)
                else:
                    _wait_until_free(lock)
                break
        yield


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which no forked child inherits
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def _wait_until_free(descriptor: int) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not _try_to_lock(descriptor) and time.monotonic() < deadline:
        time.sleep(0.02)
    fcntl.lockf(descriptor, fcntl.LOCK_UN)


def _trusted_folders(create: bool = False) -> Generator[int, None, None]:
    """Yield a descriptor of each cache folder that no other user can write to.

    Files are opened through the descriptor, so the folder cannot be swapped after the check.
    """
    for path in cache_folders():
        try:
            if create:
                os.makedirs(path, 0o700, exist_ok=True)
            is_link = os.path.islink(path) and os.lstat(path).st_uid == os.getuid()
            flags = 0 if is_link else os.O_NOFOLLOW  # follow only the user's own link
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags)
        except OSError:
            continue
        try:
            if _is_trusted(folder):
                yield folder
        finally:
            os.close(folder)


def _is_trusted(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.getuid(), 0) and not others_may_write


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _delete(folder: int, name: str) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)


def _delete_unused(folder: int) -> None:
    """Delete what earlier versions and killed processes left behind."""
    for name in filter(_OWN_FILE.fullmatch, os.listdir(folder)):
        with suppress(OSError):
            status = os.stat(name, dir_fd=folder)
            if time.time() - max(status.st_atime, status.st_mtime) > _UNUSED_SECONDS:
                _delete(folder, name)
