"""Make samples and batches from located rows: read, decode, transform, and report bad ones."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from packer.base import limits
from packer.base.errors import BadSample, DamagedPack, PackerError, UsageError, require_choice
from packer.base.text import decode_path, printable
from packer.media.image import decode
from packer.pack import index
from packer.pack.index import Rows
from packer.sources.tars.samples import key_of
from readers.batches.decoders import PerField, Target, Transform, collate, decoder
from readers.images import Fused
from readers.selection.view import View

SKIPPED = object()

log = logging.getLogger("readers")


@dataclass(eq=False, repr=False)
class SampleOptions:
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
    sample_rate: int | None = None

    def _chosen(self, known: list[str], where: str) -> list[str]:
        """The names of the fields to read, out of those that the data has."""
        names = list(([self.fields] if isinstance(self.fields, str) else self.fields) or known)
        by_field = [s for s in (self.decode, self.mode) if isinstance(s, Mapping)]
        for name in (*names, *(name for setting in by_field for name in setting)):
            if name not in known:
                raise UsageError(f"{where} has no field {name!r}. It has {', '.join(known)}.")
        return names


class Batch(NamedTuple):
    data: Any
    unfinished: bool = False  # the first field still needs `Assembler.finish`


class Assembler:
    def __init__(self, view: View, recipe: SampleOptions) -> None:
        require_choice("on_error", recipe.on_error, "raise", "skip")
        self._view, self._shards, self._recipe = view, view.shards, recipe
        known = [field.name for field in view.fields]
        self.names = recipe._chosen(known, view.store.name)
        self.fields = [known.index(name) for name in self.names]
        transforms = [recipe.transform] + [None] * (len(self.fields) - 1)
        options, self._content = view.snapshot.options, view.snapshot.content
        decode.allow(options.get("max_pixels", 0))
        bounds = recipe.sample_rate, options.get("max_file_size", limits.MAX_FILE_SIZE)
        self._decoders = [
            decoder(view.fields[field], recipe.decode, recipe.mode, recipe.exif, transform, *bounds)
            for field, transform in zip(self.fields, transforms)
        ]
        self._predecoded = bool(options.get("decoded"))
        self._require_one_rate()
        self._require_a_label()
        self.runs_user_code = any(  # which might draw random numbers
            f is not None and not (isinstance(f, Fused) and f.only_converts)
            for f in (recipe.transform, recipe.target_transform, recipe.map)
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
        decoders = [(at, its.one) for at, its in enumerate(self._decoders) if not its.idle]
        names = [*self.names, *extras]
        if self._view.split.labelled:
            extras["label"] = self._targets(rows)
            names.append("label")
        relabel = recipe.target_transform if self._view.split.labelled else None
        stored = zip(*columns, *extras.values())
        if not (decoders or recipe.as_dict) and relabel is None and recipe.map is None:
            yield from stored
            return
        for i, found in enumerate(stored):
            values = list(found)
            try:
                for at, one in decoders:
                    if values[at] is not None:
                        values[at] = one(values[at])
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
        own = self.join if self._recipe.map is None else collate
        return Batch((custom or own)(samples)) if samples else None

    def labels(self, rows: Rows) -> list[Any]:
        """From the index: class ids, numbers, or lists of either; None if there are none."""
        if not self._view.split.labelled:
            return [None] * len(rows)
        if self._content.label_type in ("class", "index"):
            labels: list[Any] = rows.table[:, index.LABEL].tolist()
            return labels
        return [entry["label"] for entry in self._shards.metadata(rows)]

    def metadata(self, rows: Rows) -> list[dict[str, Any]]:
        """From the index. Every sample has every column, with None for a gap."""
        if not (names := self._content.metadata):
            return [{} for _ in range(len(rows))]
        return [{name: entry.get(name) for name in names} for entry in self._shards.metadata(rows)]

    def rates(self, position: int) -> list[int]:
        """The sample rates that this place of a sample can have, if it is decoded audio."""
        field, view = self.fields[position], self._view
        if view.fields[field].kind != "audio" or not self._decoders[position].stacks:
            return []
        if self._recipe.sample_rate is not None:
            return [self._recipe.sample_rate]
        return sorted(
            {rate for shard in view.split.shards for f, rate in shard.rates if f == field}
        )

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
        path, key = self._shards.paths(row, field)[0], self.keys(row)[0]
        return f"{printable(path)} (key {key})"

    def keys(self, rows: Rows) -> list[str]:
        """What the shards call these samples."""
        shards = self._shards.shards
        if not shards[0].adopted:
            return index.key_names(rows.keys)
        tars = (shards[which].adopted for which in rows.shard.tolist())
        return list(map(key_of, self._shards.paths(rows), tars))

    def _by_column(self, rows: Rows) -> Batch:
        """The same as joining the samples, without ever making them."""
        values, unfinished = list[Any](), False
        for its, field in zip(self._decoders, self.fields):
            pixels = self._predecoded and its.takes_even and not field
            column = (self._shards.read_pixels if pixels else self._shards.read)(rows, field)
            if field and None in column:
                values.append([None if data is None else its.one(data) for data in column])
            else:
                values.append(its.many(column))
                unfinished |= its.finish is not None
        if unfinished and isinstance(values[0], list):
            values[0], unfinished = collate(values[0]), False
        batch = dict(zip(self.names, values))
        batch |= {name: _plain(column) for name, column in self._extras(rows).items()}
        if self._view.split.labelled:
            relabel = self._recipe.target_transform
            if relabel is None and self._content.label_type in ("class", "index"):
                labels = torch.from_numpy(rows.table[:, index.LABEL].astype(np.int64))
            else:
                targets = self._targets(rows)
                labels = collate(list(map(relabel, targets)) if relabel else targets)
            values.append(labels)
            batch["label"] = labels
        return Batch(batch if self._recipe.as_dict else values, unfinished)

    def join(self, samples: list[Any]) -> Any:
        as_dict = self._recipe.as_dict
        columns = map(list, zip(*(s.values() for s in samples) if as_dict else samples))
        joins: dict[str, Transform] = dict(zip(self.names, (its.join for its in self._decoders)))
        joins.setdefault("label", collate)
        names = list(samples[0]) if as_dict else joins
        batch = {name: joins.get(name, _plain)(column) for name, column in zip(names, columns)}
        return batch if as_dict else list(batch.values())

    def _targets(self, rows: Rows) -> list[Any]:
        """Labels as a loss takes them."""
        labels = self.labels(rows)
        if self._content.label_type == "multi":
            hot = np.zeros((len(rows), len(self._content.classes)), np.float32)
            for row, ids in zip(hot, labels):
                row[ids] = 1
            return [torch.from_numpy(row) for row in hot]
        if self._content.label_type == "float":
            return [torch.tensor(x) if isinstance(x, list) else Target(x) for x in labels]
        return labels

    def _extras(self, rows: Rows) -> dict[str, list[Any]]:
        if not self._recipe.as_dict:
            return {}
        entries = self.metadata(rows) if self._content.metadata else []
        return {
            "path": list(map(decode_path, self._shards.paths(rows))),
            "key": self.keys(rows),
            **{name: [entry[name] for entry in entries] for name in self._content.metadata},
        }

    def _require_one_rate(self) -> None:
        rate, view = self._recipe.sample_rate, self._view
        if rate is not None and (not isinstance(rate, int | np.integer) or rate < 1):
            raise UsageError(f"sample_rate={rate!r} must be a whole number of Hz, such as 16000.")
        for position in range(len(self.fields)):
            if len(rates := self.rates(position)) > 1:
                raise UsageError(
                    f"{view.store.name} has audio at {', '.join(map(str, rates))} Hz. "
                    f"Pass sample_rate={rates[-1]}, or another rate, to resample it."
                )

    def _require_a_label(self) -> None:
        """torchvision's segmentation datasets give the mask to `target_transform`."""
        unlabelled = not any(split.labelled for split in self._content.splits)
        if self._recipe.target_transform is not None and unlabelled and len(self.fields) > 1:
            raise UsageError(
                f"target_transform= applies to the label, but {self._view.name} has none. To "
                f"transform the field {self.names[1]}, use map=, which gets the whole sample."
            )

    def _give_up(self, row: Rows, error: PackerError, field: int = 0) -> object:
        message = f"Cannot read {self.name(row, field)}. {error}"
        if isinstance(error, BadSample):
            shard = self._shards.shards[row.shard[0]]
            where = printable(self._view.store.path(shard.names[0]))
            fix = "Mend or remove the file and run `packer build` again, with its checks on."
            if shard.adopted:
                fix = "`packer build` converts these tars and leaves out such files."
            message = f"Cannot decode {self.name(row, field)} in {where}: {error}. {fix}"
        if self._recipe.on_error == "raise":
            raise type(error)(f'{message} To read on without it, pass on_error="skip".') from None
        log.warning("Skipping a sample. %s", message)
        return SKIPPED


def _plain(column: list[Any]) -> Any:
    """A batch of metadata: a tensor if every value is a number, and otherwise the list."""
    kinds = set(map(type, column))
    if kinds == {bool} or (kinds == {int} and max(map(abs, column)) < 2**63):
        return torch.tensor(column)
    if float in kinds and kinds <= {int, float}:
        return torch.tensor(column, dtype=torch.float64)
    return column
