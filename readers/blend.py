"""Several views as one supply, and their assemblers as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from packer import index
from packer.errors import UsageError
from packer.shards import Rows, groups
from readers.assemble import SKIPPED, Assembler, Batch, Recipe
from readers.decoders import Transform, collate
from readers.draw import Draw, Strata
from readers.origin import PackOrigin
from readers.view import Supply, View, digest_of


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
        self.classes = tuple(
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
        self.draw = Draw(strata, total, self.block, self.window, weighted)
        self.digest = digest_of(*(view.digest for view in views), *strata)

    def class_mark(self, count: int | None = None) -> str:
        first = self.classes[:count]
        return f"{len(first)}:{digest_of(*first)}"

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

    def read_ahead(self, ids: np.ndarray, rows: Rows, fields: list[list[int]]) -> None:
        for part, _, own in self.split(rows):
            self._views[part].prefetch(own, fields[part])

    def views(self) -> Sequence[View]:
        return self._views

    def _by_part(self, ids: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for part, members in groups(self._starts.searchsorted(ids, side="right") - 1):
            yield part, members, ids[members] - self._starts[part]


class BlendAssembler:
    """Each sample is made by its own dataset's recipe, with the blend's class ids."""

    def __init__(self, blend: Blend, recipes: Sequence[Recipe], relabel: Transform | None) -> None:
        self._blend, self._relabel = blend, relabel
        self._maps, self._as_dict = [recipe.map for recipe in recipes], recipes[0].as_dict
        self._parts = [self._part(i, recipe) for i, recipe in enumerate(recipes)]
        first = self._parts[0]
        self.names, self.fields = first.names, [part.fields for part in self._parts]
        functions = (f for r in recipes for f in (r.transform, r.target_transform, r.map, relabel))
        self.runs_user_code = any(function is not None for function in functions)
        for part, recipe, view in zip(self._parts, recipes, blend.views()):
            alike = (
                part.names == first.names if self._as_dict else len(part.names) == len(first.names)
            )
            if recipe.as_dict != self._as_dict or not alike:
                raise UsageError(
                    f"Mixed samples must look alike, but {blend.views()[0].name} has the fields "
                    f"{first.names} and as_dict={self._as_dict}, and {view.name} has {part.names} "
                    f"and as_dict={recipe.as_dict}. Match them with fields= and as_dict=."
                )
        columns = [name for view in blend.views() for name in view.snapshot.content.metadata]
        label = ["label"] if blend.label_type else []
        self._blank = dict.fromkeys([*self.names, "path", "key", *columns, *label])

    def samples(self, rows: Rows) -> Iterator[Any]:
        return self._blend.gather(rows, self._samples)

    def batch(self, rows: Rows, custom: Callable[[list[Any]], Any] | None) -> Batch | None:
        samples = [sample for sample in self.samples(rows) if sample is not SKIPPED]
        own = (
            collate
            if any(function is not None for function in self._maps)
            else self._parts[0]._join
        )
        return Batch((custom or own)(samples)) if samples else None

    def labels(self, rows: Rows) -> list[Any]:
        return list(self._blend.gather(rows, self._labels))

    def finish(self, batch: Batch) -> Any:
        return batch.data

    def on_first(self, data: Any, function: Transform) -> Any:
        return self._parts[0].on_first(data, function)

    def name(self, row: Rows) -> str:
        part, _, own = next(self._blend.split(row))
        return self._parts[part].name(own)

    def _part(self, part: int, given: Recipe) -> Assembler:
        recipe = Recipe(**{field.name: getattr(given, field.name) for field in fields(Recipe)})
        view, ids = self._blend.views()[part], self._blend.new_ids[part]
        renumber: Transform | None = None
        if view.label_type == "multi" and tuple(view.classes) != self._blend.classes:
            renumber = partial(_widened, torch.tensor(ids), len(self._blend.classes))
        elif view.label_type == "class" and ids != list(range(len(ids))):
            renumber = ids.__getitem__
        if renumber and given.target_transform is not None:
            raise UsageError(
                f"The mix gives the classes of {view.name} other ids than its target_transform "
                "expects. Give target_transform= to mix() instead."
            )
        steps = [f for f in (renumber, given.target_transform, self._relabel) if f is not None]
        recipe.map, recipe.target_transform = None, partial(_chained, steps) if steps else None
        return Assembler(view, recipe)

    def _samples(self, part: int, rows: Rows) -> Iterator[Any]:
        function = self._maps[part]
        for sample in self._parts[part].samples(rows):
            if sample is not SKIPPED:
                sample = self._blank | sample if self._as_dict else sample
                sample = sample if function is None else function(sample)
            yield sample

    def _labels(self, part: int, rows: Rows) -> list[Any]:
        labels, ids = self._parts[part].labels(rows), self._blend.new_ids[part]
        if self._blend.label_type == "multi":
            return [sorted(ids[i] for i in label) for label in labels]
        return [ids[label] for label in labels] if self._blend.label_type == "class" else labels


def _widened(ids: torch.Tensor, classes: int, hot: torch.Tensor) -> torch.Tensor:
    return hot.new_zeros(classes).index_copy_(0, ids, hot)


def _chained(steps: list[Transform], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value
