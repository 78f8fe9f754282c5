"""Make samples and batches from located rows: read, decode, transform, and report bad ones."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from packer import index
from packer.errors import BadSample, DamagedPack, PackerError, UsageError, printable
from packer.options import choose
from packer.shards import Rows
from packer.sources import text
from readers.decoders import PerField, Transform, collate, decoder
from readers.view import View

SKIPPED = object()

log = logging.getLogger("readers")


@dataclass(eq=False, repr=False)
class Recipe:
    """The arguments that say what a sample looks like. Datasets have them as attributes."""

    transform: Transform | None
    target_transform: Transform | None
    map: Transform | None
    fields: Sequence[str] | None
    as_dict: bool
    decode: PerField
    mode: PerField
    exif: bool
    on_error: str


class Batch(NamedTuple):
    data: Any
    unfinished: bool = False  # the first field still needs `Assembler.finish`


class Assembler:
    def __init__(self, view: View, recipe: Recipe) -> None:
        choose("on_error", recipe.on_error, "raise", "skip")
        self._view, self._shards, self._recipe = view, view.shards, recipe
        known = [field.name for field in view.fields]
        asked = [recipe.fields] if isinstance(recipe.fields, str) else recipe.fields
        self.names = list(asked or known)
        by_field = [s for s in (recipe.decode, recipe.mode) if isinstance(s, Mapping)]
        for name in (*self.names, *(name for setting in by_field for name in setting)):
            if name not in known:
                has = ", ".join(known)
                raise UsageError(f"{view.store.name} has no field {name!r}. It has {has}.")
        self.fields = [known.index(name) for name in self.names]
        transforms = [recipe.transform] + [None] * (len(self.fields) - 1)
        self._decoders = [
            decoder(view.fields[field], recipe.decode, recipe.mode, recipe.exif, transform)
            for field, transform in zip(self.fields, transforms)
        ]
        self.runs_user_code = any(
            f is not None for f in (recipe.transform, recipe.target_transform, recipe.map)
        )

    def samples(self, rows: Rows) -> Iterator[Any]:
        """One item for each row: the sample, or `SKIPPED`. Each is decoded when it is due."""
        try:
            columns = [self._shards.read(rows, field) for field in self.fields]
        except DamagedPack as error:
            if len(rows) == 1:
                yield self._give_up(rows, error)
            else:
                for i in range(len(rows)):
                    yield from self.samples(rows[i : i + 1])
            return
        recipe, extras = self._recipe, self._extras(rows)
        decoders, names = [d.one for d in self._decoders], [*self.names, *extras]
        if self._view.split.labelled:
            extras["label"] = self._labels(rows)
            names.append("label")
        relabel = recipe.target_transform if self._view.split.labelled else None
        for i, found in enumerate(zip(*columns, *extras.values())):
            values = list(found)
            try:
                for at, decode in enumerate(decoders):
                    if values[at] is not None:
                        values[at] = decode(values[at])
            except BadSample as error:
                yield self._give_up(rows[i : i + 1], error, self.fields[at])
                continue
            if relabel is not None:
                values[-1] = relabel(values[-1])
            sample = dict(zip(names, values)) if recipe.as_dict else tuple(values)
            yield sample if recipe.map is None else recipe.map(sample)

    def batch(self, rows: Rows, custom: Callable[[list[Any]], Any] | None) -> Batch | None:
        """None if every sample was skipped."""
        if custom is None and self._recipe.map is None:
            try:
                return self._by_column(rows)
            except (BadSample, DamagedPack):
                pass  # going sample by sample finds the one to name or skip
        samples = [sample for sample in self.samples(rows) if sample is not SKIPPED]
        return Batch((custom or collate)(samples)) if samples else None

    def finish(self, batch: Batch) -> Any:
        finish = self._decoders[0].finish
        return self.on_first(batch.data, finish) if batch.unfinished and finish else batch.data

    def on_first(self, data: Any, function: Transform) -> Any:
        """Apply a function to the first field of a batch, whatever holds it."""
        if isinstance(data, Mapping):
            first = self.names[0] if self.names[0] in data else next(iter(data))
            return {**data, first: function(data[first])}
        if isinstance(data, list | tuple):
            items = [function(data[0]), *data[1:]]
            return getattr(type(data), "_make", type(data))(items)
        return function(data)

    def name(self, row: Rows, field: int = 0) -> str:
        path, key = self._shards.paths(row, field)[0], index.key_names(row.table)[0]
        return f"{printable(path)} (key {key})"

    def _by_column(self, rows: Rows) -> Batch:
        """The same as collating the samples, without ever making them."""
        values = [d.many(self._shards.read(rows, f)) for d, f in zip(self._decoders, self.fields)]
        unfinished = self._decoders[0].finish is not None
        if unfinished and isinstance(values[0], list):
            values[0], unfinished = collate(values[0]), False
        batch = dict(zip(self.names, values)) | self._extras(rows)
        if self._view.split.labelled:
            relabel = self._recipe.target_transform
            if relabel is None:
                labels = torch.from_numpy(rows.table[:, index.LABEL].astype(np.int64))
            else:
                labels = collate(list(map(relabel, self._labels(rows))))
            values.append(labels)
            batch["label"] = labels
        return Batch(batch if self._recipe.as_dict else values, unfinished)

    def _labels(self, rows: Rows) -> list[Any]:
        labels: list[Any] = rows.table[:, index.LABEL].tolist()
        return labels

    def _extras(self, rows: Rows) -> dict[str, list[Any]]:
        if not self._recipe.as_dict:
            return {}
        return {
            "path": list(map(text, self._shards.paths(rows))),
            "key": index.key_names(rows.table),
        }

    def _give_up(self, row: Rows, error: PackerError, field: int = 0) -> object:
        message = f"Cannot read {self.name(row, field)}. {error}"
        if isinstance(error, BadSample):
            shard = printable(self._view.store.path(self._shards.shards[row.shard[0]].names[0]))
            message = (
                f"Cannot decode {self.name(row, field)} in {shard}: {error}. Mend or remove the "
                "file and run `packer build` again, with its checks on."
            )
        if self._recipe.on_error == "raise":
            raise type(error)(f'{message} To read on without it, pass on_error="skip".') from None
        log.warning("Skipping a sample. %s", message)
        return SKIPPED
