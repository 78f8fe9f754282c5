"""Sorts the values of a Python dataset's samples into fields, metadata and a label."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packer import media
from packer.base.errors import BadSample, PackerError
from packer.base.guesses import Guesses
from packer.base.text.texts import Texts
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.samples import NO_FILE, SampleLayout, has_label_field, metadata_name
from packer.layout.tables.labels import ParsedLabels, parse_column
from packer.options import normal_column
from packer.pack import formats
from packer.pack.index import to_json
from packer.pack.labels import NO_LABEL
from packer.pack.snapshot import Field
from packer.sources.objects.encode import encode
from packer.sources.objects.values import is_a, is_number, plain_value
from packer.sources.scratch import Scratch

ItemKey = str | int  # a value's key in a dict sample, or its position in a tuple

_MASK_MODES = ("P", "L", "1")  # Pillow's modes with one small number for each pixel


class ValueCollector:
    """Takes samples one by one, and writes their files to the spool. `finish` lists them."""

    def __init__(self, scratch: Scratch, label_type: str | None) -> None:
        self._scratch = scratch
        self._label_type = label_type  # as the user gave it
        self._listing = ListingBuilder()
        self._guesses = Guesses()
        self._offsets: list[int] = []  # of each listed file in the spool
        self._fields: dict[ItemKey, Field] = {}
        # For each field, by sample, the position of its file in the listing.
        self._files: dict[ItemKey, dict[int, int]] = {}
        self._labels: list[Any] = []
        self._metadata: list[dict[str, Any]] = []
        self._number_positions: set[int] = set()  # positions in tuples that became metadata
        self._last_is_label: bool | None = None  # the first tuple decides this for all

    def add(self, sample: Any) -> None:
        number = len(self._labels)
        items, label = self._take_label(sample)
        metadata = {}
        key: ItemKey = "label"
        try:
            self._labels.append(plain_value(label))
            for key, value in items.items():
                if isinstance(value, os.PathLike):
                    value = os.fspath(value)
                if is_number(value) or (key in ("path", "key") and isinstance(value, str)):
                    metadata[key if isinstance(key, str) else f"item{key}"] = plain_value(value)
                    if isinstance(key, int):
                        self._number_positions.add(key)
                elif value is not None:
                    self._add_file(number, key, value)
        except BadSample as error:
            raise PackerError(
                f"Cannot pack sample {number}: its item {key!r} {error}. Give images, arrays, "
                "tensors, text, bytes, numbers, or lists and dicts of numbers and text."
            ) from None
        self._metadata.append(metadata)

    def finish(self, class_names: Any) -> Listing:
        """Return the files and the samples. `class_names` are the dataset's, if it has any."""
        layout = self._unlabelled_layout()
        self._scratch.save_locations(Texts.built(self._listing.paths), self._offsets)
        if any(label is not None for label in self._labels):
            layout = self._with_labels(layout, class_names)
        return self._listing.finish(
            layout=self._with_metadata(layout), guesses=self._guesses.made()
        )

    def _take_label(self, sample: Any) -> tuple[Mapping[Any, Any], Any]:
        """Return a sample's other items, and its label or None.

        The label is `label` in a dict, and the last item of a tuple if that looks like one.
        """
        if hasattr(sample, "_asdict") and "label" in sample._fields:
            sample = sample._asdict()
        if isinstance(sample, Mapping):
            items = {str(key): value for key, value in sample.items()}
            label = items.get("label")
            is_image = is_a(label, "PIL.Image", "torchvision.Mask")
            if is_image or getattr(label, "ndim", 0) > 1:  # so it is a field named `label`
                return items, None
            return items, items.pop("label", None)

        values = list(sample) if isinstance(sample, tuple | list) else [sample]
        if isinstance(sample, list) and all(map(is_number, sample)):
            values = [np.asarray(sample)]
        if self._last_is_label is None:
            self._last_is_label = len(values) > 1 and self._could_be_label(values[-1])
        label = values.pop() if self._last_is_label else None
        return dict(enumerate(values)), label

    def _could_be_label(self, value: Any) -> bool:
        is_plain = value is None or isinstance(value, str) or is_number(value)
        return is_plain or self._label_type is not None

    def _add_file(self, number: int, key: ItemKey, value: Any) -> None:
        kind, extension, data = encode(value, self._is_mask(key, value))
        field = self._fields.get(key) or self._new_field(key, kind)
        if field.kind != kind.name:
            raise BadSample(
                f"is of the kind {kind.name}, but that of earlier samples is {field.kind}"
            )
        self._files[key][number] = len(self._offsets)
        self._offsets.append(self._scratch.append(data))
        extension_names_field = field.name == media.kind_of_extension(extension).name
        ending = extension if extension_names_field else f"{field.name}.{extension}"
        stamp = xxh3_64_intdigest(data) >> 1 or 1
        self._listing.add(f"{number:09d}.{ending}".encode(), len(data), stamp)

    def _is_mask(self, key: ItemKey, value: Any) -> bool:
        """Guess whether a value is a mask. The first sample that has the item decides for all."""
        if key in self._fields:
            return media.kind_named(self._fields[key].kind) is media.MASK
        if isinstance(key, str):
            return key == media.MASK.name
        # In torchvision's datasets, a mask is a palette or grey image after another image.
        follows_image = media.IMAGE in (media.kind_named(f.kind) for f in self._fields.values())
        return follows_image and getattr(value, "mode", None) in _MASK_MODES

    def _new_field(self, key: ItemKey, kind: media.Kind) -> Field:
        """Add a field that is named for its key or its kind, with a number if that is taken."""
        wanted = normal_column(key) if isinstance(key, str) else kind.name
        if not formats.is_field_name(wanted):
            raise PackerError(
                f"{key!r} cannot name a field. Use up to 40 ASCII letters, digits and _, starting "
                f"with a letter, and none of {', '.join(formats.RESERVED_NAMES)}."
            )
        taken = {field.name for field in self._fields.values()}
        name, number = wanted, 1
        while name in taken:
            number += 1
            name = f"{wanted}{number}"
        self._fields[key] = Field(name, kind.name, mode="unchanged")
        self._files[key] = {}
        return self._fields[key]

    def _unlabelled_layout(self) -> SampleLayout:
        samples = len(self._labels)
        if not self._fields:
            problem = "the samples hold only numbers and a label"
            if not samples:
                problem = "there are no samples"
            raise PackerError(
                f"Nothing to pack: {problem}. Give images, arrays or text. Text at the "
                "end of a tuple is its label, so give such samples as dicts."
            )
        keys = list(self._fields)
        if isinstance(keys[0], str):  # media first
            keys.sort(key=lambda key: not media.kind_named(self._fields[key].kind).is_media)
        else:
            keys.sort()
        fields = tuple(self._fields[key] for key in keys)
        files = np.full((samples, len(keys)), NO_FILE)
        for column, key in zip(files.T, keys):
            column[list(self._files[key])] = list(self._files[key].values())
        if NO_FILE in files[:, 0]:
            raise PackerError(
                f"Sample {files[:, 0].argmin()} lacks the first field, {fields[0].name}. "
                "Every sample needs it; leave that one out."
            )
        return SampleLayout(
            fields=fields,
            classes=(),
            splits={"": False},
            files=files,
            split=np.zeros(samples, np.int32),
            class_ids=np.full(samples, NO_LABEL, np.uint64),
        )

    def _with_labels(self, layout: SampleLayout, class_names: Any) -> SampleLayout:
        if has_label_field(layout.fields):
            raise PackerError(
                "The samples have a label and a field named labels. Rename the field."
            )
        labels = self._parse_labels()
        # A label of -1 says that there is none, and the build leaves that sample out by name.
        for position, (given, parsed) in enumerate(zip(self._labels, labels.values)):
            if parsed is None and given != -1:
                raise PackerError(
                    f"Sample {position} has no label, but others have. "
                    "Give it one, or leave it out."
                )
        classes = labels.classes
        if labels.type == "index" and isinstance(class_names, list | tuple):
            classes = _distinct_names(class_names) + classes[len(class_names) :]
        layout = layout.with_labels(labels.type, classes, labels.values)
        return replace(layout, splits={"": True}).with_warnings(*labels.warnings)

    def _parse_labels(self) -> ParsedLabels:
        """Parse the labels as a table's column, but let their Python types settle what they can."""
        column = [int(label) if isinstance(label, bool) else label for label in self._labels]

        def parse(label_type: str | None) -> ParsedLabels:
            return parse_column(column, label_type, lambda i: f"Sample {i}", self._guesses)

        types = set(map(type, column)) - {type(None)}
        if self._label_type:
            return parse(self._label_type)
        if float in types:
            return parse("float")
        if types == {str}:
            return parse("class")
        return parse(None)

    def _with_metadata(self, layout: SampleLayout) -> SampleLayout:
        names = {
            key: metadata_name(key, layout.fields) for entry in self._metadata for key in entry
        }
        if names:
            renamed = ({names[key]: entry[key] for key in entry} for entry in self._metadata)
            metadata = [to_json(entry).encode() for entry in renamed]
            layout = replace(layout, columns=tuple(sorted(names.values())), metadata=metadata)
        if self._number_positions:
            position = min(self._number_positions)
            layout = layout.with_warnings(
                f"Item {position} of the tuples is a number but not the last item, so it is the "
                f"metadata item{position}. If it is the label, give dicts with the key label."
            )
        return layout


def _distinct_names(class_names: Sequence[Any]) -> tuple[str, ...]:
    """Return one name for each class, adding its id to a name that an earlier class has.

    torchvision's ImageNet has a tuple of synonyms for each class, and two classes called `crane`.
    """
    names: list[str] = []
    seen = set()
    for class_id, given in enumerate(class_names):
        name = str(given[0] if isinstance(given, tuple) and given else given)
        names.append(f"{name} ({class_id})" if name in seen else name)
        seen.add(name)
    return tuple(names)
