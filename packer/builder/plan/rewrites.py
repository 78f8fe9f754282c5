"""Chooses the shard files that a build with `--defer-rewrites` writes again all the same.

Bytes of a file are *dead* if no index of the snapshot uses them. A file is due to be rewritten once
a fifth of it is dead. But random edits age all files together, and rewriting them in one night
would double the disk that the pack takes until `gc`. So each build has a budget that follows the
bytes which died in it, and the rewriting starts early, when a tenth of the whole pack is dead.

Each night's edits also make a small shard, and those are merged now and then.
"""

from __future__ import annotations

import numpy as np

_EARLY, _DUE, _OVERDUE = 1 / 10, 1 / 5, 1 / 3  # shares of dead bytes
_COPIED_PER_DEAD_BYTE = 4  # what it takes to keep pace, if files are rewritten when they are due
_FEWEST_TO_MERGE = 4


def files_to_rewrite(sizes: np.ndarray, live_before: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Return a mask of the files, given their bytes and those in use before and after the build."""
    chosen = np.zeros(len(sizes), bool)
    dead_shares = 1 - live / sizes
    budget = _COPIED_PER_DEAD_BYTE * (live_before - live).sum()
    if budget <= 0:  # relabelling and moving never cost a shard
        return chosen
    has_aged = live_before.sum() <= (1 - _EARLY) * sizes.sum()
    least_dead = _EARLY if has_aged else _DUE

    spent = 0
    for file in np.argsort(-dead_shares, kind="stable").tolist():
        mostly_fits = spent + live[file] / 2 <= budget
        may_go = mostly_fits or (not spent and _has_waited(file, live, dead_shares))
        if dead_shares[file] < least_dead or not may_go:
            break
        chosen[file] = True
        spent += live[file]
    return chosen


def _has_waited(file: int, live: np.ndarray, dead_shares: np.ndarray) -> bool:
    """Return whether to rewrite a file although it is too large for one build's budget.

    That is allowed once the budgets of the builds since the last large rewrite add up to its size.
    No record of those is kept. But the youngest large file was written then, so its share of dead
    bytes tells how much of the pack has died since.
    """
    died_since = dead_shares[live >= live[file] / 2].min() * live.sum()
    return bool(_COPIED_PER_DEAD_BYTE * died_since >= live[file] or dead_shares[file] >= _OVERDUE)


def shards_to_merge(sizes: np.ndarray, written: int, shard_size: int) -> np.ndarray:
    """Return a mask of a split's small shards that join the `written` bytes of this build.

    A shard joins only if that at least doubles it, so no sample is copied over and over.
    """
    order = sizes.argsort(kind="stable")
    ascending = sizes[order]
    smaller = ascending.cumsum() - ascending + written
    can_be_last = is_small(ascending, shard_size) & (ascending <= smaller)
    count = np.flatnonzero(can_be_last).max(initial=-1) + 1
    chosen = np.zeros(len(sizes), bool)
    chosen[order[:count]] = count >= _FEWEST_TO_MERGE
    return chosen


def is_small(sizes: np.ndarray, shard_size: int) -> np.ndarray:
    """Return which shards of these sizes are worth merging, if a full one has `shard_size`."""
    return sizes < shard_size / 4
