"""Recognises errors which mean that the machine ran out of something, and words them.

A *shortage* is a lack of memory, disk space, shared memory, file descriptors or threads. It says
nothing about the data. So code that catches an error in order to call a file bad, a shard damaged
or a library missing must first let shortages through:

    try:
        image.load()
    except Exception as error:
        raise_if_shortage(error)
        raise BadSample("cannot be decoded") from None

Code that knows what was being done adds that with `shortages_explained`.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.base.units import show_size


class Resource(Enum):
    """What can run out. The value names it in a message."""

    MEMORY = "memory"
    DISK = "disk space"
    QUOTA = "disk quota"
    FILE_SIZE = "room in one file"
    SHARED_MEMORY = "shared memory (/dev/shm)"
    DESCRIPTORS = "file descriptors"
    THREADS = "threads or processes"


DISK_RESOURCES = (Resource.DISK, Resource.QUOTA)  # deleting files gives these back

_BY_ERRNO = {
    errno.ENOMEM: Resource.MEMORY,
    errno.ENOSPC: Resource.DISK,
    errno.EDQUOT: Resource.QUOTA,
    errno.EFBIG: Resource.FILE_SIZE,
    errno.EMFILE: Resource.DESCRIPTORS,
    errno.ENFILE: Resource.DESCRIPTORS,
    errno.ETOOMANYREFS: Resource.DESCRIPTORS,  # too many are on their way to another process
}

# Libraries in C report a shortage as a ValueError, an ImportError or the like, with no errno.
# These are their words, in lower case. The first resource that matches is the one.
_BY_WORDS = {
    Resource.DESCRIPTORS: "too many open files|received 0 items of ancdata",
    Resource.SHARED_MEMORY: "(insufficient|unable to allocate) shared memory|</torch_.*no space",
    Resource.QUOTA: "disk quota exceeded",
    Resource.DISK: "no space left on device|database or disk is full",
    Resource.THREADS: "can't start new thread|pthread_create|failed to (launch|spawn).* thread",
    Resource.MEMORY: (
        r"(out of|insufficient|not enough) memory|(cannot|can't) allocate (memory|lock)"
        r"|memory allocation (failed|error|failure)|malloc ?\(\) failed|bad_alloc"
        r"|failed to map segment from shared object|cannot map zero-fill pages"
    ),
}
_QUOTED = r"""(?<!\w)b?('[^']*'|"[^"]*")"""  # a file's name or content, which could say anything


class Shortage(PackerError):
    """The machine ran out of something. The message says of what, and how to get more."""

    resource: Resource | None = None  # None if only the message has come from another process
    doing = ""
    path = ""

    @classmethod
    def of(cls, resource: Resource, doing: str = "", path: str = "") -> Shortage:
        """Return the error for a lack of `resource`.

        `doing` follows "Cannot", as in "read a/1.jpg". `path` lies on the disk that is full.
        """
        lack = f"out of {resource.value}" + (f" at {path}" if path else "")
        cause = f"Cannot {doing}: {lack}" if doing else lack[0].upper() + lack[1:]
        shortage = cls(f"{cause}. {_advice(resource)}")
        shortage.resource, shortage.doing, shortage.path = resource, doing, path
        return shortage


def as_shortage(error: BaseException, doing: str = "") -> Shortage | None:
    """Return the `Shortage` that an error means, or None if it means something else.

    The errors that led to this one count too. `doing` is as for `Shortage.of`, and is used unless
    the error already tells what was being done.
    """
    for cause in _with_causes(error):
        if isinstance(cause, Shortage):
            if doing and cause.resource and not cause.doing:
                return Shortage.of(cause.resource, doing, cause.path)
            return cause
        if resource := _lacking(cause):
            path = _path_of(cause) if resource in DISK_RESOURCES else ""
            if path.startswith("/dev/shm/"):
                return Shortage.of(Resource.SHARED_MEMORY, doing)
            return Shortage.of(resource, doing, path)
    return None


def raise_if_shortage(error: BaseException, doing: str = "") -> None:
    """Raise `as_shortage` of the error, if it is one. Call it first in an `except` block."""
    if shortage := as_shortage(error, doing):
        raise shortage from None


@contextmanager
def shortages_explained(doing: str = "") -> Iterator[None]:
    """Turn each shortage in the block into a `Shortage`, and let other errors pass unchanged.

    Inside a `suppress`, this keeps shortages from being suppressed.
    """
    try:
        yield
    except Exception as error:
        raise_if_shortage(error, doing)
        raise


def _with_causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and not any(error is known for known in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _lacking(error: BaseException) -> Resource | None:
    if isinstance(error, MemoryError):
        return Resource.MEMORY
    if isinstance(error, PackerError):  # our messages hold the names of files
        return None
    if isinstance(error, OSError) and error.errno:
        if error.errno in _BY_ERRNO:
            return _BY_ERRNO[error.errno]
        # This is how a fork fails.
        if error.strerror == os.strerror(errno.EAGAIN) and error.filename is None:
            return Resource.THREADS
        return None
    words = re.sub(_QUOTED, "", str(error)).lower()
    return next((lack for lack, pattern in _BY_WORDS.items() if re.search(pattern, words)), None)


def _path_of(error: BaseException) -> str:
    path = getattr(error, "filename", None)
    return printable(path) if isinstance(path, str | bytes | os.PathLike) else ""


def _advice(lack: Resource) -> str:
    import resource  # Windows has none, and must get as far as the guard in `posix`

    def limit(kind: int) -> int | None:
        soft, _ = resource.getrlimit(kind)
        return None if soft == resource.RLIM_INFINITY else soft

    caps = {"-v": limit(resource.RLIMIT_AS), "-d": limit(resource.RLIMIT_DATA)}
    capped = " and ".join(
        f"`ulimit {flag}` (now {show_size(size)})" for flag, size in caps.items() if size
    )
    match lack:
        case Resource.MEMORY if capped:
            return f"Raise {capped}, which limits each process."
        case Resource.MEMORY:
            return "Use fewer workers, or run it with more memory."
        case Resource.DISK:
            return "Free some space on that disk, then try again."
        case Resource.QUOTA:
            return "Free some space on that disk or have the quota raised, then try again."
        case Resource.FILE_SIZE:
            return "Raise `ulimit -f`, or build with a smaller --shard-size."
        case Resource.SHARED_MEMORY:
            return "Free some space there, or enlarge it, as with `docker run --shm-size 2g`."
        case Resource.DESCRIPTORS:
            return f"Raise `ulimit -n` (now {limit(resource.RLIMIT_NOFILE)})."
        case Resource.THREADS:
            stacks = f" Each thread's stack also counts against {capped}." if capped else ""
            return f"Raise `ulimit -u` or the container's pids limit, or use fewer workers.{stacks}"
