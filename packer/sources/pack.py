"""The latest snapshot of another pack as a source, which converts between formats."""

from __future__ import annotations

import re
from typing import Any

import msgspec
import numpy as np

from packer import media
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.base.text.texts import Texts
from packer.base.text.texts_builder import TextsBuilder
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.samples import NO_FILE, SampleLayout
from packer.pack import formats, labels
from packer.pack.changes import SampleTable
from packer.pack.history import History
from packer.pack.index import Rows, key_order
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Field
from packer.sources.scratch import Scratch
from packer.storage import Store

_BLOCK_BYTES = 1 << 19
_MOST_BLOCK_SAMPLES = 256
_MOST_BLOCKS = 64
_RECODING_OPTIONS = {"max_side", "quality", "decoded"}


class PackSource:
    """Reads the files of a pack. Damage fails the build, since skipping would pass the loss on.

    A build asks for samples in the order of their keys. So a file's location is its sample's
    *rank* in that order and its field, and `read` fetches a *block* of neighbouring ranks at once.
    """

    def __init__(self, store: Store, scratch: Scratch) -> None:
        snapshot = History(store).resolve(None)
        self.identity = store.identity
        folder_name = store.identity.rpartition("/")[2]
        self.name = re.sub(rf"-({'|'.join(formats.names())})\Z", "", folder_name)
        self._scratch = scratch
        self._content = snapshot.content
        self._images_were_recoded = not _RECODING_OPTIONS.isdisjoint(snapshot.options)
        self._reader = ShardReader(store, self._content.shards, len(self._content.fields))
        samples_in_block = _BLOCK_BYTES * len(self._reader) // self._reader.size
        self._block_size = max(1, min(_MOST_BLOCK_SAMPLES, samples_in_block))
        self._blocks: dict[tuple[int, int], list[bytes]] = {}  # by block number and field
        # Where the spool has the id of the sample of each rank. None if ids and ranks are equal.
        self._ids_offset: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blocks": {}}

    def scan(self, pool: Pool) -> Listing:
        return pool.run_here(lambda _: self._list(), None)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        rank, field = self._scratch.location_of(path)
        block, position = divmod(rank, self._block_size)
        if (block, field) not in self._blocks:
            if len(self._blocks) >= _MOST_BLOCKS:
                self._blocks = {}
            self._blocks[block, field] = self._reader.read(self._rows_of_block(block), field)
        return self._blocks[block, field][position], stamp

    def _rows_of_block(self, block: int) -> Rows:
        first = block * self._block_size
        ids = np.arange(first, min(first + self._block_size, len(self._reader)))
        if self._ids_offset is not None:
            stored = self._scratch.fetch(self._ids_offset + ids.itemsize * first, ids.nbytes)
            ids = np.frombuffer(stored, np.int64)
        return self._reader.locate(ids)

    def _list(self) -> Listing:
        listing = ListingBuilder()
        files = np.full((len(self._reader), self._reader.fields), NO_FILE, np.int64)
        class_ids = np.empty(len(self._reader), np.uint64)
        metadata = TextsBuilder()
        listed_sidecars: dict[bytes, int] = {}  # samples can share one, and it is listed once
        for rows in self._reader.scan():
            first = len(metadata)
            class_ids[first : first + len(rows)] = rows.class_ids
            sizes = rows.sizes().tolist()
            stamps = (rows.checksums() >> np.uint64(1)).tolist()
            for i, (paths, its_metadata) in enumerate(self._reader.paths_and_metadata(rows)):
                metadata.append(its_metadata)
                for field, path in enumerate(paths):
                    if not path:
                        continue
                    end = len(listing.paths)
                    position = listed_sidecars.setdefault(path, end) if field else end
                    files[first + i, field] = position
                    if position == end:
                        listing.add(path, sizes[i][field], stamps[i][field] or 1)
            advance(len(rows))
        if derived := [column.name for column in self._content.columns if column.is_derived]:
            listing.warnings.append(
                f"A build takes no derived field from another pack: {', '.join(derived)}. Run "
                "packer.derive on the new pack, or use `packer copy`, which keeps them."
            )
        listed = listing.finish(layout=self._layout(files, class_ids, Texts.built(metadata)))
        self._save_locations(listed.paths, files)
        return listed

    def _save_locations(self, paths: Texts, files: np.ndarray) -> None:
        """Note, for each listed file, the rank and the field of the first sample that has it."""
        _, first_cells = np.unique(files, return_index=True)
        ids, fields = np.divmod(first_cells[-len(paths) :], self._reader.fields)  # not `NO_FILE`
        ranks = ids
        if self._content.shards[0].adopted:  # only our own shards are in key order already
            ids_by_rank = key_order(SampleTable.of(self._reader).keys).astype(np.int64)
            self._ids_offset = self._scratch.append(ids_by_rank.tobytes())
            ranks = ids_by_rank.argsort()[ids]
        self._scratch.save_locations(paths, ranks, fields)

    def _layout(self, files: np.ndarray, class_ids: np.ndarray, metadata: Texts) -> SampleLayout:
        content = self._content
        targets = None
        if not labels.is_class_id(content.label_type):
            pairs = list(map(labels.extract_target, metadata))
            metadata = Texts.of(rest for rest, _ in pairs)
            targets = [target for _, target in pairs]
        split_sizes = [split.samples for split in content.splits]
        return SampleLayout(
            fields=tuple(map(self._mark_if_recoded, content.fields)),
            classes=content.classes,
            splits={split.name: split.labelled for split in content.splits},
            files=files,
            split=np.arange(len(split_sizes), dtype=np.int32).repeat(split_sizes),
            class_ids=class_ids,
            label_type=content.label_type,
            targets=targets,
            category_ids=dict(zip(content.classes, content.category_ids)),
            columns=content.metadata,
            metadata=metadata if any(metadata) else None,
        )

    def _mark_if_recoded(self, field: Field) -> Field:
        if self._images_were_recoded and isinstance(media.kind_named(field.kind), media.ImageKind):
            return msgspec.structs.replace(field, recoded=True)
        return field
