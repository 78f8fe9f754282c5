"""The types of value that a build option can take."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ValueType:
    """How one type of value is written in Python, in a jobs file and on the command line."""

    python: Any  # the annotation in the signature of `packer.build`
    toml: Any  # the types that a jobs file may give
    flag: type = str  # of the flag's argument; a `bool` flag takes none
    flag_minimum: int | None = None
    repeatable: bool = False  # whether the flag may be given several times
    path: Literal["input", "output"] | None = None  # whether the value names a file or a folder


_Path = str | os.PathLike[str]

ON_OFF = ValueType(bool, bool, flag=bool)
NUMBER = ValueType(int, int, flag=int)
COUNT = ValueType(int, int, flag=int, flag_minimum=0)
SIZE = ValueType(int | str, int | str)
TEXT = ValueType(str, str)
TEXTS = ValueType(str | Sequence[str], str | list, repeatable=True)
# Written as NAME=VALUE, or as a mapping.
NAMED_TEXTS = ValueType(TEXTS.python | Mapping[str, str], str | list | dict, repeatable=True)
NAMED_SHARES = ValueType(TEXTS.python | Mapping[str, float], str | list | dict, repeatable=True)
NAMED_LIMITS = ValueType(TEXTS.python | Mapping[str, int | str], str | list | dict, repeatable=True)
# A table is a path, a URL or a DataFrame, which has no type that we could import.
TABLE = ValueType(_Path | Any, str, path="input")
TABLES = ValueType(
    _Path | Sequence[Any] | Mapping[str, Any] | Any,
    str | list | dict,
    repeatable=True,
    path="input",
)
NAMED_PATHS = ValueType(
    _Path | Sequence[_Path] | Mapping[str, _Path], str | list | dict, repeatable=True, path="input"
)
PATH_OR_NAMES = ValueType(_Path | Sequence[str], str | list, path="input")
OUTPUT_PATH = ValueType(_Path, str, path="output")
MAPPING = ValueType(Mapping[str, Any], dict)
