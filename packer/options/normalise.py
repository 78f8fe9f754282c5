"""Gives the values of build options one spelling, so that equal options are recorded alike.

The functions that take `value` and `source` are for `Option.normalise`. `value` is as the user
wrote it, and `source` is the source's path, or None for a source that is a Python object.
"""

from __future__ import annotations

import codecs
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from packer.base.errors import UsageError
from packer.base.text import decode_path, printable
from packer.base.units import parse_size
from packer.options import change_limits
from packer.pack import formats

_MASK = ":mask"
_SPLIT_NAME = r"\w[\w-]{0,49}"
_SPLIT = re.compile(rf"\s*({_SPLIT_NAME})\s*=\s*([0-9]*\.?[0-9]+(?:e-[0-9]+)?)\s*(%?)\s*")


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


def tables(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each table as `PATH` or `SPLIT=PATH`, in the order given and each once.

    A DataFrame has no path, so it is recorded under the name that `data_frames` gives it.
    """
    recorded = []
    for number, (split, table) in enumerate(_tables_with_splits(value), 1):
        if is_data_frame(table):
            path = _frame_name(number)
        else:
            if not split and not _exists(table, source):
                split, table = parse_table(table)
            path = _recorded_table(table, source)
        if split and not re.fullmatch(_SPLIT_NAME, split):
            raise UsageError(f"{split!r} cannot name a split. Use a plain word, such as val.")
        recorded.append(f"{split}={path}" if split else path)
    return tuple(dict.fromkeys(recorded))


def annotation_paths(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each value of `--boxes` as `tables` does."""
    given = value.values() if isinstance(value, Mapping) else value
    paths = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if is_data_frame(value) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError(f"boxes= takes paths of files or folders, not {value!r:.60}.")
    return tables(value, source)


def corrections(value: Any, source: str | None) -> str:
    return _frame_name(0) if is_data_frame(value) else _recorded_path(os.fspath(value), source)


def data_frames(labels: Any, corrections: Any) -> dict[str, Any]:
    """Return the DataFrames among these two arguments of a build, by their recorded names."""
    given = [] if labels is None else _tables_with_splits(labels)
    numbered = enumerate([corrections, *(table for _, table in given)])
    return {_frame_name(number): table for number, table in numbered if is_data_frame(table)}


def is_frame_name(recorded: str) -> bool:
    """Return whether a recorded table was a DataFrame."""
    return bool(re.fullmatch(r"<DataFrame( [0-9]+)?>", recorded))


def is_data_frame(value: Any) -> bool:
    """Return whether this is a table of pandas, or one that turns into such, as Arrow's does."""
    return hasattr(value, "iterrows") or hasattr(value, "to_pandas")


def kinds(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each kind as `EXT=KIND`, sorted, with the extension as a shard spells it."""
    if not (specs := _as_tuple(value)):
        return ()  # without loading NumPy, so that the scan starts sooner
    from packer import media

    names = [kind.name for kind in media.all_kinds()]
    by_extension: dict[str, str] = {}
    for spec in specs:
        match = re.fullmatch(r"\*?\.?([A-Za-z0-9]{1,10})=(\w+)", spec)
        if not match or match[2] not in names:
            raise UsageError(
                f"--kind {spec!r} must be an extension and a kind, such as opus=audio. The kinds "
                f"are {', '.join(names)}."
            )
        extension = media.extension_of(f".{match[1]}".encode())
        if by_extension.setdefault(extension, match[2]) != match[2]:
            raise UsageError(f"--kind gives .{match[1]} two kinds. Keep one.")
    return tuple(sorted(f"{extension}={name}" for extension, name in by_extension.items()))


def encoding(value: Any, source: str | None) -> str:
    """Return Python's name for a text encoding."""
    try:
        "text".encode(value)  # unlike `codecs.lookup`, this refuses such codecs as base64
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"--encoding {value!r} is not a known encoding. Give one such as utf-8, cp1251, "
            "shift_jis or gbk."
        ) from None
    return codecs.lookup(value).name


def path_or_names(value: Any, source: str | None) -> str | tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        return _recorded_path(os.fspath(value), source)
    return tuple(map(str, value))


def fields(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each field as `NAME=DIR` or `NAME=DIR:mask`, with its folder as in the source."""
    return tuple(_field(spec, source) for spec in _as_tuple(value))


def splits(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each split as `NAME=FRACTION`, sorted. One text may hold several, between commas."""
    shares = (parse_split(part) for spec in _as_tuple(value) for part in spec.split(","))
    return tuple(sorted(f"{name}={share}" for name, share in shares))


def limits_of_change(value: Any, source: str | None) -> tuple[str, ...]:
    """Return each limit as `WHAT=LIMIT`, sorted. One text may hold several, between commas."""
    return change_limits.respell((str(value),) if isinstance(value, float) else _as_tuple(value))


def parse_field(spec: str) -> tuple[str, str, bool]:
    """Return the name and the folder or pattern in a `--field`, and whether it holds masks."""
    name, _, rest = spec.partition("=")
    folder = rest.removesuffix(_MASK)
    if not folder or not formats.is_field_name(name):
        raise UsageError(
            f"--field {spec!r} must be NAME=DIR or NAME=PATTERN, such as image=images, and may "
            "end in :mask. A name has lower-case letters, digits and _, and is none of "
            f"{', '.join(formats.RESERVED_NAMES)}."
        )
    return name, folder, rest.endswith(_MASK)


def parse_split(spec: str) -> tuple[str, float]:
    """Return the name and the fraction in a value of `--split`, such as `val=0.1` or `val=10%`."""
    if match := _SPLIT.fullmatch(spec):
        name, number, percent = match.groups()
        share = float(number) / 100 if percent else float(number)
        if 0 < share < 1:
            return name, share
    raise UsageError(f"--split {spec!r} must be a name and a fraction below 1, such as val=0.1.")


def parse_table(spec: str) -> tuple[str, str]:
    """Return the split, which may be empty, and the path in a value of `--labels`.

    A path may hold `=` too, so first see whether there is a file at the whole value.
    """
    match = re.fullmatch(rf"({_SPLIT_NAME})=(.+)", spec, re.DOTALL)
    return (match[1], match[2]) if match else ("", spec)


def parse_split_column(spec: str) -> tuple[str, dict[str, str]]:
    """Return the column in a value of `--split-column`, and the split that each cell stands for."""
    name, colon, pairs = spec.partition(":")
    parts = pairs.split(",") if colon else []
    matches = [re.fullmatch(rf"\s*(.+?)\s*=\s*({_SPLIT_NAME})\s*", part) for part in parts]
    split_of_cell = {match[1]: match[2] for match in matches if match}
    if not normal_column(name) or len(split_of_cell) < len(parts):
        raise UsageError(
            f"--split-column {spec!r} must name a column, and may say what its cells mean, as in "
            "is_training:1=train,0=test. A * stands for all other cells."
        )
    return normal_column(name), split_of_cell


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


def _tables_with_splits(value: Any) -> list[tuple[str, Any]]:
    """Return each table of `labels`, as a DataFrame or as text, after its key in a mapping."""
    if is_data_frame(value) or isinstance(value, str | os.PathLike):
        pairs = [("", value)]
    elif isinstance(value, Mapping):
        pairs = [(str(split), table) for split, table in value.items()]
    else:
        pairs = [("", table) for table in value]
    for _, table in pairs:
        if not (is_data_frame(table) or isinstance(table, str | os.PathLike)):
            raise UsageError(
                f"labels= takes paths, URLs and DataFrames, not {table!r:.60}. Put the labels into "
                "a DataFrame with the columns file and label."
            )
    return [(split, table if is_data_frame(table) else os.fspath(table)) for split, table in pairs]


def _frame_name(number: int) -> str:
    """Name the DataFrame at this place in `labels`, from 1. Number 0 is that of `corrections`."""
    return f"<DataFrame {number}>" if number else "<DataFrame>"


def _exists(path: str, source: str | None) -> bool:
    return os.path.lexists(path) or bool(source and os.path.lexists(os.path.join(source, path)))


def _recorded_table(path: str, source: str | None) -> str:
    """Like `_recorded_path`, but a folder in the source is recorded relative to that too."""
    if path.startswith("~") and not _exists(path, source):  # no shell expands it after `SPLIT=`
        path = os.path.expanduser(path)
    if os.path.isdir(path) and (relative := _relative_to_source(path, source)):
        return _as_utf8(relative)
    if source and os.path.isdir(os.path.join(source, path)) and not os.path.isfile(path):
        return _as_utf8(os.path.normpath(path))
    return _recorded_path(path, source)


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
