"""Small operations on local files, and the wording of their errors."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from packer.base.errors import PackerError
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import printable

_SYNC_FILE_RANGE_WRITE = 2
_MOST_BYTES_PER_READ = 1 << 30  # one system call cannot read over 2 GB

# How file systems say that they lack links or locks. The last two differ on macOS.
_UNSUPPORTED = {
    errno.EPERM,
    errno.ENOSYS,
    errno.ENOLCK,
    errno.EINVAL,
    errno.EOPNOTSUPP,
    errno.ENOTSUP,
}


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn a shortage or an `OSError` in the block into a `PackerError`.

    Its message starts with "Cannot `doing`", and ends with what to do.
    """
    try:
        yield
    except Exception as error:
        raise_if_shortage(error, doing)
        if not isinstance(error, OSError):
            raise
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            fix = "Check the permissions."
        else:
            fix = "Check the path and the disk, then try again."
        where = f" ({printable(error.filename)})" if isinstance(error.filename, str | bytes) else ""
        raise PackerError(f"Cannot {doing}: {error.strerror or error}{where}. {fix}") from None


def is_unsupported(error: OSError) -> bool:
    """Return whether a link or a lock failed because the file system has no such thing."""
    return error.errno in _UNSUPPORTED


def digest_file(path: str | Path) -> str:
    """Return the 32 hex digits of a file's hash, by which shards and indexes are named."""
    import hashlib  # it loads OpenSSL, which most commands can do without

    algorithm: Any = xxh3_128  # it works like hashlib's own, but has another type
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def map_file(path: str | Path) -> mmap.mmap:
    """Map a whole file for reading. An empty one raises `ValueError`."""
    with open(path, "rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_at(file: int, offset: int, size: int) -> bytes:
    """Read `size` bytes, or fewer if the file ends.

    It leaves the file's position alone, which threads and forked workers share.
    """
    data = os.pread(file, min(size, _MOST_BYTES_PER_READ), offset)
    while len(data) < size:
        more = os.pread(file, min(size - len(data), _MOST_BYTES_PER_READ), offset + len(data))
        if not more:
            break
        data += more
    return data


def write_at(file: int, offset: int, data: bytes) -> None:
    """Write all of `data`, and leave the file's position alone."""
    rest = memoryview(data)
    while rest:
        written = os.pwrite(file, rest, offset)
        rest = rest[written:]
        offset += written


def replace_file(path: Path, data: bytes) -> None:
    """Write a file outside any pack, so that its readers never see half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        temporary.write_bytes(data)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: str) -> None:
    """Make a file's bytes, or a folder's list of entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC") and os.path.isdir(path):
            with suppress(OSError):  # on macOS, only this empties the drive's own cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def start_writing_back(path: str) -> None:
    """Have Linux begin to write a file to the disk, so that a later `sync` waits less."""
    if sync_file_range := getattr(ctypes.CDLL(None), "sync_file_range", None):
        with open(path, "rb", buffering=0) as file:
            everything = ctypes.c_int64(0), ctypes.c_int64(0)
            sync_file_range(file.fileno(), *everything, _SYNC_FILE_RANGE_WRITE)


def remove(path: str) -> None:
    """Remove a file, a link or a whole folder, if it exists."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)
