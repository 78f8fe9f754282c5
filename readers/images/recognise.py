"""Tells which torchvision transforms have a faster equal here, and makes that equal.

Only torchvision's exact classes count, since a subclass may do anything. Arguments that have no
equal here, invalid ones included, leave the transform to torchvision: the functions return None.

`dtype` is that of the tensor which a transform would receive, or None for a Pillow image.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images.convert import Conversion
from readers.images.geometry.crops import CenterCrop, RandomCrop
from readers.images.geometry.flip import Flip
from readers.images.geometry.pad import Border, Pad, Padding
from readers.images.geometry.resizes import RandomResizedCrop, Resize
from readers.images.geometry.step import GeometryStep, Pair
from readers.images.pixel_batch import SampleType
from readers.images.resample import can_resample

_PILLOW_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's number


def flatten(transform: Any) -> Iterator[Any]:
    """Yield the transforms of a pipeline in order, without nested containers and `Identity`."""
    if type(transform) in (v1.Compose, v2.Compose):
        for inner in transform.transforms:
            yield from flatten(inner)
    elif type(transform) is torch.nn.Sequential:
        for inner in transform:
            yield from flatten(inner)
    elif type(transform) is not v2.Identity:
        yield transform


def as_conversion(transform: Any) -> Conversion | None:
    """Describe a transform that changes only the type, the dtype or the range of an image."""
    name = _torchvision_name(transform)
    if name == "ToTensor":
        dtype = torch.get_default_dtype()
        return Conversion(transform, (SampleType.PIL,), SampleType.TENSOR, dtype, scales=True)
    if name == "PILToTensor":
        return Conversion(transform, (SampleType.PIL,), SampleType.TENSOR)
    if name == "ToImage":
        return Conversion(transform, tuple(SampleType), SampleType.TV_IMAGE)
    if name == "ToPureTensor":
        return Conversion(transform, output_type=SampleType.TENSOR)

    output_type = SampleType.TENSOR if _is_v1(transform) else None  # v2 keeps a tv_tensors.Image
    if name in ("ToDtype", "ConvertImageDtype") and isinstance(transform.dtype, torch.dtype):
        scales = getattr(transform, "scale", True)
        return Conversion(transform, output_type=output_type, dtype=transform.dtype, scales=scales)
    if name == "Normalize":
        mean, std = _float_array(transform.mean), _float_array(transform.std)
        if mean.ndim == 1 and std.ndim == 1 and std.all():
            return Conversion(transform, output_type=output_type, mean_std=(mean, std))
    return None


def leading_geometry(transforms: list[Any]) -> dict[int, GeometryStep]:
    """Return, by their positions in the pipeline, the steps that can run first, on uint8 pixels."""
    steps = {}
    dtype = None
    for position, transform in enumerate(transforms):
        step = _as_geometry(transform, dtype)
        if step is not None:
            steps[position] = step
            continue
        conversion = as_conversion(transform)
        if conversion is None or not _can_follow_geometry(conversion, dtype):
            break
        dtype = conversion.dtype or dtype or torch.uint8
    return steps


def _can_follow_geometry(conversion: Conversion, dtype: torch.dtype | None) -> bool:
    """Whether a conversion may be put off until after the geometry that comes later."""
    input_type = SampleType.PIL if dtype is None else SampleType.TENSOR
    return (
        conversion.mean_std is None
        and input_type in conversion.input_types
        and conversion.dtype in (None, dtype, torch.float32)
    )


def _as_geometry(transform: Any, dtype: torch.dtype | None) -> GeometryStep | None:
    match _torchvision_name(transform):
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
    may_pad_twice = _is_v1(transform) and transform.padding and transform.pad_if_needed
    if may_pad_twice and border.mode in ("reflect", "symmetric"):
        return None  # it mirrors the mirror image
    return RandomCrop(size, padding, bool(transform.pad_if_needed), border)


def _random_crop_padding(transform: Any) -> Any:
    """Return a `RandomCrop`'s padding in the form that its constructor takes.

    Private API of torchvision: v2 keeps it in an undocumented order, and nothing else reveals it.
    """
    if transform.padding is None:
        return 0
    if _is_v1(transform):
        return transform.padding
    left, right, top, bottom = transform.padding
    return left, top, right, bottom


def _size(transform: Any) -> tuple[int, ...] | None:
    """Return a transform's `size` as up to two positive numbers."""
    size = _whole_numbers(transform.size)
    if size is None or len(size) > 2 or min(size, default=1) < 1:
        return None
    return size


def _height_and_width(transform: Any) -> Pair | None:
    size = _size(transform)
    return size if size is not None and len(size) == 2 else None


def _kernel(transform: Any, dtype: torch.dtype | None) -> str | None:
    """Return the name of a transform's filter, if ours gives the same result on uint8 pixels."""
    interpolation = getattr(transform.interpolation, "value", transform.interpolation)
    kernel: str = _PILLOW_FILTERS.get(interpolation, interpolation)
    if not can_resample(kernel):
        return None
    if dtype is not None and not transform.antialias:  # Pillow ignores this flag
        return None
    if dtype == torch.float32 and kernel != "bilinear":
        return None  # the other filters overshoot, and floats keep what uint8 would clip
    return kernel


def _padding(amounts: Any) -> Padding | None:
    """Read torchvision's padding: all sides, or x and y, or left, top, right and bottom."""
    values = _whole_numbers(amounts)
    if values is None or len(values) not in (1, 2, 4) or min(values) < 0:
        return None
    left, top, right, bottom = values * (4 // len(values))
    return (top, bottom), (left, right)


def _border(transform: Any, dtype: torch.dtype | None) -> Border | None:
    if transform.padding_mode in ("edge", "reflect", "symmetric"):
        return Border(transform.padding_mode)
    fill = _whole_numbers(0 if transform.fill is None else transform.fill)
    highest = 0 if dtype == torch.float32 else 255  # only zero means the same in both ranges
    if transform.padding_mode == "constant" and fill and 0 <= min(fill) <= max(fill) <= highest:
        return Border("constant", fill)
    return None


def _whole_numbers(argument: Any) -> tuple[int, ...] | None:
    """Return an argument that is None, a whole number or a list of those, as a tuple of ints."""
    if argument is None:
        return ()
    values = argument if isinstance(argument, list | tuple) else (argument,)
    if all(isinstance(value, int | float | np.integer) and value % 1 == 0 for value in values):
        return tuple(map(int, values))
    return None


def _float_array(argument: Any) -> np.ndarray:
    """Return a number, a list or a tensor as a float64 array with at least one axis."""
    return np.atleast_1d(torch.as_tensor(argument, dtype=torch.float64).cpu().numpy())


def _torchvision_name(transform: Any) -> str | None:
    """Return the name of a transform's class, if that is exactly one of torchvision's."""
    name = type(transform).__name__
    return name if type(transform) in (getattr(v1, name, None), getattr(v2, name, None)) else None


def _is_v1(transform: Any) -> bool:
    return not isinstance(transform, v2.Transform)
