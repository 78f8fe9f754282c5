"""Recognises crops, resizes, padding and flips."""

from __future__ import annotations

from typing import Any

import torch

from readers.images.convert import Conversion
from readers.images.geometry.choice import any_of
from readers.images.geometry.crops import CenterCrop, RandomCrop
from readers.images.geometry.flip import Flip
from readers.images.geometry.pad import Border, Pad, Padding
from readers.images.geometry.resizes import RandomResizedCrop, Resize, ResizeKeepRatio
from readers.images.geometry.step import GeometryStep, Pair
from readers.images.pixel_batch import SampleType
from readers.images.recognise.arguments import (
    filter_name,
    finite_numbers,
    is_v1,
    timm_name,
    torchvision_name,
    whole_numbers,
)
from readers.images.recognise.conversions import as_conversion
from readers.images.resample import can_resample


def leading_geometry(transforms: list[Any]) -> dict[int, GeometryStep]:
    """Return, by their positions in the pipeline, the steps that can run first, on uint8 pixels."""
    steps = {}
    dtype = None
    for position, transform in enumerate(transforms):
        step = as_geometry(transform, dtype)
        if step is not None:
            steps[position] = step
            continue
        conversion = as_conversion(transform)
        if conversion is None or not can_follow_geometry(conversion, dtype):
            break
        dtype = conversion.dtype or dtype or torch.uint8
    return steps


def can_follow_geometry(conversion: Conversion, dtype: torch.dtype | None) -> bool:
    """Whether a conversion may be put off until after the geometry that comes later."""
    input_type = SampleType.PIL if dtype is None else SampleType.TENSOR
    return (
        conversion.mean_std is None
        and input_type in conversion.input_types
        and conversion.dtype in (None, dtype, torch.float32)
    )


def as_geometry(transform: Any, dtype: torch.dtype | None) -> GeometryStep | None:
    """Describe a crop, a resize, padding or a flip, as a step on uint8 pixels."""
    match timm_name(transform) if dtype is None else None:
        case "RandomResizedCropAndInterpolation":
            return _timm_resized_crop(transform)
        case "ResizeKeepRatio":
            return _timm_resize(transform)
        case "CenterCropOrPad":
            size, border = _height_and_width(transform), _border(transform, dtype)
            return None if size is None or border is None else CenterCrop(size, border)
    match torchvision_name(transform):
        case "RandomHorizontalFlip":
            return Flip(vertical=False, probability=float(transform.p))
        case "RandomVerticalFlip":
            return Flip(vertical=True, probability=float(transform.p))
        case "Pad":
            return _pad(transform, dtype)
        case "Resize":
            return _resize(transform, dtype)
        case "RandomResizedCrop":
            return _random_resized_crop(transform, dtype)
        case "CenterCrop":
            return _center_crop(transform)
        case "RandomCrop":
            return _random_crop(transform, dtype)
    return None


def _pad(transform: Any, dtype: torch.dtype | None) -> Pad | None:
    padding = _padding(transform.padding)
    border = _border(transform, dtype)
    if padding is None or border is None:
        return None
    return Pad(padding, border)


def _resize(transform: Any, dtype: torch.dtype | None) -> Resize | None:
    size = _size(transform)
    if size is None:
        return None
    if transform.max_size is None:
        is_valid = len(size) > 0
    else:
        is_valid = len(size) < 2 and transform.max_size > max(size, default=0)
    kernel = _kernel(transform, dtype)
    if not is_valid or kernel is None:
        return None
    return Resize(size, transform.max_size, kernel)


def _random_resized_crop(transform: Any, dtype: torch.dtype | None) -> RandomResizedCrop | None:
    size = _height_and_width(transform)
    if size is None:
        return None
    kernel = _kernel(transform, dtype)
    scale, ratio = transform.scale, transform.ratio
    if kernel is None or not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
        return None
    scale = (float(scale[0]), float(scale[1]))
    ratio = (float(ratio[0]), float(ratio[1]))
    return RandomResizedCrop(size, scale, ratio, kernel)


def _timm_resized_crop(transform: Any) -> GeometryStep | None:
    size, kernels = _height_and_width(transform), _timm_kernels(transform)
    scale, ratio = finite_numbers(transform.scale), finite_numbers(transform.ratio)
    if size is None or kernels is None or scale is None or ratio is None:
        return None
    if not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
        return None
    limits = (scale[0], scale[1]), (ratio[0], ratio[1])
    return any_of([RandomResizedCrop(size, *limits, kernel) for kernel in kernels])


def _timm_resize(transform: Any) -> GeometryStep | None:
    size, kernels = _height_and_width(transform), _timm_kernels(transform)
    is_random = transform.random_scale_prob > 0 or transform.random_aspect_prob > 0
    if size is None or kernels is None or is_random or not 0 <= transform.longest <= 1:
        return None
    return any_of([ResizeKeepRatio(size, None, kernel, transform.longest) for kernel in kernels])


def _timm_kernels(transform: Any) -> list[str] | None:
    """Return the names of the filters among which a transform of timm chooses."""
    given = transform.interpolation
    kernels = list(map(filter_name, given if isinstance(given, list | tuple) else [given]))
    return kernels if kernels and all(map(can_resample, kernels)) else None


def _center_crop(transform: Any) -> CenterCrop | None:
    size = _height_and_width(transform)
    return None if size is None else CenterCrop(size)


def _random_crop(transform: Any, dtype: torch.dtype | None) -> RandomCrop | None:
    size = _height_and_width(transform)
    if size is None:
        return None
    padding = _padding(_random_crop_padding(transform))
    border = _border(transform, dtype)
    if padding is None or border is None:
        return None
    may_pad_twice = is_v1(transform) and transform.padding and transform.pad_if_needed
    if may_pad_twice and border.mode in ("reflect", "symmetric"):
        return None  # it mirrors the mirror image
    return RandomCrop(size, padding, bool(transform.pad_if_needed), border)


def _random_crop_padding(transform: Any) -> Any:
    """Return a `RandomCrop`'s padding in the form that its constructor takes.

    Private API of torchvision: v2 keeps it in an undocumented order, and nothing else reveals it.
    """
    if transform.padding is None:
        return 0
    if is_v1(transform):
        return transform.padding
    left, right, top, bottom = transform.padding
    return left, top, right, bottom


def _size(transform: Any) -> tuple[int, ...] | None:
    """Return a transform's `size` as up to two positive numbers."""
    size = whole_numbers(transform.size)
    if size is None or len(size) > 2 or min(size, default=1) < 1:
        return None
    return size


def _height_and_width(transform: Any) -> Pair | None:
    size = _size(transform)
    return size if size is not None and len(size) == 2 else None


def _kernel(transform: Any, dtype: torch.dtype | None) -> str | None:
    """Return the name of a transform's filter, if ours gives the same result on uint8 pixels."""
    kernel = filter_name(transform.interpolation)
    if not can_resample(kernel):
        return None
    if dtype is not None and not transform.antialias:  # Pillow ignores this flag
        return None
    if dtype == torch.float32 and kernel != "bilinear":
        return None  # the other filters overshoot, and floats keep what uint8 would clip
    return kernel


def _padding(amounts: Any) -> Padding | None:
    """Read torchvision's padding: all sides, or x and y, or left, top, right and bottom."""
    values = whole_numbers(amounts)
    if values is None or len(values) not in (1, 2, 4) or min(values) < 0:
        return None
    left, top, right, bottom = values * (4 // len(values))
    return (top, bottom), (left, right)


def _border(transform: Any, dtype: torch.dtype | None) -> Border | None:
    if transform.padding_mode in ("edge", "reflect", "symmetric"):
        return Border(transform.padding_mode)
    fill = whole_numbers(0 if transform.fill is None else transform.fill)
    highest = 0 if dtype == torch.float32 else 255  # only zero means the same in both ranges
    if transform.padding_mode == "constant" and fill and 0 <= min(fill) <= max(fill) <= highest:
        return Border("constant", fill)
    return None
