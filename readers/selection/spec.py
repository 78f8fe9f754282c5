"""`SelectionSpec`: the arguments that choose a dataset's samples, apart from any snapshot."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from packer.base.errors import PackerError
from packer.pack.history import History
from packer.pack.snapshot import Snapshot
from packer.storage import Store
from readers.selection.derived import latest_readable, require_values
from readers.selection.part import SelectionPart
from readers.selection.sampling.subset import Subset
from readers.selection.sampling.weights import Weighting
from readers.selection.selection import MixOptions, Selection


@dataclass(frozen=True)
class PartSpec:
    """How one part is chosen from a pack: its split, then its subsets, then its weights."""

    store: Store
    split: str
    subsets: tuple[Subset, ...] = ()
    weighting: Weighting | None = None
    epoch_size: int | None = None
    derived: tuple[str, ...] = ()  # the derived fields that are read

    @property
    def sampling(self) -> str:
        """See `SelectionSpec.sampling`."""
        phrases = [subset.sampling for subset in self.subsets]
        if self.weighting:
            phrases.append(self.weighting.sampling)
        if self.epoch_size:
            phrases.append(f"epoch_size={self.epoch_size}")
        return ", ".join(phrases)

    def select(self, snapshot: Snapshot) -> SelectionPart:
        """Apply the arguments to one snapshot."""
        require_values(self.store, snapshot, self.derived)
        part = SelectionPart(self.store, snapshot, self.split, self.derived)
        for subset in self.subsets:
            part.narrow(np.flatnonzero(subset.keeps(part)))
        if self.weighting:
            epoch_size = self.epoch_size or part.count  # samples of weight 0 count here
            ids, strata = self.weighting.strata(part)
            part.narrow(ids)
            part.weigh(strata, epoch_size, weighted=True)
        elif self.epoch_size:
            part.weigh(part.strata, self.epoch_size, weighted=False)
        return part


@dataclass(frozen=True)
class SelectionSpec:
    """All that is needed to make a dataset's `Selection` from any snapshots of its packs."""

    parts: tuple[PartSpec, ...]
    mix: MixOptions | None = None

    @property
    def sampling(self) -> str:
        """The arguments that choose and weigh samples, in words. Empty if there are none.

        Loader states hold this text and compare it, so its wording is frozen.
        """
        if self.mix is None:
            return self.parts[0].sampling
        phrases = [f"[{'; '.join(part.sampling or 'all' for part in self.parts)}]"]
        if self.mix.weights:
            phrases.append(f"weights={list(self.mix.weights)}")
        if self.mix.epoch_size:
            phrases.append(f"epoch_size={self.mix.epoch_size}")
        return f"mix({', '.join(phrases)})"

    def latest(self) -> Selection:
        """Select from the latest snapshot of each pack in which its derived fields are complete."""
        return self._select([latest_readable(History(p.store), p.derived) for p in self.parts])

    def by_key(self, key: str) -> Selection:
        """Make the selection that has this `Selection.key`, as a worker does."""
        snapshots = []
        for part, part_key in zip(self.parts, key.split("+")):
            number, _, content_id = part_key.partition(":")
            snapshot = History(part.store).resolve(number)
            if snapshot.id != content_id:
                raise PackerError(
                    f"{part.store.name} was replaced by another pack while it was being read. "
                    "Call dataset.refresh(), or open it anew."
                )
            snapshots.append(snapshot)
        return self._select(snapshots)

    def by_id(self, selection_id: str) -> Selection | None:
        """Make the selection that has this `Selection.id`, or return None if a pack lacks it."""
        content_ids = selection_id.split("+")
        if len(content_ids) != len(self.parts):
            return None
        snapshots = []
        for part, content_id in zip(self.parts, content_ids):
            snapshot = History(part.store).find(content_id)
            if snapshot is None:
                return None
            snapshots.append(snapshot)
        return self._select(snapshots)

    def _select(self, snapshots: list[Snapshot]) -> Selection:
        parts = [part.select(snapshot) for part, snapshot in zip(self.parts, snapshots)]
        return Selection(parts, self.mix)
