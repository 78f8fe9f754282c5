"""Makes the transforms of albumentations draw from the global generators.

Since version 1.4.21, each has generators of its own. Every worker starts with a copy of those, so
all workers, and all epochs, would repeat one series of augmentations.

Such a pipeline takes keyword arguments, so users wrap it in a function or a class. That is why it
must be searched for.
"""

from __future__ import annotations

import gc
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_MAX_SEARCHED = 20_000  # objects, nearest first; this takes some tens of milliseconds
_MAX_ITEMS = 1_000  # of one list or dict, so that a large table does not use up the search


def find(functions: Iterable[Any]) -> list[Any]:
    """Return the transforms of albumentations that these functions can reach, parents first."""
    library = sys.modules.get("albumentations")
    if library is None or not hasattr(library.BasicTransform, "set_random_state"):
        return []
    found = []
    reached = [function for function in functions if function is not None]
    reached_ids = set(map(id, reached))
    for value in islice(reached, _MAX_SEARCHED):  # the list grows meanwhile
        if issubclass(type(value), library.BaseCompose | library.BasicTransform):
            found.append(value)
            neighbours = getattr(value, "transforms", ())
        else:
            neighbours = _neighbours(value)
        for neighbour in neighbours:
            # Python does not track what can hold no other object, such as a number or a string.
            if gc.is_tracked(neighbour) and id(neighbour) not in reached_ids:
                reached_ids.add(id(neighbour))
                reached.append(neighbour)
    return found


def replace(pipelines: Sequence[Any]) -> None:
    """Make what `find` returned draw from the global generators of NumPy and Python."""
    for pipeline in pipelines:
        bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
        # The module `random` has all the methods of its global generator.
        pipeline.set_random_state(np.random.Generator(bits), random)


@contextmanager
def replaced(pipelines: Sequence[Any]) -> Iterator[None]:
    """Like `replace`, but give the pipelines their own generators back afterwards."""
    own = [(pipeline.random_generator, pipeline.py_random) for pipeline in pipelines]
    replace(pipelines)
    try:
        yield
    finally:
        for pipeline, generators in zip(pipelines, own):  # a parent also sets its children's
            pipeline.set_random_state(*generators)


def _neighbours(value: Any) -> list[Any]:
    """Return the objects that a value holds or, for a function, can name."""
    if type(value) is FunctionType:
        names = _names_in(value.__code__)
        named = [value.__globals__.get(name) for name in names]
        modules = [vars(item) for item in named if type(item) is ModuleType]
        in_modules = [module.get(name) for module in modules for name in names]  # `config.augment`
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *named, *in_modules]
    if issubclass(type(value), ModuleType):
        return []
    return gc.get_referents(value)[:_MAX_ITEMS]


def _names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that some code uses, with those of its inner functions."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for its in inner for name in _names_in(its))]
