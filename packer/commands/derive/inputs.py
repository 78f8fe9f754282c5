"""Reads and decodes the function's batches in background threads, while it works on earlier ones.

Threads are enough, since the image and audio decoders release the GIL. Unlike forked workers, they
are also safe in a process that has started CUDA.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from packer import media
from packer.base.arrays import slices
from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.base.system.cores import cores
from packer.base.text import printable
from packer.media.array import NPY_MAGIC
from packer.media.image import decode as pixels
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Snapshot
from packer.storage import Store
from packer.storage.threads import IoThreads

_BATCHES_AHEAD = 2
_MOST_DECODERS = 16


class InputBatch(NamedTuple):
    """The samples for one call of the function."""

    values: list[Any]
    checksums: np.ndarray  # of the stored files that those were decoded from
    paths: list[bytes]


class InputReader:
    """Gives the values of one field of a snapshot, as the function takes them."""

    def __init__(self, store: Store, snapshot: Snapshot, source: str) -> None:
        content = snapshot.content
        self._shards = ShardReader(store, content.shards, len(content.fields))
        self._position = content.field_position(source)
        field = content.fields[self._position]
        self._kind = media.kind_named(field.kind)
        self._kind.require_libraries()
        mode = "unchanged" if self._kind is media.MASK else field.mode
        self._options = media.DecodeOptions(Limits.from_recorded(snapshot.options), mode)
        pixels.allow(self._options.limits.max_pixels)

        ranks_on_machine = max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or 1))
        self._decoder_count = max(1, min(_MOST_DECODERS, cores() // ranks_on_machine))
        self._decoders = IoThreads(self._decoder_count)
        self._loader = IoThreads(1)  # a `ShardReader` serves one thread at a time
        self._prefetched = 0  # how many of the samples are on their way into the cache

    def batches(self, ids: np.ndarray, batch_size: int) -> Generator[InputBatch, None, None]:
        """Yield the samples with these ids, in this order."""
        pending: deque[Future[InputBatch]] = deque()
        self._prefetched = 0
        try:
            for part in slices(len(ids), batch_size):
                pending.append(self._loader.submit(lambda part: self._load(ids, part), part))
                if len(pending) > _BATCHES_AHEAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            self._loader.cancel()

    def _load(self, ids: np.ndarray, part: slice) -> InputBatch:
        rows = self._shards.locate(ids[part])
        files = self._shards.read(rows, self._position)
        paths = self._shards.paths(rows, self._position)
        self._fetch_from(ids, part.stop, len(rows))

        def decode_some(some: slice) -> list[Any]:
            return list(map(self._decode, files[some], paths[some]))

        per_thread = -(-len(files) // self._decoder_count)
        decoded = self._decoders.map(decode_some, slices(len(files), per_thread))
        values = [value for some in decoded for value in some]
        return InputBatch(values, rows.checksums(self._position), paths)

    def _fetch_from(self, ids: np.ndarray, start: int, batch_size: int) -> None:
        """Start the disk or the network on the samples that are read next."""
        fields, lead = [self._position], self._shards.prefetch_samples
        if start >= len(ids):
            return
        if not lead:
            self._shards.read_ahead(self._shards.locate(ids[start : start + batch_size]), fields)
        elif self._prefetched < min(len(ids), start + lead // 2):
            first = max(start, self._prefetched)
            self._prefetched = first + lead
            self._shards.prefetch(ids[first : self._prefetched], fields, owner=self)

    def _decode(self, data: bytes, path: bytes) -> Any:
        try:
            if isinstance(self._kind, media.ImageKind) and not data.startswith(NPY_MAGIC):
                return pixels.to_pil(data, self._options.mode)
            return self._kind.decode(data, self._options)
        except BadSample as error:
            raise BadSample(
                f"Cannot decode {printable(path)} of {self._shards.store.name}: {error}. Repair "
                "or remove it in the source, bring the pack up to date, and derive again."
            ) from None
