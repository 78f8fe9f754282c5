"""Carries values between the training process and its workers, in memory that is used again.

torch gives every tensor a new file in /dev/shm. For a small tensor the handshake costs more than
the data, for a large one the kernel must find and clear fresh pages, and Docker allows only 64 MB
there. Here a whole batch is pickled into one *segment*, a nameless file in memory:

    header | pickle | large arrays, each aligned | table of where those arrays lie

The receiver copies what is small. It leaves large arrays in place, so their segment is *lent* to
the caller until nothing refers to them. They are mapped copy-on-write, and so behave like ordinary
memory: a change made in one process never shows in another.
"""

from __future__ import annotations

import mmap
import os
import pickle
import struct
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from readers.sync.descriptors import new_nameless_file

_HEADER = struct.Struct("<2Q")  # where the table starts and ends
_ALIGNMENT = 64
_LARGE_BYTES = 1 << 20  # smaller arrays are copied, so that keeping labels holds no segment
_MAX_LENT = 16  # each holds two descriptors, so a caller who keeps more batches gets copies

_fork_events = 0


def _count_fork_event() -> None:
    global _fork_events
    _fork_events += 1


# Both before and after, since another thread may receive a batch between the two.
os.register_at_fork(before=_count_fork_event, after_in_parent=_count_fork_event)


class Segment:
    """A nameless file that holds one value at a time. It is closed with this object."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = new_nameless_file() if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def write(self, value: Any) -> None:
        """Replace the value. This uses no map, so a lack of memory is an error and not a signal."""
        large: list[memoryview] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if len(data) >= _LARGE_BYTES:
                large.append(data)
            return len(data) < _LARGE_BYTES

        with open(self.descriptor, "wb", closefd=False) as file:
            file.seek(_HEADER.size)
            _TensorPickler(file, protocol=5, buffer_callback=stays_in_pickle).dump(value)
            spans = []
            for data in large:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                spans.append((file.tell(), file.tell() + len(data)))
                file.write(data)
            table_start = file.tell()
            pickle.dump(spans, file)
            header = _HEADER.pack(table_start, file.tell())
        os.pwrite(self.descriptor, header, 0)

    def read(self, copy: bool = True) -> tuple[Any, mmap.mmap]:
        """Return the value, and the map that its large arrays keep alive unless `copy` is set."""
        table_start, end = _HEADER.unpack(os.pread(self.descriptor, _HEADER.size, 0))
        mapped = mmap.mmap(self.descriptor, end, access=mmap.ACCESS_COPY)
        memory = memoryview(mapped)
        large = [memory[start:stop] for start, stop in pickle.loads(memory[table_start:])]
        buffers = map(bytearray, large) if copy else large
        return pickle.loads(memory[_HEADER.size :], buffers=buffers), mapped


class SegmentSupply:
    """The segments of one set of workers. Only the training process knows which are free."""

    def __init__(self) -> None:
        self._free: deque[Segment] = deque()
        self._lent: set[Segment] = set()

    def take(self) -> Segment:
        """Return a segment that nothing refers to."""
        return self._free.pop() if self._free else Segment()

    def give_back(self, segment: Segment) -> None:
        self._free.append(segment)

    def receive(self, segment: Segment) -> Any:
        """Return a segment's value. The segment comes back once nothing refers to its memory."""
        fork_events = _fork_events
        value, mapped = segment.read(copy=len(self._lent) >= _MAX_LENT)
        self._lent.add(segment)
        # The supply may be gone by then, and its free segments should not wait for this batch.
        weakref.finalize(mapped, _end_loan, weakref.ref(self), segment, fork_events).atexit = False
        return value


def _end_loan(reference: weakref.ref[SegmentSupply], segment: Segment, fork_events: int) -> None:
    supply = reference()
    if supply is not None:
        supply._lent.discard(segment)
        if fork_events == _fork_events:  # otherwise a forked child may still hold the batch
            supply.give_back(segment)


class _TensorPickler(pickle.Pickler):
    """Pickles tensors as NumPy arrays, whose memory pickle hands over without a copy."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or not _is_plain_memory(value):
            return NotImplemented
        if type(value) is not Tensor or vars(value):  # such as torchvision's `Mask`
            return _with_type, (value.as_subclass(Tensor), type(value), vars(value))
        if not value.is_contiguous():  # such as channels-last, which must stay so
            axes = sorted(range(value.ndim), key=value.stride, reverse=True)
            return torch.permute, (value.permute(axes).contiguous(), np.argsort(axes).tolist())
        if value.dtype == torch.bfloat16:  # NumPy lacks it
            return _with_dtype, (value.view(torch.int16), value.dtype)
        try:
            return torch.from_numpy, (value.numpy(),)
        except (TypeError, RuntimeError):  # NumPy has no such tensor
            return NotImplemented


def _is_plain_memory(tensor: Tensor) -> bool:
    """Return whether a tensor's numbers, type and attributes are all that there is to it."""
    tensor_type = type(tensor)
    return (
        tensor_type.__reduce_ex__ is Tensor.__reduce_ex__
        and tensor_type.__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
    )


def _with_type(tensor: Tensor, tensor_type: type[Tensor], attributes: dict[str, Any]) -> Tensor:
    result = tensor.as_subclass(tensor_type)
    vars(result).update(attributes)
    return result


def _with_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.view(dtype)
