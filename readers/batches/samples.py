"""The decode stage: turns a `RawBatch` into the samples or the batch that the user asked for."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import get_worker_info

from packer import media
from packer.base.errors import BadSample, UsageError, require_choice
from packer.base.limits import Limits
from packer.media.image import decode as image_decoding
from packer.pack import labels
from packer.pack.snapshot import Field
from readers.batches import own_generators
from readers.batches.collate import (
    CollatedBatch,
    Target,
    collate,
    collate_as_lists,
    collate_mapped,
    collate_metadata,
    mapping_like,
)
from readers.batches.decoders import (
    PerField,
    Transform,
    field_decoder,
    joint_transform,
    require_videos_for_clips,
)
from readers.batches.read import RawBatch
from readers.images import Fused
from readers.images.geometry.step import UniformDraws
from readers.selection.part import SelectionPart

SKIPPED = object()  # stands for a bad sample, or a whole batch of them, so that counts stay right

# Called with a sample's position in its batch, the position of a field among those that are read,
# and why that file cannot be decoded. If it does not raise, the sample is skipped.
OnBadSample = Callable[[int, int, BadSample], None]


def raise_bad_sample(number: int, position: int, error: BadSample) -> NoReturn:
    """The `OnBadSample` that skips nothing."""
    raise error


@dataclass(eq=False, repr=False)
class SampleOptions:
    """The arguments that say what a sample looks like.

    docs/reference/reading/datasets.md describes them.

    Datasets inherit from this, so users read and set the arguments as attributes.
    """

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


SAMPLE_OPTION_NAMES = frozenset(field.name for field in dataclasses.fields(SampleOptions))


def copy_options(options: SampleOptions, **changes: Any) -> SampleOptions:
    """Return a dataset's options alone, with some changed."""
    return SampleOptions(**{name: getattr(options, name) for name in SAMPLE_OPTION_NAMES} | changes)


def user_functions(options: SampleOptions) -> list[Transform]:
    """Return the user's functions that run on each sample."""
    functions = (options.transform, options.target_transform, options.map)
    return [function for function in functions if function is not None]


@dataclass(slots=True)
class DecodedColumns:
    """A `RawBatch` after decoding and transforming, still by column."""

    fields: list[Any]  # what each field's `decode_column` returned, or a list with gaps
    labels: np.ndarray | list[Any] | None
    details: dict[str, list[Any]]


class SampleDecoder:
    """Decodes and collates the raw batches of one source, such as a pack, as `options` say.

    There are two ways through it, which give the same batch:

    - `samples`, then `collate_samples`. The user's `map` and `collate_fn` need whole samples.
    - `columns`, then `collate_columns`. That is faster, since it never makes a sample.

    If the `map` is fused, `joint` decodes the image, and `joint_batch` is the faster way.

    `source_fields` and `metadata_columns` are all that the source has. `source_name` is for
    messages. Its `derived_fields` are read only if the options name them.
    """

    def __init__(
        self,
        options: SampleOptions,
        source_fields: Sequence[Field],
        source_name: str,
        label_type: str | None,
        class_count: int = 0,
        limits: Limits = Limits(),  # noqa: B008  it is immutable
        metadata_columns: Sequence[str] = (),
        derived_fields: Sequence[Field] = (),
    ) -> None:
        require_choice("on_error", options.on_error, "raise", "skip")
        self.options = options
        self._label_type = label_type
        self._class_count = class_count
        by_default = [field.name for field in source_fields]
        source_fields = [*source_fields, *derived_fields]
        source_names = [field.name for field in source_fields]
        self.names = _chosen_fields(options, by_default, source_names, source_name)
        self.fields = [source_names.index(name) for name in self.names]  # as positions
        to_read = [source_fields[field] for field in self.fields]
        require_videos_for_clips(options.decode, to_read, source_name)
        image_decoding.allow(limits.max_pixels)
        shared = media.DecodeOptions(limits, exif=options.exif, sample_rate=options.sample_rate)
        self.field_decoders = [
            field_decoder(
                source_fields[field],
                options.decode,
                options.mode,
                shared,
                options.transform if position == 0 else None,
            )
            for position, field in enumerate(self.fields)
        ]
        # Whether `columns` takes the source's first field as a `raw.FileMatrix`.
        self.accepts_matrix = any(
            field == 0 and decoder.accepts_matrix
            for field, decoder in zip(self.fields, self.field_decoders)
        )
        # Where a sample has values as they were stored, by name or by position.
        self._stored_entries: set[str | int] = set(metadata_columns)
        for position, decoder in enumerate(self.field_decoders):
            if not decoder.kind.stacks and decoder.transform is None:
                self._stored_entries.add(self.names[position] if options.as_dict else position)
        self._prepared_worker_pid: int | None = None
        self._keys: Sequence[str | int] = self.names if options.as_dict else range(len(self.names))
        # The images of a detection pack are batched as lists, also in a split without labels.
        self.has_boxes = source_fields[0].has_boxes
        self.make_target: Callable[[Any, Any, bool], Any]  # from a label, its image and `exif`
        self._map, target_key = options.map, None
        if label_type == "boxes":
            from readers.compound import detection  # it imports torchvision

            self.make_target = detection.make_target
            self._require_same_size = detection.require_same_size
            target_key = "label" if options.as_dict else len(self.names)
            if self.fields[0] == 0:
                detection.require_no_geometry(options.transform)
            if isinstance(options.map, Fused):
                self._map = detection.sanitizing_objects(options.map.compose, target_key)
        self.joint = None
        if isinstance(options.map, Fused) and options.target_transform is None:
            self.joint = joint_transform(options.map, self.field_decoders, self._keys, target_key)

    @property
    def cropped_field(self) -> int | None:
        """The source's field of which only the part under a crop may be decoded, if any."""
        if self.joint is not None:
            return self.fields[self._keys.index(self.joint.layout.image)]
        return self.fields[0] if self.field_decoders[0].decodes_crops else None

    def samples(self, raw: RawBatch, on_bad_sample: OnBadSample) -> Iterator[Any]:
        """Yield each sample, or `SKIPPED`. A sample is decoded only when it is asked for."""
        samples = self._samples_before_joint(raw, on_bad_sample)
        if self.joint is None:
            return samples
        return self._through_joint(samples, on_bad_sample)

    def joint_batch(self, raw: RawBatch) -> CollatedBatch:
        """Make a whole batch with `joint`. A `BadSample` does not say which sample is bad."""
        assert self.joint is not None
        encoded = list(self._samples_before_joint(raw, raise_bad_sample))
        return CollatedBatch(*self.joint.batch(encoded, self.collate_samples))

    def _through_joint(self, encoded: Iterator[Any], on_bad_sample: OnBadSample) -> Iterator[Any]:
        assert self.joint is not None
        for number, sample in enumerate(encoded):
            try:
                result = SKIPPED if sample is SKIPPED else self.joint.samples([sample])[0]
            except BadSample as error:
                on_bad_sample(number, self._keys.index(self.joint.layout.image), error)
                result = SKIPPED
            yield result

    def _samples_before_joint(self, raw: RawBatch, on_bad_sample: OnBadSample) -> Iterator[Any]:
        """Do all of `samples`, but leave the image and the `map` to `joint`, if there is one."""
        self._prepare_worker()
        options = self.options
        map_function = self._map if self.joint is None else None
        left_encoded = None if self.joint is None else self.joint.layout.image
        columns = [*raw.files, *raw.details.values()]
        names = [*self.names, *raw.details]
        target_transform = None
        if raw.labels is not None:
            columns.append(self._targets(raw.labels))
            names.append("label")
            target_transform = options.target_transform
        decoders = [
            (position, decoder.decode_and_transform)
            for position, decoder in enumerate(self.field_decoders)
            if not decoder.keeps_bytes and self._keys[position] != left_encoded
        ]
        stored = zip(*columns)
        makes_targets = self._label_type == "boxes" and raw.labels is not None
        has_functions = makes_targets or target_transform is not None or map_function is not None
        if not (decoders or has_functions or options.as_dict):
            return stored

        def decoded() -> Iterator[Any]:
            for number, values in enumerate(map(list, stored)):
                try:
                    if makes_targets:
                        position = self.fields.index(0) if 0 in self.fields else 0
                        image = values[position] if 0 in self.fields else None
                        values[-1] = self.make_target(values[-1], image, options.exif)
                    for position, decode in decoders:
                        if values[position] is not None:
                            values[position] = decode(values[position])
                except BadSample as error:
                    on_bad_sample(number, position, error)
                    yield SKIPPED
                    continue
                if makes_targets and options.transform is not None and self.fields[0] == 0:
                    self._require_same_size(values[0], values[-1])
                if target_transform is not None:
                    values[-1] = target_transform(values[-1])
                sample = dict(zip(names, values)) if options.as_dict else tuple(values)
                yield sample if map_function is None else map_function(sample)

        return decoded()

    def collate_samples(self, samples: list[Any]) -> Any:
        """Make a batch of what `samples` yielded. Without a `map`, text and JSON stay lists."""
        if self.has_boxes:
            return collate_as_lists(samples)
        if self.options.map is not None:
            return collate_mapped(samples, self._stored_entries)
        collators: list[Transform] = [decoder.collate for decoder in self.field_decoders]
        if not self.options.as_dict:
            columns = map(list, zip(*samples))
            return [collator(column) for collator, column in zip([*collators, collate], columns)]
        by_name = {"label": collate, **dict(zip(self.names, collators))}
        return {
            name: by_name.get(name, collate_metadata)([sample[name] for sample in samples])
            for name in samples[0]
        }

    def columns(self, raw: RawBatch) -> DecodedColumns:
        """Decode and transform a batch one field at a time. It must need no `map`.

        A `BadSample` from this does not say which sample is bad; `samples` finds that out.
        """
        fields = []
        for decoder, files in zip(self.field_decoders, raw.files):
            if decoder.keeps_bytes:
                fields.append(files)
            elif _has_gaps(files):
                decode = decoder.decode_and_transform
                fields.append([None if data is None else decode(data) for data in files])
            else:
                fields.append(decoder.decode_column(files))
        return DecodedColumns(fields, self._label_column(raw.labels), raw.details)

    def collate_columns(self, columns: DecodedColumns) -> CollatedBatch:
        """Make a batch of what `columns` returned."""
        values = [
            decoder.collate(column) for decoder, column in zip(self.field_decoders, columns.fields)
        ]
        names = [*self.names, *columns.details]
        values += map(collate_metadata, columns.details.values())
        if columns.labels is not None:
            names.append("label")
            if isinstance(columns.labels, np.ndarray):
                values.append(torch.from_numpy(columns.labels))
            else:
                values.append(collate(columns.labels))
        has_finish = self.field_decoders[0].finish is not None
        unfinished = has_finish and not isinstance(columns.fields[0], list)
        seed = UniformDraws().seed() if self.field_decoders[0].finish_draws else None
        return CollatedBatch(
            dict(zip(names, values)) if self.options.as_dict else values, unfinished, seed
        )

    def finish(self, batch: CollatedBatch) -> Any:
        """Return a batch's data, after the conversions that it still needs."""
        if batch.unfinished and self.joint is not None:
            return self.joint.finish(batch.data)
        finish = self.field_decoders[0].finish
        if batch.unfinished and finish is not None:
            return self.apply_to_first_field(batch.data, lambda first: finish(first, batch.seed))
        return batch.data

    def apply_to_first_field(self, data: Any, function: Transform) -> Any:
        """Return a batch with a function applied to its first field, whatever holds that."""
        if isinstance(data, Mapping):
            first = self.names[0] if self.names[0] in data else next(iter(data))
            return mapping_like(data, {**data, first: function(data[first])})
        if isinstance(data, list | tuple):
            make = getattr(type(data), "_make", type(data))  # a named tuple has `_make`
            return make([function(data[0]), *data[1:]])
        return function(data)

    def sample_rates(self, position: int, part: SelectionPart) -> list[int]:
        """Return the rates at which one of the fields comes out of a part, if it has any."""
        if not self.field_decoders[position].kind.has_sample_rate:
            return []
        if self.options.sample_rate is not None:
            return [self.options.sample_rate]
        return part.sample_rates(self.fields[position])

    def _prepare_worker(self) -> None:
        """In a DataLoader's worker, make all transforms follow the seed that torch gave it."""
        if get_worker_info() and self._prepared_worker_pid != os.getpid():
            self._prepared_worker_pid = os.getpid()
            own_generators.replace(own_generators.find(user_functions(self.options)))

    def _label_column(self, stored: np.ndarray | list[Any] | None) -> np.ndarray | list[Any] | None:
        """Return a batch's transformed labels. An array of class ids stays one if it can."""
        if stored is None:
            return None
        target_transform = self.options.target_transform
        if target_transform is not None:
            return list(map(target_transform, self._targets(stored)))
        return stored if isinstance(stored, np.ndarray) else self._targets(stored)

    def _targets(self, stored: np.ndarray | list[Any]) -> list[Any]:
        """Return each sample's label in the form that a loss takes."""
        if isinstance(stored, np.ndarray):
            class_ids: list[int] = stored.tolist()
            return class_ids
        if self._label_type == "multi":
            return list(map(torch.from_numpy, labels.multi_hot(stored, self._class_count)))
        if self._label_type == "float":
            return [torch.tensor(x) if isinstance(x, list) else Target(x) for x in stored]
        return stored


def _chosen_fields(
    options: SampleOptions, by_default: list[str], known: list[str], source_name: str
) -> list[str]:
    """Return the names of the fields to read. Every name in the options must be `known`."""
    given = [options.fields] if isinstance(options.fields, str) else options.fields
    chosen = list(by_default if given is None else given)
    if not chosen:
        raise UsageError(
            f"fields= must name at least one of {', '.join(known)}. For labels and metadata alone, "
            "use the dataset's targets or table(), which read no file."
        )
    mentioned = list(chosen)
    for setting in (options.decode, options.mode):
        if isinstance(setting, Mapping):
            mentioned += setting
    for name in mentioned:
        if name not in known:
            raise UsageError(f"{source_name} has no field {name!r}. It has {', '.join(known)}.")
    return chosen


def _has_gaps(files: list[Any]) -> bool:
    """Return whether any sample lacks its file. In a `raw.FileMatrix` none does."""
    # `all` is several times quicker than `in`, and settles it unless a file is absent or empty.
    return isinstance(files, list) and not all(files) and None in files
