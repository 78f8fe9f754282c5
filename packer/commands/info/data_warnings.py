"""The warnings that `packer info` and `packer preview` give about faults in a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from packer.base.problems import Problem
from packer.base.text import count, first_few, printable
from packer.commands.info.statistics import Statistics
from packer.pack.labels import first_class_id, has_several_classes
from packer.pack.snapshot import Content
from packer.pack.warnings import missing_field_warning, snapshot_warnings

_IMBALANCE = 10  # how many times the smallest class the largest must be, to be warned of
_MOST_LEAKS = 10  # pairs of splits


def data_warnings(statistics: Statistics, skipped: Sequence[Problem]) -> list[str]:
    """Return every warning about a snapshot, the gravest first."""
    return [
        *_leaks(statistics),
        *_conflicts(statistics),
        *_other_duplicates(statistics),
        *_absent_classes(statistics),
        *_imbalance(statistics),
        *_skipped_files(skipped),
        *_missing_fields(statistics),
        *snapshot_warnings(statistics.content),
    ]


def _leaks(statistics: Statistics) -> Iterator[str]:
    """Warn of each pair of splits that share samples."""
    duplicates, content = statistics.duplicates, statistics.content
    names = [printable(split.name) for split in content.splits]
    training_first = sorted(range(len(names)), key=lambda split: not _is_training(names[split]))
    pairs = [(a, b) for a, b in combinations(training_first, 2) if duplicates.shared[b, a]]
    for a, b in pairs[:_MOST_LEAKS]:
        shared = count(int(duplicates.shared[b, a]), "sample")
        example = _paths(statistics, _copy_in_each(statistics, a, b))
        yield (
            f"{names[b]} shares {shared} with {names[a]}: the {_first_field(content)} is an exact "
            f"duplicate, as in {example}. Scores come out too high; remove the copies from one "
            "side."
        )


def _copy_in_each(statistics: Statistics, a: int, b: int) -> np.ndarray:
    """Return a sample of split `a`, and its duplicate in split `b`."""
    duplicates = statistics.duplicates
    splits = statistics.split_of(duplicates.members)
    groups = np.repeat(np.arange(len(duplicates)), duplicates.sizes)
    groups_in_both = np.intersect1d(groups[splits == a], groups[splits == b])
    members = duplicates.members_of(groups_in_both[0])
    return np.array([members[statistics.split_of(members) == split][0] for split in (a, b)])


def _conflicts(statistics: Statistics) -> Iterator[str]:
    conflicts = np.flatnonzero(statistics.duplicates.conflicts)
    if len(conflicts):
        example = _paths(statistics, statistics.duplicate_examples(conflicts[0], 2))
        yield (
            f"The labels differ in {count(len(conflicts), 'group')} of exact duplicates, such as "
            f"the one with {example}. Keep the copy that is right."
        )


def _other_duplicates(statistics: Statistics) -> Iterator[str]:
    duplicates = statistics.duplicates
    groups = np.flatnonzero(~duplicates.leaks & ~duplicates.conflicts)
    if len(groups):
        extra_copies = int((duplicates.sizes[groups] - 1).sum())
        example = _paths(statistics, duplicates.members_of(groups[0])[:2])
        yield (
            f"Found {count(extra_copies, 'exact duplicate')} of another sample's "
            f"{_first_field(statistics.content)}, such as {example}. An epoch has every copy."
        )


def _absent_classes(statistics: Statistics) -> Iterator[str]:
    """Warn of the classes that a labelled split lacks, and of those that all splits lack."""
    content = statistics.content
    counts_by_split = _labelled_splits(statistics)
    if not counts_by_split:
        return
    used = statistics.class_counts.sum(axis=0) > 0
    for name, counts in counts_by_split.items():
        absent = used & (counts == 0)
        if absent.any():
            effect = "A model cannot learn" if _is_training(name) else "Its scores leave out"
            yield (
                f"{printable(name)} has no samples of {_classes(content, absent)}. "
                f"{effect} what it lacks."
            )
    unused = ~used
    unused[: first_class_id(content.label_type)] = False
    if unused.any():
        yield (
            f"The pack has no samples of {_classes(content, unused)}. The ids stay reserved. To "
            "drop them, list the other classes in a file, and build with --classes FILE "
            "--reconfigure."
        )


def _imbalance(statistics: Statistics) -> Iterator[str]:
    """Warn of imbalance in the training splits, or in any split if none is for training."""
    content = statistics.content
    counts_by_split = _labelled_splits(statistics)
    training = [name for name in counts_by_split if _is_training(name)]
    for name in training or counts_by_split:
        counts = counts_by_split[name]
        present = np.flatnonzero(counts)
        if not len(present):
            continue
        largest = counts.argmax()
        smallest = present[counts[present].argmin()]
        if counts[largest] >= _IMBALANCE * counts[smallest]:
            subject = f"The classes of {printable(name)}" if name else "The classes"
            fix = "sample_weights=" if has_several_classes(content.label_type) else "balance=True"
            noun = "object" if content.label_type == "boxes" else "sample"
            yield (
                f"{subject} are imbalanced: {printable(content.classes[largest])} has "
                f"{count(int(counts[largest]), noun)} and "
                f"{printable(content.classes[smallest])} {counts[smallest]:,}. "
                f"Consider open_dataset(..., {fix})."
            )


def _skipped_files(skipped: Sequence[Problem]) -> Iterator[str]:
    if skipped:
        yield f"The last build skipped {count(len(skipped), 'file')}, such as {skipped[0]}."


def _missing_fields(statistics: Statistics) -> Iterator[str]:
    samples = statistics.content.samples
    for field, files in zip(statistics.content.fields, statistics.field_files.tolist()):
        if files < samples:
            yield missing_field_warning(field.name, samples - files, samples)


def _labelled_splits(statistics: Statistics) -> dict[str, np.ndarray]:
    """Return the class counts of each split that has labels, by its name."""
    splits = zip(statistics.content.splits, statistics.class_counts)
    return {split.name: counts for split, counts in splits if split.labelled}


def _is_training(split: str) -> bool:
    return split.lower().startswith("train")


def _first_field(content: Content) -> str:
    return printable(content.fields[0].name)


def _paths(statistics: Statistics, ids: np.ndarray) -> str:
    return " and ".join(printable(sample["path"]) for sample in statistics.describe(ids))


def _classes(content: Content, chosen: np.ndarray) -> str:
    """Word a mask of classes, as in `2 classes (cat, dog)`."""
    names = [content.classes[class_id] for class_id in np.flatnonzero(chosen).tolist()]
    return f"{count(len(names), 'class')} ({first_few(names)})"
