"""Finds the stored bytes of files that have moved, so that a build need not write them again.

A sample's key comes from its path. So only its content tells that a file at a new path is one that
the pack holds under another.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.arrays import pair_equal, slices
from packer.builder.compare.existing import ExistingSamples
from packer.pack.changes import content_hashes


class UnclaimedSamples(NamedTuple):
    """The existing samples whose files no wanted sample has under the same path."""

    ids: np.ndarray
    source_hashes: np.ndarray  # samples x fields
    sizes: np.ndarray  # of their first files, as stored

    @classmethod
    def find(cls, existing: ExistingSamples, claimed: np.ndarray) -> UnclaimedSamples:
        """Read the unclaimed samples of the shards that can stay.

        `claimed` has the ids of the samples that have kept their paths.
        """
        is_free = existing.per_sample([s.committed and s.can_stay for s in existing.shards]) > 0
        is_free[claimed] = False
        ids, reader = np.flatnonzero(is_free), existing.reader
        hashes, sizes = np.empty((len(ids), reader.fields), np.uint64), np.empty(len(ids), np.int64)
        for part in slices(len(ids)):
            rows = reader.locate(ids[part])
            hashes[part], sizes[part] = rows.source_hashes(), rows.sizes(0)
        return cls(ids, hashes, sizes)

    def with_content(self, source_hashes: np.ndarray) -> np.ndarray:
        """Return, for samples whose files have these hashes, the id of an equal one or -1.

        No id is given twice: the n-th copy of some content gets the n-th existing copy.
        """
        old, new = content_hashes(self.source_hashes), content_hashes(source_hashes)
        partners, samples = pair_equal(old, new)
        equal = (source_hashes[samples] == self.source_hashes[partners]).all(axis=1)
        ids = np.full(len(new), -1)
        ids[samples[equal]] = self.ids[partners[equal]]
        return ids
