"""The stages that turn a listing into samples, from top to bottom. No sample is read.

Each stage takes a `SampleLayout` and returns a new one. `inputs` reads the tables and lists that
the options name, and `own_layout` is for sources that already know their samples.
`first_release` has the guesses of packs that stored none.
"""

from __future__ import annotations

import heapq
from dataclasses import replace

import numpy as np

from packer import media
from packer.base.arrays import narrow
from packer.base.errors import UsageError
from packer.base.guesses import Guesses
from packer.base.limits import OverLimit
from packer.base.problems import REST_OF_SAMPLE, Outcome, Problem, problems_for
from packer.base.text import decode_path, printable
from packer.base.text.texts import Texts
from packer.layout import folders, globs
from packer.layout.arrange.inputs import Inputs, read_inputs
from packer.layout.arrange.own_layout import adapt_own_layout
from packer.layout.classes.ids import assign_class_ids
from packer.layout.folders.placing import CLASS_FOLDERS
from packer.layout.listing import Listing
from packer.layout.plausibility import check_plausibility
from packer.layout.samples import NO_FILE, NO_SPLIT, SampleLayout
from packer.layout.splits.by_hash import draw_new_splits, drop_empty_splits
from packer.layout.tables.documents import DocumentReader
from packer.options import Options
from packer.pack import labels
from packer.pack.snapshot import Snapshot
from packer.pack.warnings import missing_field_warning


def arrange(
    listing: Listing, reader: DocumentReader, options: Options, head: Snapshot | None
) -> SampleLayout:
    """Return the source's samples, in no particular order. The classes of `head` keep their ids.

    What has to be guessed on the way goes into `reader.guesses`.
    """
    paths, guesses = listing.paths, reader.guesses
    inputs = read_inputs(listing, reader, options)
    layout = by_folders = _find_samples(listing, inputs, options, guesses)
    if not len(layout):
        return layout  # the build's guards refuse it, and say why

    # The code for tables is slow to import, and most builds need none of it.
    if inputs.corrections:
        from packer.layout.tables.corrections import apply_corrections, read_corrections

        layout, corrections = read_corrections(layout, paths, inputs.corrections, reader)
    if inputs.tables:
        from packer.layout.tables.apply import apply_tables

        layout = apply_tables(layout, paths, inputs.tables, reader, options)
    if options.label_pattern and layout.label_origin != "tables" and len(layout):
        from packer.layout.classes.from_paths import label_by_paths

        layout = label_by_paths(layout, paths, options.label_pattern, options.label_type, guesses)
    if inputs.annotations and len(layout):
        from packer.layout.boxes.apply import apply_boxes

        reserved = labels.reserved_classes(head, "boxes")
        layout = apply_boxes(layout, paths, inputs.annotations, reserved, options, guesses)
    if layout.label_origin != "folders":
        guesses.withdraw(CLASS_FOLDERS)
    if options.label_type and options.labels and layout.label_origin not in ("tables", "paths"):
        raise UsageError("--label-type needs labels. Name their column with --label-column.")

    layout = layout.without(layout.split == NO_SPLIT, paths, "outside the split folders")
    reason = "outside the class folders" if layout.label_origin == "folders" else "it has no label"
    layout = layout.without(layout.lacks_needed_label(), paths, reason)
    layout = _skip_large_files(layout, listing, options.max_file_size)
    if not len(layout):
        return layout

    reserved = labels.reserved_classes(head, layout.label_type)
    if layout.label_origin != "boxes":  # which have their ids already
        layout = assign_class_ids(layout, reserved, inputs.class_list, options)
    if inputs.corrections:
        layout = apply_corrections(layout, corrections, classes_are_fixed=bool(options.classes))
    _require_images_to_recode(layout, options, reader.source_name)
    layout = draw_new_splits(layout, paths, options, head, guesses)
    layout = drop_empty_splits(layout)
    layout = _warn_of_missing_fields(layout, paths)
    layout = check_plausibility(layout, by_folders, listing, options, head)
    return _store_targets(layout)


def _find_samples(
    listing: Listing, inputs: Inputs, options: Options, guesses: Guesses
) -> SampleLayout:
    """Return the samples among the files that `--include` and `--exclude` let through.

    A table or a class list that lies in the source is no sample, and does not count as left out.
    """
    paths = listing.paths
    included, pattern_warnings = globs.select(paths, options)
    document_files = inputs.positions_in_listing()
    usable = included.copy()
    usable[document_files] = False

    if listing.layout is None:
        candidates = narrow(np.flatnonzero(usable))
        if options.boxes and not options.field:
            from packer.layout.boxes.apply import image_samples

            layout = image_samples(paths, candidates)
        else:
            layout = folders.find_samples(paths, candidates, inputs.split_folders, options, guesses)
        excluded = set(np.flatnonzero(~included).tolist())
    else:  # the source knows its samples, and each stays or goes with its first file
        stays = usable[listing.layout.files[:, 0]]
        layout = adapt_own_layout(listing.layout.select(stays), paths, options)
        excluded = listing.layout.files_of(~stays)

    excluded.difference_update(document_files)
    layout = layout.with_problems(problems_for((paths[i] for i in excluded), Outcome.EXCLUDED))
    return layout.with_warnings(*listing.warnings, *pattern_warnings)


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
            reason = REST_OF_SAMPLE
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


def _warn_of_missing_fields(layout: SampleLayout, paths: Texts) -> SampleLayout:
    warnings = []
    for field, files in zip(layout.fields[1:], layout.files.T[1:]):
        if lacking := layout.first_paths(paths, files == NO_FILE):
            examples = heapq.nsmallest(3, lacking)
            warnings.append(missing_field_warning(field.name, len(lacking), len(layout), examples))
    return layout.with_warnings(*warnings)


def _store_targets(layout: SampleLayout) -> SampleLayout:
    """Move labels that are not one id into the metadata, where a pack keeps them."""
    if layout.targets is None:
        return layout
    metadata = layout.metadata or [b""] * len(layout)
    stored = list(map(labels.store_target, metadata, layout.targets))
    return replace(layout, metadata=stored, targets=None)
