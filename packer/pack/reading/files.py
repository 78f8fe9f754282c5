"""`ShardFiles`, the interface through which a `ShardReader` gets unchecked bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from packer.pack.index import Rows

MAX_PREFETCH_SAMPLES = 1 << 17  # for one call of `prefetch`, which holds their rows in memory


class ShardFiles(Protocol):
    """Reads byte ranges from a list of shards and from their indexes.

    A `shard` argument has positions in that list. A file that is missing or has the wrong size
    raises `DamagedPack`, but checksums are left to the caller. If one fails, the caller reads
    again with `bypass_cache`, which goes to the store and replaces a bad copy in the cache.
    """

    prefetch_samples: int  # how many samples to `prefetch` at a time, or 0 if that does nothing
    capacity: float  # how many samples can wait in the cache until they are read
    max_mapped_bytes: int | None  # if set, `drop_pages` is due after reading this much

    def stored_rows(
        self, shard: np.ndarray, number: np.ndarray, bypass_cache: bool = False
    ) -> np.ndarray:
        """Return the index rows with these numbers, as `Rows.from_stored` takes them."""

    def all_stored_rows(self, shard: int) -> np.ndarray:
        """Like `stored_rows`, for every sample of one shard."""

    def whole_index(self, shard: int) -> bytes:
        """Return the bytes of one shard's index file."""

    def read(
        self, shard: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, bypass_cache: bool = False
    ) -> list[Any]:
        """Return the bytes of these ranges. One that runs past its shard's end comes short."""

    def read_matrix(self, shard: np.ndarray, offsets: np.ndarray, size: int) -> np.ndarray | None:
        """Return ranges of one size as the rows of a uint8 matrix, or None to have `read` used.

        It is asked only for ranges that have passed their check before, and they are not checked
        again. So it may answer only if the bytes cannot have changed since.
        """

    def run_kernel(
        self,
        kernel: Callable[..., bool],
        part: int,
        shard: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        *arguments: Any,
    ) -> bool:
        """Run one of `kernels` on ranges of shards or indexes, as `part` says, if they are mapped.

        Return whether it ran and succeeded.
        """

    def descriptions(self, rows: Rows, bypass_cache: bool = False) -> list[bytes]:
        """Return these samples' descriptions from their indexes."""

    def cached(self, rows: Rows, fields: Sequence[int], if_unknown: bool) -> bool:
        """Guess, from some of these samples, whether all can be read without waiting."""

    def read_ahead(self, rows: Rows, fields: Sequence[int]) -> None:
        """Start loading samples that are about to be read."""

    def prefetch(self, locate: Callable[[], Rows], fields: Sequence[int], owner: object) -> None:
        """In the background, call `locate` and download those samples, while `owner` lives."""

    def is_quick_to_download(self) -> bool:
        """Return whether all the shards could soon be in the cache, with room to spare."""

    def drop_pages(self) -> None:
        """Stop counting what was read as this process's memory."""

    def close(self) -> None:
        """Unmap every file. They open again when they are needed."""
