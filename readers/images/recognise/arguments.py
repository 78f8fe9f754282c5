"""Reads a transform's class and arguments, in the many forms that the libraries allow."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's number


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


def filter_name(interpolation: Any) -> str:
    """Return the name of a filter that is given as a name, an enum or Pillow's number."""
    value = getattr(interpolation, "value", interpolation)
    return str(_PILLOW_FILTERS.get(value, value))


def finite_numbers(argument: Any) -> tuple[float, ...] | None:
    """Return an argument that is a finite number, or a list of those, as a tuple of floats."""
    values = argument if isinstance(argument, list | tuple) else (argument,)
    if all(isinstance(value, Real) and math.isfinite(value) for value in values):
        return tuple(map(float, values))
    return None


def whole_numbers(argument: Any) -> tuple[int, ...] | None:
    """Return an argument that is None, a whole number or a list of those, as a tuple of ints."""
    if argument is None:
        return ()
    values = argument if isinstance(argument, list | tuple) else (argument,)
    if all(isinstance(value, int | float | np.integer) and value % 1 == 0 for value in values):
        return tuple(map(int, values))
    return None


def float_array(argument: Any) -> np.ndarray:
    """Return a number, a list or a tensor as a float64 array with at least one axis."""
    return np.atleast_1d(torch.as_tensor(argument, dtype=torch.float64).cpu().numpy())


def torchvision_name(transform: Any) -> str | None:
    """Return the name of a transform's class, if that is exactly one of torchvision's."""
    name = type(transform).__name__
    return name if type(transform) in (getattr(v1, name, None), getattr(v2, name, None)) else None


def timm_name(transform: Any) -> str | None:
    """Return the name of a transform's class, if that is exactly one of timm's.

    This imports nothing. Whoever has such a transform has imported timm.
    """
    name, module = type(transform).__name__, type(transform).__module__
    is_in_timm = module.startswith("timm.data.")
    return name if is_in_timm and getattr(sys.modules[module], name) is type(transform) else None


def is_v1(transform: Any) -> bool:
    return not isinstance(transform, v2.Transform)
