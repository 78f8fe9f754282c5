"""Keeps a sample in the split that `--split` drew for it, even if its file moves.

The draw depends on the path. Without this step, moving a file to another class folder to fix its
label would often move it from `val` to `train` too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from packer.builder.compare import Comparison, hash_files
from packer.builder.context import BuildContext


def keep_drawn_splits(context: BuildContext, comparison: Comparison) -> Comparison:
    """Return the comparison with each known sample in the split that it had."""
    wanted, existing, match = comparison.wanted, comparison.existing, comparison.match
    head, options = context.head, context.options.recorded()
    if head is None or not wanted.drawn_splits or not len(existing.reader):
        return comparison
    if any(head.options.get(key) != options.get(key) for key in ("split", "split_by")):
        return comparison
    if context.options.split_by:  # a sample that changes its group must go to that group's split
        return comparison

    names = list(wanted.schema.splits)
    drawn = {name: names.index(name) for name in wanted.drawn_splits if name in names}
    # Each existing sample's split, or -1 if `--split` did not draw that one.
    old_split = existing.per_sample([drawn.get(shard.split, -1) for shard in existing.shards])
    is_drawn = np.isin(wanted.split, list(drawn.values()))

    origin = match.copy()  # for each wanted sample, the existing one that it is
    is_new_content = is_drawn & comparison.changed[:, 0] & ~comparison.known_bad
    has_left = old_split >= 0
    has_left[match[(match >= 0) & ~is_new_content]] = False
    if has_left.any() and is_new_content.any():
        unread = np.zeros(comparison.changed.shape, bool)
        unread[:, 0] = is_new_content & (match < 0) & ~comparison.read.opened[:, 0]
        _, read = hash_files(context, wanted.files, unread)
        hashes = (comparison.read.hash_table() | read.hash_table())[:, 0]
        left = np.flatnonzero(has_left)
        left_hashes = existing.reader.locate(left).source_hashes(0)
        by_hash = dict(zip(left_hashes.tolist(), left.tolist()))
        for sample in np.flatnonzero(is_new_content).tolist():
            origin[sample] = by_hash.get(int(hashes[sample]), origin[sample])

    keeps = is_drawn & (origin >= 0) & (old_split[origin] >= 0)
    split = np.where(keeps, old_split[origin], wanted.split)
    return replace(comparison, wanted=replace(wanted, split=split))
