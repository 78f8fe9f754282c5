"""The latest snapshot of another pack as a source, which converts between formats."""

from __future__ import annotations

import json
import re
from typing import Any

import msgspec
import numpy as np

from packer.base.pool import Pool
from packer.base.progress import advance
from packer.layout import Layout
from packer.layout.listing import Listing, ListingBuilder
from packer.pack import index
from packer.pack.changes import SampleTable, key_order
from packer.pack.formats import SUFFIXES
from packer.pack.history import History
from packer.pack.index import to_json
from packer.pack.reading.shards import ShardReader
from packer.sources.scratch import Scratch
from packer.storage import Store

_BLOCK_BYTES, _BLOCKS = 1 << 19, 64


class Pack:
    """Damage in it fails the build, since skipping samples would pass the loss on."""

    def __init__(self, store: Store, scratch: Scratch) -> None:
        self._scratch, snapshot = scratch, History(store).resolve(None)
        self.identity = store.identity
        self.name = re.sub(rf"-({'|'.join(SUFFIXES)})\Z", "", store.identity.rpartition("/")[2])
        self._content = content = snapshot.content
        self._recoded = bool(snapshot.options.keys() & {"max_side", "quality", "decoded"})
        self._shards = ShardReader(store, content.shards, len(content.fields))
        self._block = max(1, min(256, _BLOCK_BYTES * len(self._shards) // self._shards.size))
        self._order: int | None = None  # where the scratch has the samples in key order
        self._blocks: dict[tuple[int, int], list[bytes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blocks": {}}

    def scan(self, pool: Pool) -> Listing:
        return pool.run_here(self._list, None)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        """The new pack takes samples in key order, so a sample's neighbours there are due next."""
        sample, field = self._scratch.recall(path)
        block, at = divmod(sample, self._block)
        if (found := self._blocks.get((block, field))) is None:
            if len(self._blocks) >= _BLOCKS:
                self._blocks = {}
            ids = np.arange(sample - at, min(sample - at + self._block, len(self._shards)))
            if self._order is not None:
                listed = self._scratch.fetch(self._order + 8 * (sample - at), 8 * len(ids))
                ids = np.frombuffer(listed, np.int64)
            found = self._blocks[block, field] = self._shards.read(self._shards.locate(ids), field)
        return found[at], stamp

    def _list(self, _: None) -> Listing:
        content, shards, listing = self._content, self._shards, ListingBuilder()
        files = np.full((len(shards), shards.fields), -1, np.int64)
        label, metadata, start = np.empty(len(shards), np.uint64), list[bytes](), 0
        sidecars: dict[bytes, int] = {}  # samples can share them
        for rows in shards.scan():
            label[start : start + len(rows)] = rows.table[:, index.LABEL]
            sizes = index.columns(rows.table, index.LENGTH).tolist()
            stamps = (index.columns(rows.table, index.CHECKSUM) >> np.uint64(1)).tolist()
            for i, (paths, entry) in enumerate(shards.paths_and_metadata(rows)):
                metadata.append(entry)
                for field, path in enumerate(paths):
                    if path:
                        new = len(listing.paths)
                        files[start + i, field] = at = (
                            sidecars.setdefault(path, new) if field else new
                        )
                        if at == new:
                            listing.add(path, sizes[i][field], stamps[i][field] or 1)
            start += len(rows)
            advance(len(rows))
        first = np.unique(files, return_index=True)[1][-len(listing.paths) :]
        samples, fields = np.divmod(first, shards.fields)
        if content.shards[0].adopted:  # only our own shards are in key order already
            order = key_order(SampleTable.of(shards).keys).astype(np.int64)
            self._order, samples = self._scratch.append(order.tobytes()), order.argsort()[samples]
        self._scratch.remember(listing.paths, samples, fields)

        targets = None
        if content.label_type in ("multi", "float"):
            entries = [json.loads(entry or b"{}") for entry in metadata]
            targets = [entry.pop("label", None) for entry in entries]
            metadata = [to_json(entry).encode() if entry else b"" for entry in entries]
        counts = [split.samples for split in content.splits]
        layout = Layout(
            fields=tuple(
                msgspec.structs.replace(field, recoded=True)
                if self._recoded and field.kind in ("image", "mask")
                else field
                for field in content.fields
            ),
            classes=content.classes,
            splits={split.name: split.labelled for split in content.splits},
            files=files,
            split=np.arange(len(counts), dtype=np.int32).repeat(counts),
            label=label,
            label_type=content.label_type,
            targets=targets,
            columns=content.metadata,
            metadata=metadata if any(metadata) else None,
        )
        return listing.finish(layout=layout)
