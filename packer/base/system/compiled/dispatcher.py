"""Connects Numba's compiler to our cache. Importing this module imports Numba.

Private API of Numba: `cache=True` cannot be told where code may be loaded from, what makes it
stale, or to wait for another process. So this replaces a dispatcher's `_cache`, and stores
compile results in the way that Numba's own cache does.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
from contextlib import AbstractContextManager, suppress
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from packer.base.system.compiled import cache
from packer.base.system.compiled.fingerprint import fingerprint

_VERSIONS = sys.version, np.__version__, numba.__version__, llvmlite.__version__

# Numba's other environment variables may change the machine code.
_HARMLESS_SETTINGS = {"NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER"}


class CachedDispatcher(CPUDispatcher):
    """What `numba.njit` returns, but of all processes only one compiles each signature."""

    def __init__(
        self, function: FunctionType, options: dict[str, Any], lock: AbstractContextManager[Any]
    ) -> None:
        source = fingerprint([function, options])
        # Symbols are named after the function, and code from several processes meets in this one.
        renamed = _renamed(function, f"{function.__qualname__}_{source[:12]}")
        options = {**options, "nopython": True}
        signature = options.pop("signature", None)
        super().__init__(renamed, targetoptions=options)
        self._cache = self._entries = _Entries(source, self.targetctx)
        self._lock = lock
        if signature is not None:
            self.compile(signature)
            self.disable_compile()

    def compile(self, sig: Any) -> Any:
        with self._lock, global_compiler_lock:
            is_known = _argument_types(sig) in self.overloads
            if is_known or cache.load(self._entries.key(sig)):
                return super().compile(sig)
            with cache.turn_to_compile(self._entries.key(sig)):
                if not cache.load(self._entries.key(sig)):  # or another process has just done it
                    _announce_compiling()
                return super().compile(sig)


@functools.cache  # once for each process
def _announce_compiling() -> None:
    """Explain the wait on a terminal, in place of any progress bar that is on the last line."""
    if sys.stderr is not None and sys.stderr.isatty():
        message = "Compiling packer's kernels. This takes some seconds, once on each machine."
        print(f"\r\x1b[K{message}", file=sys.stderr, flush=True)


class _Entries(NullCache):
    """The cache entries of one kernel, one for each signature."""

    def __init__(self, source: str, context: Any) -> None:
        self._source = source
        self._context = context

    def key(self, signature: Any) -> str:
        processor = self._context.codegen().magic_tuple()
        names = {name for name in os.environ if name.startswith("NUMBA_")} - _HARMLESS_SETTINGS
        settings = [(name, os.environ[name]) for name in sorted(names)]
        arguments = list(map(_describe_type, _argument_types(signature)))
        return fingerprint([self._source, arguments, _VERSIONS, processor, settings])

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        data = cache.load(self.key(sig))
        if data is None:
            return None
        # Numba's cache would load the whole compiler here, which takes half a second. The code
        # needs only the runtime, unless it hashes strings.
        rtsys.initialize(target_context)
        if b"_numba_hashsecret" in data:
            target_context.refresh()
        try:
            parts = pickle.loads(data)
        except (ImportError, AttributeError):  # it names a module or a class that has moved
            return None
        return CompileResult._rebuild(target_context, *parts)

    def save_overload(self, sig: Any, cres: Any) -> None:
        holds_addresses = cres.library.has_dynamic_globals or cres.lifted
        if not holds_addresses:
            with suppress(pickle.PicklingError):
                *parts, of_callees = cres._reduce()
                parts.append(tuple(map(_without_module, of_callees)))
                cache.save(self.key(sig), serialize.dumps(tuple(parts)))


def _without_module(environment: Environment) -> Environment:
    """Return a called function's environment in a form that can be loaded without its module.

    Machine code uses only its constants. But unpickling it would import the module too, and the
    one in which Numba implements arrays takes a tenth of a second.
    """
    stand_in = Environment(vars(numba))
    stand_in.consts[:], stand_in.env_name = environment.consts, environment.env_name
    return stand_in


def _argument_types(signature: Any) -> tuple[Any, ...]:
    return tuple(sigutils.normalize_signature(signature)[0])


def _describe_type(numba_type: Any) -> object:
    """Return a type's name, with the classes of named tuples, whose fields the name leaves out."""
    members = getattr(numba_type, "types", ())
    tuple_class = getattr(numba_type, "instance_class", None)
    return [str(numba_type), tuple_class, *map(_describe_type, members)]


def _renamed(function: FunctionType, name: str) -> FunctionType:
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, name
    return copy
