"""Splits and classes from the names of folders."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from packer.base.problems import Outcome
from packer.base.text import decode_path, encode_path, printable
from packer.layout import NO_SPLIT, Layout
from packer.layout.listing import Listing
from packer.layout.pairing import Pairs
from packer.layout.splits import is_split, ordered, split_in_name
from packer.pack import index

_ROLE = re.compile(r"(?i)(jpeg)?images?|imgs?|masks?|labels?|annotations?|gt|ground_?truth")


def place(pairs: Pairs) -> Layout:
    """Samples outside the split or class folders stay, since a table may yet place them."""
    votes = np.bincount(pairs.folder, minlength=len(pairs.folders))
    used = np.flatnonzero(votes)
    parts = [decode_path(pairs.folders[i]).split("/")[:-1] for i in used.tolist()]
    depth, splits = _splits(parts, votes[used].tolist())
    if any(field.name in ("label", "labels") for field in pairs.fields):
        splits = dict.fromkeys(splits, False)

    split_ids = {name: i for i, name in enumerate(splits)}
    tops = ["".join(its[:depth]) for its in parts]
    names = [
        its[depth] if splits.get(top) and its[depth:] else None for top, its in zip(tops, parts)
    ]
    classes = sorted({name for name in names if name is not None})
    class_ids = {None: index.NO_LABEL} | {name: i for i, name in enumerate(classes)}
    split, label = np.zeros(len(votes), np.int32), np.zeros(len(votes), np.uint64)
    split[used] = [split_ids.get(top, NO_SPLIT) for top in tops]
    label[used] = np.array([class_ids[name] for name in names], np.uint64)
    columns = pairs.files, split[pairs.folder], label[pairs.folder]
    layout = Layout(pairs.fields, tuple(classes), splits, *columns, problems=pairs.skipped)
    classed = [(t, n, p[depth + 1 :]) for t, n, p in zip(tops, names, parts) if n]
    layout.doubts = _doubts(classed, pairs.fields[0].name)
    return layout


def _doubts(folders: list[tuple[str, str, list[str]]], field: str) -> list[str]:
    """Signs that the class folders are not classes, from each folder's split, class and rest."""
    by_split, inside = defaultdict(set), defaultdict(set)
    for split, name, rest in folders:
        by_split[split].add(name)
        inside[name].add(rest[0] if rest else None)
    found = []
    first, *others = ordered(by_split) or [""]
    for split in others:
        if not by_split[split] & by_split[first]:
            found.append(
                f"{printable(split)} shares no class with {printable(first)}: its folders, such as "
                f"{printable(min(by_split[split]))}, are classes of their own. If they should not "
                "be, rename them, or give --labels or --exclude."
            )
    below = next(iter(inside.values()), set())
    nested = len(below) > 1 and None not in below and all(its == below for its in inside.values())
    if nested and len(inside) == 1:
        found.append(
            f"The only class is {_some(inside)}, which holds the folders {_some(below)}. If those "
            f"are the classes or splits, pack {_some(inside)} itself, or give --field "
            f"{field}={_some(inside)}."
        )
    elif nested:
        found.append(
            f"The classes are {_some(inside)}, each of which holds the folders {_some(below)}. If "
            "those are the classes, pack the folder above them, or name the splits train and val."
        )
    elif not found:
        found += _doubts_of_names(inside)
    return found


def _doubts_of_names(classes: Collection[str]) -> Iterator[str]:
    splits = {name: word for name in classes if (word := split_in_name(name))}
    if len(set(splits.values())) > 1:
        yield (
            f"The folders {_some(splits)} became classes. If they are splits, name them train, val "
            "or test, and leave other folders out with --exclude; or pack each by itself."
        )
    elif classes and all(map(_ROLE.fullmatch, classes)):
        yield (
            f"The folder names {_some(classes)} became classes. To pair the files of parallel "
            "folders instead, give each a --field, as in --field image=images --field mask=masks."
        )
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFC", name).casefold().strip()].append(name)
    # Sets of letters have both `A` and `a`.
    if alike := [names for key, names in spellings.items() if len(names) > 1 and len(key) > 1]:
        yield (
            f"The class folders {_some(min(alike))} differ only in case, spaces or the encoding of "
            "accents, but are separate classes. If they are one, give them one name."
        )


def _some(names: Collection[Any]) -> str:
    return ", ".join(map(printable, sorted(names)[:3])) + ", ..." * (len(names) > 3)


def _splits(folders: list[list[str]], votes: list[int]) -> tuple[int, dict[str, bool]]:
    """How deep the class folders lie, and for each split whether most files are in one."""
    tops = {parts[0] for parts in folders if parts}
    named = set(filter(is_split, tops))
    nested = any(len(parts) > 1 and parts[0] in named for parts in folders)
    loose = sum(count for parts, count in zip(folders, votes) if not parts)
    # `train` beside `car` and `plane` is a class, unless it has class folders of its own.
    depth = int(
        bool(named)
        and 2 * loose <= sum(votes)
        and (named == tops or (nested and 2 * len(named) >= len(tops)))
    )
    inside = Counter[str]()
    for parts, count in zip(folders, votes):
        if len(parts) >= depth:
            inside["".join(parts[:depth])] += count if len(parts) > depth else -count
    return depth, {name: inside[name] >= 0 for name in ordered(inside)}


def shifted_ids(listing: Listing, layout: Layout) -> list[str]:
    """Warn of folders that `ImageFolder` would count as classes before some of ours."""
    ours, last = set(layout.classes), max(layout.classes, default="")
    hidden = [encode_path(p[:-1]) for p in listing.problems.paths(Outcome.IGNORED) if p[-1:] == "/"]
    for path in sorted([*listing.folders, *hidden]):
        split, _, name = decode_path(path).rpartition("/")
        beside = listing.wrapper and name == "__MACOSX"  # it lies outside the wrapping folder
        if layout.splits.get(split) and name not in ours and name < last and not beside:
            return [
                f"{printable(path)} is hidden or has no samples, so it is not a class. "
                "ImageFolder would count it, and give later classes other ids."
            ]
    return []
