"""Warnings that the folders which became classes may have been meant as something else."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from packer.base.text import first_few, printable
from packer.layout.listing import compose_accents
from packer.layout.splits import ordered, split_in_name

_FIELD_FOLDER = re.compile(r"(?i)(jpeg)?images?|imgs?|masks?|labels?|annotations?|gt|ground_?truth")
_HOLDING_FOLDER = re.compile(r"(?i)clips|wavs?|audios?|videos|photos|pictures|files|data|raw")


def doubt_class_folders(folders: Iterable[tuple[str, str, list[str]]], lead: str) -> list[str]:
    """Return the signs that the class folders are not classes.

    `folders` has, for each folder with samples, its split, its class and the names below that.
    `lead` is the name of the first field.
    """
    classes_by_split = defaultdict(set)
    subfolders_by_class = defaultdict(set)  # with None for samples that lie in no subfolder
    for split, name, below in folders:
        classes_by_split[split].add(name)
        subfolders_by_class[name].add(below[0] if below else None)
    doubts = [*_disjoint_splits(classes_by_split), *_same_subfolders(subfolders_by_class, lead)]
    if doubts:
        return doubts
    classes = list(subfolders_by_class)
    return [
        *_named_like_splits_or_fields(classes),
        *_named_like_no_class(classes),
        *_spelled_alike(classes),
    ]


def _disjoint_splits(classes_by_split: Mapping[str, set[str]]) -> Iterator[str]:
    """Doubt each split that has none of the first split's classes, as with `val/images`."""
    splits = ordered(classes_by_split)
    for split in splits[1:]:
        if classes_by_split[split].isdisjoint(classes_by_split[splits[0]]):
            yield (
                f"{printable(split)} shares no class with {printable(splits[0])}: its folders, "
                f"such as {printable(min(classes_by_split[split]))}, are classes of their own. If "
                "they should not be, rename them, or give --labels or --exclude."
            )


def _same_subfolders(by_class: Mapping[str, set[str | None]], lead: str) -> Iterator[str]:
    """Doubt classes that all hold the same subfolders, which may be the real classes."""
    subfolders = next(iter(by_class.values()), set())
    all_the_same = all(others == subfolders for others in by_class.values())
    if len(subfolders) < 2 or None in subfolders or not all_the_same:
        return
    classes = first_few(sorted(by_class))
    inside = first_few(sorted(name for name in subfolders if name is not None))
    if len(by_class) == 1:
        yield (
            f"The only class is {classes}, which holds the folders {inside}. If those are the "
            f"classes or splits, pack {classes} itself, or give --field {lead}={classes}."
        )
    else:
        yield (
            f"The classes are {classes}, each of which holds the folders {inside}. If those are "
            "the classes, pack the folder above them, or name the splits train and val."
        )


def _named_like_splits_or_fields(classes: Collection[str]) -> Iterator[str]:
    """Doubt classes such as `seg_train` and `seg_test`, or `images` and `masks`."""
    split_by_class = {name: split for name in classes if (split := split_in_name(name))}
    if len(set(split_by_class.values())) > 1:
        yield (
            f"The folders {first_few(sorted(split_by_class))} became classes. If they are splits, "
            "name them train, val or test, or give each as in --labels train=FOLDER."
        )
    elif classes and all(map(_FIELD_FOLDER.fullmatch, classes)):
        yield (
            f"The folder names {first_few(sorted(classes))} became classes. To pair the files of "
            "parallel folders instead, give each a --field, as in --field image=images --field "
            "mask=masks. For no classes, give --no-labels."
        )


def _named_like_no_class(classes: Collection[str]) -> Iterator[str]:
    """Doubt a folder that only holds the files, and names such as `_background_noise_`."""
    if len(classes) == 1 and _HOLDING_FOLDER.fullmatch(name := min(classes)):
        yield (
            f"The only class is the folder {name}. If it just holds the files, give --no-labels."
        )
    marked = sorted(name for name in classes if name.startswith("_"))
    if 0 < 2 * len(marked) < len(classes):
        yield (
            f"The folder {printable(marked[0])} became a class, although its name sets it apart. "
            "If it is none, leave it out with --exclude."
        )


def _spelled_alike(classes: Collection[str]) -> Iterator[str]:
    """Doubt classes such as `Cat` and `cat`. Single letters pass: alphabets have `A` and `a`."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[compose_accents(name).casefold().strip()].append(name)
    if alike := [names for plain, names in spellings.items() if len(names) > 1 and len(plain) > 1]:
        yield (
            f"The class folders {first_few(sorted(min(alike)))} differ only in case, spaces or the "
            "encoding of accents, but are separate classes. If they are one, give them one name."
        )
