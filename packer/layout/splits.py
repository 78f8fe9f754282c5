"""The names of splits, and `--split`, which draws new ones by hash."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import PackerError, UsageError
from packer.base.text import decode_path, encode_path, printable
from packer.layout import Layout, column_name
from packer.options import Options, normal_column, parse_split

USUAL = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")
_USUAL = re.compile(rf"({'|'.join(USUAL)})(?:[-_]?(?:set|[0-9]{{4}}))?", re.IGNORECASE)


def is_split(name: str) -> bool:
    return _rank(name) < len(USUAL)


def split_in_name(name: str) -> str | None:
    """As in `val.txt`, `train_labels.csv` and `trainLabels.csv`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    return next((word.lower() for word in words if word.lower() in USUAL), None)


def ordered(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (_rank(name), name))


def _rank(name: str) -> int:
    match = _USUAL.fullmatch(name)
    return USUAL.index(match[1].lower()) if match and name.isascii() else len(USUAL)


def divide(layout: Layout, paths: Sequence[bytes], options: Options) -> None:
    """Move a share of the training samples to each split that the options name."""
    if shares := dict(map(parse_split, options.split)):
        shares.pop("train", None)  # it is the rest
        names = list(layout.splits)
        origin = next((name for name in names if not name or _rank(name) < 2), None)
        if origin is None or shares.keys() & names:
            raise PackerError(
                f"The source already has the splits {', '.join(map(printable, names))}. --split "
                "takes samples from train for a split with a new name. Rename it or leave it out."
            )
        samples = np.flatnonzero(layout.split == names.index(origin))
        groups = _groups(layout, samples, paths, options.split_by)
        draws = np.fromiter(map(xxh3_64_intdigest, groups), np.uint64, len(samples)) / 2.0**64
        new = ordered(shares)
        side = np.cumsum([shares[name] for name in new]).searchsorted(draws, side="right")
        labelled = layout.splits[origin]
        names[names.index(origin)] = rest = origin or "train"
        flags = dict(zip(names, layout.splits.values())) | dict.fromkeys(new, labelled)
        layout.split[samples] = np.array([*range(len(names), len(flags)), names.index(rest)])[side]
        layout.splits = flags
        for name, found in zip([*new, rest], np.bincount(side, minlength=len(new) + 1)):
            if not found:
                layout.warnings.append(
                    f"--split left {printable(name)} empty: none of the {len(set(groups)):,} "
                    f"{'groups' if options.split_by else 'samples'} drew it. Change the shares."
                )
    settle(layout)


def settle(layout: Layout) -> None:
    """Drop empty splits, and order the others."""
    names = list(layout.splits)
    present = ordered(names[i] for i in np.flatnonzero(np.bincount(layout.split)))
    if present != names:
        places = [present.index(name) if name in present else -1 for name in names]
        layout.split = np.array(places, np.int32)[layout.split]
        layout.splits = {name: layout.splits[name] for name in present}


def _groups(
    layout: Layout, samples: np.ndarray, paths: Sequence[bytes], by: str | None
) -> list[bytes]:
    """For each sample, what it shares with those that must stay on its side."""
    own = [paths[i] for i in layout.files[samples, 0].tolist()]
    if by is None:
        return own
    column = column_name(normal_column(by), layout.fields)
    if column in layout.columns and layout.metadata:
        found = [json.loads(layout.metadata[i] or b"{}").get(column) for i in samples.tolist()]
        found = [int(v) if isinstance(v, float) and v.is_integer() else v for v in found]
        groups = [None if value in (None, "") else str(value) for value in found]
        problem = f"has nothing in the column {column}"
    else:
        groups = [
            _captured(match) for match in map(_pattern(by, layout).search, map(decode_path, own))
        ]
        problem = f"does not match {by!r}"
    if None in groups:
        first = min(path for path, group in zip(own, groups) if group is None)
        raise PackerError(
            f"--split-by finds no group for {groups.count(None):,} of the samples: "
            f"{printable(first)} {problem}. Mend that, or leave them out with --exclude."
        )
    return [encode_path(group or "") for group in groups]


def _pattern(by: str, layout: Layout) -> re.Pattern[str]:
    has = f"The columns are {', '.join(layout.columns)}" if layout.columns else "There are none"
    if re.fullmatch(r"[\w -]*", by):  # as a pattern, it would put all samples in one group
        raise UsageError(
            f"--split-by {by!r} is not a metadata column. {has}. To take the group from each "
            "path, give a regular expression such as '_([a-z]+)_'."
        )
    try:
        return re.compile(by)
    except re.error as error:
        raise UsageError(
            f"--split-by {by!r} is neither a regular expression ({error}) nor a column. {has}."
        ) from None


def _captured(match: re.Match[str] | None) -> str | None:
    return "/".join(match.groups("") or match.group(0, 0)[:1]) if match else None
