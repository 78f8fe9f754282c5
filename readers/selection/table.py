"""The table of a selection's samples, which `dataset.table()` returns."""

from __future__ import annotations

from packer.commands.info.table import Columns, sample_columns
from packer.pack import labels
from readers.selection.selection import Selection


def sample_table(selection: Selection) -> Columns:
    """Return the samples of all parts. A column that a pack lacks is None for its samples."""
    table: Columns = {}
    total = 0
    for number, part in enumerate(selection.parts):
        for rows in part.scan():
            columns = sample_columns(part.shards, rows, part.snapshot.content, part.split.name)
            if selection.new_class_ids and "label_id" in columns and part.label_type:
                new_ids = selection.new_class_ids[number]
                columns["label_id"] = labels.renumber(columns["label_id"], part.label_type, new_ids)
            for name in table | columns:
                if name not in table:
                    table[name] = [None] * total
                table[name] += columns.get(name) or [None] * len(rows)
            total += len(rows)
    return table
