"""Turn patterns, folders and lists into tars, and tell their splits from their names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from packer.base.errors import PackerError, UsageError
from packer.base.text import common_prefix, decode_path, encode_path, printable
from packer.layout.listing import TAR_SUFFIX, has_tar_suffix
from packer.layout.splits import is_split
from packer.sources import is_litter
from packer.storage import HIDDEN, is_url, urls

_PATTERN = re.compile(r"\{.*(\.\.|,).*\}|[*?]|\[.+\]")
_OUR_HEADER = re.compile(rb"[0-9a-f]{20}\..{115}0{11}\0", re.DOTALL)  # our key, and no time
_MOST = 1_000_000


class Tar(NamedTuple):
    path: str  # absolute, or a URL
    name: str  # relative to the folder that holds them all

    @property
    def shown(self) -> str:
        return shown(self.path)


def shown(given: str) -> str:
    """Without the password and the signature that a URL may have."""
    return printable(urls.public(given) if is_url(given) else given)


def is_pattern(given: str) -> bool:
    return not os.path.lexists(given) and bool(_PATTERN.search(given))


def names_tars(given: str | os.PathLike[str]) -> bool:
    """Whether this means tars rather than a pack."""
    path = urls.local_path(os.fsdecode(given))
    if path.startswith("pipe:"):
        return True
    if is_url(path):
        return has_tar_suffix(path.partition("?")[0])
    if os.path.isdir(path):
        if os.path.isdir(os.path.join(path, HIDDEN, "snapshots")):
            return False
        # A pack that lost its hidden folder would stream without its classes, paths and checksums.
        return bool(found := _inside(path)) and not _is_ours(found[0])
    return is_pattern(path) or has_tar_suffix(path)


def find(given: Iterable[str | os.PathLike[str]]) -> tuple[str, list[Tar]]:
    """Return the folder that holds all the tars, and the tars in the order given."""
    paths, folders = list[str](), set[str]()
    for argument in map(urls.local_path, map(os.fsdecode, given)):
        if argument.startswith("pipe:"):
            raise UsageError(
                "A pipe: would run a command, which packer never does. Give paths or URLs."
            )
        for name in _expand(argument):
            if is_url(name):
                paths.append(name)
                continue
            for path in map(os.path.abspath, _matches(name)):
                found = _inside(path) if os.path.isdir(path) else [path]
                if not found:
                    raise PackerError(f"{printable(path)} holds no tars. Check the path.")
                folders.add(path if os.path.isdir(path) else os.path.dirname(path))
                paths += found
    if not paths:
        raise UsageError("The list of tars is empty. Give paths, a pattern or a folder.")
    base = os.path.commonpath(list(folders)) if folders else ""
    tars = [
        Tar(p, shown(p).partition("://")[2] if is_url(p) else _relative(p, base)) for p in paths
    ]
    _require_distinct(tars)
    return base, tars


def splits(tars: Sequence[Tar]) -> tuple[list[str], str | None]:
    """Each tar's split, from a word such as `train` in every name; and any doubt about that."""
    words = [{*filter(is_split, re.findall("[A-Za-z]+", tar.name))} for tar in tars]
    if len({*map(frozenset, words)}) > 1:  # a word that all have tells nothing apart
        common = set.intersection(*words)
        words = [its - common for its in words]
    if all(len(its) == 1 for its in words):
        return [min(its).lower() for its in words], None
    doubt = None
    if len({*map(frozenset, words)}) > 1:
        odd = next(tar for tar, its in zip(tars, words) if len(its) != 1)
        doubt = (
            f"Some tars are named for a split ({', '.join(sorted(set().union(*words)))}), but "
            f"not {printable(odd.name)}, so all are read as one set. Give only the ones you mean."
        )
    return [""] * len(tars), doubt


def short_name(tars: Sequence[Tar], base: str) -> str:
    """What the tars' names start with, such as `data` for `data-000.tar`."""
    stems = [TAR_SUFFIX.sub("", tar.name.rpartition("/")[2]) for tar in tars]
    shared = re.sub(
        r"[-_. ]*[0-9]*\Z", "", decode_path(common_prefix(list(map(encode_path, stems)))), count=1
    )
    return shared or os.path.basename(base) or "tars"


def _expand(argument: str) -> Iterable[str]:
    from braceexpand import braceexpand

    if os.path.lexists(argument):
        return [argument]
    try:
        names = list(islice(braceexpand(argument), _MOST + 1))
    except ValueError:
        raise UsageError(
            f"The braces in {shown(argument)} do not match. Write 'data-{{000..099}}.tar'."
        ) from None
    if len(names) > _MOST:
        raise UsageError(f"{shown(argument)} stands for over {_MOST:,} tars. Check the range.")
    return names


def _matches(name: str) -> list[str]:
    if os.path.exists(name):
        return [name]
    if not is_pattern(name):
        raise PackerError(f"{printable(name)} does not exist. Check the path, or the range.")
    found = sorted(filter(_is_tar, glob.glob(name, recursive=True)))
    if not found:
        raise PackerError(f"No tar matches {printable(name)}. Check the pattern.")
    return found


def _inside(folder: str) -> list[str]:
    """The folder's own tars and those of its splits; failing any, those one level down."""
    entries = _entries(folder)
    found = list(filter(_is_tar, entries))
    below = [e for e in entries if not found or is_split(os.path.basename(e))]
    for inner in filter(os.path.isdir, below):
        if not os.path.isdir(os.path.join(inner, HIDDEN)):
            found += filter(_is_tar, _entries(inner))
    return sorted(found)


def _entries(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise PackerError(f"Cannot read {printable(folder)}: {error.strerror}.") from None
    return [os.path.join(folder, name) for name in names if not is_litter(os.fsencode(name))]


def _is_tar(path: str) -> bool:
    return has_tar_suffix(path) and not os.path.isdir(path)


def _is_ours(path: str) -> bool:
    if not os.path.exists(path):
        return os.path.islink(path) and HIDDEN in os.readlink(path)
    with suppress(OSError), open(path, "rb") as file:
        return bool(_OUR_HEADER.match(file.read(148)))
    return False


def _relative(path: str, base: str) -> str:
    return decode_path(os.fsencode(os.path.relpath(path, base)))


def _require_distinct(tars: Sequence[Tar]) -> None:
    known: dict[str, Tar] = {}
    for tar in tars:
        first = known.setdefault(tar.path if is_url(tar.path) else os.path.realpath(tar.path), tar)
        if first is not tar:
            also = "" if first.path == tar.path else f" (also as {first.shown})"
            raise UsageError(
                f"{tar.shown} is given twice{also}, which would repeat its samples. Give it once."
            )
