"""Signs that the splits are not what the user meant."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from packer.base.arrays import spot_check
from packer.base.text import count, first_few, printable
from packer.base.text.texts import Texts
from packer.layout.samples import SampleLayout
from packer.layout.splits import SPLIT_FLAG_NAME
from packer.options import Options
from packer.pack.snapshot import Snapshot

# The start of a file's name, if that names the photo, the recording or the person it comes from.
_ORIGIN = re.compile(
    rb"(?:patient|subject|speaker|person)[-_ ]?[0-9]+"
    rb"|.+?(?=\.rf\.[0-9a-f]{32}|[-_ ](?:aug(?:mented)?|[hv]?flip(?:ped)?|rot(?:ated)?|copy|crop"
    rb"|patch|tile|frame|slice|chunk|nohash)(?![a-z]))",
    re.IGNORECASE,
)


def unlabelled_beside_labelled(layout: SampleLayout, head: Snapshot | None) -> Iterator[str]:
    """Doubt a split without labels beside one with them, unless the pack had it so before."""
    known = {split.name for split in head.content.splits if not split.labelled} if head else set()
    unlabelled = [name for name, labelled in layout.splits.items() if not labelled]
    if any(layout.splits.values()) and not known.issuperset(unlabelled):
        yield (
            f"There are no labels in {first_few(unlabelled)}, although other splits have them. A "
            "competition's test set has none. Otherwise give them with --labels SPLIT=FILE."
        )


def unused_split_columns(layout: SampleLayout, options: Options) -> Iterator[str]:
    """Doubt a pack without splits that has metadata such as `is_training`."""
    columns = list(filter(SPLIT_FLAG_NAME.fullmatch, layout.columns))
    if columns and list(layout.splits) == [""] and options.split_column is None:
        yield (
            f"The column {columns[0]} is packed as metadata, and the pack has no splits. If it "
            f"gives them, say how, as in --split-column {columns[0]}:1=train,0=test. If not, give "
            "--split-column none."
        )


def related_files(layout: SampleLayout, paths: Texts, options: Options) -> Iterator[str]:
    """Doubt splits that share an origin, such as frames of one video or copies of one photo."""
    if len(layout.splits) < 2 or options.split_by:
        return
    if not any(_ORIGIN.match(_name(paths[i])) for i in spot_check(layout.files[:, 0])):
        return
    by_origin: dict[tuple[bytes, int], dict[int, bytes]] = defaultdict(dict)
    class_ids = np.where(all(layout.splits.values()), layout.class_ids, 0).tolist()
    marked = set()
    for path, split, class_id in zip(layout.first_paths(paths), layout.split.tolist(), class_ids):
        match = _ORIGIN.match(_name(path))
        origin = (match[0] if match else _name(path).rpartition(b".")[0], class_id)
        by_origin[origin][split] = min(path, by_origin[origin].get(split, path))
        if match:
            marked.add(origin)
    # Where each class has one origin, such as `img` in `img_crop1`, the names tell nothing.
    if len(marked) <= len(set(class_ids)):
        return
    if shared := [sorted(by_origin[key].values()) for key in marked if len(by_origin[key]) > 1]:
        first, second, *_ = map(printable, min(shared))
        fix = "keep them together with --split-by REGEX"
        if not options.split:
            fix = "give --split-column none, and draw new splits with --split and --split-by"
        yield (
            f"Related files seem to lie in different splits, in {count(len(shared), 'group')} "
            f"such as {first} and {second}. That inflates scores. If they are related, {fix}."
        )


def _name(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]
