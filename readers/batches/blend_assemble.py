"""Make a blend's samples and batches with the assemblers of its datasets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch

from packer.base.errors import UsageError
from packer.pack.index import Rows
from readers.batches.assemble import SKIPPED, Assembler, Batch, SampleOptions
from readers.batches.decoders import Transform, collate
from readers.images import Fused
from readers.selection.blend import Blend


class BlendAssembler:
    """Each sample is made by its own dataset's recipe, with the blend's class ids."""

    def __init__(
        self, blend: Blend, recipes: Sequence[SampleOptions], relabel: Transform | None
    ) -> None:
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
            swapped = part.names != first.names and sorted(part.names) == sorted(first.names)
            if recipe.as_dict != self._as_dict or swapped or not alike:
                raise UsageError(
                    f"Mixed samples must look alike, but {blend.views()[0].name} has the fields "
                    f"{first.names} and as_dict={self._as_dict}, and {view.name} has {part.names} "
                    f"and as_dict={recipe.as_dict}. Match them with fields= and as_dict=."
                )
        self._require_one_rate()
        columns = [name for view in blend.views() for name in view.snapshot.content.metadata]
        label = ["label"] if blend.label_type else []
        transforms = [recipe.transform for recipe in recipes]
        self._mapped = any(function is not None for function in self._maps)
        self._same_finish = all(transform is transforms[0] for transform in transforms)
        # Arrays and other transforms go one at a time anyway, and may have any structure.
        kinds = {view.fields[i].kind for view, its in zip(blend.views(), self.fields) for i in its}
        fused = all(transform is None or isinstance(transform, Fused) for transform in transforms)
        self._columnar = fused and not self._mapped and "array" not in kinds
        self._transformed: set[Any] = set()
        if any(transform is not None for transform in transforms):
            self._transformed.add(self.names[0] if self._as_dict else 0)
        if blend.label_type:
            self._transformed.add("label" if self._as_dict else len(self.names))
        self._blank = dict.fromkeys([*self.names, "path", "key", *columns, *label])

    def samples(self, rows: Rows) -> Iterator[Any]:
        return self._blend.gather(rows, self._samples)

    def batch(self, rows: Rows, custom: Callable[[list[Any]], Any] | None) -> Batch | None:
        if custom is None and self._columnar:
            with suppress(_Irregular):
                return self._by_column(rows)
        samples = [sample for sample in self.samples(rows) if sample is not SKIPPED]
        own = collate if self._mapped else self._parts[0].join
        return Batch((custom or own)(samples)) if samples else None

    def labels(self, rows: Rows) -> list[Any]:
        return list(self._blend.gather(rows, self._labels))

    def finish(self, batch: Batch) -> Any:
        return self._parts[0].finish(batch)

    def on_first(self, data: Any, function: Transform) -> Any:
        return self._parts[0].on_first(data, function)

    def name(self, row: Rows) -> str:
        part, _, own = next(self._blend.split(row))
        return self._parts[part].name(own)

    def _require_one_rate(self) -> None:
        for position in range(len(self.names)):
            found: dict[int, str] = {}
            for part, view in zip(self._parts, self._blend.views()):
                for rate in part.rates(position):
                    found.setdefault(rate, view.name)
            if len(found) > 1:
                has = " and ".join(f"{name} at {rate} Hz" for rate, name in found.items())
                raise UsageError(
                    f"The mix would have audio from {has}. Open each with sample_rate={max(found)}."
                )

    def _by_column(self, rows: Rows) -> Batch | None:
        """Each dataset makes a batch of its own samples, and those batches are interleaved."""
        made = [
            (self._parts[part], places, batch)
            for part, places, own in self._blend.split(rows)
            if (batch := self._parts[part].batch(own, None))
        ]
        if not made:
            return None
        unfinished = self._same_finish and all(batch.unfinished for *_, batch in made)
        datas = [batch.data if unfinished else part.finish(batch) for part, _, batch in made]
        tables: list[Any] = datas if self._as_dict else [dict(enumerate(data)) for data in datas]
        names = list(self._blank if self._as_dict else tables[0])
        for name in names:
            kinds = torch.Tensor if name in self._transformed else torch.Tensor | list
            if not all(isinstance(table.get(name, []), kinds) for table in tables):
                raise _Irregular
        sizes = [len(table[names[0]]) for table in tables]  # fewer than asked, after a skip
        order = np.concatenate([places[:n] for (_, places, _), n in zip(made, sizes)]).argsort()
        merged = {
            name: _merged([table.get(name, [None] * n) for table, n in zip(tables, sizes)], order)
            for name in names
        }
        return Batch(merged if self._as_dict else list(merged.values()), unfinished)

    def _part(self, part: int, given: SampleOptions) -> Assembler:
        recipe = SampleOptions(
            **{field.name: getattr(given, field.name) for field in fields(SampleOptions)}
        )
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


class _Irregular(Exception):
    """A column is not one item per sample, so only its samples can be batched."""


def _merged(columns: list[Any], order: np.ndarray) -> Any:
    tensors = all(isinstance(column, torch.Tensor) for column in columns)
    if tensors and len({column.shape[1:] for column in columns}) == 1:
        return torch.cat(columns)[torch.from_numpy(order)].as_subclass(type(columns[0]))
    flat = (c.tolist() if isinstance(c, torch.Tensor) and c.ndim == 1 else c for c in columns)
    items = [item for column in flat for item in column]
    ordered = [items[i] for i in order.tolist()]
    return collate(ordered) if tensors else ordered


def _widened(ids: torch.Tensor, classes: int, hot: torch.Tensor) -> torch.Tensor:
    return hot.new_zeros(classes).index_copy_(0, ids, hot)


def _chained(steps: list[Transform], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value
