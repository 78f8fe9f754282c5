"""Imports the functions that a user names for `packer bench`, and explains their failures."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from packer.base.errors import PackerError, UsageError
from packer.base.text import printable


def load_function(flag: str, spec: str) -> tuple[Any, str, str]:
    """Import the function that `spec` names as `MODULE:NAME`. Messages name the `flag`.

    Return the function, an expression for it, and the statement that imports it.
    """
    folder, module_name, name = _parse_spec(flag, spec)
    module = _import(flag, folder, module_name)
    statement = f"from {module_name} import {name.partition('.')[0]}"
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        where = printable(getattr(module, "__file__", None) or module_name)
        raise UsageError(f"{flag}: {where} has no {name}. Define it at the top level.") from None
    if not callable(function):
        type_name = type(function).__name__
        raise UsageError(f"{flag} {spec} is a {type_name}. Name a function, or a Compose.")
    if not _is_factory(function):
        return function, name, statement
    try:
        return function(), f"{name}()", statement
    except Exception as error:
        fix = "Make the transform in a module, and name that object."
        raise UsageError(f"{flag}: {name}() failed: {_one_line(error)}. {fix}") from None


@contextmanager
def explaining_failures(pack: str, specs: dict[str, str]) -> Iterator[None]:
    """Turn any error in the block into a short message. `specs` has the user's functions."""
    try:
        yield
    except PackerError as error:
        if "Traceback" in str(error):  # torch wraps what a worker raised
            last_line = str(error).strip().splitlines()[-1]
            raise type(error)(last_line.partition(": ")[2]) from None
        raise
    except Exception as error:
        if not specs:
            raise PackerError(
                f"Loading {printable(pack)} failed: {_one_line(error)}. If its samples differ in "
                "kind, give the --transform or --collate that you train with."
            ) from None
        given = " ".join(f"--{name} {spec}" for name, spec in specs.items())
        raise PackerError(
            f"The pipeline with {given} failed: {_one_line(error)}. A transform gets the first "
            "field, an image as PIL; --map gets a tuple of the fields and the label."
        ) from None


def _parse_spec(flag: str, spec: str) -> tuple[str, str, str]:
    """Return the folder to import from, the module's name, and the dotted name within it."""
    module, _, name = spec.rpartition(":")
    folder = ""
    if module.endswith(".py"):
        if not os.path.isfile(module):
            raise UsageError(f"{flag}: {printable(module)} does not exist. Check the path.")
        folder, module = os.path.split(module.removesuffix(".py"))
    if not module or module.startswith(".") or not all(map(str.isidentifier, name.split("."))):
        raise UsageError(f"{flag} {spec!r} must be MODULE:NAME, such as train:augment.")
    return folder, module, name


def _import(flag: str, folder: str, module: str) -> ModuleType:
    sys.path.insert(0, os.path.abspath(folder))
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        # The missing module may also be one that the user's module imports.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            fix = "Run this in the module's folder, or give the path of its .py file."
        else:
            fix = "Keep what only training needs under `if __name__ == '__main__':`."
        raise UsageError(f"{flag}: cannot import {module}: {_one_line(error)}. {fix}") from None


def _is_factory(function: Any) -> bool:
    """Return whether this is called to get the transform, instead of being the transform.

    That holds for a class such as `ToTensor`, and for a function without arguments.
    """
    if inspect.isclass(function):
        return any("__call__" in vars(base) for base in function.__mro__)
    return inspect.isfunction(function) and not inspect.signature(function).parameters


def _one_line(error: BaseException) -> str:
    """Word an error in one line, with the last place in the user's own code that it passed."""
    type_name = type(error).__name__
    lines = str(error).strip().splitlines()
    message = lines[-1].rstrip(".") if lines else ""
    message = message.removeprefix(f"{type_name}: ")  # torch repeats the type of a worker's error
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if _is_user_code(frame.filename)]
    if user_frames:
        message += f" ({user_frames[-1].filename}, line {user_frames[-1].lineno})"
    return printable(f"{type_name}: {message}")


def _is_user_code(filename: str) -> bool:
    """Return whether a file belongs neither to Python, nor to an installed package, nor to us."""
    root = Path(__file__).parents[3]  # the folder that holds `packer` and `readers`
    others = (sys.prefix, sys.base_prefix, f"{root}/packer/", f"{root}/readers/", "<")
    return not filename.startswith(others)
