"""The snapshot that a dataset reads, kept the same on all ranks and in all workers."""

from __future__ import annotations

import os
import warnings
import weakref
from multiprocessing import context
from typing import Any

from torch.utils.data import get_worker_info

from packer.errors import PackerError
from packer.history import History
from packer.snapshot import Snapshot
from packer.store import Store
from readers import ranks
from readers.passes import Passes
from readers.view import View

_unsettled: weakref.WeakSet[Anchor] = weakref.WeakSet()


def _settle_all() -> None:
    """Workers cannot reach the process group, so their parent must ask before they start."""
    for anchor in list(_unsettled):
        anchor.settle()


os.register_at_fork(before=_settle_all)


class Anchor:
    def __init__(
        self,
        store: Store,
        split: str | None,
        snapshot: int | str | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self.store, self._given = store, (rank, world_size)
        self._parent_group: tuple[int, int] | None = None
        self._latest = View(store, History(store).resolve(snapshot), split)
        self._other: View | None = None
        self._split = self._latest.split.name
        self.subject = ascii((self._latest.snapshot.pack, self._split, world_size))
        self._refreshes = 0
        self.passes = Passes(self._latest.snapshot.number)
        self.epoch_changes = 0
        self.place()
        # The process group may not exist yet. The question is put as soon as it does.
        self._question: str | None = ranks.topic(self.subject, snapshot)
        _unsettled.add(self)
        self.settle()

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        starting = context.get_spawning_popen() is not None
        return {**vars(self), "_parent_group": ranks.in_group() if starting else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._question:
            _unsettled.add(self)

    def place(self) -> tuple[int, int]:
        """The rank and the number of ranks."""
        return ranks.find(*self._given, self._parent_group if get_worker_info() else None)

    @property
    def view(self) -> View:
        self.settle()
        return self._latest

    def view_of(self, number: int) -> View:
        for view in (self._latest, self._other):
            if view and view.snapshot.number == number:
                return view
        return self._open(History(self.store).resolve(number))

    def find(self, content_id: str) -> View | None:
        if self.view.snapshot.id == content_id:
            return self._latest
        snapshot = History(self.store).find(content_id)
        return self._open(snapshot) if snapshot else None

    def settle(self) -> None:
        if self._question and ranks.in_group() and not get_worker_info():
            self._adopt(self._question, self._latest)
            self._question = None
            _unsettled.discard(self)

    def refresh(self) -> bool:
        before = self.view.snapshot
        self._refreshes += 1
        question = f"{self.subject}/{before.number}/refresh/{self._refreshes}"
        self._adopt(question, self._open(History(self.store).head))
        return self._latest.snapshot.id != before.id

    def set_epoch(self, epoch: int) -> None:
        self.epoch_changes += 1
        self.passes.set_epoch(epoch)

    def mention_successor(self, view: View) -> None:
        number = view.snapshot.number
        if (newer := view.successor()) and self.passes.first_time(f"superseded {number}"):
            warnings.warn(
                f"Reading snapshot {number} of {self.store.name}, which snapshot {newer} has "
                "superseded. `packer gc` removes it after its --keep time, unless it is tagged. "
                "`dataset.refresh()` between epochs moves to the latest.",
                stacklevel=2,
            )

    def _open(self, snapshot: Snapshot) -> View:
        self._other = View(self.store, snapshot, self._split)
        return self._other

    def _adopt(self, question: str, mine: View) -> None:
        agreed = ranks.agree(question, mine.snapshot.id)
        if agreed != mine.snapshot.id:
            snapshot = History(self.store).find(agreed)
            if snapshot is None:
                raise PackerError(
                    f"Another rank reads snapshot {agreed}, which {self.store.name} does not have "
                    "on this machine. Bring every copy of the pack up to date, or pass snapshot=."
                )
            mine = self._open(snapshot)
        self._latest, self._other = mine, None
        self.passes.set_snapshot(mine.snapshot.number)
