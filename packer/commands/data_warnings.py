"""What a census says about a dataset, as plain data and as warnings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from packer.base.problems import Problem
from packer.base.text import count, printable
from packer.commands.statistics import Statistics

_IMBALANCE = 10  # the largest class against the smallest
_GROUPS, _MEMBERS = 20, 5


def findings(census: Statistics, every_duplicate: bool = False) -> dict[str, Any]:
    content, uses = census.content, Counter(census.content.classes)
    # A dataset's own list may use a name twice, as ImageNet's does with "crane".
    names = [f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(content.classes)]
    return {
        "label_type": content.label_type if any(s.labelled for s in content.splits) else None,
        "class_counts": {
            split.name: dict(zip(names, counts.tolist())) if split.labelled else {}
            for split, counts in zip(content.splits, census.counts)
        },
        "targets": {
            split.name: [
                {"min": least, "mean": total / split.samples, "max": most}
                for least, total, most in census.targets[split.name].T.tolist()
            ]
            for split in content.splits
            if split.name in census.targets
        },
        "metadata": list(content.metadata),
        "missing": {
            field.name: content.samples - present
            for field, present in zip(content.fields, census.present.tolist())
            if present < content.samples
        },
        "duplicates": _duplicates(census, every_duplicate),
    }


def warnings(census: Statistics, skipped: list[Problem]) -> list[str]:
    """The gravest first."""
    return [*_about_duplicates(census), *_about_classes(census), *_about_files(census, skipped)]


def one_per_split(census: Statistics, group: int, most: int) -> np.ndarray:
    """Some members of a group, taking one from each split and class before a second from any."""
    members = census.duplicates.group(group)
    splits = census.split_of(members)
    priority = np.full(len(members), 2)
    priority[np.unique(census.classes[members], return_index=True)[1]] = 1
    priority[np.unique(splits, return_index=True)[1]] = 0
    return np.sort(members[priority.argsort(kind="stable")[:most]])


def _duplicates(census: Statistics, every: bool) -> dict[str, Any]:
    found = census.duplicates
    groups = found.worst(len(found.leaks) if every else _GROUPS)
    shown = [found.group(g) if every else one_per_split(census, g, _MEMBERS) for g in groups]
    samples = iter(census.describe(np.concatenate(shown)) if shown else ())
    return {
        "field": census.content.fields[0].name,
        "groups": len(found.leaks),
        "extra_copies": len(found.members) - len(found.leaks),
        "across_splits": int(found.leaks.sum()),
        "with_different_labels": int(found.conflicts.sum()),
        "examples": [
            {
                "copies": len(found.group(group)),
                "across_splits": bool(found.leaks[group]),
                "different_labels": bool(found.conflicts[group]),
                "samples": [
                    {name: sample[name] for name in ("path", "split", "label")}
                    for _, sample in zip(members, samples)
                ],
            }
            for group, members in zip(groups, shown)
        ],
    }


def _about_duplicates(census: Statistics) -> Iterator[str]:
    found, content = census.duplicates, census.content
    names = [printable(split.name) for split in content.splits]
    field = printable(content.fields[0].name)

    def pair(ids: np.ndarray) -> str:
        return " and ".join(printable(sample["path"]) for sample in census.describe(ids))

    splits = census.split_of(found.members)
    groups = np.repeat(np.arange(len(found.leaks)), np.diff(found.bounds))
    trained_first = sorted(range(len(names)), key=lambda i: not _is_training(names[i]))
    leaking = [(a, b) for a, b in combinations(trained_first, 2) if found.shared[b, a]]
    for a, b in leaking[:10]:
        members = found.group(np.intersect1d(groups[splits == a], groups[splits == b])[0])
        example = np.array([members[census.split_of(members) == side][0] for side in (a, b)])
        yield (
            f"{names[b]} shares {count(int(found.shared[b, a]), 'sample')} with {names[a]}: the "
            f"{field} is an exact duplicate, as in {pair(example)}. Scores come out too high; "
            "remove the copies from one side."
        )
    if found.conflicts.any():
        example = one_per_split(census, int(found.conflicts.argmax()), 2)
        yield (
            f"The labels differ in {count(int(found.conflicts.sum()), 'group')} of exact "
            f"duplicates, such as the one with {pair(example)}. Keep the copy that is right."
        )
    if (plain := ~found.leaks & ~found.conflicts).any():
        extra = int((np.diff(found.bounds)[plain] - 1).sum())
        yield (
            f"Found {count(extra, 'exact duplicate')} of another sample's {field}, such as "
            f"{pair(found.group(int(plain.argmax()))[:2])}. An epoch has every copy."
        )


def _about_classes(census: Statistics) -> Iterator[str]:
    content = census.content
    labelled = [(s.name, n) for s, n in zip(content.splits, census.counts) if s.labelled]
    if not labelled or not content.classes:
        return

    def named(which: np.ndarray) -> str:
        ids = np.flatnonzero(which).tolist()
        some = ", ".join(printable(content.classes[i]) for i in ids[:3])
        return f"{count(len(ids), 'class')} ({some}{', ...' * (len(ids) > 3)})"

    used = census.counts.sum(axis=0) > 0
    trained = [split for split in labelled if _is_training(split[0])] or labelled
    for name, counts in labelled:
        if (absent := used & (counts == 0)).any():
            effect = "A model cannot learn" if _is_training(name) else "Its scores leave out"
            yield f"{printable(name)} has no samples of {named(absent)}. {effect} what it lacks."
    if not used.all():
        yield f"The pack has no samples of {named(~used)}. The ids stay reserved."
    for name, counts in trained:
        if not counts.any():
            continue
        most, least = counts.argmax(), np.where(counts > 0, counts, counts.max() + 1).argmin()
        if counts[most] >= _IMBALANCE * counts[least]:
            fix = "sample_weights=" if content.label_type == "multi" else "balance=True"
            yield (
                f"The classes{' of ' + printable(name) if name else ''} are imbalanced: "
                f"{printable(content.classes[most])} has {count(int(counts[most]), 'sample')} and "
                f"{printable(content.classes[least])} {counts[least]:,}. "
                f"Consider open_dataset(..., {fix})."
            )


def _about_files(census: Statistics, skipped: list[Problem]) -> Iterator[str]:
    content = census.content
    if skipped:
        example = printable(f"{skipped[0].path}: {skipped[0].reason}")
        yield f"The last build skipped {count(len(skipped), 'file')}, such as {example}."
    for place, field in enumerate(content.fields):
        name = printable(field.name)
        if lacking := content.samples - int(census.present[place]):
            yield f"The field {name} is missing from {count(lacking, 'sample')}. Readers give None."
        rates = sorted({rate for s in content.shards for at, rate in s.rates if at == place})
        if len(rates) > 1:
            yield (
                f"The field {name} has audio at {', '.join(map(str, rates))} Hz. "
                "Read it with sample_rate=, which resamples."
            )


def _is_training(split: str) -> bool:
    return split.lower().startswith("train")
