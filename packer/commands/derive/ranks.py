"""Divides the samples among the ranks of a job, and decides how long one waits for the others.

Ranks exchange no messages, so they need no process group and no collective call can hang. Each
works out the same division from the snapshot, and sees the others' work in the pack's checkpoints.
If that work stands still, it computes the rest itself. A value that is computed twice does no harm.
"""

from __future__ import annotations

import os
import sys
import time
from typing import NamedTuple

import numpy as np

from packer.base.errors import UsageError

TIMEOUT_SECONDS = 45.0  # a rank stops waiting if the others save nothing for this long
_SLOW_BATCHES = 4  # but it waits at least this many times as long as its slowest batch took
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.02, 1.0


class JobRank(NamedTuple):
    """This process's place among those that make the same call."""

    rank: int
    world_size: int

    @classmethod
    def find(cls) -> JobRank:
        """Ask torch's process group if the program has one, and otherwise the launcher."""
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
        if not rank or not world_size:
            return cls(0, 1)
        if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
            raise UsageError(
                f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}. Set them to "
                "whole numbers with RANK below WORLD_SIZE, or unset them."
            )
        return cls(int(rank), int(world_size))

    def share(self, samples: int, batch_size: int) -> np.ndarray:
        """Return a mask of this rank's part of so many samples.

        The ranks take turns with runs of about one batch. So each reads neighbouring samples, and
        the work that an interrupted job has left is divided evenly too.
        """
        runs = self.world_size * -(-samples // (self.world_size * batch_size))
        lengths = np.full(runs, samples // max(1, runs))
        lengths[: samples - lengths.sum()] += 1
        return np.repeat(np.arange(runs) % self.world_size == self.rank, lengths)


class Waiter:
    """Sleeps while other ranks work, until they seem to have failed or never to have come."""

    def __init__(self) -> None:
        self.gave_up = False
        self._progress: object = None
        self._since = time.monotonic()

    def wait(self, progress: object, longest_batch: float) -> None:
        """Sleep a little, or set `gave_up` if `progress` has been the same for too long."""
        if progress != self._progress:
            self._progress, self._since = progress, time.monotonic()
        waited = time.monotonic() - self._since
        if waited > max(TIMEOUT_SECONDS, _SLOW_BATCHES * longest_batch):
            self.gave_up = True
        else:
            time.sleep(min(_LONGEST_SLEEP, _SHORTEST_SLEEP + waited / 4))
