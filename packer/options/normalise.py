"""Gives the values of build options one spelling, so that equal options are recorded alike.

The functions that take `value` and `source` are for `Option.normalise`. `value` is as the user
wrote it, and `source` is the source's path, or None for a source that is a Python object.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from packer.base.errors import UsageError
from packer.base.text import decode_path, printable
from packer.base.units import parse_size
from packer.pack import formats

_MASK = ":mask"
_SPLIT = re.compile(r"\s*(\w[\w-]{0,49})\s*=\s*([0-9]*\.?[0-9]+(?:e-[0-9]+)?)\s*(%?)\s*")


def size(value: int | str, source: str | None) -> int:
    """Return a size such as `256MB` in bytes."""
    return parse_size(value)


def text(value: Any, source: str | None) -> str:
    return _as_utf8(str(value))


def texts(value: Any, source: str | None) -> tuple[str, ...]:
    """Return one or more texts, in the order given."""
    return tuple(map(_as_utf8, _as_tuple(value)))


def text_set(value: Any, source: str | None) -> tuple[str, ...]:
    """Return one or more texts whose order means nothing, sorted and each once."""
    return tuple(sorted(set(texts(value, source))))


def paths(value: Any, source: str | None) -> tuple[str, ...]:
    """Return one or more paths as a pack records them, in the order given and each once."""
    return tuple(dict.fromkeys(_recorded_path(path, source) for path in _as_tuple(value)))


def path_or_names(value: Any, source: str | None) -> str | tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        return _recorded_path(os.fspath(value), source)
    return tuple(map(str, value))


def fields(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each field as `NAME=DIR` or `NAME=DIR:mask`, with its folder as in the source."""
    return tuple(_field(spec, source) for spec in _as_tuple(value))


def splits(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each split as `NAME=SHARE`, sorted. One text may hold several, between commas."""
    shares = (parse_split(part) for spec in _as_tuple(value) for part in spec.split(","))
    return tuple(sorted(f"{name}={share}" for name, share in shares))


def parse_field(spec: str) -> tuple[str, str, bool]:
    """Return the name and the folder in a value of `--field`, and whether it holds masks."""
    name, _, rest = spec.partition("=")
    folder = rest.removesuffix(_MASK)
    if not folder or not formats.is_field_name(name):
        raise UsageError(
            f"--field {spec!r} must be NAME=DIR or NAME=DIR:mask, such as image=images. A name has "
            f"lower-case letters, digits and _, and is none of {', '.join(formats.RESERVED_NAMES)}."
        )
    return name, folder, rest.endswith(_MASK)


def parse_split(spec: str) -> tuple[str, float]:
    """Return the name and the share in a value of `--split`, such as `val=0.1` or `val=10%`."""
    if match := _SPLIT.fullmatch(spec):
        name, number, percent = match.groups()
        share = float(number) / 100 if percent else float(number)
        if 0 < share < 1:
            return name, share
    raise UsageError(f"--split {spec!r} must be a name and a share below 1, such as val=0.1.")


def normal_column(name: str) -> str:
    """Return one spelling for the column names `File Name`, ` file-name` and `FILE_NAME`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", name).lower()).strip("_")


def _as_tuple(value: Any) -> tuple[str, ...]:
    """Return one value, several values or a mapping as the texts that repeated flags would give."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={item}" for name, item in value.items())
    if isinstance(value, str | int | os.PathLike):
        return (str(value),)
    return tuple(map(str, value))


def _as_utf8(argument: str) -> str:
    """Read an argument's bytes as UTF-8, which gives the same text under any locale."""
    try:
        return decode_path(os.fsencode(argument))
    except UnicodeEncodeError:
        return argument


def _field(spec: str, source: str | None) -> str:
    name, folder, is_mask = parse_field(spec)
    if source:
        starts_at_source = os.path.isdir(os.path.join(source, "./" + folder))
        if os.path.isdir(folder) and not starts_at_source:
            folder = _relative_to_source(folder, source) or folder
    suffix = _MASK if is_mask else ""
    return f"{name}={_as_utf8(os.path.normpath(folder))}{suffix}"


def _recorded_path(path: str, source: str | None) -> str:
    """Return a file's path relative to the source if it lies there, and otherwise absolute.

    A relative path starts at the current folder, or at the source if nothing is found that way.
    """
    from packer.storage.urls import is_url, public

    if is_url(path):
        if public(path) != path.rstrip("/"):
            raise UsageError(
                f"The URL of {printable(public(path))} has a login or a query, which the pack "
                "would record. Download the file, and give its path."
            )
        return public(path)
    if not os.path.lexists(path) and not os.path.isabs(path):
        return _as_utf8(os.path.normpath(path))
    relative = None if os.path.isdir(path) else _relative_to_source(path, source)
    return _as_utf8(relative or os.path.abspath(path))


def _relative_to_source(path: str, source: str | None) -> str | None:
    """Return a path relative to the source's folder, or None if it is outside that or hidden."""
    if not source or not os.path.isdir(source):
        return None
    for resolve in (os.path.abspath, os.path.realpath):
        relative = os.path.relpath(resolve(path), resolve(source))
        if relative == "." or not any(part.startswith(".") for part in relative.split("/")):
            return relative
    return None
