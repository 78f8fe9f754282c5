"""Sends batches from a worker to the training process more cheaply than torch does.

torch gives every tensor a new *segment*, a piece of shared memory. For a small tensor the handshake
costs more than the data, and for a large one the kernel must find and clear fresh pages. So here,
small values go through the worker's pipe, and large ones through segments that are used again.

A segment is a uint8 tensor: a header, and then the data. The header's first byte says whether the
segment is in use. The worker sets it, and the receiver clears it once nothing refers to the data.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

_MIN_SHARED_BYTES = 1 << 20  # smaller values go through the pipe
_MAX_SEGMENTS = 8  # that a worker keeps for reuse
_HEADER_BYTES = 64  # keeps the data aligned
_FREE, _IN_USE = 0, 1


class Handoff:
    """Prepares one worker's batches for pickling, and owns the segments that carry them."""

    def __init__(self) -> None:
        self._segments: list[torch.Tensor] = []

    def wrap(self, value: Any) -> Any:
        """Return something that arrives as `value` once it is pickled and unpickled.

        Only plain tensors, dicts, lists and tuples are looked into. Subclasses are left to torch.
        """
        value_type = type(value)
        if value_type is torch.Tensor:
            return self._wrap_tensor(value)
        if value_type is dict:
            return {name: self.wrap(item) for name, item in value.items()}
        if value_type not in (list, tuple) or not value:
            return value
        if type(value[0]) is str:  # such as paths, which are not worth going through
            return value
        if value_type is list and set(map(type, value)) == {bytes}:
            return self._wrap_bytes(value)
        return value_type(map(self.wrap, value))

    def _wrap_tensor(self, tensor: torch.Tensor) -> Any:
        try:
            array = tensor.numpy()
        except (TypeError, RuntimeError):  # NumPy has no such tensor
            return tensor
        if array.nbytes < _MIN_SHARED_BYTES:
            return _CallOnUnpickling(torch.from_numpy, array)
        if tensor.is_shared() or not tensor.is_contiguous():
            return tensor
        segment = self._reserve_segment(array.nbytes)
        end = _HEADER_BYTES + array.nbytes
        segment.numpy()[_HEADER_BYTES:end] = array.reshape(-1).view(np.uint8)
        return _CallOnUnpickling(_receive_tensor, segment, array.shape, array.dtype)

    def _wrap_bytes(self, items: list[bytes]) -> Any:
        bounds = list(accumulate(map(len, items), initial=_HEADER_BYTES))
        if bounds[-1] < _MIN_SHARED_BYTES:
            return items
        segment = self._reserve_segment(bounds[-1] - _HEADER_BYTES)
        memory = segment.numpy().data
        for item, (start, end) in zip(items, pairwise(bounds)):
            memory[start:end] = item
        return _CallOnUnpickling(_receive_bytes, segment, bounds)

    def _reserve_segment(self, size: int) -> torch.Tensor:
        """Return a segment with room for `size` bytes of data, marked as in use."""
        segment = self._free_segment(size)
        if segment is None:
            spare = size // 8  # the next batch may be a little larger
            segment = _new_shared_tensor(_HEADER_BYTES + size + spare)
            self._segments.append(segment)
            del self._segments[:-_MAX_SEGMENTS]
        segment.numpy()[0] = _IN_USE
        return segment

    def _free_segment(self, size: int) -> torch.Tensor | None:
        for segment in self._segments:
            if len(segment) >= _HEADER_BYTES + size and segment.numpy()[0] == _FREE:
                return segment
        return None


def _new_shared_tensor(size: int) -> torch.Tensor:
    """Private API of torch: allocate `size` zero bytes directly in shared memory.

    The public `share_memory_()` first allocates ordinary memory, and then copies all of it.
    torch's own `default_collate` avoids that in the same way.
    """
    storage = torch.UntypedStorage._new_shared(size)
    return torch.empty(0, dtype=torch.uint8).set_(storage)


class _CallOnUnpickling:
    """An object that is unpickled as the result of `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function = function
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments


def _receive_tensor(segment: torch.Tensor, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
    """Return the tensor in a segment, without a copy. The segment is freed with that tensor."""
    array = np.ndarray(shape, dtype, segment.numpy().data, _HEADER_BYTES)
    # The tensor and all its views keep the array alive, and so keep the segment in use.
    weakref.finalize(array, _mark_free, segment, os.getpid()).atexit = False
    return torch.from_numpy(array)


def _receive_bytes(segment: torch.Tensor, bounds: list[int]) -> list[bytes]:
    """Copy the byte strings out of a segment, and free it."""
    memory = segment.numpy().data
    items = [memory[start:end].tobytes() for start, end in pairwise(bounds)]
    _mark_free(segment, os.getpid())
    return items


def _mark_free(segment: torch.Tensor, receiver_pid: int) -> None:
    if os.getpid() == receiver_pid:  # not in a child that was forked meanwhile
        segment.numpy()[0] = _FREE
