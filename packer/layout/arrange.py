"""The stages that turn a listing into samples, from top to bottom. No sample is read.

Each stage takes a `SampleLayout` and returns a new one.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from packer import media
from packer.base.errors import UsageError
from packer.base.limits import OverLimit
from packer.base.problems import Outcome, Problem, problems_for
from packer.base.text import decode_path, printable
from packer.layout import folders, globs
from packer.layout.classes.ids import assign_class_ids
from packer.layout.classes.lists import open_class_list
from packer.layout.folders.doubts import warn_of_shifted_ids
from packer.layout.listing import FileReader, Listing
from packer.layout.samples import NO_FILE, NO_SPLIT, SampleLayout
from packer.layout.splits.by_hash import draw_new_splits, drop_empty_splits
from packer.layout.tables.documents import Document, DocumentReader
from packer.options import Options
from packer.pack import labels
from packer.pack.snapshot import Snapshot
from packer.pack.warnings import missing_field_warning


def arrange(
    source: FileReader, listing: Listing, options: Options, head: Snapshot | None
) -> SampleLayout:
    """Return the source's samples, in no particular order. The classes of `head` keep their ids."""
    paths = listing.paths
    reader = DocumentReader(source, listing, options.max_table_size)
    class_list = open_class_list(options.classes, reader) if options.classes else None
    tables = [reader.read(path) for path in options.labels]
    documents = [*tables, class_list] if isinstance(class_list, Document) else tables

    layout = _find_samples(listing, options, documents)
    if tables and len(layout):
        from packer.layout.tables.apply import apply_tables  # slow to import, and seldom needed

        layout = apply_tables(layout, paths, tables, options, source.name)
    layout = _skip_unplaced_samples(layout, paths)
    layout = _skip_large_files(layout, listing, options.max_file_size)
    if not len(layout):
        return layout  # the build's guards refuse it, and say why

    reserved = labels.reserved_classes(head, layout.label_type)
    source_has_own_classes = listing.layout is not None
    layout = assign_class_ids(
        layout, reserved, class_list, options, keep_unused=source_has_own_classes
    )
    if not reserved and not class_list:  # so this build is the one that fixes the ids
        if not tables and not options.field:
            layout = warn_of_shifted_ids(layout, listing)
        layout = layout.with_warnings(*layout.folder_doubts)

    _require_images_to_recode(layout, options, source.name)
    layout = draw_new_splits(layout, paths, options)
    layout = drop_empty_splits(layout)
    layout = _warn_of_missing_fields(layout, paths)
    return _store_targets(layout)


def _find_samples(
    listing: Listing, options: Options, documents: Sequence[Document]
) -> SampleLayout:
    """Return the samples among the files that `--include` and `--exclude` let through.

    A table or a class list that lies in the source is no sample, and does not count as left out.
    """
    paths = listing.paths
    included, pattern_warnings = globs.select(paths, options)
    document_files = [d.position for d in documents if d.position is not None]
    usable = included.copy()
    usable[document_files] = False

    if listing.layout is None:
        layout = folders.find_samples(paths, np.flatnonzero(usable), options)
        excluded = set(np.flatnonzero(~included).tolist())
    else:  # the source knows its samples, and each stays or goes with its first file
        stays = usable[listing.layout.files[:, 0]]
        layout = listing.layout.select(stays)
        excluded = listing.layout.files_of(~stays)

    excluded.difference_update(document_files)
    layout = layout.with_problems(problems_for((paths[i] for i in excluded), Outcome.EXCLUDED))
    return layout.with_warnings(*listing.warnings, *pattern_warnings)


def _skip_unplaced_samples(layout: SampleLayout, paths: list[bytes]) -> SampleLayout:
    """Leave out the samples to which neither a folder nor a table gave a split or a class."""
    layout = layout.without(layout.split == NO_SPLIT, paths, "outside the split folders")
    if not labels.is_class_id(layout.label_type):
        return layout
    lacks_class = layout.in_labelled_split() & (layout.class_ids == labels.NO_LABEL)
    return layout.without(lacks_class, paths, "outside the class folders")


def _skip_large_files(layout: SampleLayout, listing: Listing, limit: int) -> SampleLayout:
    """Leave out the samples that have a file of more than `limit` bytes."""
    too_large = listing.sizes > limit
    if not too_large.any():
        return layout
    unwanted = (too_large[layout.files] & (layout.files != NO_FILE)).any(axis=1)
    problems = []
    for i in layout.files_of(unwanted):
        if too_large[i]:
            reason = str(OverLimit.size("has", listing.sizes[i], limit))
        else:
            reason = "another file of its sample was skipped"
        problems.append(Problem(decode_path(listing.paths[i]), Outcome.BAD, reason))
    return layout.select(~unwanted).with_problems(problems)


def _require_images_to_recode(layout: SampleLayout, options: Options, source_name: str) -> None:
    """Refuse image options such as `--max-side` if no field has images or masks."""
    kinds = [media.kind_named(field.kind) for field in layout.fields]
    if options.recode() and not any(isinstance(kind, media.ImageKind) for kind in kinds):
        raise UsageError(
            f"The image options cannot apply, since the samples of {printable(source_name)} "
            f"are {layout.fields[0].kind} files. Leave them out, or pick images with --include."
        )


def _warn_of_missing_fields(layout: SampleLayout, paths: list[bytes]) -> SampleLayout:
    warnings = []
    for field, files in zip(layout.fields[1:], layout.files.T[1:]):
        if lacking := layout.first_paths(paths, files == NO_FILE):
            examples = heapq.nsmallest(3, lacking)
            warnings.append(missing_field_warning(field.name, len(lacking), len(layout), examples))
    return layout.with_warnings(*warnings)


def _store_targets(layout: SampleLayout) -> SampleLayout:
    """Move `multi` and `float` labels into the metadata, where a pack keeps them."""
    if layout.targets is None:
        return layout
    metadata = layout.metadata or [b""] * len(layout)
    stored = list(map(labels.store_target, metadata, layout.targets))
    return replace(layout, metadata=stored, targets=None)
