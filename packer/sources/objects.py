"""A dataset, an iterable or arrays as a source. Each value of a sample becomes a file."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packer import media
from packer.base.errors import BadSample, PackerError, UsageError
from packer.base.pool import Pool
from packer.base.progress import advance
from packer.layout import Layout, column_name
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.tables import labels
from packer.options import Options, normal_column
from packer.pack import formats, index
from packer.pack.index import to_json
from packer.pack.snapshot import Field
from packer.sources.encode import encode, is_a, is_array, is_image, plain_value
from packer.sources.scratch import Scratch


class Objects:
    """Samples are drawn once, in this process, and spooled. Their paths are their positions."""

    def __init__(self, dataset: Any, options: Options, scratch: Scratch) -> None:
        kind = type(dataset)
        if not (hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")):
            raise UsageError(
                f"Cannot pack an object of type {kind.__name__}. "
                "Give a path, a dataset, an iterable or an array."
            )
        self.name = re.sub(r"\W", "", kind.__name__.lower())
        self.identity = f"/python:{kind.__name__}"  # absolute, so the current folder has no say
        self._dataset, self._options, self._scratch = dataset, options, scratch
        self._listing: Listing | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dataset": None, "_listing": None}

    def scan(self, pool: Pool) -> Listing:
        import copy

        if self._listing is None:  # a generator cannot be drawn again if the build starts over
            self._listing = pool.run_here(self._draw, None)
        return copy.deepcopy(self._listing, {id(self._listing.paths): self._listing.paths})

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        return self._scratch.fetch(self._scratch.recall(path)[0], size), stamp

    def _draw(self, _: None) -> Listing:
        found = _Collector(self._scratch, self._options)
        for number, sample in enumerate(_samples(self._dataset)):
            found.add(number, sample)
            advance(1)
        return found.finish(class_names(self._dataset))


class _Collector:
    def __init__(self, scratch: Scratch, options: Options) -> None:
        self._scratch, self._options = scratch, options
        self._listing, self._offsets = ListingBuilder(), list[int]()
        self._fields: dict[Any, Field] = {}  # by dict key, or by position in a tuple
        self._files: dict[Any, dict[int, int]] = {}
        self._labels: list[Any] = []
        self._metadata: list[dict[str, Any]] = []
        self._numbered: set[int] = set()  # positions in tuples that became metadata
        self._last_is_label: bool | None = None

    def add(self, number: int, sample: Any) -> None:
        values, label = self._parts(sample)
        key, metadata = "label", {}
        try:
            self._labels.append(plain_value(label))
            for key, value in values.items():
                value = os.fspath(value) if isinstance(value, os.PathLike) else value
                if _is_number(value) or (key in ("path", "key") and isinstance(value, str)):
                    metadata[key if isinstance(key, str) else f"item{key}"] = plain_value(value)
                    if isinstance(key, int):
                        self._numbered.add(key)
                elif value is not None:
                    self._store(number, key, value)
        except BadSample as error:
            raise PackerError(
                f"Cannot pack sample {number}: its item {key!r} {error}. Give images, arrays, "
                "tensors, text, bytes, numbers, or lists and dicts of numbers and text."
            ) from None
        self._metadata.append(metadata)

    def _parts(self, sample: Any) -> tuple[dict[Any, Any], Any]:
        """The label is `label` in a dict, and the last item of a tuple if that looks like one."""
        if hasattr(sample, "_asdict") and "label" in sample._fields:
            sample = sample._asdict()
        if isinstance(sample, Mapping):
            values = {str(key): value for key, value in sample.items()}
            big = is_image(values.get("label")) or getattr(values.get("label"), "ndim", 0) > 1
            return values, None if big else values.pop("label", None)
        items = list(sample) if isinstance(sample, tuple | list) else [sample]
        if isinstance(sample, list) and all(map(_is_number, sample)):
            items = [np.asarray(sample)]
        if self._last_is_label is None:
            last = items[-1] if len(items) > 1 else ()
            forced = self._options.label_type is not None and len(items) > 1
            self._last_is_label = (
                forced or last is None or isinstance(last, str) or _is_number(last)
            )
        label = items.pop() if self._last_is_label else None
        return dict(enumerate(items)), label

    def _store(self, number: int, key: Any, value: Any) -> None:
        # A palette or grey image after another image is a mask, as in torchvision's datasets.
        field = self._fields.get(key)
        follows = isinstance(key, int) and any(f.kind == "image" for f in self._fields.values())
        guessed = follows and getattr(value, "mode", None) in ("P", "L", "1")
        is_mask = field.kind == "mask" if field else key == "mask" or guessed
        kind, extension, data = encode(value, is_mask)
        field = field or self._new_field(key, kind)
        if field.kind != kind:
            raise BadSample(f"is of the kind {kind}, but that of earlier samples is {field.kind}")
        self._files[key][number] = len(self._offsets)
        self._offsets.append(self._scratch.append(data))
        infix = "" if field.name == media.kind_of_extension(extension).name else f".{field.name}"
        path = f"{number:09d}{infix}.{extension}".encode()
        self._listing.add(path, len(data), xxh3_64_intdigest(data) >> 1 or 1)

    def _new_field(self, key: Any, kind: str) -> Field:
        base = normal_column(key) if isinstance(key, str) else kind
        if not formats.is_field_name(base):
            raise PackerError(
                f"{key!r} cannot name a field. Use up to 40 ASCII letters, digits and _, starting "
                f"with a letter, and none of {', '.join(formats.RESERVED_NAMES)}."
            )
        taken = {field.name for field in self._fields.values()}
        name = next(n for i in count(1) if (n := base + str(i) * (i > 1)) not in taken)
        self._fields[key], self._files[key] = Field(name, kind, "unchanged"), {}
        return self._fields[key]

    def finish(self, classes: Any) -> Listing:
        listing, samples = self._listing, len(self._labels)
        if not self._fields:
            problem = "hold only numbers and a label" if samples else "are none"
            raise PackerError(
                f"Nothing to pack: the samples {problem}. Give images, arrays or text. Text at the "
                "end of a tuple is its label, so give such samples as dicts."
            )
        self._scratch.remember(listing.paths, self._offsets)
        keys = list(self._fields)
        if isinstance(keys[0], str):
            keys.sort(key=lambda key: not media.kind_named(self._fields[key].kind).is_media)
        else:
            keys.sort()
        fields, files = tuple(self._fields[key] for key in keys), np.full((samples, len(keys)), -1)
        for column, key in zip(files.T, keys):
            column[list(self._files[key])] = list(self._files[key].values())
        if files[:, 0].min() < 0:
            raise PackerError(
                f"Sample {files[:, 0].argmin()} lacks the first field, {fields[0].name}. "
                "Every sample needs it; leave that one out."
            )
        label = np.full(samples, index.NO_LABEL, np.uint64)
        labelled = any(value is not None for value in self._labels)
        layout = Layout(fields, (), {"": labelled}, files, np.zeros(samples, np.int32), label)
        if labelled and any(field.name in ("label", "labels") for field in fields):
            raise PackerError(
                "The samples have a label and a field named labels. Rename the field."
            )
        if labelled:
            self._label(layout, classes)
        names = {key: column_name(key, fields) for entry in self._metadata for key in entry}
        if names:
            layout.columns = tuple(sorted(names.values()))
            renamed = ({names[key]: value for key, value in e.items()} for e in self._metadata)
            layout.metadata = [to_json(entry).encode() for entry in renamed]
        if self._numbered:
            layout.warnings.append(
                f"Item {min(self._numbered)} of the tuples is a number but not the last item, so "
                f"it is the metadata item{min(self._numbered)}. If it is the label, give dicts "
                "with the key label."
            )
        return listing.finish(layout=layout)

    def _label(self, layout: Layout, classes: Any) -> None:
        given = [int(value) if isinstance(value, bool) else value for value in self._labels]
        wanted, types = self._options.label_type, set(map(type, given)) - {type(None)}
        wanted = wanted or ("float" if float in types else "class" if types == {str} else None)
        found = labels.read(given, wanted, lambda i: f"Sample {i}")
        if wanted and not self._options.label_type:
            found.doubt_classes("give dicts, in which only the key label is one")
        if None in found.values:
            raise PackerError(
                f"Sample {found.values.index(None)} has no label, but others have. "
                "Give it one, or leave it out."
            )
        layout.label_type, layout.classes, layout.warnings = (
            found.type,
            found.classes,
            found.warnings,
        )
        if found.type in ("multi", "float"):
            layout.targets = found.values
        else:
            layout.label[:] = found.values
        if found.type == "index" and isinstance(classes, list | tuple):
            names = tuple(str(c[0] if isinstance(c, tuple) and c else c) for c in classes)
            # ImageNet has two classes called "crane", and a name must lead to one id.
            first = {name: i for i, name in reversed(list(enumerate(names)))}
            names = tuple(n if first[n] == i else f"{n} ({i})" for i, n in enumerate(names))
            layout.classes = names + found.classes[len(names) :]


def _samples(dataset: Any) -> Iterable[Any]:
    """A tuple or a dict of equally long columns, a map-style dataset, or any iterable."""
    if is_a(dataset, "torch.DataLoader"):
        raise UsageError("Cannot pack a DataLoader, whose items are batches. Give its .dataset.")
    if isinstance(dataset, Mapping):
        if any(is_a(part, "torch.Dataset", "datasets.Dataset") for part in dataset.values()):
            raise UsageError(
                f"Cannot pack the datasets {', '.join(map(str, dataset))} as one. Give each a "
                "pack of its own."
            )
        return (dict(zip(dataset, row)) for row in _rows(list(dataset.values())))
    if isinstance(dataset, tuple) and len(dataset) > 1 and _is_column(dataset[0]):
        return _rows(dataset)
    kind = type(dataset)
    if hasattr(kind, "iterrows"):
        raise UsageError("Cannot pack a DataFrame. Give its values, or to_dict('records').")
    if hasattr(kind, "__iter__") or not hasattr(kind, "__len__"):
        return dataset
    return map(dataset.__getitem__, range(len(dataset)))


def _is_column(value: Any) -> bool:
    return is_array(value) or isinstance(value, list) or is_a(value, "pandas.Series")


def class_names(dataset: Any) -> Any:
    """As torchvision or Hugging Face keeps them, also inside a `Subset` or `ConcatDataset`."""
    if is_a(dataset, "torch.Subset"):
        return class_names(dataset.dataset)
    if is_a(dataset, "torch.ConcatDataset"):
        first, *others = map(class_names, dataset.datasets)
        return first if all(names == first for names in others) else None
    if is_a(dataset, "datasets.Dataset", "datasets.IterableDataset"):
        return getattr((dataset.features or {}).get("label"), "names", None)
    names = getattr(dataset, "classes", None)
    return plain_value(names) if is_array(names) else names


def _rows(columns: Any) -> Iterator[tuple[Any, ...]]:
    lengths = [len(column) if hasattr(column, "__len__") else None for column in columns]
    if len(set(lengths)) != 1 or None in lengths:
        raise UsageError(
            f"The columns have the lengths {lengths}. Give each a row for each sample."
        )
    return zip(*columns)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_) or (is_array(value) and not value.ndim)
