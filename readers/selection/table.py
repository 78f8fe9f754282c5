"""The table of a selection's samples, which `dataset.table()` returns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from packer.commands.info.table import Columns, sample_columns
from packer.pack import labels
from readers.selection.selection import Selection


def sample_table(selection: Selection) -> Columns:
    """Return the samples of all parts. A column that a pack lacks is None for its samples."""
    table: Columns = {}
    total = 0
    for columns in table_pieces(selection):
        count = len(columns["path"])
        for name in table | columns:
            if name not in table:
                table[name] = [None] * total
            table[name] += columns.get(name) or [None] * count
        total += count
    return table


def table_pieces(selection: Selection, most: int | None = None) -> Iterator[Columns]:
    """Yield the table a bounded number of rows at a time, or only the first `most` of each part."""
    for number, part in enumerate(selection.parts):
        pieces = part.scan() if most is None else [part.locate(np.arange(min(most, part.count)))]
        for rows in pieces:
            columns = sample_columns(part.shards, rows, part.snapshot.content, part.split.name)
            if selection.new_class_ids and "label_id" in columns and part.label_type:
                new_ids = selection.new_class_ids[number]
                old = columns["label_id"]
                if part.label_type == "boxes":  # one for each object, in their order
                    columns["label_id"] = [[new_ids[i] for i in ids] for ids in old]
                else:
                    columns["label_id"] = labels.renumber(old, part.label_type, new_ids)
            yield columns
