"""The stage of `arrange` that gives samples the labels, splits and metadata of their tables."""

from __future__ import annotations

import gc
import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from packer.base.text import count, first_few
from packer.layout.samples import NO_SPLIT, SampleLayout
from packer.layout.tables.columns import find_columns
from packer.layout.tables.documents import Document
from packer.layout.tables.entries import TableEntries, gather_entries
from packer.layout.tables.matcher import PathMatcher
from packer.layout.tables.read import read_table
from packer.layout.tables.rows import MatchedTable, match_rows
from packer.options import Options


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Pause the collector. A large table is millions of objects that it would visit in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_garbage_collector_paused()
def apply_tables(
    layout: SampleLayout,
    paths: list[bytes],
    documents: Sequence[Document],
    options: Options,
    source_name: str,
) -> SampleLayout:
    """Return the layout as the tables have it, without the samples that they leave out."""
    tables = _read_and_match(layout, paths, documents, options, source_name)
    entries = gather_entries(layout, paths, tables, options)
    layout = replace(layout, label_tables=tuple(table.summary() for table in tables))
    layout = layout.with_warnings(*(warning for table in tables for warning in table.warnings()))
    layout = _set_metadata(layout, entries)

    has_label = layout.in_labelled_split()  # by the source, unless the tables have labels
    layout = _move_to_splits(layout, entries)
    if entries.labels is not None:
        labels = _label_of_each_sample(layout, entries, entries.labels.type)
        has_label = np.array([label is not None for label in labels])
        layout = layout.with_labels(entries.labels.type, entries.labels.classes, labels)
        layout = replace(layout, folder_doubts=()).with_warnings(*entries.labels.warnings)

    unwanted = _left_without_split(layout)
    layout = _mark_labelled_splits(layout, has_label & ~unwanted)
    if entries.labels is not None:
        needs_label = layout.in_labelled_split() | (layout.split == NO_SPLIT)
        unwanted |= needs_label & ~has_label
    return _leave_out(layout, paths, unwanted, entries)


def _read_and_match(
    layout: SampleLayout,
    paths: list[bytes],
    documents: Sequence[Document],
    options: Options,
    source_name: str,
) -> list[MatchedTable]:
    """Parse each table and find the samples of its rows. The large matcher is freed on return."""
    matcher = PathMatcher(layout.first_paths(paths))
    tables = []
    for document in documents:
        names_file = partial(matcher.names_file, folder=document.folder)
        table = read_table(document, names_file, split_numbers=bool(options.label_column))
        columns = find_columns(table, matcher, options)
        del table  # `columns` has its own list of the rows
        tables.append(match_rows(columns, matcher, source_name))
    return tables


def _set_metadata(layout: SampleLayout, entries: TableEntries) -> SampleLayout:
    if not entries.metadata_columns:
        return layout
    metadata = [entry.metadata if entry else b"" for entry in entries.by_sample]
    return replace(layout, columns=entries.metadata_columns, metadata=metadata)


def _move_to_splits(layout: SampleLayout, entries: TableEntries) -> SampleLayout:
    """Move samples to the splits that their rows name. New splits count as unlabelled for now."""
    split_ids = {name: i for i, name in enumerate(layout.splits)}
    split = layout.split.copy()
    for sample, entry in enumerate(entries.by_sample):
        if entry and entry.split:
            split[sample] = split_ids.setdefault(entry.split, len(split_ids))
    splits = {name: layout.splits.get(name, False) for name in split_ids}
    return replace(layout, splits=splits, split=split)


def _label_of_each_sample(
    layout: SampleLayout, entries: TableEntries, label_type: str
) -> list[Any]:
    labels = [
        entry.label if entry else entries.folder_labels.get(sample)
        for sample, entry in enumerate(entries.by_sample)
    ]
    if label_type != "multi":
        return labels
    # An empty cell means that the sample has no class, unless its split has only empty cells.
    splits_with_classes = set(layout.split[[bool(label) for label in labels]].tolist())
    return [
        label if split in splits_with_classes else None
        for label, split in zip(labels, layout.split.tolist())
    ]


def _left_without_split(layout: SampleLayout) -> np.ndarray:
    """Return a mask of the samples that have no split, although the tables gave others one."""
    names = list(layout.splits)
    if "" not in names or len(names) == 1:
        return np.zeros(len(layout), bool)
    unnamed: np.ndarray = layout.split == names.index("")
    return unnamed


def _mark_labelled_splits(layout: SampleLayout, has_label: np.ndarray) -> SampleLayout:
    """Mark a split as labelled if any of its samples has a label.

    So a split without any, such as a competition's test set, stays whole.
    """
    labelled = set(layout.split[has_label].tolist())
    return replace(layout, splits={name: i in labelled for i, name in enumerate(layout.splits)})


def _leave_out(
    layout: SampleLayout, paths: list[bytes], unwanted: np.ndarray, entries: TableEntries
) -> SampleLayout:
    """Drop the unwanted samples, and warn of all the samples that have no row."""
    lacks_row = np.array([entry is None for entry in entries.by_sample])
    lacks_row[list(entries.folder_labels)] = False
    skipped_for_no_row = lacks_row & unwanted

    layout = _warn_of_missing_rows(layout, paths, skipped_for_no_row, "left out")
    packed = "packed" if entries.labels is None else "packed without labels"
    layout = _warn_of_missing_rows(layout, paths, lacks_row & ~unwanted, packed)

    layout = layout.without(skipped_for_no_row, paths, "it has no row in the table")
    still_unwanted = unwanted[~skipped_for_no_row]
    return layout.without(still_unwanted, paths, "its row in the table lacks a label or a split")


def _warn_of_missing_rows(
    layout: SampleLayout, paths: list[bytes], samples: np.ndarray, outcome: str
) -> SampleLayout:
    lacking = layout.first_paths(paths, samples)
    if not lacking:
        return layout
    return layout.with_warnings(
        f"{count(len(lacking), 'file')} without a row in the table will be {outcome}, "
        f"such as {first_few(heapq.nsmallest(3, lacking))}."
    )
