"""Tells the user where the ranks cannot both take equal steps and see every sample."""

from __future__ import annotations

import warnings

from packer.base.errors import UsageError
from packer.base.text import count
from readers.order.buckets import BucketShare
from readers.order.shares import Pass, Share
from readers.selection.selection import Selection


def check_shares(selection: Selection, this_pass: Pass, share: Share | BucketShare) -> None:
    """Raise if some rank would have no sample. Warn of what else a pass would leave out."""
    stage = this_pass.stages[-1]
    if selection.total < stage.ranks:
        raise UsageError(
            f"{selection.name} gives {selection.total} samples, too few for {stage.ranks} ranks. "
            "Use fewer ranks, or world_size=1 to read all of it on each."
        )
    # A later stage has only what a resumed pass has left, which may well be less than a batch.
    if len(this_pass.stages) == 1 and (dropped := _explain_dropped(this_pass, share)):
        warnings.warn(dropped, stacklevel=2)
    if share.uneven:
        if this_pass.shuffle:
            outcome = f"this epoch leaves out {share.uneven} of them"
        else:
            outcome = f"{share.uneven} of the ranks take one more step, so avoid collectives"
        warnings.warn(
            f"{share.total:,} samples, one to a step, do not divide among {stage.ranks} ranks: "
            f"{outcome}.",
            stacklevel=2,
        )


def _explain_dropped(this_pass: Pass, share: Share | BucketShare) -> str | None:
    """Return a warning if `drop_last` leaves out a whole share or a whole bucket."""
    stage = this_pass.stages[-1]
    if isinstance(share, BucketShare):
        if not share.in_dropped_buckets:
            return None
        return (
            "drop_last=True leaves out whole buckets, with "
            f"{count(share.in_dropped_buckets, 'sample')}, since they do not fill a batch on every "
            "rank. Without it, they come in short batches."
        )
    if share.steps:
        return None
    return (
        f"This epoch is empty: drop_last=True, and a rank's {share.total // stage.ranks:,} samples "
        f"do not fill a batch of {stage.batch_size:,}. Lower batch_size, or leave out drop_last."
    )
