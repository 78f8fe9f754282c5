"""Give a sample from an unindexed tar the shape that it would have in a pack."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from packer import media
from packer.base.errors import BadSample, UsageError
from packer.base.limits import Limits
from packer.base.problems import Problem
from packer.base.text import decode_path, printable
from packer.sources.tars import samples, schema, stream
from readers.batches.assemble import SampleOptions
from readers.batches.decoders import decoder

log = logging.getLogger("readers")


class TarAssembler:
    def __init__(self, found: schema.Schema, recipe: SampleOptions, name: str) -> None:
        self._schema, self._recipe = found, recipe
        self._names = recipe._chosen([field.name for field in found.fields], name)
        self._places = [[field.name for field in found.fields].index(n) for n in self._names]
        transforms = [recipe.transform] + [None] * (len(self._names) - 1)
        settings = recipe.decode, recipe.mode, recipe.exif
        self._decoders = [
            decoder(found.fields[place], *settings, transform, recipe.sample_rate)
            for place, transform in zip(self._places, transforms)
        ]
        self._schemas: dict[tuple[bytes, ...], schema.Schema] = {}  # by a sample's extensions
        self._rates: dict[int, int] = {}

    def make(self, sample: stream.Sample) -> Any:
        key, members = sample
        recipe, cls, skipped = self._recipe, members.get(samples.CLS), list[Problem]()
        if (shape := tuple(members)) not in self._schemas:
            self._schemas[shape] = self._fit(members)
        label = samples.class_id(cls[1]) if cls else samples.NO_CLASS
        row = self._schemas[shape].arrange("", members, label, skipped)
        if row is None or row[0] is None:
            raise BadSample(f"Cannot use {printable(skipped[0].path)}: {skipped[0].reason}.")
        decoded = [self._decode(at, row[place]) for at, place in enumerate(self._places)]
        labels = {}
        if self._schema.labelled[""]:
            relabel = recipe.target_transform
            labels["label"] = label if relabel is None else relabel(label)
        if not recipe.as_dict:
            return (*decoded, *labels.values())
        return dict(
            zip(self._names, decoded), path=decode_path(row[0][0]), key=decode_path(key), **labels
        )

    def _decode(self, at: int, member: tuple[bytes, bytes] | None) -> Any:
        if member is None:
            return None
        (path, data), its = member, self._decoders[at]
        try:
            kind = self._schema.fields[self._places[at]].kind
            if kind == "audio" and its.stacks and self._recipe.sample_rate is None:
                rate = media.AUDIO.measure(data, Limits()).sample_rate
                if rate != (first := self._rates.setdefault(at, rate)):
                    raise UsageError(
                        f"{printable(path)} has audio at {rate} Hz, and earlier samples at "
                        f"{first} Hz. Pass sample_rate= to resample it."
                    )
            return its.one(data)
        except BadSample as error:
            raise BadSample(f"Cannot decode {printable(path)}: {error}.") from None

    def _fit(self, members: stream.Members) -> schema.Schema:
        """An extension that the first samples lacked joins its field, as `png` does `jpg`'s."""
        places: dict[bytes, int] = {}
        for extension in sorted(members, key=lambda e: e not in self._schema.places):
            place = self._schema.place_for(extension)
            if place is not None and place not in places.values():
                places[extension] = place
            elif extension != samples.CLS or not self._schema.labelled[""]:
                log.warning(
                    "Leaving out %s and others like it, since the first samples have no such "
                    "field. `packer index` finds every field.",
                    printable(members[extension][0]),
                )
        return replace(self._schema, places=places)
