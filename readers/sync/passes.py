"""Keeps a dataset's snapshot, epoch, turn and rank the same in all workers of a plain DataLoader.

A *pass* is one loop over the DataLoader, and its *turn* is the number of passes of the same epoch
before it. Each worker has a private copy of the dataset, which may be as old as the first epoch,
and torch gives the copies no way to talk.

So all copies append *events* to one log, a file without a name, and each computes the state by
replaying that log. Appends are atomic, so they all see one sequence of events, and no lock is
needed that a killed worker could hold.
"""

from __future__ import annotations

import fcntl
import json
import multiprocessing
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from readers.sync import ranks
from readers.sync.descriptors import for_new_process, is_starting_process, new_nameless_file
from readers.sync.group_changes import after_group_change

_REMEMBERED_PASSES = 16  # a slow worker can join one of this many latest passes

# The threads of one process share its replay of a log. A fork must not copy the lock while held.
_replay_lock = threading.Lock()
os.register_at_fork(
    before=_replay_lock.acquire,
    after_in_parent=_replay_lock.release,
    after_in_child=_replay_lock.release,
)

_all_passes: weakref.WeakSet[PassLog] = weakref.WeakSet()


def _log_group_for_all() -> None:
    for passes in list(_all_passes):
        passes.log_group()


after_group_change(_log_group_for_all)


class PassStart(NamedTuple):
    """What all workers of one pass must agree on."""

    snapshot: str
    epoch: int
    turn: int


class _BegunPass(NamedTuple):
    """A pass that one worker has begun, and that the other workers of its DataLoader join."""

    pass_id: list[int] | None  # the same in all those workers; None without workers
    workers: set[int]  # those that have joined
    start: PassStart


@dataclass
class _LoggedState:
    """What the log says about the dataset in one training process. Each method applies an event."""

    snapshot: str
    epoch: int | None = None
    turn: int = 0  # of the next pass
    epoch_was_set: bool = False  # by the user, and not by restoring a state
    group: tuple[int, int] | None = None  # the rank and the world size in the process group
    begun: list[_BegunPass] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.turn = 0
        self.epoch_was_set = True

    def set_snapshot(self, snapshot: str) -> None:
        self.snapshot = snapshot

    def set_group(self, group: list[int] | None) -> None:
        self.group = (group[0], group[1]) if group else None

    def begin(self, pass_id: list[int] | None, worker: int) -> PassStart:
        for begun in self.begun:
            # Ids can repeat, as after seeding torch alike. A worker joins each pass only once.
            if begun.pass_id == pass_id and worker not in begun.workers:
                begun.workers.add(worker)
                return begun.start
        start = PassStart(self.snapshot, self.epoch or 0, self.turn)
        self.begun.append(_BegunPass(pass_id, {worker}, start))
        del self.begun[:-_REMEMBERED_PASSES]
        self.turn += 1
        return start

    def follow(self, epoch: int, turn: int) -> None:
        if not self.epoch_was_set or self.epoch == epoch:
            self.epoch = epoch
            self.turn = turn + 1

    def first_time(self, topic: str) -> bool:
        is_new = topic not in self.topics
        self.topics.add(topic)
        return is_new


class PassLog:
    """One copy's access to the log that it shares with the copies in other processes.

    The attributes `snapshot` and `epoch` are as last set in this process, so in a worker they may
    be out of date. `inherited_log` is only for unpickling.
    """

    def __init__(self, snapshot: str, epoch: int | None = None, inherited_log: Any = None) -> None:
        self.snapshot = snapshot
        self.epoch = epoch
        self._passes_in_worker = 0
        self._states: dict[int, _LoggedState] = {}  # by the id of the training process
        self._replayed_bytes = 0
        self._log: int = _new_log_file() if inherited_log is None else inherited_log.detach()
        weakref.finalize(self, os.close, self._log).atexit = False
        _all_passes.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being started shares the log. Any other copy gets its own."""
        inherited_log = None
        if is_starting_process():
            self.log_group()  # a spawned worker does not inherit it
            inherited_log = for_new_process(self._log)
        return PassLog, (self.snapshot, self.epoch, inherited_log)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass the first of this epoch."""
        self.epoch = epoch
        self._append_event("set_epoch", epoch)

    def set_snapshot(self, snapshot: str) -> None:
        """Make later passes read this snapshot."""
        self.snapshot = snapshot
        self._append_event("set_snapshot", snapshot)

    def log_group(self) -> None:
        """Tell the workers this process's present place in the process group."""
        if not get_worker_info():
            self._append_event("set_group", ranks.in_group())

    def parent_group(self) -> tuple[int, int] | None:
        """In a worker, return `ranks.in_group()` of the training process. Otherwise None."""
        state = self._parent_state()
        return state.group if state else None

    def begin(self) -> PassStart:
        """Start a pass, or join the one that another worker of the same DataLoader has started."""
        worker = get_worker_info()
        start: PassStart
        if worker is None:
            start = self._append_event("begin", None, 0)
            return start
        # A DataLoader draws a base seed whenever it starts workers. Persistent workers keep it, so
        # they also count their passes.
        base_seed = worker.seed - worker.id
        self._passes_in_worker += 1
        pass_id = [base_seed, worker.num_workers, self._passes_in_worker]
        start = self._append_event("begin", pass_id, worker.id)
        return start

    def follow(self, epoch: int, turn: int) -> None:
        """Let later passes continue from a restored one, unless another epoch was asked for."""
        self._append_event("follow", epoch, turn)

    def current_snapshot(self) -> str:
        """Return the snapshot that the training process set last. Asking adds no event."""
        state = self._parent_state()
        return state.snapshot if state else self.snapshot

    def first_time(self, topic: str) -> bool:
        """Return whether no copy has asked about this topic before, so that only one warns."""
        return bool(self._append_event("first_time", topic))

    def _parent_state(self) -> _LoggedState | None:
        """In a worker, return the training process's state, if the log has any event about it."""
        if not get_worker_info():
            return None
        with _replay_lock:
            self._replay()
        return self._states.get(_training_process_id())

    def _append_event(self, method: str, *arguments: Any) -> Any:
        """Log a call to a method of `_LoggedState`, replay the log up to it, and return its result.

        Each line also has this copy's snapshot and epoch, from which a new state starts.
        """
        unique = os.urandom(8).hex()  # so that this line cannot be mistaken for another's
        event = [unique, _training_process_id(), self.snapshot, self.epoch, method, *arguments]
        line = json.dumps(event).encode() + b"\n"
        with _replay_lock:
            os.write(self._log, line)
            return self._replay(until=line)

    def _replay(self, until: bytes = b"\n") -> Any:
        """Apply new events up to the line `until`, or all whole lines. Return the last result."""
        new_size = os.fstat(self._log).st_size - self._replayed_bytes
        new = os.pread(self._log, new_size, self._replayed_bytes)
        end = new.rfind(until) + len(until)
        result = None
        for line in new[:end].splitlines(keepends=True):
            _, process_id, snapshot, epoch, method, *arguments = json.loads(line)
            if process_id not in self._states:
                was_set = epoch is not None
                self._states[process_id] = _LoggedState(snapshot, epoch, epoch_was_set=was_set)
            result = getattr(self._states[process_id], method)(*arguments)
            self._replayed_bytes += len(line)
        return result


def _training_process_id() -> int:
    """Return the id of this process or, in a worker, of the process that started it.

    Ranks that were started from one process share the log too, but each has its own state.
    """
    parent = multiprocessing.parent_process() if get_worker_info() else None
    if parent is None or not parent.pid:
        return os.getpid()
    return parent.pid


def _new_log_file() -> int:
    """Return the descriptor of a new file without a name, to which every write appends."""
    descriptor = new_nameless_file()
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    return descriptor
