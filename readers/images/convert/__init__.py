"""Runs conversions once for a whole batch.

A *conversion* is a transform that changes only the type, the dtype or the number range of an image,
such as `ToTensor`, `ToDtype` or `Normalize`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from packer.base.system.compiled import is_numba_loaded
from readers.images.convert.to_float import Scaling, scale_batch
from readers.images.pixel_batch import Images, PixelBatch, SampleType, as_batches, as_samples
from readers.images.recycling import recycled_empty

# Floats to work on at a time, so that the operations after the first find them in the cache.
_CHUNK_SIZE = 1 << 20
_THREADS_TO_BEAT_KERNEL = 4  # with so many, torch converts a large batch sooner than one thread


@dataclass(frozen=True)
class Conversion:
    """One of torchvision's conversions, described by what it does."""

    transform: Callable[[Any], Any]
    input_types: tuple[SampleType, ...] = (SampleType.TENSOR, SampleType.TV_IMAGE)
    output_type: SampleType | None = None  # None leaves the type as it is
    dtype: torch.dtype | None = None  # None leaves the dtype as it is
    scales: bool = False  # whether values are scaled to the range of the new dtype
    mean_std: tuple[np.ndarray, np.ndarray] | None = None  # only for `Normalize`

    def __call__(self, pixels: Tensor) -> Tensor:
        """Convert a batch."""
        if SampleType.PIL in self.input_types:  # torchvision's own would refuse a batch
            return pixels.to(self.dtype).div_(255) if self.scales else pixels
        if self.mean_std is not None and not pixels.is_cpu and pixels.is_floating_point():
            mean, std = self.mean_std
            if {len(mean), len(std)} <= {1, pixels.shape[1]}:
                # torchvision uploads both on every call, which makes the host wait for the GPU.
                shift = _kept_on_device(tuple(mean), pixels.dtype, pixels.device)
                divisor = _kept_on_device(tuple(std), pixels.dtype, pixels.device)
                return pixels.sub(shift).div_(divisor)
        changes_values = self.dtype is not None or self.mean_std is not None
        return self.transform(pixels) if changes_values else pixels


@lru_cache(maxsize=64)
def _kept_on_device(
    per_channel: tuple[float, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return these numbers as a C x 1 x 1 tensor, which is uploaded only once."""
    with torch.inference_mode(False):  # it may be made during validation, and used in training
        return torch.tensor(per_channel, dtype=dtype).view(-1, 1, 1).to(device)


class _InPlaceOperation(NamedTuple):
    """A call such as `values.mul_(operand)`."""

    method: str
    operand: Tensor  # C x 1 x 1, or 1 x 1 x 1 for all channels


class ConversionChain:
    """Conversions that follow each other. From uint8 to float32 they are one multiply and add."""

    def __init__(self, conversions: list[Conversion]) -> None:
        self.conversions = conversions
        self._operations = _fold(conversions)
        self._required_channels = {len(operand) for _, operand in self._operations or ()} - {1}
        # What the chain does to uint8 pixels, if it makes float32 of them.
        self.scaling = None if self._operations is None else _as_scaling(self._operations)

    def accepts(self, batch: PixelBatch) -> bool:
        """Whether this batch can be converted at once. If not, use `convert_sample`."""
        return batch.sample_type in self.conversions[0].input_types and batch.pixels.ndim == 4

    def output_type(self, sample_type: SampleType) -> SampleType:
        """Return the type that samples of this type have after the conversions."""
        for conversion in self.conversions:
            sample_type = conversion.output_type or sample_type
        return sample_type

    def __call__(self, images: Images) -> Images:
        """Convert images: all at once if that is possible, and otherwise one by one."""
        results = []
        for part in as_batches(images):
            if isinstance(part, PixelBatch) and self.accepts(part):
                pixels = self.convert_batch(part.pixels)
                results.append(PixelBatch(pixels, self.output_type(part.sample_type)))
            else:
                results += map(self.convert_sample, as_samples([part]))
        return results

    def convert_sample(self, sample: Any) -> Any:
        """Convert one sample, with torchvision's own transforms."""
        for conversion in self.conversions:
            sample = conversion.transform(sample)
        return sample

    def convert_batch(self, pixels: Tensor) -> Tensor:
        """Convert N x C x H x W pixels, on any device."""
        if (
            self._operations is not None
            and pixels.dtype == torch.uint8
            and pixels.is_cpu
            and self._required_channels <= {pixels.shape[1]}
        ):
            if self.scaling and _suits_kernel(pixels):
                return _to_float32_in_kernel(pixels, self.scaling)
            return _to_float32(pixels, self._operations)
        for conversion in self.conversions:
            pixels = conversion(pixels)
        return pixels


def _fold(conversions: list[Conversion]) -> list[_InPlaceOperation] | None:
    """Return at most two operations that have the effect of all these conversions on uint8 values.

    They are for the values cast to float32. Return None if the conversions involve another dtype,
    or if they are invalid.
    """
    dtype = torch.uint8
    scale, shift = np.ones(1), np.zeros(1)  # the conversions so far give `values * scale + shift`
    operations: list[_InPlaceOperation] = []
    for conversion in conversions:
        if conversion.mean_std is not None:
            mean, std = conversion.mean_std
            channel_counts = {len(mean), len(std), len(shift)} - {1}
            if dtype != torch.float32 or len(channel_counts) > 1:
                return None
            scale, shift = scale / std, (shift - mean) / std
            operations = [_operation("mul_", scale), _operation("add_", shift)]
        elif conversion.dtype not in (None, dtype):
            if conversion.dtype != torch.float32:
                return None
            dtype = torch.float32
            if conversion.scales:
                scale = scale / 255
                operations = [_scaling_operation(conversion)]
    return operations if dtype == torch.float32 else None


def _scaling_operation(conversion: Conversion) -> _InPlaceOperation:
    """Return the operation with which a conversion takes 255 to 1.

    `ToTensor` and v1's `ConvertImageDtype`, the two that give a plain tensor, divide. v2's others
    multiply, and the last bit differs.
    """
    if conversion.output_type is SampleType.TENSOR:
        return _operation("div_", np.array([255.0]))
    return _operation("mul_", np.array([1 / 255]))


def _operation(method: str, per_channel: np.ndarray) -> _InPlaceOperation:
    operand = torch.from_numpy(per_channel.astype(np.float32)[:, None, None])
    return _InPlaceOperation(method, operand)


def _as_scaling(operations: list[_InPlaceOperation]) -> Scaling:
    operands = {method: operand.numpy().ravel() for method, operand in operations}
    scales = operands.get("div_", operands.get("mul_", np.ones(1, np.float32)))
    return Scaling(scales, "div_" in operands, operands.get("add_", np.zeros(1, np.float32)))


def _suits_kernel(pixels: Tensor) -> bool:
    """The kernel gives the same bits sooner, but is not worth loading Numba for."""
    if not is_numba_loaded() or not pixels.is_contiguous() or not pixels.numel():
        return False
    return pixels.numel() <= _CHUNK_SIZE or torch.get_num_threads() < _THREADS_TO_BEAT_KERNEL


def _to_float32_in_kernel(pixels: Tensor, scaling: Scaling) -> Tensor:
    source = pixels.numpy()
    out = recycled_empty(source.shape, torch.float32)
    scale_batch(source.ravel(), *scaling, out.numpy().reshape(*source.shape[:2], -1))
    return out


def _to_float32(pixels: Tensor, operations: list[_InPlaceOperation]) -> Tensor:
    """Cast a batch to a new float32 tensor, and run the operations on that."""
    if pixels.numel() <= _CHUNK_SIZE:
        values = pixels.to(torch.float32, memory_format=torch.contiguous_format)
        return _run_in_place(values, operations)
    out = recycled_empty(pixels.shape, torch.float32)
    images_per_chunk = max(1, _CHUNK_SIZE // out[0].numel())
    for source, target in zip(pixels.split(images_per_chunk), out.split(images_per_chunk)):
        _run_in_place(target.copy_(source), operations)
    return out


def _run_in_place(values: Tensor, operations: list[_InPlaceOperation]) -> Tensor:
    for method, operand in operations:
        getattr(values, method)(operand)
    return values
