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
import mmap
import os
import re
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import TypeVar

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.base.units import show_size

T = TypeVar("T")


class Resource(Enum):
    """What can run out. The value names it in a message."""

    MEMORY = "memory"
    DISK = "disk space"
    QUOTA = "disk quota"
    FILE_SIZE = "room in one file"
    SHARED_MEMORY = "shared memory (/dev/shm)"
    DESCRIPTORS = "file descriptors"
    THREADS = "threads or processes"


DISK_RESOURCES = (Resource.DISK, Resource.QUOTA)
_FREED_BY_DELETING = (*DISK_RESOURCES, Resource.SHARED_MEMORY)  # a pack may lie in /dev/shm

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
_TRY_AGAIN = os.strerror(errno.EAGAIN)

_MEMORY_MARGIN = 32 << 20  # for a decoder's own code and tables
_THREAD_MEMORY = 72 << 20  # the addresses of a thread's stack and of its own heap in glibc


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
    # A failed fork. A busy lock or socket has the same errno, but is handled where it occurs.
    if isinstance(error, BlockingIOError) and error.args == (errno.EAGAIN, _TRY_AGAIN):
        return None if error.filename else Shortage.of(Resource.THREADS, doing)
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


def with_room_made(step: Callable[[], T], make_room: Callable[[], object]) -> T:
    """Run `step`. If the disk is full, call `make_room` and run it once more."""
    try:
        return step()
    except Exception as error:
        shortage = as_shortage(error)
        if shortage is None or shortage.resource not in _FREED_BY_DELETING:
            raise
    make_room()
    return step()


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


def require_spare_memory(size: int = 0) -> None:
    """Raise `Shortage` unless this process could take `size` more bytes, and a margin.

    Some decoders fail in the same words for a lack of memory as for a broken file. Call this after
    such a failure, with the most that a sound file would have needed. It touches no memory.
    """
    with shortages_explained():
        mmap.mmap(-1, size + _MEMORY_MARGIN, mmap.MAP_PRIVATE).close()


def has_memory_for_threads(count: int = 1) -> bool:
    """Return whether a cap on memory leaves room to start this many threads.

    Ask first. If a new thread runs out of memory as it starts, Python waits for it for ever.
    """
    try:
        if memory_caps():
            require_spare_memory(count * _THREAD_MEMORY)
    except Shortage:
        return False
    return True


def memory_caps() -> dict[str, int]:
    """Return each limit on this process's memory that is set, by its flag of `ulimit`."""
    caps = {"-v": _limit(resource.RLIMIT_AS), "-d": _limit(resource.RLIMIT_DATA)}
    return {flag: size for flag, size in caps.items() if size}


def _limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def _with_causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and not any(error is known for known in chain):
        chain.append(error)
        error = error.__cause__ or _handled_on_the_way(error)
    return chain


def _handled_on_the_way(error: BaseException) -> BaseException | None:
    """Return the error in whose `except` block this one was raised, unless a caller caught that.

    A program may try again from within `except MemoryError`. What then fails is another matter.
    """
    context = error.__context__
    if context is None or context.__traceback__ is None:
        return context
    step = error.__traceback__
    while step and step.tb_frame is not context.__traceback__.tb_frame:
        step = step.tb_next
    return context if step else None


def _lacking(error: BaseException) -> Resource | None:
    if isinstance(error, MemoryError):
        return Resource.MEMORY
    if isinstance(error, PackerError):  # our messages hold the names of files
        return None
    if isinstance(error, OSError) and error.errno:
        return _BY_ERRNO.get(error.errno)
    words = re.sub(_QUOTED, "", str(error)).lower()
    return next((lack for lack, pattern in _BY_WORDS.items() if re.search(pattern, words)), None)


def _path_of(error: BaseException) -> str:
    path = getattr(error, "filename", None)
    return printable(path) if isinstance(path, str | bytes | os.PathLike) else ""


def _advice(lack: Resource) -> str:
    caps = memory_caps().items()
    capped = " and ".join(f"`ulimit {flag}` (now {show_size(size)})" for flag, size in caps)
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
            return f"Raise `ulimit -n` (now {_limit(resource.RLIMIT_NOFILE)})."
        case Resource.THREADS:
            stacks = f" Each thread's stack also counts against {capped}." if capped else ""
            return f"Raise `ulimit -u` or the container's pids limit, or use fewer workers.{stacks}"
