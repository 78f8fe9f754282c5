"""Moves batches to a device, and seeds the augmentations that run there.

A batch is any value here. Its tensors are found in mappings, lists and tuples, named ones included,
at any depth. Everything else, such as None or a dataclass, passes through untouched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch.nn.utils.rnn import PackedSequence

from readers.batches import seeding

_Nested = TypeVar("_Nested")


def moved(batches: Iterator[_Nested], device: torch.device | None) -> Iterator[_Nested]:
    """Return the batches with their tensors on `device`, or as they are if that is None."""
    if device is None:
        return batches
    if device.type == "cuda":
        return _copied_ahead(batches, device)
    return (_map_tensors(batch, lambda tensor: tensor.to(device)) for batch in batches)


@contextmanager
def seeded(seed: int, device: torch.device | None) -> Iterator[None]:
    """Like `seeding.seeded`, and for the generator of `device` too if that is a CUDA device."""
    if device is None or device.type != "cuda":
        with seeding.seeded(seed):
            yield
        return
    with torch.random.fork_rng(devices=[device], device_type="cuda"), seeding.seeded(seed):
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
        yield


def _copied_ahead(batches: Iterator[_Nested], device: torch.device) -> Iterator[_Nested]:
    """Copy each batch to a GPU on a side stream, while the batch before it is in use."""
    copy_stream = torch.cuda.Stream(device)

    def start_copy(batch: _Nested) -> tuple[_Nested, torch.cuda.Event]:
        with torch.cuda.stream(copy_stream):
            batch = _map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=True))
        return batch, copy_stream.record_event()

    def mark_in_use(tensor: torch.Tensor) -> torch.Tensor:
        # Otherwise the side stream could reuse the memory while the model still reads it.
        tensor.record_stream(torch.cuda.current_stream(device))
        return tensor

    copies = map(start_copy, batches)
    next_copy = next(copies, None)
    while next_copy is not None:
        batch, copy_finished = next_copy
        next_copy = next(copies, None)
        torch.cuda.current_stream(device).wait_event(copy_finished)
        yield _map_tensors(batch, mark_in_use)


def _map_tensors(value: Any, function: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Return a copy of a nested value in which `function` has replaced each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, PackedSequence):
        data, batch_sizes, *indices = value  # its batch sizes must stay on the CPU
        return type(value)(function(data), batch_sizes, *_map_tensors(indices, function))
    if isinstance(value, Mapping):
        return {name: _map_tensors(item, function) for name, item in value.items()}
    if isinstance(value, list | tuple):
        # `_make` is how a named tuple is made from a list. It is documented, despite its name.
        make = getattr(type(value), "_make", type(value))
        return make([_map_tensors(item, function) for item in value])
    return value
