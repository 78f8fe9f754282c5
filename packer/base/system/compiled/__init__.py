"""Kernels: functions over numbers and NumPy arrays that Numba compiles to machine code.

Defining a kernel costs nothing. Its first call imports Numba, and loads the machine code from the
`cache` or else compiles it. So a module with kernels must not import Numba itself.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast, overload

from packer.base.system.shortages import shortages_explained

F = TypeVar("F", bound=Callable[..., Any])

_checks_bounds = False

# Held while Numba is imported or compiles. A fork waits for it, because the child would
# inherit Numba's own locks without the thread that releases them.
_numba_in_use = threading.RLock()


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Make a function a kernel. Use it as `@kernel`, or with options of `numba.njit`.

    A kernel runs without the GIL, and may call other kernels. It is compiled once for each
    combination of argument types, in which an array's dimensions, contiguity and writability
    count. With `signature=`, in Numba's notation, it is compiled only for that, and arguments are
    converted. Globals are frozen as constants.

    It checks no index (see `bounds_checked`), and dividing by zero gives NumPy's result.
    """
    if function is None:
        return functools.partial(kernel, **options)
    return Kernel(function, {"nogil": True, "error_model": "numpy", **options})


@overload
def inner_kernel(function: F, /) -> F: ...
@overload
def inner_kernel(*, allocates: bool) -> Callable[[F], F]: ...
def inner_kernel(function: Any = None, /, *, allocates: bool = False) -> Any:
    """Make a function a kernel that only other kernels can call, which compiles sooner.

    Unless it `allocates` arrays, it also counts no references to those that it is given.

    Private API of Numba: `_nrt` is the only switch for that counting, which stalls tight loops.
    """
    if function is None:
        return functools.partial(inner_kernel, allocates=allocates)
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    return _InnerKernel(function, {"error_model": "numpy", "forceinline": not allocates, **options})


def is_numba_loaded() -> bool:
    """Return whether this process has paid for a first kernel, so that further ones cost little."""
    return f"{__name__}.dispatcher" in sys.modules


@contextmanager
def bounds_checked() -> Iterator[None]:
    """Within the block, kernels raise `IndexError` for an index outside an array. For tests.

    The checked code is compiled and cached apart from the usual code. Forked workers inherit the
    setting; for other processes, set NUMBA_BOUNDSCHECK=1. As in Python, a negative index counts
    from the end and a slice is clipped, so neither raises.
    """
    global _checks_bounds
    before, _checks_bounds = _checks_bounds, True
    try:
        yield
    finally:
        _checks_bounds = before


class Kernel:
    """A function that is handed to Numba when it is first needed.

    Private API of Numba: it finds out how to call one kernel from another through `_numba_type_`,
    and whether to inline it through `py_func` and `targetoptions`.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self.targetoptions = options
        self._dispatchers: dict[bool, Any] = {}  # by whether they check bounds

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return (self._dispatchers.get(_checks_bounds) or self.dispatcher)(*arguments, **named)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_

    @property
    def dispatcher(self) -> Any:
        """Numba's own object for the function, which picks the machine code for each call."""
        if _checks_bounds not in self._dispatchers:
            with _numba_in_use, shortages_explained("load Numba"):
                from packer.base.system.compiled.dispatcher import CachedDispatcher

                options = {**self.targetoptions, "boundscheck": _checks_bounds}
                made = CachedDispatcher(cast(Any, self.py_func), options, _numba_in_use)
                self._dispatchers.setdefault(_checks_bounds, made)
        return self._dispatchers[_checks_bounds]


class _InnerKernel(Kernel):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self.py_func.__name__}.")


os.register_at_fork(
    before=_numba_in_use.acquire,
    after_in_parent=_numba_in_use.release,
    after_in_child=_numba_in_use.release,
)
