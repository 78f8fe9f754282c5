"""The stage of `arrange` that gives samples the splits, labels and metadata of their tables.

`splits`, `labels` and `metadata` each take one of those from the rows.
"""

from __future__ import annotations

import gc
import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from packer.base.text import count, first_few
from packer.base.text.texts import Texts
from packer.layout.samples import NO_SPLIT, SampleLayout
from packer.layout.tables.apply.labels import set_labels
from packer.layout.tables.apply.metadata import set_metadata
from packer.layout.tables.apply.splits import set_splits
from packer.layout.tables.columns.uses import assign_uses
from packer.layout.tables.documents import Document, DocumentReader
from packer.layout.tables.matching.rows import MatchedTable
from packer.layout.tables.matching.steps import read_and_match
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
    paths: Texts,
    documents: Sequence[Document],
    reader: DocumentReader,
    options: Options,
) -> SampleLayout:
    """Return the layout as the tables have it, without the samples that they leave out."""
    sample_paths, guesses = layout.first_paths(paths), reader.guesses
    tables = read_and_match(documents, reader, sample_paths, options)
    uses = assign_uses(
        [table.columns for table in tables],
        [table.shares_samples for table in tables],
        options,
        guesses,
        class_folders=len(layout.classes),
    )
    tables = [replace(table, columns=columns) for table, columns in zip(tables, uses)]
    layout = replace(layout, label_tables=tuple(table.summary() for table in tables))
    layout = layout.with_warnings(*(warning for table in tables for warning in table.warnings()))

    layout = set_metadata(layout, sample_paths, tables, guesses)
    has_folder_label = layout.in_labelled_split()
    layout, needs_no_row = set_splits(layout, sample_paths, tables, options, guesses)
    unwanted = _left_without_split(layout)
    has_labels = any(table.columns.labels for table in tables)
    if has_labels:
        layout, keeps_folder_label = set_labels(
            layout, sample_paths, tables, has_folder_label, options, guesses
        )
        needs_no_row = keeps_folder_label
        layout = layout.with_labelled_splits(layout.has_label() & ~unwanted)
        unwanted |= layout.lacks_needed_label() | ((layout.split == NO_SPLIT) & ~layout.has_label())
    else:
        layout = layout.with_labelled_splits(has_folder_label & ~unwanted)
    lacks_row = ~_has_row(layout, tables) & ~needs_no_row
    return _leave_out(layout, paths, unwanted, lacks_row, has_labels)


def _has_row(layout: SampleLayout, tables: Sequence[MatchedTable]) -> np.ndarray:
    has_row = np.zeros(len(layout), bool)
    for table in tables:
        has_row[table.samples] = True
    return has_row


def _left_without_split(layout: SampleLayout) -> np.ndarray:
    """Return a mask of the samples that have no split, although the tables gave others one."""
    names = list(layout.splits)
    if "" not in names or len(names) == 1:
        return np.zeros(len(layout), bool)
    unnamed: np.ndarray = layout.split == names.index("")
    return unnamed


def _leave_out(
    layout: SampleLayout,
    paths: Texts,
    unwanted: np.ndarray,
    lacks_row: np.ndarray,
    has_labels: bool,
) -> SampleLayout:
    """Drop the unwanted samples, and warn of all the samples that have no row."""
    skipped_for_no_row = lacks_row & unwanted
    layout = _warn_of_missing_rows(layout, paths, skipped_for_no_row, "skipped")
    packed = "packed without labels" if has_labels else "packed"
    layout = _warn_of_missing_rows(layout, paths, lacks_row & ~unwanted, packed)
    layout = layout.without(skipped_for_no_row, paths, "it has no row in the table")
    still_unwanted = unwanted[~skipped_for_no_row]
    return layout.without(still_unwanted, paths, "its row in the table lacks a label or a split")


def _warn_of_missing_rows(
    layout: SampleLayout, paths: Texts, samples: np.ndarray, outcome: str
) -> SampleLayout:
    lacking = layout.first_paths(paths, samples)
    if not lacking:
        return layout
    return layout.with_warnings(
        f"{count(len(lacking), 'file')} without a row in the table will be {outcome}, "
        f"such as {first_few(heapq.nsmallest(3, lacking))}."
    )
