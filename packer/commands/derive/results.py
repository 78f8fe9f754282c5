"""Checks what the user's function returned for a batch, and turns each result into a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from packer.base.errors import BadSample
from packer.base.text import count
from packer.sources.objects.encode import EncodedValue, encode
from packer.sources.objects.values import is_a, to_numpy

_TORCH_FLOATS_IN_NUMPY = ("torch.float16", "torch.float32", "torch.float64")


def split_results(returned: Any, expected: int) -> list[Any]:
    """Return the result of each sample.

    The message of a `BadSample` continues a sentence that starts with "The function".
    """
    if _is_array(returned):
        returned = _to_array(returned)  # one transfer from the device for the whole batch
        is_one_value = returned.ndim == 0
    else:
        is_one_value = isinstance(returned, str | bytes | Mapping | set | frozenset)
    if is_one_value or not isinstance(returned, Iterable):
        what = "None" if returned is None else f"a single {type(returned).__name__}"
        raise BadSample(f"returned {what} for {count(expected, 'sample')}")
    results = list(returned)
    if len(results) != expected:
        raise BadSample(f"returned {count(len(results), 'result')} for {count(expected, 'sample')}")
    return results


def encode_result(result: Any) -> EncodedValue:
    """Return the file that holds one result.

    The message of a `BadSample` continues a sentence that starts with "The result".
    """
    if is_a(result, "PIL.Image") or isinstance(result, bytes | bytearray | memoryview):
        raise BadSample(f"has the type {type(result).__name__}")
    return encode(_to_array(result) if _is_array(result) else result)


def _is_array(value: Any) -> bool:
    """Whether this is an array of any library. NumPy's strings count as text."""
    return hasattr(value, "__array__") and not isinstance(value, str)


def _to_array(value: Any) -> np.ndarray:
    """Return a plain NumPy array. Floats that NumPy lacks, such as bfloat16, become float32."""
    if is_a(value, "torch.Tensor"):
        if value.is_floating_point() and str(value.dtype) not in _TORCH_FLOATS_IN_NUMPY:
            value = value.float()
        return to_numpy(value)
    array = np.asarray(value)
    is_foreign_number = array.dtype.type.__module__ == "ml_dtypes"  # from JAX or TensorFlow
    return array.astype(np.float32) if is_foreign_number else array
