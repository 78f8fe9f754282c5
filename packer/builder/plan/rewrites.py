"""Chooses the shard files that a build with `--defer-rewrites` writes again all the same.

Bytes of a file are *dead* if no index of the snapshot uses them. A file is due to be rewritten once
a fifth of it is dead. But random edits age all files together, and rewriting them in one night
would double the disk that the pack takes until `gc`. So each build has a budget that follows the
bytes which died in it, and the rewriting starts early, when a tenth of the whole pack is dead.
"""

from __future__ import annotations

import numpy as np

_DUE, _EARLY = 1 / 5, 1 / 10  # shares of dead bytes
_COPIED_PER_DEAD_BYTE = 4  # what it takes to keep pace, if files are rewritten when they are due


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
        is_first_due = not spent and dead_shares[file] >= _DUE  # it may be larger than any budget
        if dead_shares[file] < least_dead or not (mostly_fits or is_first_due):
            break
        chosen[file] = True
        spent += live[file]
    return chosen
