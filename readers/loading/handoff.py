"""Get batches from a worker to the training process cheaply.

torch gives every tensor a new segment of shared memory. For a small one the handshake costs
more than the data, and for a large one the kernel must find and clear fresh pages. So small
values go through the pipe, and large ones through segments that are used again.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

_WORTH_SHARING = 1 << 20
_MOST_SEGMENTS = 8
_HEADER = 64  # its first byte is 1 while the receiver uses the segment


class Handoff:
    """Lives in a worker."""

    def __init__(self) -> None:
        self._segments: list[torch.Tensor] = []

    def wrap(self, value: Any) -> Any:
        """Return something that arrives as `value` once it is pickled and unpickled."""
        kind = type(value)
        if kind is torch.Tensor:
            return self._tensor(value)
        if kind is dict:
            return {name: self.wrap(item) for name, item in value.items()}
        if kind not in (list, tuple) or not value or type(value[0]) is str:
            return value
        if kind is list and set(map(type, value)) == {bytes}:
            return self._bytes(value)
        return kind(map(self.wrap, value))

    def _tensor(self, tensor: torch.Tensor) -> Any:
        try:
            array = tensor.numpy()
        except (TypeError, RuntimeError):  # numpy has no such tensor
            return tensor
        if array.nbytes < _WORTH_SHARING:
            return _Parcel(torch.from_numpy, array)
        if tensor.is_shared() or not tensor.is_contiguous():
            return tensor
        segment = self._claim(array.nbytes)
        segment.numpy()[_HEADER : _HEADER + array.nbytes] = array.reshape(-1).view(np.uint8)
        return _Parcel(_shared_tensor, segment, array.shape, array.dtype)

    def _bytes(self, items: list[bytes]) -> Any:
        bounds = list(accumulate(map(len, items), initial=_HEADER))
        if bounds[-1] < _WORTH_SHARING:
            return items
        segment = self._claim(bounds[-1] - _HEADER)
        memory = segment.numpy().data
        for item, (start, end) in zip(items, pairwise(bounds)):
            memory[start:end] = item
        return _Parcel(_shared_bytes, segment, bounds)

    def _claim(self, size: int) -> torch.Tensor:
        free = (s for s in self._segments if len(s) >= _HEADER + size and not s.numpy()[0])
        segment = next(free, None)
        if segment is None:
            # Some room to spare, since the next batch may be a little larger.
            storage = torch.UntypedStorage._new_shared(_HEADER + size + size // 8)
            segment = torch.empty(0, dtype=torch.uint8).set_(storage)
            self._segments = [*self._segments[1 - _MOST_SEGMENTS :], segment]
        segment.numpy()[0] = 1
        return segment


class _Parcel:
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._recipe = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _shared_tensor(segment: torch.Tensor, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
    array = np.ndarray(shape, dtype, segment.numpy().data, _HEADER)
    # The tensor and all its views keep the array alive, and with it our claim on the segment.
    weakref.finalize(array, _release, segment, os.getpid()).atexit = False
    return torch.from_numpy(array)


def _shared_bytes(segment: torch.Tensor, bounds: list[int]) -> list[bytes]:
    memory = segment.numpy().data
    items = [memory[start:end].tobytes() for start, end in pairwise(bounds)]
    _release(segment, os.getpid())
    return items


def _release(segment: torch.Tensor, receiver: int) -> None:
    if os.getpid() == receiver:  # not in a child that was forked meanwhile
        segment.numpy()[0] = 0
