"""Move batches to a device, and run batch augmentation there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from readers.batches import seeding
from readers.batches.assemble import Batch


def moved(batches: Iterator[Batch | None], device: torch.device | None) -> Iterator[Batch | None]:
    """On CUDA, each batch is copied on a side stream while the one before it is in use."""
    if device is None:
        return batches
    if device.type != "cuda":
        return (_each_tensor(batch, lambda tensor: tensor.to(device)) for batch in batches)
    return _copied_ahead(batches, device)


@contextmanager
def seeded(seed: int, device: torch.device | None) -> Iterator[None]:
    """Like `seeding.seeded`, for the device's generator too."""
    on_cuda = [device] if device is not None and device.type == "cuda" else []
    states = [torch.cuda.get_rng_state(cuda) for cuda in on_cuda]
    for cuda in on_cuda:
        with torch.cuda.device(cuda):
            torch.cuda.manual_seed(seed)
    try:
        with seeding.seeded(seed):
            yield
    finally:
        for cuda, state in zip(on_cuda, states):
            torch.cuda.set_rng_state(state, cuda)


def _copied_ahead(batches: Iterator[Batch | None], device: torch.device) -> Iterator[Batch | None]:
    side = torch.cuda.Stream(device)

    def start(batch: Batch | None) -> tuple[Batch | None, Any]:
        with torch.cuda.stream(side):
            batch = _each_tensor(batch, lambda tensor: tensor.to(device, non_blocking=True))
        return batch, side.record_event()

    def claim(tensor: torch.Tensor) -> torch.Tensor:
        # Otherwise the side stream could reuse the memory while the model still reads it.
        tensor.record_stream(torch.cuda.current_stream(device))
        return tensor

    copies = map(start, batches)
    ahead = next(copies, None)
    while ahead is not None:
        (batch, copied), ahead = ahead, next(copies, None)
        torch.cuda.current_stream(device).wait_event(copied)
        yield _each_tensor(batch, claim)


def _each_tensor(value: Any, function: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):  # its batch sizes stay on the CPU
        data, sizes, *orders = value
        return type(value)(function(data), sizes, *_each_tensor(orders, function))
    if isinstance(value, Mapping):
        return {name: _each_tensor(item, function) for name, item in value.items()}
    if isinstance(value, list | tuple):
        make = getattr(type(value), "_make", type(value))
        return make([_each_tensor(item, function) for item in value])
    return value
