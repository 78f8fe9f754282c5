"""Memory maps: keeps their number within the limit on open files, and copies from many at once."""

from __future__ import annotations

import mmap
import resource
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

T = TypeVar("T")

_MOST_DESCRIPTORS = 8192


class OpenMaps(dict[int, T], Generic[T]):
    """A dict of memory maps, or of views of them, that opens a missing key with a bound method.

    Every map holds a file descriptor. So all these dicts of a process share one limit, at which
    the oldest entry is dropped. Its map closes once nothing else refers to it.
    """

    _oldest_first: ClassVar[deque[tuple[weakref.ref[Any], int]]] = deque()  # each dict and key

    def __init__(self, opener: Callable[[int], T]) -> None:
        self._opener = weakref.WeakMethod(opener)  # no cycle, so maps close with their owner

    def __missing__(self, key: int) -> T:
        limit = _map_limit()
        while len(self._oldest_first) >= limit:
            reference, oldest_key = self._oldest_first.popleft()
            if (maps := reference()) is not None:
                maps.pop(oldest_key, None)
        opener = self._opener()
        assert opener
        value = self[key] = opener(key)
        self._oldest_first.append((weakref.ref(self), key))
        return value


def _map_limit() -> int:
    """Return how many maps may be open: a quarter of the files that the process may open."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if not 0 < descriptors <= _MOST_DESCRIPTORS:  # "unlimited" may be negative
        descriptors = _MOST_DESCRIPTORS
    return max(2, descriptors // 4)


def sliding_windows(data: mmap.mmap, width: int) -> np.ndarray:
    """Return a view whose item i is the `width` bytes from offset i, as one opaque value.

    Indexing it with an array of offsets copies many ranges of one width in a single call.
    """
    return np.ndarray(max(0, len(data) - width + 1), (np.void, width), data, 0, (1,))


def gather(
    windows_of: Callable[[int], np.ndarray], keys: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return `windows_of(key)[start]` for each key and start, as one array.

    The keys are small numbers. `windows_of` gives a `sliding_windows` view, and is called once for
    each distinct key. Readers do this for every batch, so it makes fewer calls than `groups` would.
    """
    order = keys.argsort()
    starts = starts[order]
    counts = np.bincount(keys)
    distinct = np.flatnonzero(counts)
    cuts = [0, *counts[distinct].cumsum().tolist()]
    parts = [windows_of(key)[starts[a:b]] for key, a, b in zip(distinct.tolist(), cuts, cuts[1:])]
    values = np.empty(len(keys), parts[0].dtype)
    values[order] = np.frombuffer(b"".join(parts), values.dtype)
    return values
