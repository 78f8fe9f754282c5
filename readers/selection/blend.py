"""Several views as one supply."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from packer.base.arrays import groups
from packer.base.errors import UsageError
from packer.pack import index
from packer.pack.index import Rows
from readers.order.weighted import Strata, WeightedOrder
from readers.selection.origin import PackOrigin
from readers.selection.view import Supply, View, digest_of


@dataclass(frozen=True)
class BlendOrigin:
    parts: tuple[PackOrigin, ...]
    weights: tuple[float, ...] | None
    epoch_size: int | None
    classes: tuple[str, ...]  # these keep the first ids

    @property
    def sampling(self) -> str:
        words = [f"[{'; '.join(part.sampling or 'all' for part in self.parts)}]"]
        words += [f"weights={list(self.weights)}"] if self.weights else []
        words += [f"epoch_size={self.epoch_size}"] if self.epoch_size else []
        return f"mix({', '.join(words)})"

    def at(self, key: str) -> Blend:
        return Blend(self, [part.at(its) for part, its in zip(self.parts, key.split("+"))])

    def head(self) -> Blend:
        return Blend(self, [part.head() for part in self.parts])

    def find(self, content_id: str) -> Blend | None:
        found = [part.find(its) for part, its in zip(self.parts, content_id.split("+"))]
        views = [view for view in found if view]
        return Blend(self, views) if len(views) == len(self.parts) else None


class Blend(Supply):
    """Samples and shards are numbered through the views. Each view's strata stay strata."""

    def __init__(self, origin: BlendOrigin, views: Sequence[View]) -> None:
        self._views = views
        self.name = f"the mix of {', '.join(view.name for view in views)}"
        self.key, self.id = "+".join(v.key for v in views), "+".join(v.id for v in views)
        self.split_name = "+".join(view.split_name for view in views).strip("+")
        self.label_type = views[0].label_type
        for view in views:
            if view.label_type != self.label_type:
                raise UsageError(
                    f"{views[0].name} and {view.name} cannot be mixed, since their labels differ "
                    f"in kind: {self.label_type} and {view.label_type}. Label both the same way."
                )
        self.classes = self.numbered = tuple(
            dict.fromkeys([*origin.classes, *(c for v in views for c in v.classes)])
        )
        ids = {name: i for i, name in enumerate(self.classes)}
        self.new_ids = [[ids[name] for name in view.classes] for view in views]
        self._starts = np.cumsum([0, *(view.count for view in views)])
        self._shards = np.cumsum([0, *(len(view.split.shards) for view in views)])
        self.count, self.sample_size = int(self._starts[-1]), max(v.sample_size for v in views)
        self.block, self.window = min(v.block for v in views), min(v.window for v in views)

        self._shares = shares = origin.weights or [view.total for view in views]
        parts = [view.strata for view in views]
        strata = Strata(
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([p.weights / p.weights.cumsum()[-1] * s for p, s in zip(parts, shares)]),
        )
        total = origin.epoch_size or sum(v.total for v, share in zip(views, shares) if share)
        weighted = bool(origin.weights) or any(part.weights for part in origin.parts)
        self.draw = WeightedOrder(strata, total, self.block, self.window, weighted)
        self.digest = digest_of(*(view.digest for view in views), *strata)

    def locate(self, ids: np.ndarray) -> Rows:
        width = max(index.width(len(view.fields)) for view in self._views)
        shard, number = np.empty((2, len(ids)), np.int64)
        table = np.zeros((len(ids), width), np.uint64)
        for part, members, own in self._by_part(ids):
            rows = self._views[part].locate(own)
            shard[members], number[members] = rows.shard + self._shards[part], rows.number
            table[members, : rows.table.shape[1]] = rows.table
        return Rows(shard, number, table)

    def split(self, rows: Rows) -> Iterator[tuple[int, np.ndarray, Rows]]:
        """Each view that has some of these rows, their places, and them as that view has them."""
        for part, members in groups(self._shards.searchsorted(rows.shard, side="right") - 1):
            own, width = rows[members], index.width(len(self._views[part].fields))
            table = np.ascontiguousarray(own.table[:, :width])
            yield part, members, Rows(own.shard - self._shards[part], own.number, table)

    def gather(self, rows: Rows, read: Callable[[int, Rows], Any]) -> Iterator[Any]:
        """One item for each row, taken when it is due from what its view's rows gave."""
        found = {part: iter(read(part, own)) for part, _, own in self.split(rows)}
        parts = self._shards.searchsorted(rows.shard, side="right") - 1
        return (next(found[part]) for part in parts.tolist())

    def paths(self, rows: Rows) -> list[str]:
        return list(self.gather(rows, lambda part, own: self._views[part].paths(own)))

    def class_ids(self, purpose: str) -> np.ndarray:
        self.require_classes(purpose)
        return self._class_ids

    @cached_property
    def _class_ids(self) -> np.ndarray:
        parts = zip(self._views, self.new_ids, self._shares)
        return np.concatenate(
            [
                np.array(new, np.int32)[view.class_ids("mix")] if share else np.full(view.count, -1)
                for view, new, share in parts
            ]
        )

    def lengths(self, ids: np.ndarray, fields: list[list[int]], position: int) -> np.ndarray:
        lengths = np.empty(len(ids), np.int64)
        for part, members, own in self._by_part(ids):
            lengths[members] = self._views[part].lengths(own, fields[part], position)
        return lengths

    def read_ahead(self, ids: np.ndarray, rows: Rows, fields: list[list[int]]) -> bool:
        parts = self.split(rows)
        return sum(self._views[p].read_ahead(None, own, fields[p]) for p, _, own in parts) > 0

    def prefetch(self, ids: np.ndarray, fields: list[list[int]], owner: object) -> None:
        for part, _, own in self._by_part(ids):
            view = self._views[part]
            view.shards.prefetch(view.stored(own), fields[part], owner)

    def views(self) -> Sequence[View]:
        return self._views

    def _by_part(self, ids: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for part, members in groups(self._starts.searchsorted(ids, side="right") - 1):
            yield part, members, ids[members] - self._starts[part]
