"""`SharedSnapshot`: the snapshot that a dataset reads, the same on all ranks and in all workers."""

from __future__ import annotations

import os
import warnings
import weakref
from typing import Any

from torch.utils.data import get_worker_info

from packer.base.errors import PackerError
from readers.selection.selection import Selection
from readers.selection.spec import SelectionSpec
from readers.sync import ranks
from readers.sync.group_changes import after_group_change
from readers.sync.passes import PassLog

# The `rank` and `world_size` that the user gave.
RankArguments = tuple[int | None, int | None]

_awaiting_agreement: weakref.WeakSet[SharedSnapshot] = weakref.WeakSet()


def _agree_on_all() -> None:
    """Workers cannot reach the process group, so their parent must ask for them."""
    for shared in list(_awaiting_agreement):
        shared.agree_with_ranks()


os.register_at_fork(before=_agree_on_all)
after_group_change(_agree_on_all)  # for persistent workers that are running already


class SharedSnapshot:
    """Holds a dataset's current `Selection`, and makes those of other snapshots on request.

    Ranks that open a pack while it is rebuilt may find different snapshots. So they *agree*: all
    take the snapshot of the first rank to ask. The process group may not exist yet when a dataset
    is opened. Then the question waits until it does.

    `requested` is the user's `snapshot` argument. `agreed` says that all ranks are known to have
    `selection` already, as for a subset of a dataset that has agreed.
    """

    def __init__(
        self,
        spec: SelectionSpec,
        selection: Selection,
        rank_arguments: RankArguments,
        requested: int | str | None = None,
        agreed: bool = False,
    ) -> None:
        self.spec = spec
        self.rank_arguments = rank_arguments
        self.passes = PassLog(selection.key)
        self.set_epoch_calls = 0  # by which a `Loader` notices them
        self.has_loader = False
        # The same on every rank for the same dataset, so it names the questions about it.
        packs = [part.snapshot.pack for part in selection.parts]
        self.dataset_id = ascii((packs, selection.split_name, spec.sampling, rank_arguments[1]))
        self._current = selection
        self._other: Selection | None = None  # the last one that was made of another snapshot
        self.rank_and_world_size()  # wrong arguments should fail here
        self._open_question = None if agreed else ranks.topic(self.dataset_id, requested)
        if self._open_question:
            _awaiting_agreement.add(self)
            self.agree_with_ranks()

    def __getstate__(self) -> dict[str, Any]:
        self.agree_with_ranks()
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._open_question:
            _awaiting_agreement.add(self)

    def rank_and_world_size(self) -> tuple[int, int]:
        return ranks.find(*self.rank_arguments, self.passes.parent_group())

    @property
    def selection(self) -> Selection:
        """The selection that the next pass reads."""
        self.agree_with_ranks()
        return self._current

    @property
    def agreed(self) -> bool:
        """Whether all ranks are known to have `selection`."""
        self.agree_with_ranks()
        return self._open_question is None

    def selection_by_key(self, key: str) -> Selection:
        """Return the selection that has this `key`. A worker's may be older than its parent's."""
        for selection in (self._current, self._other):
            if selection is not None and selection.key == key:
                return selection
        self._other = self.spec.by_key(key)
        return self._other

    def selection_by_id(self, selection_id: str) -> Selection | None:
        """Return the selection that has this `id`, or None if its snapshot is gone."""
        if self.selection.id == selection_id:
            return self._current
        self._other = self.spec.by_id(selection_id)
        return self._other

    def agree_with_ranks(self) -> None:
        """Agree on the snapshot, if that is still open and this process can reach the others."""
        if self._open_question and ranks.in_group() and not get_worker_info():
            self._take_agreed(self._open_question, self._current)
            self._open_question = None
            _awaiting_agreement.discard(self)

    def refresh(self) -> bool:
        """Move to the latest snapshot, and return whether its samples differ."""
        before = self.selection
        latest = self.spec.latest()
        latest.require_same_class_ids(before.class_fingerprint)
        self._take_agreed(ranks.topic(self.dataset_id, "refresh"), latest)
        return self._current.id != before.id

    def set_epoch(self, epoch: int) -> None:
        self.set_epoch_calls += 1
        self.passes.set_epoch(epoch)

    def warn_if_superseded(self, selection: Selection) -> None:
        """Warn, once for each pack and snapshot, that a newer snapshot exists."""
        for part in selection.parts:
            newer = part.newer_snapshot()
            if newer and self.passes.first_time(f"superseded {part.key} {part.name}"):
                warnings.warn(
                    f"Reading snapshot {part.snapshot.number} of {part.name}, which snapshot "
                    f"{newer} has superseded. `packer gc` removes it after its --keep time, unless "
                    "it is tagged. `dataset.refresh()` between epochs moves to the latest.",
                    stacklevel=2,
                )

    def _take_agreed(self, question: str, proposal: Selection) -> None:
        """Propose a selection to the other ranks, and make the one that wins the current one."""
        agreed_id = ranks.agree(question, proposal.id)
        selection = proposal if agreed_id == proposal.id else self.spec.by_id(agreed_id)
        if selection is None:
            raise PackerError(
                f"Another rank reads snapshot {agreed_id}, which {proposal.name} does not have "
                "on this machine. Bring every copy of the pack up to date, or pass snapshot=."
            )
        self._current = selection
        self._other = None
        self.passes.set_snapshot(selection.key)
