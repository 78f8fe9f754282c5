"""Intrinsics: a few vector instructions, for the loops that LLVM does not vectorise by itself.

An intrinsic is a function that *emits* LLVM's instructions, and that kernels call like any other.
The instructions name no processor. LLVM turns them into the best that the machine has.

Like a kernel, an intrinsic imports Numba only when it is compiled.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

Value = Any  # an integer, or a vector of integers, in the code that is being emitted


class Code(NamedTuple):
    """Where instructions go."""

    builder: Any  # llvmlite's `IRBuilder`, which has the arithmetic
    context: Any  # Numba's


class ArrayArgument(NamedTuple):
    """An argument that is a contiguous array of one dimension."""

    numba_type: Any
    struct: Any


class Intrinsic:
    """Decorates `function(code, *arguments)`. Kernels call it without `code`.

    Its arguments are arrays and integers. It returns an integer, or None.

    Private API of Numba: as for `Kernel`, it finds out how to call this through `_numba_type_`.
    """

    def __init__(self, function: Callable[..., Value]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self._function.__name__}.")

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from numba import extending, types
        from numba.core.registry import cpu_target

        def emit(context: Any, builder: Any, signature: Any, values: list[Value]) -> Value:
            arguments = [
                ArrayArgument(kind, context.make_array(kind)(context, builder, value))
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values)
            ]
            result = self._function(Code(builder, context), *arguments)
            return integer(0) if result is None else result

        def choose_signature(typing_context: Any, *kinds: Any) -> Any:
            arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
            if any((kind.ndim, kind.layout) != (1, "C") for kind in arrays):
                return None
            return types.int64(*(kind if kind in arrays else types.int64 for kind in kinds)), emit

        choose_signature.__signature__ = inspect.signature(self._function)  # type: ignore[attr-defined]
        registered = extending.intrinsic(choose_signature)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(registered)


def integer(number: int, bits: int = 64) -> Value:
    from llvmlite import ir

    return ir.IntType(bits)(number)


def load(code: Code, array: ArrayArgument, index: Value, count: int) -> Value:
    """Return a vector of `count` items of an array, from `index` on."""
    return code.builder.load(_pointer(code, array, index, count), align=1)


def store(code: Code, array: ArrayArgument, index: Value, vector: Value) -> None:
    """Write a vector into an array, from this index on."""
    code.builder.store(vector, _pointer(code, array, index, vector.type.count), align=1)


def shuffle(code: Code, first: Value, second: Value | None, picks: Iterable[int]) -> Value:
    """Return the items at these positions in two vectors laid end to end. None stands for zeros."""
    from llvmlite import ir

    positions = [integer(pick, 32) for pick in picks]
    mask = ir.VectorType(ir.IntType(32), len(positions))(positions)
    return code.builder.shuffle_vector(first, first.type(None) if second is None else second, mask)


def join(code: Code, vectors: list[Value]) -> Value:
    """Return vectors of one length, whose number is a power of two, as one."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = join(code, vectors[:half]), join(code, vectors[half:])
    return shuffle(code, first, second, range(2 * first.type.count))


def repeat(code: Code, value: Value, count: int) -> Value:
    """Return a vector that has one integer `count` times."""
    from llvmlite import ir

    single = code.builder.insert_element(ir.VectorType(value.type, 1)(None), value, integer(0))
    return shuffle(code, single, None, [0] * count)


def vector_type(bits: int, count: int) -> Any:
    """Return LLVM's type for a vector of `count` integers of so many bits."""
    from llvmlite import ir

    return ir.VectorType(ir.IntType(bits), count)


@contextmanager
def loop(code: Code, count: Value) -> Iterator[Value]:
    """Repeat the instructions of the block `count` times. It gives the counter."""
    from numba.core import cgutils

    with cgutils.for_range(code.builder, count) as state:
        yield state.index


def variable(code: Code, value: Value) -> Value:
    """Return the address of a new variable, which can carry a value through a `loop`."""
    from numba.core import cgutils

    return cgutils.alloca_once_value(code.builder, value)


def _pointer(code: Code, array: ArrayArgument, index: Value, count: int) -> Value:
    """Return the address of some items. Under `bounds_checked`, check the first and the last."""
    from llvmlite import ir
    from numba.core import cgutils

    builder, data = code.builder, array.struct.data
    if code.context.enable_boundscheck:
        for end in (index, builder.add(index, integer(count - 1))):
            cgutils.do_boundscheck(code.context, builder, end, array.struct.nitems)
    item = code.context.get_data_type(array.numba_type.dtype)
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(item, count).as_pointer())
