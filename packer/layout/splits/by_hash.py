"""`--split`, which moves a share of the training samples into new splits.

A sample's split follows from a hash of its *group*, so it never changes as the source grows. The
group is the sample's path, or with `--split-by` what it shares with those that must stay with it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import decode_path, encode_path, printable
from packer.base.text.texts import Texts
from packer.layout.samples import NO_SPLIT, SampleLayout, metadata_name
from packer.layout.splits import is_training_split, ordered
from packer.options import Options, normal_column, parse_split
from packer.pack.snapshot import Snapshot

DRAW_ORDER = Question("splits", "order of drawing")


def draw_new_splits(
    layout: SampleLayout,
    paths: Texts,
    options: Options,
    head: Snapshot | None,
    guesses: Guesses,
) -> SampleLayout:
    """Move a share of the training samples to each split that `--split` names."""
    if not options.split:
        return layout
    shares = dict(map(parse_split, options.split))
    shares.pop("train", None)  # it takes the rest
    new_names = _order_of_drawing(shares, head, guesses)
    divided = _split_to_divide(layout.splits, new_names)
    divided_id = list(layout.splits).index(divided)

    samples = np.flatnonzero(layout.split == divided_id)
    groups = _groups(layout, samples, paths, options.split_by)
    drawn = _draw(groups, [shares[name] for name in new_names])

    rest_name = divided or "train"
    splits = {name or rest_name: labelled for name, labelled in layout.splits.items()}
    splits |= dict.fromkeys(new_names, layout.splits[divided])
    new_ids = range(len(layout.splits), len(splits))
    split = layout.split.copy()
    split[samples] = np.array([*new_ids, divided_id])[drawn]

    sizes = np.bincount(drawn, minlength=len(new_names) + 1)
    warnings = [
        f"--split left {printable(name)} empty: none of the {len(set(groups)):,} "
        f"{'groups' if options.split_by else 'samples'} drew it. Change the shares."
        for name, size in zip([*new_names, rest_name], sizes)
        if size == 0
    ]
    layout = replace(layout, splits=splits, split=split, drawn_splits=(*new_names, rest_name))
    return layout.with_warnings(*warnings)


def drop_empty_splits(layout: SampleLayout) -> SampleLayout:
    """Remove the splits that have no samples, and put the others in their usual order."""
    names = list(layout.splits)
    kept = ordered(names[i] for i in np.flatnonzero(np.bincount(layout.split)))
    if kept == names:
        return layout
    new_ids = np.array([kept.index(name) if name in kept else NO_SPLIT for name in names], np.int32)
    splits = {name: layout.splits[name] for name in kept}
    return replace(layout, splits=splits, split=new_ids[layout.split])


def _order_of_drawing(names: Collection[str], head: Snapshot | None, guesses: Guesses) -> list[str]:
    """Return the order in which splits take their shares of the hashes.

    Those that the pack has already come first, so that a new `val` cannot displace its `test`.
    """
    earlier: list[str] = []
    if head is not None:
        recorded = (guess.value for guess in head.guesses if guess.question == DRAW_ORDER.name)
        in_options = ordered(parse_split(spec)[0] for spec in head.options.get("split", ()))
        earlier = next(recorded, in_options)
    order = list(dict.fromkeys([*(name for name in earlier if name in names), *ordered(names)]))
    meaning = f"splits are drawn in the order {', '.join(order)}"
    guesses.note(DRAW_ORDER, "", Answer(order, meaning, "older ones come first", obvious=True))
    return order


def _split_to_divide(names: Collection[str], new_names: Sequence[str]) -> str:
    """Return the training split, or the unnamed one of a source without splits."""
    divided = next((name for name in names if name == "" or is_training_split(name)), None)
    if divided is None or any(name in names for name in new_names):
        raise PackerError(
            f"The source already has the splits {', '.join(map(printable, names))}. --split "
            "takes samples from train for a split with a new name. Rename it or leave it out."
        )
    return divided


def _draw(groups: Texts, shares: list[float]) -> np.ndarray:
    """Return the position of the share that each group falls in, or `len(shares)` for the rest."""
    fractions = np.fromiter(map(xxh3_64_intdigest, groups), np.uint64, len(groups)) / 2.0**64
    return np.cumsum(shares).searchsorted(fractions, side="right")


def _groups(layout: SampleLayout, samples: np.ndarray, paths: Texts, split_by: str | None) -> Texts:
    """Return each sample's group. `split_by` is a metadata column, or else a pattern for paths."""
    sample_paths = layout.first_paths(paths, samples)
    if split_by is None:
        return sample_paths
    column = metadata_name(normal_column(split_by), layout.fields)
    if column in layout.columns and layout.metadata:
        groups = [_group_in_column(layout.metadata[i], column) for i in samples.tolist()]
        why_none = f"has nothing in the column {column}"
    else:
        pattern = _compile(split_by, layout.columns)
        groups = [_group_in_path(path, pattern) for path in sample_paths]
        why_none = f"does not match {split_by!r}"
    if None in groups:
        example = min(path for path, group in zip(sample_paths, groups) if group is None)
        raise PackerError(
            f"--split-by finds no group for {groups.count(None):,} of the samples: "
            f"{printable(example)} {why_none}. Fix that, or leave them out with --exclude."
        )
    return Texts.of(encode_path(group) for group in groups if group is not None)


def _group_in_column(metadata: bytes, column: str) -> str | None:
    value = json.loads(metadata or b"{}").get(column)
    if value in (None, ""):
        return None
    if isinstance(value, float) and value.is_integer():  # 7.0 is the same group as 7
        value = int(value)
    return str(value)


def _group_in_path(path: bytes, pattern: re.Pattern[str]) -> str | None:
    """Return what the pattern captures, or all that it matches if it has no parentheses."""
    match = pattern.search(decode_path(path))
    if match is None:
        return None
    return "/".join(match.groups("")) if pattern.groups else match[0]


def _compile(split_by: str, columns: Sequence[str]) -> re.Pattern[str]:
    """Return the value of `--split-by`, which names no column, as a regular expression."""
    choices = f"The columns are {', '.join(columns)}" if columns else "There are none"
    if re.fullmatch(r"[\w -]*", split_by):  # as a pattern, it would put all samples in one group
        raise UsageError(
            f"--split-by {split_by!r} is not a metadata column. {choices}. To take the group from "
            "each path, give a regular expression such as '_([a-z]+)_'."
        )
    try:
        return re.compile(split_by)
    except re.error as error:
        raise UsageError(
            f"--split-by {split_by!r} is neither a regular expression ({error}) nor a column. "
            f"{choices}."
        ) from None
