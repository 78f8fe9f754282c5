"""Keep the number of open memory maps within the process's limit on files."""

from __future__ import annotations

import resource
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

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
