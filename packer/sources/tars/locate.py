"""Turns patterns, folders and lists into tars, and tells their splits from their names."""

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
from packer.sources import is_hidden_or_system
from packer.storage import HIDDEN, is_url, urls

_BRACES_OR_WILDCARD = re.compile(r"\{.*(\.\.|,).*\}|[*?]|\[.+\]")
_FINAL_NUMBER = re.compile(r"[-_. ]*[0-9]*\Z")
_MAX_TARS = 1_000_000

# How a shard that packer wrote starts: a name whose key is 20 hex digits, the rest of the header
# up to the time at byte 136, and a time of zero.
_PACKER_HEADER = re.compile(rb"[0-9a-f]{20}\..{115}0{11}\0", re.DOTALL)
_PACKER_HEADER_SIZE = 148


class Tar(NamedTuple):
    """One of the tars that the user named."""

    path: str  # absolute, or a URL
    name: str  # relative to the folder that holds them all

    @property
    def shown(self) -> str:
        return shown(self.path)


def shown(given: str) -> str:
    """Return a path or URL for a message, without the password or signature that a URL may have."""
    return printable(urls.public(given) if is_url(given) else given)


def is_pattern(given: str) -> bool:
    """Return whether this has braces or wildcards, and is not itself the name of a file."""
    return not os.path.lexists(given) and bool(_BRACES_OR_WILDCARD.search(given))


def names_tars(given: str | os.PathLike[str]) -> bool:
    """Return whether a path, pattern or URL means unindexed tars rather than a pack."""
    path = urls.local_path(os.fsdecode(given))
    if path.startswith("pipe:"):  # so that `find` explains why it is refused
        return True
    if is_url(path):
        return has_tar_suffix(path.partition("?")[0])
    if os.path.isdir(path):
        if os.path.isdir(os.path.join(path, HIDDEN, "snapshots")):
            return False
        # A pack that lost its hidden folder would stream without its classes, paths and checksums.
        tars = _tars_in(path)
        return bool(tars) and not _is_shard_of_pack(tars[0])
    return is_pattern(path) or has_tar_suffix(path)


def find(given: Iterable[str | os.PathLike[str]]) -> tuple[str, list[Tar]]:
    """Return the folder that holds all the local tars, and the tars in the order given."""
    paths: list[str] = []
    folders: set[str] = set()
    for argument in given:
        for name in _expand_braces(urls.local_path(os.fsdecode(argument))):
            if is_url(name):
                paths.append(name)
                continue
            for path in map(os.path.abspath, _expand_wildcards(name)):
                if not os.path.isdir(path):
                    folders.add(os.path.dirname(path))
                    paths.append(path)
                elif inside := _tars_in(path):
                    folders.add(path)
                    paths += inside
                else:
                    raise PackerError(f"{printable(path)} holds no tars. Check the path.")
    if not paths:
        raise UsageError("The list of tars is empty. Give paths, a pattern or a folder.")
    common_folder = os.path.commonpath(list(folders)) if folders else ""
    tars = [Tar(path, _relative_name(path, common_folder)) for path in paths]
    _require_distinct(tars)
    return common_folder, tars


def splits(tars: Sequence[Tar]) -> tuple[list[str], str | None]:
    """Return each tar's split, and a warning if only some of their names show one.

    Tars have splits if each name has exactly one word such as `train`. Otherwise all get `""`.
    """
    words_by_tar = [frozenset(filter(is_split, re.findall("[A-Za-z]+", tar.name))) for tar in tars]
    names_differ = len(set(words_by_tar)) > 1
    if names_differ:  # a word that all have tells nothing apart
        common = frozenset.intersection(*words_by_tar)
        words_by_tar = [words - common for words in words_by_tar]
    if all(len(words) == 1 for words in words_by_tar):
        return [word.lower() for (word,) in words_by_tar], None
    warning = None
    if names_differ:
        unclear = next(tar for tar, words in zip(tars, words_by_tar) if len(words) != 1)
        all_words = ", ".join(sorted(frozenset.union(*words_by_tar)))
        warning = (
            f"Some tars are named for a split ({all_words}), but not {printable(unclear.name)}, "
            "so all are read as one set. Give only the ones you mean."
        )
    return [""] * len(tars), warning


def short_name(tars: Sequence[Tar], folder: str) -> str:
    """Return what the tars' names start with, such as `data` for `data-000.tar`."""
    stems = [encode_path(TAR_SUFFIX.sub("", tar.name.rpartition("/")[2])) for tar in tars]
    start = _FINAL_NUMBER.sub("", decode_path(common_prefix(stems)), count=1)
    return start or os.path.basename(folder) or "tars"


def _expand_braces(argument: str) -> list[str]:
    """Return the names that an argument such as `data-{000..099}.tar` stands for."""
    from braceexpand import braceexpand

    if argument.startswith("pipe:"):
        raise UsageError(
            "A pipe: would run a command, which packer never does. Give paths or URLs."
        )
    if os.path.lexists(argument):
        return [argument]
    try:
        names = list(islice(braceexpand(argument), _MAX_TARS + 1))
    except ValueError:
        raise UsageError(
            f"The braces in {shown(argument)} do not match. Write 'data-{{000..099}}.tar'."
        ) from None
    if len(names) > _MAX_TARS:
        raise UsageError(f"{shown(argument)} stands for over {_MAX_TARS:,} tars. Check the range.")
    return names


def _expand_wildcards(name: str) -> list[str]:
    """Return the file or folder of this name, or else the tars that match it."""
    if os.path.exists(name):
        return [name]
    if not is_pattern(name):
        raise PackerError(f"{printable(name)} does not exist. Check the path, or the range.")
    matches = sorted(filter(_is_tar, glob.glob(name, recursive=True)))
    if not matches:
        raise PackerError(f"No tar matches {printable(name)}. Check the pattern.")
    return matches


def _tars_in(folder: str) -> list[str]:
    """Return a folder's own tars, and those in its subfolders that are named for splits.

    If it has none of its own, every subfolder counts. A subfolder that is a pack never does.
    """
    entries = _visible_entries(folder)
    tars = list(filter(_is_tar, entries))
    if tars:
        entries = [entry for entry in entries if is_split(os.path.basename(entry))]
    for subfolder in filter(os.path.isdir, entries):
        if not os.path.isdir(os.path.join(subfolder, HIDDEN)):
            tars += filter(_is_tar, _visible_entries(subfolder))
    return sorted(tars)


def _visible_entries(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise PackerError(f"Cannot read {printable(folder)}: {error.strerror}.") from None
    visible = [name for name in names if not is_hidden_or_system(os.fsencode(name))]
    return [os.path.join(folder, name) for name in visible]


def _is_tar(path: str) -> bool:
    return has_tar_suffix(path) and not os.path.isdir(path)


def _is_shard_of_pack(path: str) -> bool:
    """Return whether packer wrote this tar, or it is a dangling link into a hidden folder."""
    if not os.path.exists(path):
        return os.path.islink(path) and HIDDEN in os.readlink(path)
    with suppress(OSError), open(path, "rb") as file:
        return bool(_PACKER_HEADER.match(file.read(_PACKER_HEADER_SIZE)))
    return False


def _relative_name(path: str, folder: str) -> str:
    if is_url(path):
        return shown(path).partition("://")[2]
    return decode_path(os.fsencode(os.path.relpath(path, folder)))


def _require_distinct(tars: Sequence[Tar]) -> None:
    by_real_path: dict[str, Tar] = {}
    for tar in tars:
        real_path = tar.path if is_url(tar.path) else os.path.realpath(tar.path)
        first = by_real_path.setdefault(real_path, tar)
        if first is not tar:
            also = "" if first.path == tar.path else f" (also as {first.shown})"
            raise UsageError(
                f"{tar.shown} is given twice{also}, which would repeat its samples. Give it once."
            )
