"""Gives a large batch the memory of an earlier one, once nothing refers to that any more.

Faulting in new pages costs more than filling them.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

_MIN_BYTES = 1 << 20  # the allocator itself keeps smaller blocks

_spare_buffers: deque[np.ndarray] = deque(maxlen=4)


def recycled_empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Return an unset, contiguous tensor on the CPU."""
    size = math.prod(shape) * dtype.itemsize
    if size < _MIN_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    buffer = _take_spare(size)
    if buffer is None:
        buffer = np.empty(size, np.uint8)  # unlike torch, asks for huge pages
    # The tensor's storage owns this view, so it dies only after every tensor that shares it.
    view = buffer.view()
    weakref.finalize(view, _spare_buffers.append, buffer)
    storage = torch.from_numpy(view).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).resize_(shape)


def _take_spare(size: int) -> np.ndarray | None:
    """Return a spare buffer of this size. Others stay, since a batch may have several tensors."""
    with suppress(IndexError):  # there are none, perhaps because of another thread
        for _ in range(len(_spare_buffers)):
            buffer = _spare_buffers.pop()
            if buffer.size == size:
                return buffer
            _spare_buffers.appendleft(buffer)
    return None
