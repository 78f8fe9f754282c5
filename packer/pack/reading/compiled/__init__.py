"""The fast path of a `ShardReader` for many small samples: the Python side of the `kernels`.

Each function returns None if anything is amiss, and leaves it to the `ShardReader` to find out
what. Importing this package imports Numba.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from packer.pack import index
from packer.pack.index import Rows
from packer.pack.reading.compiled import kernels
from packer.pack.reading.damage import INDEX
from packer.pack.reading.files import ShardFiles

RunKernel = Callable[..., bool]  # `ShardReader.run_kernel`

_MOST_MATRIX_BYTES = 1 << 28  # the size comes from an index, and is not yet known to be true


def locate(
    files: ShardFiles, starts: np.ndarray, salts: np.ndarray, fields: int, ids: np.ndarray
) -> Rows | None:
    """Return these samples' checked rows. `starts` and `salts` have a value for each shard."""
    ids = ids.astype(np.int64, copy=False)
    shard = np.empty(len(ids), np.int64)
    kernels.find_shards(starts, ids, shard)
    number = ids - starts[shard]
    row_size = index.row_size(fields)
    offsets = (index.sections(0, fields).rows + number * row_size).view(np.uint64)
    sizes = np.full(len(ids), row_size, np.uint64)
    table = np.empty((len(ids), row_size // 8), np.uint64)
    checks = number, salts[shard], index.check_factors(table.shape[1])
    if files.run_kernel(kernels.copy_rows, INDEX, shard, offsets, sizes, *checks, table):
        return Rows(shard, number, table)
    return None


def read(run: RunKernel, rows: Rows, field: int) -> list[Any] | None:
    """Return each sample's checked bytes of one field, or None for a sample that lacks it."""
    values = [None] * len(rows)
    return values if run(kernels.copy_to_list, rows, field, id(values)) else None


def read_matrix(run: RunKernel, rows: Rows, field: int) -> np.ndarray | None:
    """Return the checked files of one field as the rows of a matrix, if all have one size."""
    size = int(rows.sizes(field)[0])
    if not 0 < size * len(rows) <= _MOST_MATRIX_BYTES:
        return None
    matrix = np.empty((len(rows), size), np.uint8)
    return matrix if run(kernels.copy_to_matrix, rows, field, matrix) else None
