"""Moves samples to the splits that tables give: in a column, or by listing one split each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text.texts import Texts
from packer.layout.samples import NO_SPLIT, SampleLayout
from packer.layout.splits import is_split, is_training_split, purpose_of_split
from packer.layout.tables.columns.split import split_named_by
from packer.layout.tables.matching.rows import MatchedTable, conflict, first_rows, row_among
from packer.options import Options

TABLE_SPLIT = Question("splits", "split of table", "--labels SPLIT=FILE")
UNLISTED = Question("splits", "unlisted samples", "--labels train=FILE")


def set_splits(
    layout: SampleLayout,
    sample_paths: Texts,
    tables: Sequence[MatchedTable],
    options: Options,
    guesses: Guesses,
) -> tuple[SampleLayout, np.ndarray]:
    """Return the layout with the tables' splits, and a mask of the samples that need no row.

    Those are the training samples, where the tables only list what is held out. New splits count
    as unlabelled for now.
    """
    listed = [_split_of_table(layout, table, tables, options, guesses) for table in tables]
    split_ids = {name: i for i, name in enumerate(layout.splits)}
    given = _given_splits(sample_paths, tables, listed, split_ids)
    has_given = given != NO_SPLIT
    if not has_given.any() and options.split_column not in (None, "none"):
        raise PackerError(
            f"The column that --split-column names is empty in {tables[0].document.name}. Fill it "
            "in, or choose another."
        )

    split = layout.split.copy()
    split[has_given] = given[has_given]

    is_rest = np.zeros(len(layout), bool)
    if _lists_only_held_out(tables, listed):
        is_rest = ~has_given
        if "" in layout.splits and is_rest.any():
            split[is_rest] = split_ids.setdefault("train", len(split_ids))
            meaning = "the files that no table lists are train"
            guesses.note(UNLISTED, "", Answer("train", meaning, "the tables list other splits"))
    splits = {name: layout.splits.get(name, False) for name in split_ids}
    return replace(layout, splits=splits, split=split), is_rest


def _given_splits(
    sample_paths: Texts,
    tables: Sequence[MatchedTable],
    listed: Sequence[str | None],
    split_ids: dict[str, int],
) -> np.ndarray:
    """Return the split that each sample's rows give, or `NO_SPLIT`. New splits join `split_ids`."""
    by_table = [_splits_of_rows(table, name, split_ids) for table, name in zip(tables, listed)]
    splits = np.concatenate(by_table)
    rows = np.flatnonzero(splits != NO_SPLIT)
    samples, splits = np.concatenate([table.samples for table in tables])[rows], splits[rows]
    firsts = first_rows(samples)
    if len(conflicts := np.flatnonzero(splits != splits[firsts])):
        i = conflicts[0]
        first_row, row = row_among(tables, rows[firsts[i]]), row_among(tables, rows[i])
        raise conflict(first_row, row, sample_paths[row.sample], "splits")
    given = np.full(len(sample_paths), NO_SPLIT)
    given[samples] = splits
    return given


def _splits_of_rows(
    table: MatchedTable, table_split: str | None, split_ids: dict[str, int]
) -> np.ndarray:
    """Return the split that each row gives, or `NO_SPLIT`."""
    if table_split:
        return np.full(len(table.rows), split_ids.setdefault(table_split, len(split_ids)))
    if table.columns.split is None:
        return np.full(len(table.rows), NO_SPLIT)
    cells = table.rows.column(table.columns.split)
    by_text: dict[str, int] = {}
    for i, text in enumerate(map(str, cells)):
        if text not in by_text:
            name = split_named_by(cells[i], table.columns, table.row(i).location())
            by_text[text] = split_ids.setdefault(name, len(split_ids)) if name else NO_SPLIT
    return np.fromiter(map(by_text.__getitem__, map(str, cells)), np.int64)


def _split_of_table(
    layout: SampleLayout,
    table: MatchedTable,
    tables: Sequence[MatchedTable],
    options: Options,
    guesses: Guesses,
) -> str | None:
    """Return the split that all the rows of a table belong to, as with `val.txt`, or None."""
    document = table.document
    if document.given_split:
        return document.given_split
    name = document.split
    if name is None or table.columns.split is not None or options.split_column == "none":
        return None

    def guess() -> Answer:
        if _lists_a_split(layout, table, tables, name):
            return Answer(True, "each table lists the split that it is named for", "no folder does")
        return Answer(False, "it lists no split of its own", "nothing needs one", obvious=True)

    return name if guesses.decide(TABLE_SPLIT, document.name, guess, lambda _: True) else None


def _lists_a_split(
    layout: SampleLayout, table: MatchedTable, tables: Sequence[MatchedTable], name: str
) -> bool:
    """Guess whether a table that is named for a split should move its samples there."""
    if "" in layout.splits:
        # One table of labels, such as `train.csv`, is just the table of a source without splits.
        is_bare_list = not table.columns.labels and not table.columns.metadata
        named = [other for other in tables if other.document.split and other.columns.split is None]
        return len(named) > 1 or (is_bare_list and not is_training_split(name))
    if purpose_of_split(name) in map(purpose_of_split, layout.splits):
        return False
    # A `val.txt` of files that lie in the folder `train` holds those out.
    names = list(layout.splits)
    folders = set(layout.split[table.samples].tolist())
    in_training_folder = all(i != NO_SPLIT and is_training_split(names[i]) for i in folders)
    return in_training_folder and not is_training_split(name)


def _lists_only_held_out(tables: Sequence[MatchedTable], listed: Sequence[str | None]) -> bool:
    names = [name for name in listed if name]
    if not names or any(table.columns.split is not None for table in tables):
        return False
    return all(is_split(name) and not is_training_split(name) for name in names)
