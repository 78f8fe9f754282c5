"""The snapshot that a dataset reads, kept the same on all ranks and in all workers."""

from __future__ import annotations

import os
import warnings
import weakref
from multiprocessing import context
from typing import Any

from torch.utils.data import get_worker_info

from packer.base.errors import PackerError, UsageError
from readers.selection.origin import Origin
from readers.selection.view import Supply
from readers.sync import ranks
from readers.sync.passes import Passes

_unsettled: weakref.WeakSet[SharedSnapshot] = weakref.WeakSet()


def _settle_all() -> None:
    """Workers cannot reach the process group, so their parent must ask before they start."""
    for anchor in list(_unsettled):
        anchor.settle()


os.register_at_fork(before=_settle_all)


class SharedSnapshot:
    """`asked` is the user's `snapshot` argument. `agreed` says that all ranks have `view`."""

    def __init__(
        self,
        origin: Origin,
        view: Supply,
        given: tuple[int | None, int | None],
        asked: int | str | None = None,
        agreed: bool = False,
    ) -> None:
        self.origin, self.given = origin, given  # rank and world_size
        self._parent_group: tuple[int, int] | None = None
        self._latest = view
        self._other: Supply | None = None
        packs = [part.snapshot.pack for part in view.views()]
        self.subject = ascii((packs, view.split_name, origin.sampling, given[1]))
        self.has_loader = False
        self.passes = Passes(view.key)
        self.epoch_changes = 0
        self.place()
        # The process group may not exist yet. The question is put as soon as it does.
        self._question = None if agreed else ranks.topic(self.subject, asked)
        if self._question:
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
        return ranks.find(*self.given, self._parent_group if get_worker_info() else None)

    @property
    def view(self) -> Supply:
        self.settle()
        return self._latest

    @property
    def settled(self) -> bool:
        self.settle()
        return self._question is None

    def view_of(self, key: str) -> Supply:
        for view in (self._latest, self._other):
            if view and view.key == key:
                return view
        self._other = self.origin.at(key)
        return self._other

    def find(self, content_id: str) -> Supply | None:
        if self.view.id == content_id:
            return self._latest
        self._other = self.origin.find(content_id)
        return self._other

    def settle(self) -> None:
        if self._question and ranks.in_group() and not get_worker_info():
            self._adopt(self._question, self._latest)
            self._question = None
            _unsettled.discard(self)

    def refresh(self) -> bool:
        before, head = self.view, self.origin.head()
        require_same_ids(before.class_mark(), head)
        self._adopt(ranks.topic(self.subject, "refresh"), head)
        return self._latest.id != before.id

    def set_epoch(self, epoch: int) -> None:
        self.epoch_changes += 1
        self.passes.set_epoch(epoch)

    def mention_successor(self, supply: Supply) -> None:
        for view in supply.views():
            topic = f"superseded {view.key} {view.name}"
            if (newer := view.successor()) and self.passes.first_time(topic):
                warnings.warn(
                    f"Reading snapshot {view.snapshot.number} of {view.name}, which snapshot "
                    f"{newer} has superseded. `packer gc` removes it after its --keep time, unless "
                    "it is tagged. `dataset.refresh()` between epochs moves to the latest.",
                    stacklevel=2,
                )

    def _adopt(self, question: str, mine: Supply) -> None:
        agreed = ranks.agree(question, mine.id)
        view = mine if agreed == mine.id else self.origin.find(agreed)
        if view is None:
            raise PackerError(
                f"Another rank reads snapshot {agreed}, which {mine.name} does not have "
                "on this machine. Bring every copy of the pack up to date, or pass snapshot=."
            )
        self._latest, self._other = view, None
        self.passes.set_snapshot(view.key)


def require_same_ids(mark: str, view: Supply) -> None:
    """`mark` is the `class_mark` of an earlier view."""
    if mark and view.class_mark(int(mark.partition(":")[0])) != mark:
        raise UsageError(
            f"The classes of {view.name} have changed, so that some would get other ids than "
            "before. To keep the ids, build with --classes, or give mix() the earlier list as "
            "classes=. To take the new ids, open the dataset anew and load no state."
        )
