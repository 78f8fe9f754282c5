"""`packer table` and `dataset.table()`: a row for each sample, from the indexes alone."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from packer import media
from packer.base.errors import BadSample, UsageError
from packer.base.text import decode_path, first_few
from packer.pack import labels
from packer.pack.index import Rows
from packer.pack.reading.columns import ColumnReader
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Column, Content
from packer.sources.objects.values import plain_value
from packer.storage import Store

Columns = dict[str, list[Any]]

# A spreadsheet would run such a cell. A negative number is none of them.
_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9.]+(?:[eE][-+]?[0-9]+)?\Z)")
_OWN_COLUMNS = ("path", "split", "label", "label_id", "size", "length", "sample_rate")
_MAY_BE_ZERO = ("size", "sample_rate")  # in the other measured columns, 0 is a gap
_ROWS_WITH_VALUES = 256  # read at a time, since a derived value can be large


def sample_columns(reader: ShardReader, rows: Rows, content: Content, split: str) -> Columns:
    """Return the table of some samples of one split.

    docs/reference/packing/inspecting.md describes its columns.
    """
    columns: Columns = {
        "path": list(map(decode_path, reader.paths(rows))),
        "split": [split or None] * len(rows),
        "label": labels.read_named_labels(reader, rows, content),
    }
    if labels.label_type_of(content) not in (None, "float"):
        columns["label_id"] = labels.read_labels(reader, rows, content.label_type)
    if labels.label_type_of(content) == "boxes":
        columns["boxes"] = [label and label["boxes"] for label in columns["label"]]
        for name in ("label", "label_id"):
            columns[name] = [label and label["labels"] for label in columns[name]]
    entries = reader.metadata(rows) if content.metadata else []
    for name in content.metadata:
        shown = f"meta_{name}" if name in _OWN_COLUMNS or name in columns else name
        columns[shown] = [entry.get(name) for entry in entries]
    for name, numbers in measured_columns(reader, rows, content).items():
        if name not in columns:  # metadata may have a width, a height or a frame rate of its own
            cells = numbers.tolist()
            columns[name] = cells if name in _MAY_BE_ZERO else [cell or None for cell in cells]
    return columns


def measured_columns(reader: ShardReader, rows: Rows, content: Content) -> dict[str, np.ndarray]:
    """Return the columns that a build measures, which are quick to read. A gap is 0 here."""
    columns = {"size": rows.sizes().sum(axis=1), "length": rows.decoded_lengths(0)}
    kind = media.kind_named(content.fields[0].kind)
    if kind.has_sample_rate:
        columns["sample_rate"] = rows.sample_rates(0)
    if kind is media.IMAGE and any(shard.has_sizes for shard in reader.shards):
        columns["width"], columns["height"], _ = reader.with_image_sizes(rows).image_sizes(0).T
    if kind.has_frames:
        columns["frame_rate"] = rows.frame_rates(0)
        columns["width"], columns["height"] = rows.frame_sizes(0).T
    return columns


def table_rows(
    store: Store, content: Content, only_split: str | None, derived: Sequence[str] = ()
) -> Iterator[dict[str, Any]]:
    """Return the rows of a snapshot in their stored order, without holding them all.

    Each of the `derived` fields adds a column of its values, with None where one is missing.
    """
    added = [derived_column(store, content, name) for name in derived]
    splits = [split for split in content.splits if only_split in (None, split.name)]
    if not splits:
        names = first_few([split.name for split in content.splits if split.name], 20) or "none"
        raise UsageError(f"{store.name} has no split {only_split!r}. It has {names}.")

    def rows_of_splits() -> Iterator[dict[str, Any]]:
        for split in splits:
            reader = ShardReader(store, split.shards, len(content.fields))
            values = {
                column: ColumnReader(reader, column.name, content.field_position(column.source))
                for column in added
            }
            for rows in reader.scan(step=_ROWS_WITH_VALUES) if added else reader.scan():
                columns = sample_columns(reader, rows, content, split.name)
                for column, files in values.items():
                    shown = f"derived_{column.name}" if column.name in columns else column.name
                    columns[shown] = [_cell(column, file) for file in files.read(rows)]
                yield from (dict(zip(columns, cells)) for cells in zip(*columns.values()))

    return rows_of_splits()


def derived_column(store: Store, content: Content, name: str) -> Column:
    """Return the derived field that a user's `--field` names."""
    columns = {column.name: column for column in content.columns if column.is_derived}
    if name not in columns:
        known = first_few(list(columns), 20) or "none"
        raise UsageError(f"{store.name} has no derived field {name!r}. It has {known}.")
    return columns[name]


def _cell(column: Column, file: bytes | None) -> Any:
    if file is None:
        return None
    try:
        return plain_value(media.kind_named(column.kind).decode(file, media.DecodeOptions()))
    except BadSample as error:
        raise UsageError(
            f"A table cannot hold the values of {column.name}: one {error}. Read them with "
            "readers.open_dataset."
        ) from None


def write_json_lines(rows: Iterable[dict[str, Any]], file: IO[str]) -> None:
    """Write each row as one JSON object on a line."""
    file.writelines(json.dumps(row) + "\n" for row in rows)


def write_csv(rows: Iterable[dict[str, Any]], file: IO[str]) -> None:
    """Write a header and the rows. A cell that would pass for a formula gets an apostrophe."""
    writer = csv.writer(file)
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(map(_csv_cell, row))
        writer.writerow(map(_csv_cell, row.values()))


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
