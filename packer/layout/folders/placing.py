"""Gives samples their splits and classes from the names of their folders.

A path is `SPLIT/CLASS/...` or `CLASS/...`, and a split or a source may have no class folders.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import decode_path, first_few
from packer.layout.folders.doubts import doubt_class_folders
from packer.layout.folders.pairing import PairedFiles
from packer.layout.samples import NO_SPLIT, SampleLayout, has_label_field
from packer.layout.splits import is_split, ordered, split_in_name, words_in_name
from packer.options import Options
from packer.pack.labels import NO_LABEL

SPLIT_FOLDERS = Question("splits", "split folders", "--labels SPLIT=FOLDER or --split-column none")
CLASS_FOLDERS = Question("layout", "class folders", "--no-labels or --label-pattern")


class _SampleFolder(NamedTuple):
    """A folder that has samples."""

    names: list[str]  # those on its path, from the top or from below its split's folder
    samples: int
    split: str | None = ""  # None if it lies outside the split folders


def place_in_folders(
    paired: PairedFiles, split_folders: Mapping[bytes, str], options: Options, guesses: Guesses
) -> SampleLayout:
    """Return the samples with the splits and classes of their folders.

    Samples outside the split or class folders stay, since a table may yet place them.
    """
    samples_by_folder = np.bincount(paired.folder, minlength=len(paired.folders))
    used = np.flatnonzero(samples_by_folder)
    folders = [
        _SampleFolder(decode_path(paired.folders[i]).split("/")[:-1], int(samples_by_folder[i]))
        for i in used.tolist()
    ]
    if split_folders:
        given = {tuple(decode_path(path).split("/")): name for path, name in split_folders.items()}
        folders = [_in_given_split(folder, given) for folder in folders]
    elif options.split_column != "none":
        folders = _in_guessed_splits(folders, guesses)

    may_have_classes = not options.no_labels and not has_label_field(paired.fields)
    splits = {
        name: may_have_classes and _has_class_folders(name, folders, guesses)
        for name in ordered({folder.split for folder in folders if folder.split is not None})
    }
    class_names = [
        folder.names[0]
        if folder.names and folder.split is not None and splits[folder.split]
        else None
        for folder in folders
    ]
    classes = tuple(sorted({name for name in class_names if name is not None}))

    split_ids = {None: NO_SPLIT} | {name: i for i, name in enumerate(splits)}
    split_of_folder = np.zeros(len(paired.folders), np.int32)
    split_of_folder[used] = [split_ids[folder.split] for folder in folders]
    class_ids = {None: NO_LABEL} | {name: i for i, name in enumerate(classes)}
    class_of_folder = np.zeros(len(paired.folders), np.uint64)
    class_of_folder[used] = np.array([class_ids[name] for name in class_names], np.uint64)

    class_folders = (
        (folder.split or "", name, folder.names[1:])
        for folder, name in zip(folders, class_names)
        if name
    )
    return SampleLayout(
        fields=paired.fields,
        classes=classes,
        splits=splits,
        files=paired.files,
        split=split_of_folder[paired.folder],
        class_ids=class_of_folder[paired.folder],
        label_origin="folders",
        problems=paired.problems,
        folder_doubts=tuple(doubt_class_folders(class_folders, paired.fields[0].name)),
    )


def _in_given_split(
    folder: _SampleFolder, split_by_path: Mapping[tuple[str, ...], str]
) -> _SampleFolder:
    for depth in range(len(folder.names), 0, -1):
        if split := split_by_path.get(tuple(folder.names[:depth])):
            return _SampleFolder(folder.names[depth:], folder.samples, split)
    return folder._replace(split=None)


def _in_guessed_splits(folders: list[_SampleFolder], guesses: Guesses) -> list[_SampleFolder]:
    """Take the top folders for splits if they seem to be.

    The answer is `names` for `train` and `val`, `words` for `train_images` and `val_images`, or
    else `none`.
    """
    top_names = {folder.names[0] for folder in folders if folder.names}

    def guess() -> Answer:
        meaning, shown = "the top folders are splits", first_few(ordered(top_names))
        if _have_names_of_splits(folders, top_names):
            return Answer("names", meaning, f"they are named {shown}")
        if _differ_by_split_words(top_names):
            return Answer("words", meaning, f"they are named {shown}")
        return Answer("none", "no folder is a split", "none is named so", obvious=True)

    def still_fits(earlier: str) -> bool:
        if earlier == "none":
            return any(not folder.names or not is_split(folder.names[0]) for folder in folders)
        return any(map(is_split if earlier == "names" else split_in_name, top_names))

    answer = guesses.decide(SPLIT_FOLDERS, "", guess, still_fits)
    if answer == "none":
        return folders
    split_of = {name: name for name in top_names}
    if answer == "words":
        split_of = {name: split_in_name(name) or name for name in top_names}
    return [
        _SampleFolder(names[1:], samples, split_of[names[0]] if names else None)
        for names, samples, _ in folders
    ]


def _have_names_of_splits(folders: Sequence[_SampleFolder], top_names: set[str]) -> bool:
    split_names = set(filter(is_split, top_names))
    samples_at_top = sum(folder.samples for folder in folders if not folder.names)
    if not split_names or 2 * samples_at_top > sum(folder.samples for folder in folders):
        return False
    if split_names == top_names:
        return True
    # `train` beside `car` and `plane` is a class, unless it has class folders of its own.
    have_subfolders = any(len(names) > 1 and names[0] in split_names for names, _, _ in folders)
    return have_subfolders and 2 * len(split_names) >= len(top_names)


def _differ_by_split_words(names: set[str]) -> bool:
    """Return whether each name has another split in it, and all are otherwise the same."""
    splits = {name: split_in_name(name) for name in names}
    if len(names) < 2 or None in splits.values() or len(set(splits.values())) < len(names):
        return False
    rests = {tuple(w for w in words_in_name(name) if w != split) for name, split in splits.items()}
    return len(rests) == 1


def _has_class_folders(split: str, folders: Sequence[_SampleFolder], guesses: Guesses) -> bool:
    """Decide whether a split's folders are classes. They are if they hold half of its samples."""
    inside = sum(folder.samples for folder in folders if folder.split == split and folder.names)
    outside = sum(folder.samples for folder in folders if folder.split == split) - inside

    def guess() -> Answer:
        if inside >= outside:
            share = "most" if outside else "all"
            return Answer(True, "the folders are classes", f"{share} samples lie in one")
        return Answer(False, "there are no class folders", "most samples lie in none", not inside)

    def still_fits(had_class_folders: bool) -> bool:
        return bool(inside if had_class_folders else outside)

    return bool(guesses.decide(CLASS_FOLDERS, split, guess, still_fits))
