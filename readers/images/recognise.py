"""Tell which torchvision transforms have a faster equal.

Only torchvision's exact classes count, since a subclass may do anything. Arguments that
have no equal here, invalid ones included, leave the transform to torchvision.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images import geometry as g
from readers.images.convert import Conversion, Kind
from readers.images.crop import REACH, operator


def flatten(transform: Any) -> Iterator[Any]:
    if type(transform) in (v1.Compose, v2.Compose):
        for inner in transform.transforms:
            yield from flatten(inner)
    elif type(transform) is torch.nn.Sequential:
        for inner in transform:
            yield from flatten(inner)
    elif type(transform) is not v2.Identity:
        yield transform


def conversion(t: Any) -> Conversion | None:
    name = _name(t)
    if name == "ToTensor":
        return Conversion(t, (Kind.PIL,), Kind.TENSOR, torch.get_default_dtype(), scales=True)
    if name == "PILToTensor":
        return Conversion(t, (Kind.PIL,), Kind.TENSOR)
    if name == "ToImage":
        return Conversion(t, tuple(Kind), Kind.IMAGE)
    if name == "ToPureTensor":
        return Conversion(t, gives=Kind.TENSOR)
    gives = Kind.TENSOR if _is_v1(t) else None
    if name in ("ToDtype", "ConvertImageDtype") and isinstance(t.dtype, torch.dtype):
        return Conversion(t, gives=gives, dtype=t.dtype, scales=getattr(t, "scale", True))
    if name == "Normalize":
        mean, std = (torch.as_tensor(x, dtype=torch.float64).cpu().numpy() for x in (t.mean, t.std))
        if mean.ndim <= 1 and std.ndim <= 1 and std.all():
            return Conversion(t, gives=gives, mean_std=(np.atleast_1d(mean), np.atleast_1d(std)))
    return None


def leading_geometry(transforms: list[Any]) -> dict[int, g.Step]:
    """Return, by position, the steps that can run first, on uint8 pixels."""
    steps = {}
    dtype = None  # of the tensor at this point; None while it is a Pillow image
    for i, transform in enumerate(transforms):
        if (step := _geometry(transform, dtype)) is not None:
            steps[i] = step
            continue
        passed = conversion(transform)
        if passed is None or passed.mean_std is not None:
            break
        if (Kind.PIL if dtype is None else Kind.TENSOR) not in passed.takes:
            break
        if passed.dtype not in (None, dtype, torch.float32):
            break
        dtype = passed.dtype or dtype or torch.uint8
    return steps


def _geometry(t: Any, dtype: torch.dtype | None) -> g.Step | None:
    name = _name(t)
    if name in ("RandomHorizontalFlip", "RandomVerticalFlip"):
        return g.Flip(name == "RandomVerticalFlip", float(t.p))
    if name == "Pad":
        padding, border = _padding(t.padding), _border(t, dtype)
        return g.Pad(padding, border) if padding and border else None
    if name not in ("Resize", "RandomResizedCrop", "CenterCrop", "RandomCrop"):
        return None
    size = _ints(t.size)
    if size is None or len(size) > 2 or min(size, default=1) < 1:
        return None
    if name == "Resize":
        limited = t.max_size is not None
        valid = len(size) < 2 and t.max_size > max(size, default=0) if limited else bool(size)
        kernel = _kernel(t, dtype)
        return g.Resize(size, t.max_size, kernel) if valid and kernel else None
    if len(size) != 2:
        return None
    if name == "CenterCrop":
        return g.CenterCrop(size)
    if name == "RandomCrop":
        return _random_crop(t, size, dtype)
    kernel = _kernel(t, dtype)
    if kernel and 0 <= t.scale[0] <= t.scale[1] and 0 < t.ratio[0] <= t.ratio[1]:
        scale, ratio = ((float(x[0]), float(x[1])) for x in (t.scale, t.ratio))
        return g.RandomResizedCrop(size, scale, ratio, kernel)
    return None


def _random_crop(t: Any, size: g.Pair, dtype: torch.dtype | None) -> g.Step | None:
    amounts: Any = 0 if t.padding is None else t.padding
    if t.padding is not None and not _is_v1(t):  # v2 keeps them in another order
        left, right, top, bottom = amounts
        amounts = (left, top, right, bottom)
    padding, border = _padding(amounts), _border(t, dtype)
    if padding is None or border is None:
        return None
    if _is_v1(t) and t.padding and t.pad_if_needed and border.mode in ("reflect", "symmetric"):
        return None  # it mirrors the mirror image
    return g.RandomCrop(size, padding, bool(t.pad_if_needed), border)


def _kernel(t: Any, dtype: torch.dtype | None) -> str | None:
    kernel = getattr(t.interpolation, "value", t.interpolation)
    kernel = {1: "lanczos", 2: "bilinear", 3: "bicubic"}.get(kernel, kernel)  # Pillow's numbers
    if kernel not in REACH or operator(kernel) is None:
        return None
    if dtype is not None and not t.antialias:  # Pillow ignores this flag
        return None
    # The other filters overshoot, and floats keep what uint8 would clip.
    return kernel if kernel == "bilinear" or dtype != torch.float32 else None


def _padding(amounts: Any) -> g.Padding | None:
    values = _ints(amounts)
    if not values or len(values) not in (1, 2, 4) or min(values) < 0:
        return None
    left, top, right, bottom = values * (4 // len(values))
    return (top, bottom), (left, right)


def _border(t: Any, dtype: torch.dtype | None) -> g.Border | None:
    if t.padding_mode in ("edge", "reflect", "symmetric"):
        return g.Border(t.padding_mode)
    fill = _ints(0 if t.fill is None else t.fill)
    highest = 0 if dtype == torch.float32 else 255  # zero means the same in both ranges
    if t.padding_mode == "constant" and fill and 0 <= min(fill) <= max(fill) <= highest:
        return g.Border("constant", fill)
    return None


def _ints(value: Any) -> tuple[int, ...] | None:
    values = () if value is None else value if isinstance(value, list | tuple) else (value,)
    whole = all(isinstance(v, int | float | np.integer) and v % 1 == 0 for v in values)
    return tuple(map(int, values)) if whole else None


def _name(t: Any) -> str | None:
    name = type(t).__name__
    return name if type(t) in (getattr(v1, name, None), getattr(v2, name, None)) else None


def _is_v1(t: Any) -> bool:
    return not isinstance(t, v2.Transform)
