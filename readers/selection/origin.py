"""What a dataset reads, apart from the snapshot: enough to make its supply from any."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.pack.history import History
from packer.pack.snapshot import Snapshot
from packer.storage import Store
from readers.selection.subset import Subset
from readers.selection.view import Supply, View
from readers.selection.weights import Weights


class Origin(Protocol):
    @property
    def sampling(self) -> str:
        """The arguments that choose and weigh samples, in words. Empty if there are none."""

    def at(self, key: str) -> Supply: ...

    def head(self) -> Supply: ...

    def find(self, content_id: str) -> Supply | None: ...


@dataclass(frozen=True)
class PackOrigin:
    store: Store
    split: str
    subsets: tuple[Subset, ...] = ()
    weights: Weights | None = None
    epoch_size: int | None = None

    @property
    def sampling(self) -> str:
        words = [part.words for part in (*self.subsets, self.weights) if part]
        return ", ".join(words + [f"epoch_size={self.epoch_size}"] * bool(self.epoch_size))

    def at(self, key: str) -> View:
        number, _, content_id = key.partition(":")
        snapshot = History(self.store).resolve(number)
        if snapshot.id != content_id:
            raise PackerError(
                f"{self.store.name} was replaced by another pack while it was being read. "
                "Call dataset.refresh(), or open it anew."
            )
        return self.view(snapshot)

    def head(self) -> View:
        return self.view(History(self.store).head)

    def find(self, content_id: str) -> View | None:
        snapshot = History(self.store).find(content_id)
        return self.view(snapshot) if snapshot else None

    def view(self, snapshot: Snapshot) -> View:
        view = View(self.store, snapshot, self.split)
        for subset in self.subsets:
            view.narrow(np.flatnonzero(subset.keeps(view)))
        if self.weights:
            total = self.epoch_size or view.count
            members, strata = self.weights.strata(view)
            view.narrow(members)
            view.weigh(strata, total, weighted=True)
        elif self.epoch_size:
            view.weigh(view.strata, self.epoch_size, weighted=False)
        return view


def checked_epoch_size(size: Any) -> int | None:
    if size is None:
        return None
    if isinstance(size, bool) or not hasattr(size, "__index__") or not 0 < size < 2**40:
        raise UsageError(
            f"epoch_size={size!r} must be a whole number from 1 to 2**40: the samples of all "
            "ranks in one epoch."
        )
    return operator.index(size)
