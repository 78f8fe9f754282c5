"""Memory maps: keep their number within the process's limit on files, and copy from many."""

from __future__ import annotations

import mmap
import resource
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from packer.spans import groups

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


def gather(
    mapped: Callable[[int], mmap.mmap], keys: np.ndarray, starts: np.ndarray, width: int
) -> np.ndarray:
    """Copy `width` bytes from each start in its key's map, into an array of opaque values."""
    kind = np.dtype((np.void, width))
    found = np.empty(len(keys), kind)
    for key, members in groups(keys):
        data = mapped(key)
        everywhere = np.ndarray(max(0, len(data) - width + 1), kind, data, 0, (1,))
        found[members] = everywhere[starts[members]]
    return found
