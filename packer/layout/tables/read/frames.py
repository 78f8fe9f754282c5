"""Reads tables whose columns have types: DataFrames and Parquet files.

Their cells become the values that the same table would have as JSON Lines.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from packer.base.errors import PackerError
from packer.base.system.libraries import optional_library
from packer.base.system.shortages import raise_if_shortage
from packer.layout.tables.documents import Document, DocumentReader
from packer.layout.tables.read.cells import Table, clean
from packer.layout.tables.read.rows import CellRows


def read_frame(document: Document) -> Table:
    """Read a pandas DataFrame, or anything that has `to_pandas`."""
    frame = document.frame
    if hasattr(frame, "to_pandas"):
        frame = frame.to_pandas()
    index_only_counts_rows = frame.index.name is None and frame.index.dtype.kind in "iu"
    if not index_only_counts_rows:
        frame = frame.reset_index(allow_duplicates=True)  # it may hold the files' names
    cells = frame.astype(object).where(frame.notna(), None)
    return _table(document, list(frame.columns), cells.to_numpy().tolist())


def read_parquet(document: Document, reader: DocumentReader) -> Table:
    """Read a Parquet file, unless it would exceed `--max-table-size` once it is decoded."""
    need = f"The Parquet file {document.name}"
    arrow = optional_library("pyarrow", "parquet", need)
    parquet = optional_library("pyarrow.parquet", "parquet", need)
    try:
        file = parquet.ParquetFile(arrow.BufferReader(document.binary))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # Repeated values take no room in the file, but a byte or more each once they are read.
        cells = file.metadata.num_rows * file.metadata.num_columns
        reader.require_small(document.name, max(cells, sum(g.total_byte_size for g in groups)))
        table = file.read(use_threads=False)
        rows = zip(*[column.to_pylist() for column in table.columns])
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise_if_shortage(error, f"read {document.name}")
        raise PackerError(
            f"{document.name} is not a Parquet file that can be read ({error}). Get it again."
        ) from None
    # pandas stores an unnamed index as a column such as `__index_level_0__`.
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return _table(document, names, rows)


def _table(document: Document, names: list[Any], rows: Iterable[Any]) -> Table:
    """Return a table of typed rows. Messages give a row's number from 1 as its line."""
    cells = ([clean(v) if type(v) is str else _as_json(v) for v in row] for row in rows)
    return Table(document, CellRows.of(enumerate(cells, 1)), list(map(str, names)))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)  # such as a path, a date or a decimal
