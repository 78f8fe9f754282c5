"""Compare the samples that a source should give with those that the pack holds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import Unreadable
from packer.base.pool import Pool
from packer.base.problems import Problem
from packer.base.progress import advance
from packer.base.text import encode_path
from packer.builder.existing import UNREAD, ExistingSamples
from packer.layout import Layout
from packer.layout.listing import Listing
from packer.pack import index
from packer.pack.changes import SampleTable, find, key_order
from packer.sources import Source, announce

_FILES_PER_TASK, _BYTES_PER_TASK = 4096, 64 << 20


class Survey:
    """The wanted samples as columns, in key order. Columns about files are samples x fields."""

    def __init__(self, listing: Listing, layout: Layout, stock: ExistingSamples) -> None:
        self._paths, self._stock = listing.paths, stock
        keys = index.hash_pairs(listing.paths)[layout.files[:, 0]]
        order = key_order(keys)
        keys, self.files, self.split = keys[order], layout.files[order], layout.split[order]
        self._metadata = layout.metadata and [layout.metadata[i] for i in order.tolist()]
        self.present = self.files >= 0
        self.sizes = np.frombuffer(listing.sizes, np.int64)[self.files] * self.present
        self.stamps = np.frombuffer(listing.stamps, np.int64)[self.files] * self.present
        if self._metadata or len(layout.fields) > 1:
            parts = np.array_split(np.arange(len(keys)), len(keys) // 65536 + 1)
            description = np.concatenate(
                [index.hash_pairs(self.descriptions(p))[:, 1] for p in parts]
            )
        else:
            description = keys[:, 1]  # it is just the path

        self.match = find(keys, stock.facts.keys)  # the stock's sample with the same path, or -1
        self.held = np.flatnonzero(self.match >= 0)
        self._packed = np.zeros(self.files.shape, np.uint64)
        self._packed[self.held] = stock.facts.origins[self.match[self.held]]
        self._seen = np.zeros(self.files.shape, np.int64)
        self._seen[self.held] = stock.stamps[self.match[self.held]]
        # A file is taken to be the one that was packed until `hash_files` finds otherwise.
        self.facts = SampleTable(
            keys, layout.label[order], description, self._packed * self.present
        )
        self.bad = np.zeros(len(keys), bool)
        self.unreadable: dict[bytes, str] = {}
        self.read = np.zeros(self.files.shape, bool)  # the files that this build has opened

    def paths(self, samples: np.ndarray) -> list[list[bytes]]:
        """For each field, these samples' paths, empty where one lacks the field."""
        fields = self.files[samples].T.tolist()
        return [[self._paths[i] if i >= 0 else b"" for i in files] for files in fields]

    def metadata(self, samples: np.ndarray) -> list[bytes]:
        known = self._metadata
        return [known[i] for i in samples.tolist()] if known else [b""] * len(samples)

    def metadata_sizes(self) -> np.ndarray:
        return np.fromiter(map(len, self._metadata or ()), np.int64)

    def descriptions(self, samples: np.ndarray) -> list[bytes]:
        return list(map(index.describe, zip(*self.paths(samples)), self.metadata(samples)))

    def exclude(self, earlier: Sequence[Problem]) -> list[tuple[int, Problem]]:
        """Mark and return the samples with a file that was found bad and has not changed since."""
        known = {(encode_path(note.path), note.stamp): note for note in earlier if note.stamp}
        found = []
        if known:
            for sample, field in np.argwhere(np.isin(self.stamps, [s for _, s in known])).tolist():
                path, stamp = self._paths[self.files[sample, field]], self.stamps[sample, field]
                if note := known.get((path, int(stamp))):
                    self.bad[sample] = True
                    found.append((sample, note))
        return found

    def suspects(self, everything: bool) -> np.ndarray:
        """The packed files that may have changed."""
        return (self._packed != 0) & ((self.stamps != self._seen) | everything)

    def hash_files(self, wanted: np.ndarray, source: Source, pool: Pool) -> None:
        """Read these files to learn whether their bytes are the ones that were packed."""
        where = np.nonzero(wanted & (self.stamps != UNREAD) & ~self.bad[:, None])
        files, sizes, stamps = self.files[where], self.sizes[where], self.stamps[where]
        effort = np.maximum(sizes, _BYTES_PER_TASK // _FILES_PER_TASK).cumsum() // _BYTES_PER_TASK
        parts = np.split(np.arange(len(files)), np.flatnonzero(np.diff(effort)) + 1)
        tasks = (
            ([self._paths[i] for i in files[p].tolist()], sizes[p].tolist(), stamps[p].tolist())
            for p in parts
        )
        with pool.stage("Comparing", len(files)):
            results = pool.map(partial(_hash, source), tasks)
        origins = np.concatenate([result[0] for result in results])
        self.stamps[where] = np.concatenate([result[1] for result in results])
        self.facts.origins[where] = np.where(origins != 0, origins, self._packed[where])
        self.read[where] = True
        for result in results:
            self.unreadable |= result[2]

    def changed(self) -> np.ndarray:
        """The files that the stock does not have as they are now."""
        return self.present & ((self._packed == 0) | (self.facts.origins != self._packed))

    def current(self) -> np.ndarray:
        """The samples that the stock has exactly as they should be."""
        theirs, current = self.match[self.held], np.zeros(len(self.match), bool)
        current[self.held] = (self._stock.facts.label[theirs] == self.facts.label[self.held]) & (
            self._stock.facts.description[theirs] == self.facts.description[self.held]
        )
        return current & ~self.changed().any(axis=1)


def _hash(
    source: Source, files: tuple[list[bytes], list[int], list[int]]
) -> tuple[np.ndarray, np.ndarray, dict[bytes, str]]:
    origins, stamps, unreadable = [], [], {}
    announce(source, files[0])
    for path, size, stamp in zip(*files):
        try:
            data, stamp = source.read(path, size, stamp)
            origins.append(xxh3_64_intdigest(data))
            stamps.append(stamp)
        except Unreadable as error:
            unreadable[path] = str(error)
            origins.append(0)
            stamps.append(UNREAD)
    advance(len(origins))
    return np.array(origins, np.uint64), np.array(stamps, np.int64), unreadable
