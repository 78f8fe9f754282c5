"""Memory maps: keep their number within the process's limit on files, and copy from many."""

from __future__ import annotations

import mmap
import resource
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

T = TypeVar("T")


class Opened(dict[int, T], Generic[T]):
    """Opens on demand. Every map holds a file descriptor, so the process's oldest make way."""

    _all: ClassVar[deque[tuple[weakref.ref[Any], int]]] = deque()

    def __init__(self, opener: Callable[[int], T]) -> None:
        self._opener = weakref.WeakMethod(opener)  # no cycle, so maps close with their owner

    def __missing__(self, key: int) -> T:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        while len(self._all) >= max(2, min(allowed if allowed > 0 else 8192, 8192) // 4):
            owner, its_key = self._all.popleft()
            (owner() or {}).pop(its_key, None)
        opener = self._opener()
        assert opener
        value = self[key] = opener(key)
        self._all.append((weakref.ref(self), key))
        return value


def windows(data: mmap.mmap, width: int) -> np.ndarray:
    """A view whose item i is the `width` bytes from offset i, as one opaque value."""
    return np.ndarray(max(0, len(data) - width + 1), (np.void, width), data, 0, (1,))


def gather(view: Callable[[int], np.ndarray], keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each of some keys, which are small numbers, the item at its start in its view."""
    order, counts = keys.argsort(), np.bincount(keys)
    present = np.flatnonzero(counts)
    cuts, starts = [0, *counts[present].cumsum().tolist()], starts[order]
    parts = [view(key)[starts[a:b]] for key, a, b in zip(present.tolist(), cuts, cuts[1:])]
    found = np.empty(len(keys), parts[0].dtype)
    found[order] = np.frombuffer(b"".join(parts), found.dtype)
    return found
