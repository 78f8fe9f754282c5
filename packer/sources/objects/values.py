"""Recognises the values of other libraries, such as tensors, without importing those libraries."""

from __future__ import annotations

import numbers
from functools import lru_cache
from typing import Any

import numpy as np

from packer.base.errors import BadSample


def is_a(value: Any, *names: str) -> bool:
    """Like `isinstance`. A name is a top-level package and a class, such as `torch.Tensor`."""
    return not _class_names(value.__class__).isdisjoint(names)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_a(value, "torch.Tensor")


def is_number(value: Any) -> bool:
    """Return whether this is a single number, which may be an array without dimensions."""
    return isinstance(value, numbers.Real | np.bool_) or (is_array(value) and not value.ndim)


def to_numpy(value: Any) -> np.ndarray:
    """Return an array or a tensor as an array."""
    if isinstance(value, np.ndarray):
        return value
    try:
        array: np.ndarray = value.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise BadSample(f"has no NumPy form ({error})") from None
    return array


def plain_value(value: Any) -> Any:
    """Return a value as the numbers, texts, lists and dicts that JSON can hold."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, dict):
        return {str(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if isinstance(value, np.generic):
        return plain_value(value.tolist())
    if is_array(value):
        return plain_value(to_numpy(value).tolist())
    for base in (str, int, float):  # of an enum, for example
        if isinstance(value, base):
            return base(value)
    raise BadSample(f"has the type {type(value).__name__}, which only a pickle could hold")


@lru_cache(maxsize=256)
def _class_names(its_class: type) -> frozenset[str]:
    """Return the names of a class and of all its bases, as `is_a` spells them."""
    return frozenset(
        f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in its_class.__mro__
    )
