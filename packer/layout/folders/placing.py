"""Gives samples their splits and classes from the names of their folders.

A path is `SPLIT/CLASS/...` or `CLASS/...`, and a split or a source may have no class folders.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from packer.base.text import decode_path
from packer.layout.folders.doubts import doubt_class_folders
from packer.layout.folders.pairing import PairedFiles
from packer.layout.samples import NO_SPLIT, SampleLayout, has_label_field
from packer.layout.splits import is_split, ordered
from packer.pack.labels import NO_LABEL


def place_in_folders(paired: PairedFiles) -> SampleLayout:
    """Return the samples with the splits and classes of their folders.

    Samples outside the split or class folders stay, since a table may yet place them.
    """
    samples_by_folder = np.bincount(paired.folder, minlength=len(paired.folders))
    used = np.flatnonzero(samples_by_folder)
    sizes = samples_by_folder[used].tolist()
    # Each folder that has samples, as the names on its path.
    folders = [decode_path(paired.folders[i]).split("/")[:-1] for i in used.tolist()]

    class_depth = 1 if _has_split_folders(folders, sizes) else 0
    splits = _guess_labelled_splits(folders, sizes, class_depth)
    if has_label_field(paired.fields):
        splits = dict.fromkeys(splits, False)

    split_names = ["".join(parts[:class_depth]) for parts in folders]
    class_names = [
        parts[class_depth] if splits.get(split) and len(parts) > class_depth else None
        for split, parts in zip(split_names, folders)
    ]
    classes = tuple(sorted({name for name in class_names if name is not None}))

    split_ids = {name: i for i, name in enumerate(splits)}
    split_of_folder = np.zeros(len(paired.folders), np.int32)
    split_of_folder[used] = [split_ids.get(name, NO_SPLIT) for name in split_names]
    class_ids = {None: NO_LABEL} | {name: i for i, name in enumerate(classes)}
    class_of_folder = np.zeros(len(paired.folders), np.uint64)
    class_of_folder[used] = np.array([class_ids[name] for name in class_names], np.uint64)

    class_folders = (
        (split, name, parts[class_depth + 1 :])
        for split, name, parts in zip(split_names, class_names, folders)
        if name
    )
    return SampleLayout(
        fields=paired.fields,
        classes=classes,
        splits=splits,
        files=paired.files,
        split=split_of_folder[paired.folder],
        class_ids=class_of_folder[paired.folder],
        problems=paired.problems,
        folder_doubts=tuple(doubt_class_folders(class_folders, paired.fields[0].name)),
    )


def _has_split_folders(folders: list[list[str]], sizes: list[int]) -> bool:
    """Guess whether the top folders are splits. `sizes` has the samples in each folder."""
    top_names = {parts[0] for parts in folders if parts}
    split_names = set(filter(is_split, top_names))
    samples_at_top = sum(size for parts, size in zip(folders, sizes) if not parts)
    if not split_names or 2 * samples_at_top > sum(sizes):
        return False
    if split_names == top_names:
        return True
    # `train` beside `car` and `plane` is a class, unless it has class folders of its own.
    have_subfolders = any(len(parts) > 1 and parts[0] in split_names for parts in folders)
    return have_subfolders and 2 * len(split_names) >= len(top_names)


def _guess_labelled_splits(
    folders: list[list[str]], sizes: list[int], class_depth: int
) -> dict[str, bool]:
    """Return the splits, and for each whether at least half of its samples are in class folders.

    `class_depth` is the number of folders above a class folder: 1 if there are splits, or else 0.
    """
    total, in_class_folders = Counter[str](), Counter[str]()
    for parts, size in zip(folders, sizes):
        if len(parts) >= class_depth:
            split = "".join(parts[:class_depth])
            total[split] += size
            if len(parts) > class_depth:
                in_class_folders[split] += size
    return {split: 2 * in_class_folders[split] >= total[split] for split in ordered(total)}
