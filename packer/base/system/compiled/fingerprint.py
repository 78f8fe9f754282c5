"""Hashes everything that a kernel's machine code is made from, to name it in the cache.

Numba's own cache looks only at the kernel's file. It would serve old code after a change to a
function or a constant that the kernel takes from another file.
"""

from __future__ import annotations

import enum
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# What comes from these is known by its name. Their versions are hashed separately.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


def fingerprint(value: object) -> str:
    """Return a digest of a value. That of a function covers all that the function refers to."""
    return hashlib.sha256(repr(_describe(value, [])).encode()).hexdigest()


def _describe(value: Any, seen: list[FunctionType]) -> object:
    """Return nested lists of plain values that are equal in every process."""
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(value.tobytes()).hexdigest()
        return [value.dtype.descr, value.shape, value.strides, digest]
    if isinstance(value, (tuple, list)):
        return [_describe(type(value), seen), *(_describe(item, seen) for item in value)]
    if isinstance(value, dict):
        return _describe(list(value.items()), seen)
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, CodeType):
        parts = value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable
        return [*parts, _describe(value.co_consts, seen)]
    if callable(value) and _is_from_library(value):
        return [value.__module__, value.__name__]
    if isinstance(value, type):
        members = list(value) if issubclass(value, enum.Enum) else None
        fields = getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        return [value.__module__, value.__qualname__, members, _describe(fields, seen)]
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    if hasattr(value, "__wrapped__"):  # a kernel, or one of Numba's intrinsics
        return _describe([value.__wrapped__, getattr(value, "targetoptions", None)], seen)
    return [repr(value), str(getattr(value, "sig", ""))]  # a C function's name lacks its signature


def _describe_function(function: FunctionType, seen: list[FunctionType]) -> object:
    if function in seen:
        return seen.index(function)
    seen.append(function)
    names = sorted(set(_names_in(function.__code__)))
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    used = [*enclosed, *(function.__globals__[n] for n in names if n in function.__globals__)]
    for value in used:  # grows, so that `package.module.name` is followed to its end
        if isinstance(value, ModuleType) and not _is_from_library(value):
            members = [vars(value)[name] for name in names if name in vars(value)]
            used += [m for m in members if not any(m is known for known in used)]
    defaults = function.__defaults__, function.__kwdefaults__
    return _describe([function.__code__, defaults, used], seen)


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global names and the attribute names in some code and in its inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_from_library(value: Any) -> bool:
    if not hasattr(value, "__name__"):
        return False
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module).partition(".")[0] in _LIBRARIES
