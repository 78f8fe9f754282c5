"""What a dataset tells the workers of a plain DataLoader, and what they tell each other.

Each worker has a private copy of the dataset, which may be as old as the first epoch. So the
epoch, the snapshot and the count of passes live in a small nameless file that all copies share.
"""

from __future__ import annotations

import fcntl
import json
import multiprocessing
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import context, reduction
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info


class Start(NamedTuple):
    snapshot: int
    epoch: int
    turn: int


class Passes:
    def __init__(self, snapshot: int, epoch: int | None = None, shared: Any = None) -> None:
        self.snapshot, self.epoch = snapshot, epoch  # the epoch is None until it is set
        self._begun = 0  # by this worker
        self._file: int = _nameless_file() if shared is None else shared.detach()
        weakref.finalize(self, os.close, self._file).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is being started shares the file. Any other copy gets its own."""
        shared = reduction.DupFd(self._file) if context.get_spawning_popen() else None
        return Passes, (self.snapshot, self.epoch, shared)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        with self._notes() as notes:
            notes.update(epoch=epoch, turn=0, explicit=True)

    def set_snapshot(self, snapshot: int) -> None:
        self.snapshot = snapshot
        with self._notes() as notes:
            notes["snapshot"] = snapshot

    def begin(self) -> Start:
        """The first worker to arrive starts a pass, and the others of its DataLoader join it."""
        worker, token, me = get_worker_info(), None, 0
        if worker is not None:
            self._begun += 1
            token, me = [worker.seed - worker.id, worker.num_workers, self._begun], worker.id
        with self._notes() as notes:
            for started in notes["started"]:
                if started["token"] == token and me not in started["joined"]:
                    started["joined"].append(me)
                    return Start(*started["start"])
            start = Start(notes["snapshot"], notes["epoch"], notes["turn"])
            notes["turn"] += 1
            if token:
                started = {"token": token, "joined": [me], "start": start}
                notes["started"] = [*notes["started"][-15:], started]
            return start

    def follow(self, epoch: int, turn: int) -> None:
        """Let later passes continue from a restored one, unless another epoch was asked for."""
        with self._notes() as notes:
            if not notes["explicit"] or notes["epoch"] == epoch:
                notes.update(epoch=epoch, turn=turn + 1)

    def first_time(self, topic: str) -> bool:
        with self._notes() as notes:
            new = topic not in notes["said"]
            if new:
                notes["said"] = [*notes["said"][-15:], topic]
            return new

    @contextmanager
    def _notes(self) -> Iterator[dict[str, Any]]:
        # Ranks that were started from one process share the file too, but not their notes.
        parent = multiprocessing.parent_process() if get_worker_info() else None
        trainer = str(parent.pid if parent else os.getpid())
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            before = os.pread(self._file, os.fstat(self._file).st_size, 0)
            everyone = json.loads(before or b"{}")
            fresh = {"snapshot": self.snapshot, "epoch": self.epoch or 0, "turn": 0}
            fresh |= {"explicit": self.epoch is not None}
            yield everyone.setdefault(trainer, {**fresh, "started": [], "said": []})
            # One write that covers the old text, so that a killed worker leaves no mixture.
            os.pwrite(self._file, json.dumps(everyone).encode().ljust(len(before)), 0)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # needs no writable folder
        return os.memfd_create("readers")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
