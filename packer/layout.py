"""Decide from paths alone which files are samples, and of which split and class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from packer import index, kinds
from packer.errors import printable
from packer.ledger import Skipped
from packer.snapshot import Field
from packer.sources import Listing, text

SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")


@dataclass
class Layout:
    """The samples that a source should give, one for each row of `files`."""

    fields: tuple[Field, ...]
    classes: tuple[str, ...]
    splits: dict[str, bool]  # whether each is labelled
    files: np.ndarray  # samples x fields: the place in the listing, or -1; the first is never -1
    split: np.ndarray  # the place in `splits`
    label: np.ndarray  # uint64, as in the index
    metadata: list[bytes] | None = None  # JSON, for each sample
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def arrange(listing: Listing, known_classes: Sequence[str]) -> Layout:
    """`known_classes` keep their ids, and new classes follow in `ImageFolder`'s order."""
    paths = listing.paths
    folders, folder = _codes([path[: path.rfind(b"/") + 1] for path in paths])
    extensions, extension = _codes(list(map(kinds.extension, paths)))
    kind_names, kind_of_extension = _codes(list(map(kinds.kind, extensions)))
    kind = kind_of_extension[extension]

    # READMEs and the like have no say in the layout where there are media files.
    media = np.isin(kind, [i for i, name in enumerate(kind_names) if name in kinds.MEDIA])
    votes = np.bincount(folder[media] if media.any() else folder, minlength=len(folders))
    parts = [text(name).split("/")[:-1] for name in folders]
    splits, places = _place(parts, votes.tolist())

    reasons = {i: place for i, place in enumerate(places) if isinstance(place, str)}
    outside = np.isin(folder, list(reasons))
    skipped = [Skipped(text(paths[i]), reasons[folder[i]]) for i in np.flatnonzero(outside)]
    counts = np.bincount(kind[~outside], minlength=len(kind_names))
    lead = kind_names[counts.argmax()]
    if lead in kinds.MEDIA and 2 * counts.max() > counts.sum():
        other = ~outside & (kind != counts.argmax())
        reason = f"not an {lead} file like most of the others"
        skipped += [Skipped(text(paths[i]), reason) for i in np.flatnonzero(other)]
        outside |= other
    elif counts.max() < counts.sum():
        lead = "file"

    files = np.flatnonzero(~outside)
    present = np.flatnonzero(np.bincount(folder[files])).tolist()
    used = {i: place for i in present if not isinstance(place := places[i], str)}
    names = {name for _, name in used.values() if name is not None}
    classes = (*known_classes, *sorted(names.difference(known_classes)))
    class_ids: dict[str | None, int] = {name: i for i, name in enumerate(classes)}
    class_ids[None] = index.NO_LABEL
    split_ids = {name: i for i, name in enumerate(splits)}
    split, label = np.zeros(len(folders), np.int32), np.zeros(len(folders), np.uint64)
    for i, (split_name, class_name) in used.items():
        split[i], label[i] = split_ids[split_name], class_ids[class_name]
    return Layout(
        fields=(Field(lead, lead),),
        classes=classes,
        splits=splits,
        files=files[:, None],
        split=split[folder[files]],
        label=label[folder[files]],
        skipped=skipped,
        warnings=[] if known_classes else _shifted_ids(listing, splits, classes),
    )


def _place(
    folders: list[list[str]], votes: list[int]
) -> tuple[dict[str, bool], list[tuple[str, str | None] | str]]:
    """Give each folder its split and class, or the reason why its files have neither."""
    tops = {parts[0] for parts, count in zip(folders, votes) if parts and count}
    named = {name for name in tops if name.lower() in SPLITS}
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
        if len(parts) >= depth and count:
            inside["".join(parts[:depth])] += count if len(parts) > depth else -count
    order = {name: i for i, name in enumerate(SPLITS)}
    names = sorted(inside, key=lambda name: (order.get(name.lower(), len(order)), name))
    splits = {name: inside[name] >= 0 for name in names}

    places: list[tuple[str, str | None] | str] = []
    for parts in folders:
        split = "".join(parts[:depth])
        if split not in splits:
            places.append("outside the split folders")
        elif not splits[split]:
            places.append((split, None))
        else:
            places.append(
                (split, parts[depth]) if len(parts) > depth else "outside the class folders"
            )
    return splits, places


def _shifted_ids(listing: Listing, splits: dict[str, bool], classes: Sequence[str]) -> list[str]:
    """Warn of folders that `ImageFolder` would count as classes before some of ours."""
    ours, last = set(classes), max(classes, default="")
    for path in sorted(listing.folders + [p[:-1] for p in listing.ignored if p.endswith(b"/")]):
        split, _, name = text(path).rpartition("/")
        if splits.get(split) and name not in ours and name < last:
            return [
                f"{printable(path)} is hidden or has no samples, so it is not a class. "
                "ImageFolder would count it, and give later classes other ids."
            ]
    return []


def _codes(values: list) -> tuple[list, np.ndarray]:
    """The distinct values, sorted, and each value's place among them."""
    distinct = sorted(set(values))
    places = {value: i for i, value in enumerate(distinct)}
    return distinct, np.fromiter(map(places.__getitem__, values), np.int32, len(values))
