"""The decode stage: turns a `RawBatch` into the samples or the batch that the user asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from torch.utils.data import get_worker_info

from packer import media
from packer.base.errors import BadSample, require_choice
from packer.base.limits import Limits
from packer.media.image import decode as image_decoding
from packer.pack.snapshot import Field
from readers.batches.collate import (
    CollatedBatch,
    collate,
    collate_as_lists,
    collate_mapped,
    collate_metadata,
    mapping_like,
    sequence_like,
)
from readers.batches.decoders import field_decoder, joint_transform
from readers.batches.decoders.base import FieldDecoder
from readers.batches.decoders.images import MaskDecoder, images_to_mark, marked_as_image
from readers.batches.decoders.labels import LabelColumn, LabelDecoder
from readers.batches.decoders.video import require_videos_for_clips
from readers.batches.options import (
    SampleOptions,
    Transform,
    chosen_fields,
    user_functions,
)
from readers.batches.read import RawBatch
from readers.batches.seeding import own_generators
from readers.compound.image_only import warn_if_mask_is_left_behind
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


@dataclass(slots=True)
class DecodedColumns:
    """A `RawBatch` after decoding and transforming, still by column."""

    fields: list[Any]  # what each field's `decode_column` returned, or a list with gaps
    labels: LabelColumn | None
    details: dict[str, list[Any]]


class SampleDecoder:
    """Decodes and collates the raw batches of one source, such as a pack, as `options` say.

    There are three ways to a batch:

    - By sample: `samples`, then `collate_samples`. The user's `map` and `collate_fn` need this.
    - By column: `columns`, then `collate_columns`. That is faster, since it never makes a sample.
    - Jointly: `joint_batch`. That is for `map=fuse(...)`, whose fast form is `joint`.

    The last two may leave some conversions to `finish`.

    `source_fields` and `metadata_columns` are all that the source has. `source_name` is for
    messages. Its `derived_fields` are read only if the options name them.

    In the methods, a *field* is a number among the source's fields, and a *position* is a number
    among those that are read. So `fields[position]` is a field.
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
        self._label_decoder = LabelDecoder(label_type, class_count)
        self._prepared_worker_pid: int | None = None

        all_fields = [*source_fields, *derived_fields]
        all_names = [field.name for field in all_fields]
        self.names = chosen_fields(options, all_names[: len(source_fields)], all_names, source_name)
        self.fields = [all_names.index(name) for name in self.names]
        # Where a sample has each of those: under its name in a dict, or at its position in a tuple.
        self._keys: Sequence[str | int] = self.names if options.as_dict else range(len(self.names))
        to_read = [all_fields[field] for field in self.fields]
        self.field_decoders = _field_decoders(to_read, options, limits, source_name)
        # Whether `columns` takes the source's first field as a `raw.FileMatrix`.
        self.accepts_matrix = any(
            field == 0 and decoder.accepts_matrix
            for field, decoder in zip(self.fields, self.field_decoders)
        )
        # The keys of metadata, text and JSON, whose lists `collate_mapped` must not transpose.
        self._stored_entries: set[str | int] = set(metadata_columns)
        for position, decoder in enumerate(self.field_decoders):
            if not decoder.kind.stacks and decoder.transform is None:
                self._stored_entries.add(self._keys[position])

        for name, decoder in zip(self.names[1:], self.field_decoders[1:]):
            if options.transform is not None and isinstance(decoder, MaskDecoder):
                warn_if_mask_is_left_behind(options.transform, name)

        # The images of a detection pack are batched as lists, also in a split without labels.
        self.has_boxes = all_fields[0].has_boxes
        self._labels_are_boxes = label_type == "boxes"
        self._map = options.map
        target_key = None
        if self._labels_are_boxes:
            target_key = "label" if options.as_dict else len(self.names)
            self._set_up_detection(target_key)
        self.joint = None
        if isinstance(options.map, Fused) and options.target_transform is None:
            self.joint = joint_transform(options.map, self.field_decoders, self._keys, target_key)
        self._images_to_mark = images_to_mark(options.map, self.field_decoders)

    def _set_up_detection(self, target_key: str | int) -> None:
        """Prepare to make detection targets, and refuse a `transform` that would misplace them."""
        from readers.compound import detection  # it imports torchvision

        # It takes a stored label, the sample's encoded image and `exif`.
        self.make_target: Callable[[Any, Any, bool], Any] = detection.make_target
        self._require_same_size = detection.require_same_size
        if self.fields[0] == 0:  # `transform` gets the image that the boxes belong to
            detection.require_no_geometry(self.options.transform)
        if isinstance(self.options.map, Fused):
            self._map = detection.sanitizing_objects(self.options.map.compose, target_key)

    @property
    def cropped_field(self) -> int | None:
        """The image field that a fused crop decodes only in part, if there is one."""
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
            columns.append(self._label_decoder.decode(raw.labels))
            names.append("label")
            target_transform = options.target_transform
        decoders = [
            (position, decoder.decode_and_transform)
            for position, decoder in enumerate(self.field_decoders)
            if not decoder.keeps_bytes and self._keys[position] != left_encoded
        ]
        stored = zip(*columns)
        makes_targets = self._labels_are_boxes and raw.labels is not None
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
                for position in self._images_to_mark:
                    values[position] = marked_as_image(values[position])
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
        labels = raw.labels
        if labels is not None:
            labels = self._label_decoder.decode_column(labels, self.options.target_transform)
        return DecodedColumns(fields, labels, raw.details)

    def collate_columns(self, columns: DecodedColumns) -> CollatedBatch:
        """Make a batch of what `columns` returned."""
        values = [
            decoder.collate(column) for decoder, column in zip(self.field_decoders, columns.fields)
        ]
        names = [*self.names, *columns.details]
        values += map(collate_metadata, columns.details.values())
        if columns.labels is not None:
            names.append("label")
            values.append(self._label_decoder.collate(columns.labels))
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
        """Apply a function to the first field of a batch, which may be a dict or a tuple."""
        if isinstance(data, Mapping):
            first = self.names[0] if self.names[0] in data else next(iter(data))
            return mapping_like(data, {**data, first: function(data[first])})
        if isinstance(data, list | tuple):
            return sequence_like(data, [function(data[0]), *data[1:]])
        return function(data)

    def sample_rates(self, position: int, part: SelectionPart) -> list[int]:
        """Return the sample rates at which a field is delivered. Only audio has any."""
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


def _field_decoders(
    fields: Sequence[Field], options: SampleOptions, limits: Limits, source_name: str
) -> list[FieldDecoder]:
    """Return a decoder for each field that is read. The first gets the user's `transform`."""
    require_videos_for_clips(options.decode, fields, source_name)
    image_decoding.allow(limits.max_pixels)
    shared = media.DecodeOptions(limits, exif=options.exif, sample_rate=options.sample_rate)
    transforms = [options.transform, *[None] * (len(fields) - 1)]
    return [
        field_decoder(field, options.decode, options.mode, shared, transform)
        for field, transform in zip(fields, transforms)
    ]


def _has_gaps(files: list[Any]) -> bool:
    """Return whether any sample lacks its file. In a `raw.FileMatrix` none does."""
    # `all` is several times quicker than `in`, and settles it unless a file is absent or empty.
    return isinstance(files, list) and not all(files) and None in files
