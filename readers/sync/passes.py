"""What a dataset tells the workers of a plain DataLoader, and what they tell each other.

Each worker has a private copy of the dataset, which may be as old as the first epoch. So all
copies append to one nameless file and replay it. Appends are atomic, so they all see one
sequence of events, and no lock is needed that a killed worker could hold.
"""

from __future__ import annotations

import fcntl
import json
import multiprocessing
import os
import tempfile
import threading
import weakref
from dataclasses import dataclass, field
from multiprocessing import context, reduction
from typing import Any

from torch.utils.data import get_worker_info

Start = tuple[str, int, int]  # snapshot, epoch, turn

_threads = threading.Lock()  # the threads of one process share its replay
os.register_at_fork(
    before=_threads.acquire, after_in_parent=_threads.release, after_in_child=_threads.release
)


@dataclass
class _Replay:
    """The state after some events. Each method is an event."""

    snapshot: str
    epoch: int | None = None
    turn: int = 0
    explicit: bool = False
    started: list[tuple[Any, set[int], Start]] = field(default_factory=list)
    said: set[str] = field(default_factory=set)

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.turn, self.explicit = epoch, 0, True

    def set_snapshot(self, snapshot: str) -> None:
        self.snapshot = snapshot

    def begin(self, token: Any, worker: int) -> Start:
        for its_token, joined, start in self.started:
            if its_token == token and worker not in joined:
                joined.add(worker)
                return start
        start = self.snapshot, self.epoch or 0, self.turn
        self.started = [*self.started[-15:], (token, {worker}, start)]
        self.turn += 1
        return start

    def follow(self, epoch: int, turn: int) -> None:
        if not self.explicit or self.epoch == epoch:
            self.epoch, self.turn = epoch, turn + 1

    def say(self, topic: str) -> bool:
        new = topic not in self.said
        self.said.add(topic)
        return new


class Passes:
    def __init__(self, snapshot: str, epoch: int | None = None, shared: Any = None) -> None:
        self.snapshot, self.epoch = snapshot, epoch  # as set in this process
        self._begun = 0  # passes of this worker
        self._replays: dict[int, _Replay] = {}
        self._replayed = 0
        self._file: int = _nameless_file() if shared is None else shared.detach()
        weakref.finalize(self, os.close, self._file).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being started shares the file. Any other copy gets its own."""
        shared = reduction.DupFd(self._file) if context.get_spawning_popen() else None
        return Passes, (self.snapshot, self.epoch, shared)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self._happen("set_epoch", epoch)

    def set_snapshot(self, snapshot: str) -> None:
        self.snapshot = snapshot
        self._happen("set_snapshot", snapshot)

    def begin(self) -> Start:
        """The first worker to arrive starts a pass, and the others of its DataLoader join it."""
        token, me = None, 0
        if worker := get_worker_info():
            self._begun += 1
            token, me = [worker.seed - worker.id, worker.num_workers, self._begun], worker.id
        start: Start = self._happen("begin", token, me)
        return start

    def follow(self, epoch: int, turn: int) -> None:
        """Let later passes continue from a restored one, unless another epoch was asked for."""
        self._happen("follow", epoch, turn)

    def current_snapshot(self) -> str:
        """The last one set by the training process. Asking adds no event."""
        if not get_worker_info():
            return self.snapshot
        with _threads:
            self._replay()
        replay = self._replays.get(_trainer())
        return replay.snapshot if replay else self.snapshot

    def first_time(self, topic: str) -> bool:
        return bool(self._happen("say", topic))

    def _happen(self, *event: Any) -> Any:
        """Append an event, and replay the file up to it for its result."""
        author = os.urandom(8).hex()
        mine = json.dumps([author, _trainer(), self.snapshot, self.epoch, *event]).encode() + b"\n"
        with _threads:
            os.write(self._file, mine)
            return self._replay(mine)

    def _replay(self, last: bytes = b"\n") -> Any:
        """Apply the new events up to this one, or else all that are whole."""
        size, result = os.fstat(self._file).st_size, None
        unseen = os.pread(self._file, size - self._replayed, self._replayed)
        for line in unseen[: unseen.rfind(last) + len(last)].splitlines(keepends=True):
            _, trainer, snapshot, epoch, name, *arguments = json.loads(line)
            first = _Replay(snapshot, epoch, explicit=epoch is not None)
            result = getattr(self._replays.setdefault(trainer, first), name)(*arguments)
            self._replayed += len(line)
        return result


def _trainer() -> int:
    """Ranks that were started from one process share the file too, but not their state."""
    parent = multiprocessing.parent_process() if get_worker_info() else None
    return parent.pid if parent and parent.pid else os.getpid()


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # needs no writable folder
        file = os.memfd_create("readers")
    else:
        with tempfile.TemporaryFile() as temporary:
            file = os.dup(temporary.fileno())
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
    return file
