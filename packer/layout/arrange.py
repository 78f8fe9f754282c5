"""Lay out a source from its listing, its tables and the options. No sample is read."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.limits import OverLimit
from packer.base.problems import Outcome, Problem, problems_for
from packer.base.text import count, decode_path, printable
from packer.layout import NO_SPLIT, Layout, classes, folders, globs, pairing, splits
from packer.layout.inputs import Inputs
from packer.layout.listing import FileReader, Listing, has_tar_suffix
from packer.options import Options
from packer.pack import index
from packer.pack.index import to_json
from packer.pack.snapshot import Snapshot


def arrange(
    source: FileReader, listing: Listing, options: Options, head: Snapshot | None
) -> Layout:
    """The classes of `head` keep their ids."""
    paths, inputs = listing.paths, Inputs(source, listing, options.max_table_size)
    pinned = classes.read(options.classes, inputs) if options.classes else None
    documents = [inputs.read(name) for name in options.labels]
    wanted, idle = globs.select(paths, options)
    excluded = np.flatnonzero(~wanted).tolist()
    if not wanted.any():
        raise PackerError(
            f"--include and --exclude leave none of the source's {count(len(paths), 'file')}, "
            f"such as {printable(min(paths))}. Check the patterns."
        )
    wanted[inputs.used] = False

    if (layout := listing.layout) is None:
        pairs = pairing.pair(paths, np.flatnonzero(wanted), options)
        layout = folders.place(pairs)
        if len(layout.files) and has_tar_suffix(decode_path(paths[layout.files[0, 0]])):
            layout.warnings.append(
                "Each tar was packed as one sample. For the samples inside WebDataset tars, give "
                "a pattern such as 'FOLDER/*.tar*', or use `packer index`."
            )
    else:
        excluded = [i for i in layout.files[~wanted[layout.files[:, 0]]].ravel().tolist() if i >= 0]
        layout.keep(wanted[layout.files[:, 0]])
    excluded_paths = (paths[i] for i in {*excluded}.difference(inputs.used))
    layout.problems += problems_for(excluded_paths, Outcome.EXCLUDED)
    layout.warnings += [*listing.warnings, *idle]

    if documents and len(layout.files):
        from packer.layout.tables.apply import apply

        with _without_collections():
            apply(layout, paths, documents, options, source.name)
    layout.skip(layout.split == NO_SPLIT, paths, "outside the split folders")
    if layout.targets is None:
        classless = layout.labelled() & (layout.label == index.NO_LABEL)
        layout.skip(classless, paths, "outside the class folders")
    _refuse_large_files(layout, listing, options.max_file_size)
    if not len(layout.files):
        return layout

    known = head.class_ids if head and head.content.label_type == layout.label_type else ()
    classes.assign(layout, known, pinned, options, keep_unused=listing.layout is not None)
    if not (known or pinned or documents or options.field):
        layout.warnings += folders.shifted_ids(listing, layout)
    if not (known or pinned):
        layout.warnings += layout.doubts
    if options.recode() and not {field.kind for field in layout.fields} & {"image", "mask"}:
        raise UsageError(
            f"The image options cannot apply, since the samples of {printable(source.name)} "
            f"are {layout.fields[0].kind} files. Leave them out, or pick images with --include."
        )
    splits.divide(layout, paths, options)
    _report_gaps(layout, paths)
    _store_targets(layout)
    return layout


@contextmanager
def _without_collections() -> Iterator[None]:
    """A large table is millions of objects in no cycle, which the collector would keep visiting."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _refuse_large_files(layout: Layout, listing: Listing, limit: int) -> None:
    sizes = listing.sizes
    if sizes.max(initial=0) > limit:
        unwanted = (np.append(sizes, 0)[layout.files] > limit).any(axis=1)
        for i in {*layout.files[unwanted].ravel().tolist()} - {-1}:
            reason = str(OverLimit.size("has", sizes[i], limit))
            reason = reason if sizes[i] > limit else "another file of its sample was skipped"
            layout.problems.append(Problem(decode_path(listing.paths[i]), Outcome.BAD, reason))
        layout.keep(~unwanted)


def _report_gaps(layout: Layout, paths: list[bytes]) -> None:
    for field, files in zip(layout.fields[1:], layout.files.T[1:]):
        if lacking := sorted(paths[i] for i in layout.files[files < 0, 0].tolist()):
            layout.warnings.append(
                f"The field {field.name} is missing from {count(len(lacking), 'sample')} of "
                f"{len(files):,}, such as {', '.join(map(printable, lacking[:3]))}. "
                "Readers get None there."
            )


def _store_targets(layout: Layout) -> None:
    if layout.targets is not None:
        entries = layout.metadata or [b""] * len(layout.targets)
        for i, target in enumerate(layout.targets):
            if target is not None:
                rest = b"," + entries[i][1:] if len(entries[i]) > 2 else b"}"
                entries[i] = b'{"label":' + to_json(target).encode() + rest
        layout.metadata, layout.targets = entries, None
