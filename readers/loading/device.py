"""Pins batches, moves them to a device, and seeds the augmentations that run there.

A batch is any value here. Its tensors are found in mappings, lists and tuples, named ones included,
at any depth. Everything else, such as None or a dataclass, passes through untouched.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from readers.batches import seeding
from readers.batches.collate import mapping_like, sequence_like

_Nested = TypeVar("_Nested")


def pinned(batches: Iterator[_Nested], device: torch.device | None) -> Iterator[_Nested]:
    """Yield the batches in pinned memory. A thread copies each while the one before is in use."""
    index = _pinning_device_index(device)
    if index is None:
        warnings.warn("pin_memory=True has no effect without a GPU that uses it.", stacklevel=2)
        yield from batches
        return
    with ThreadPoolExecutor(1, "pin_memory", _prepare_pinning_thread, (index,)) as thread:
        for copy in _one_ahead(thread.submit(_pin, batch) for batch in batches):
            yield copy.result()


def moved(batches: Iterator[_Nested], device: torch.device | None) -> Iterator[_Nested]:
    """Return the batches with their tensors on `device`, or as they are if that is None."""
    if device is None:
        return batches
    if device.type == "cuda":
        return _copied_ahead(batches, device)
    return (_map_tensors(batch, partial(_to_device, device=device)) for batch in batches)


@contextmanager
def seeded(seed: int, device: torch.device | None) -> Iterator[None]:
    """Seed the generator of a device, such as a CUDA or MPS one, and restore it afterwards.

    This does nothing for the CPU's, which `seeding.seeded` covers, or where that seeds nothing.
    """
    backend = getattr(torch, device.type, None) if device and device.type != "cpu" else None
    if device is None or backend is None or not seeding.owns_generators():
        yield
        return
    with torch.random.fork_rng(devices=[device], device_type=device.type):
        with backend.device(device) if hasattr(backend, "device") else nullcontext():  # MPS has one
            backend.manual_seed(seed)
        yield


def _pinning_device_index(device: torch.device | None) -> int | None:
    """Return the index of the GPU that batches are pinned for, or None if there is no use."""
    accelerator = (
        torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    )
    if accelerator is None or accelerator.type == "mps":
        return None
    if device is not None and device.index is not None:
        return device.index
    return torch.accelerator.current_device_index()


def _prepare_pinning_thread(device_index: int) -> None:
    torch.set_num_threads(1)  # or its copies would take every core
    torch.accelerator.set_device_index(device_index)  # or every rank would open the first GPU


def _pin(batch: Any) -> Any:
    """Private API of torch: pin a batch as DataLoader does, which calls any `pin_memory` method."""
    from torch.utils.data._utils.pin_memory import pin_memory

    return pin_memory(batch)


def _to_device(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "mps" and tensor.dtype == torch.float64:  # MPS has no float64
        tensor = tensor.float()
    return tensor.to(device)


@cache
def _copy_stream(device_index: int) -> torch.cuda.Stream:
    """Return a GPU's one side stream. Memory that was cached for one stream serves no other."""
    return torch.cuda.Stream(device_index)


def _copied_ahead(batches: Iterator[_Nested], device: torch.device) -> Iterator[_Nested]:
    """Copy each batch to a GPU on a side stream, while the batch before it is in use."""
    index = torch.cuda.current_device() if device.index is None else device.index
    copy_stream = _copy_stream(index)

    def start_copy(batch: _Nested) -> tuple[_Nested, torch.cuda.Event]:
        with torch.cuda.stream(copy_stream):
            batch = _map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=True))
        return batch, copy_stream.record_event()

    def mark_in_use(tensor: Tensor) -> Tensor:
        # Otherwise the side stream could reuse the memory while the model still reads it.
        tensor.record_stream(torch.cuda.current_stream(index))
        return tensor

    for batch, copy_finished in _one_ahead(map(start_copy, batches)):
        torch.cuda.current_stream(index).wait_event(copy_finished)
        yield _map_tensors(batch, mark_in_use)


def _one_ahead(items: Iterator[_Nested]) -> Iterator[_Nested]:
    """Yield each item only once the next has been made. An error still comes in its turn."""
    waiting: list[_Nested] = []
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > 1:
                yield waiting.pop(0)
    except Exception:
        yield from waiting
        raise
    yield from waiting


def _map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Return a copy of a nested value in which `function` has replaced each tensor."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, PackedSequence):
        data, batch_sizes, *indices = value  # its batch sizes must stay on the CPU
        return type(value)(function(data), batch_sizes, *_map_tensors(indices, function))
    if isinstance(value, Mapping):
        return mapping_like(
            value, {key: _map_tensors(item, function) for key, item in value.items()}
        )
    if isinstance(value, list | tuple):
        return sequence_like(value, [_map_tensors(item, function) for item in value])
    return value
