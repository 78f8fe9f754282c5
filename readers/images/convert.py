"""Conversions between images, tensors and number ranges, run once for a whole batch."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

# Floats to work on at a time, so that the second and third passes find them in the cache.
_CHUNK = 1 << 20

# The memory of large batches that nothing refers to any more.
_spare: deque[np.ndarray] = deque(maxlen=2)

Pass = tuple[str, Tensor]  # the name of an in-place operation, and its operand


class Kind(Enum):
    """What a row of a batch stands for. Transforms behave differently on each."""

    PIL = "a Pillow image"
    TENSOR = "a plain tensor"
    IMAGE = "a tv_tensors.Image"


class Batch(NamedTuple):
    pixels: Tensor
    kind: Kind

    def samples(self) -> list[Any]:
        if self.kind is Kind.PIL:
            return [to_pil(pixels) for pixels in self.pixels.numpy()]
        if self.kind is Kind.IMAGE:
            from torchvision import tv_tensors

            return [tv_tensors.Image(pixels) for pixels in self.pixels]
        return list(self.pixels)


def to_pil(pixels: np.ndarray) -> Image.Image:
    planes = [Image.frombytes("L", plane.shape[::-1], plane.data) for plane in pixels]
    return planes[0] if len(planes) == 1 else Image.merge("RGB", planes)


def stack(samples: list[Any]) -> Batch | None:
    """Join alike tensors, or grey or RGB Pillow images. Return None for anything else."""
    from torchvision import tv_tensors

    first = samples[0]
    if isinstance(first, Image.Image) and first.mode in ("L", "RGB"):
        form = (first.mode, first.size)
        if not all(isinstance(s, Image.Image) and (s.mode, s.size) == form for s in samples):
            return None
        pixels = np.empty((len(samples), len(first.mode), first.height, first.width), np.uint8)
        for out, sample in zip(pixels, samples):
            out[:] = np.atleast_3d(np.asarray(sample)).transpose(2, 0, 1)
        return Batch(torch.from_numpy(pixels), Kind.PIL)
    kind = {Tensor: Kind.TENSOR, tv_tensors.Image: Kind.IMAGE}.get(type(first))
    if kind is None or not all(
        type(s) is type(first) and s.shape == first.shape and s.dtype == first.dtype
        for s in samples
    ):
        return None
    return Batch(torch.stack([s.as_subclass(Tensor) for s in samples]).contiguous(), kind)


@dataclass(frozen=True)
class Conversion:
    """One of torchvision's conversions, described by what it does."""

    transform: Callable[[Any], Any]
    takes: tuple[Kind, ...] = (Kind.TENSOR, Kind.IMAGE)
    gives: Kind | None = None  # None leaves the kind as it is
    dtype: torch.dtype | None = None
    scales: bool = False
    mean_std: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, pixels: Tensor) -> Tensor:
        if Kind.PIL in self.takes:  # torchvision's own would refuse a batch
            return pixels.to(self.dtype).div_(255) if self.scales else pixels
        return self.transform(pixels) if self.dtype or self.mean_std else pixels


class Convert:
    """Neighbouring conversions. From uint8 to float32 they are one multiply and add."""

    def __init__(self, conversions: list[Conversion]) -> None:
        self.conversions = conversions
        self._passes = _fold(conversions)
        self._channels = {len(operand) for _, operand in self._passes or ()} - {1}

    def accepts(self, batch: Batch) -> bool:
        return batch.kind in self.conversions[0].takes and batch.pixels.ndim == 4

    def gives(self, kind: Kind) -> Kind:
        for conversion in self.conversions:
            kind = conversion.gives or kind
        return kind

    def one(self, sample: Any) -> Any:
        for conversion in self.conversions:
            sample = conversion.transform(sample)
        return sample

    def __call__(self, pixels: Tensor) -> Tensor:
        plain = pixels.dtype == torch.uint8 and pixels.is_cpu
        if plain and self._passes is not None and self._channels <= {pixels.shape[1]}:
            return _to_float(pixels, self._passes)
        for conversion in self.conversions:
            pixels = conversion(pixels)
        return pixels


def _fold(conversions: list[Conversion]) -> list[Pass] | None:
    """Return the passes that take uint8 values to the result, if that is float32."""
    dtype, scale, shift = torch.uint8, np.ones(1), np.zeros(1)
    passes: list[Pass] = []
    for conversion in conversions:
        if conversion.mean_std is not None:
            mean, std = conversion.mean_std
            if dtype != torch.float32 or len({len(mean), len(std), len(shift)} - {1}) > 1:
                return None
            scale, shift = scale / std, (shift - mean) / std
            passes = [("mul_", _per_channel(scale)), ("add_", _per_channel(shift))]
        elif conversion.dtype not in (None, dtype):
            if conversion.dtype != torch.float32:
                return None
            dtype = torch.float32
            if conversion.scales:
                scale = scale / 255
                # v1 divides and v2 multiplies, and the last bit differs.
                divides = Kind.PIL in conversion.takes or conversion.gives is Kind.TENSOR
                operation, value = ("div_", 255.0) if divides else ("mul_", 1 / 255)
                passes = [(operation, _per_channel(np.array([value])))]
    return passes if dtype == torch.float32 else None


def _per_channel(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)[:, None, None])


def _to_float(pixels: Tensor, passes: list[Pass]) -> Tensor:
    if pixels.numel() <= _CHUNK:
        return _run(pixels.to(torch.float32, memory_format=torch.contiguous_format), passes)
    out = _recycled(pixels.shape)
    rows = max(1, _CHUNK // out[0].numel())
    for source, target in zip(pixels.split(rows), out.split(rows)):
        _run(target.copy_(source), passes)
    return out


def _run(values: Tensor, passes: list[Pass]) -> Tensor:
    for operation, operand in passes:
        getattr(values, operation)(operand)
    return values


def _recycled(shape: tuple[int, ...]) -> Tensor:
    """Return an unset float32 tensor. Faulting in new pages costs more than filling them."""
    try:
        memory = _spare.pop()
    except IndexError:
        memory = None
    if memory is None or memory.size != math.prod(shape):
        memory = np.empty(math.prod(shape), np.float32)  # unlike torch, asks for huge pages
    # The tensor's storage owns this view, so it dies only after every tensor that shares it.
    view = memory.reshape(shape)
    weakref.finalize(view, _spare.append, memory)
    return torch.from_numpy(view)
