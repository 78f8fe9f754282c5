"""Decides the fields, splits and classes of a pack of adopted tars."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass

from packer.base.errors import UsageError
from packer.base.text import decode_path
from packer.builder.adoption.scan import ScannedTars
from packer.layout.classes.ids import names_for_ids
from packer.layout.classes.lists import ClassList, open_class_list
from packer.layout.tables.documents import DocumentReader
from packer.layout.wanted import PackSchema
from packer.pack import labels
from packer.pack.snapshot import Snapshot
from packer.sources.tars import locate, schema
from packer.sources.tars.samples import SampleCounts


@dataclass(frozen=True)
class AdoptedSchema:
    """What the samples of some tars look like, and which split each tar belongs to."""

    of_pack: PackSchema
    of_tars: schema.TarSchema  # which members go into which field
    tar_splits: list[str]  # each tar's split
    warnings: list[str]


def read_class_names(given: str | None) -> ClassList | None:
    """Read the list or the pack that `--classes` names."""
    if given is None:
        return None
    return open_class_list(decode_path(os.fsencode(os.path.abspath(given))), DocumentReader())


def decide_schema(
    scanned: ScannedTars,
    use_labels: bool,
    class_names: ClassList | None,
    head: Snapshot | None,
) -> AdoptedSchema:
    """Take the splits from the tars' names, and the fields and classes from their members."""
    tars = scanned.tars
    tar_splits, split_warning = locate.splits(tars)
    counts_by_split = defaultdict[str, SampleCounts](SampleCounts)
    for split, summary in zip(tar_splits, scanned.summaries):
        counts_by_split[split].add(summary.counts)
    of_tars = schema.decide(
        counts_by_split, tars[0].shown if len(tars) == 1 else "these tars", use_labels
    )
    names, class_warning = _name_classes(of_tars.classes, class_names, head)
    warnings = [split_warning, *of_tars.warnings, class_warning]
    return AdoptedSchema(
        PackSchema(of_tars.fields, names, of_tars.labelled, "index"),
        of_tars,
        tar_splits,
        [warning for warning in warnings if warning],
    )


def _name_classes(
    count: int, class_names: ClassList | None, head: Snapshot | None
) -> tuple[tuple[str, ...], str | None]:
    """Return a name for each of the ids below `count`, and a warning if some are only numbers."""
    if count == 0:
        if class_names is not None:
            raise UsageError(
                "--classes names the ids in .cls files, but there are none. Leave it out."
            )
        return (), None
    if class_names is not None:
        return names_for_ids(class_names, largest_id=count - 1), None
    earlier = head.content.classes if head else ()  # names that were given once stay
    names = labels.append_numbered_classes(earlier, count)
    if not labels.are_numbered(earlier) and len(earlier) < count:
        warning = f"The class ids from {len(earlier)} on have no names. Give them with --classes."
        return names, warning
    return names, None
