"""`BatchMaker`: reads, decodes and collates the samples of a `Selection`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import get_worker_info

from packer.base.errors import BadSample, DamagedPack, PackerError, UsageError
from packer.base.limits import Limits
from packer.pack.index import Rows
from packer.pack.labels import label_type_of
from readers.batches import mixing
from readers.batches.collate import CollatedBatch
from readers.batches.options import SampleOptions, user_functions
from readers.batches.read import PackReader, RawBatch
from readers.batches.samples import SKIPPED, SampleDecoder
from readers.compound.views import Views
from readers.images import Fused
from readers.selection.derived import derived_among, require_values
from readers.selection.part import SelectionPart
from readers.selection.rows import SelectedRows
from readers.selection.selection import Selection

if TYPE_CHECKING:
    from readers.images.convert.predecoded import FloatImageReader

CollateFunction = Callable[[list[Any]], Any]

_FEWEST_SAMPLES_FOR_KERNELS, _MOST_BYTES_FOR_KERNELS = 32768, 16 << 10

log = logging.getLogger("readers")


class BatchMaker:
    """Makes samples and batches from the rows of a selection, and names or skips bad samples.

    Each part has its own options, and so its own reader and decoder. Making a `BatchMaker` reads
    nothing and checks the options, so datasets make one early, to fail before any worker does.
    """

    def __init__(self, selection: Selection, options_by_part: Sequence[SampleOptions]) -> None:
        self._selection = selection
        self.decoders = [
            _checked_decoder(selection, part, options)
            for part, options in zip(selection.parts, options_by_part, strict=True)
        ]
        self.fields = [decoder.fields for decoder in self.decoders]  # by part
        self._readers = [
            PackReader(selection, part, decoder.fields, decoder.cropped_field)
            for part, decoder in enumerate(self.decoders)
        ]
        self.stored_fields = [reader.stored_fields for reader in self._readers]  # to load ahead
        self._merger = mixing.BatchMerger(selection, self.decoders) if selection.mix else None
        self._float_images: FloatImageReader | None = None
        # If so, making a batch may draw random numbers, and so must be seeded.
        self.runs_user_code = any(map(_has_user_code, options_by_part)) or any(
            field.is_random for decoder in self.decoders for field in decoder.field_decoders
        )
        self.user_functions = [f for options in options_by_part for f in user_functions(options)]

    def samples(self, rows: SelectedRows) -> Iterator[Any]:
        """Yield a sample or `SKIPPED` for each row. Each is decoded only when it is asked for."""
        return rows.interleave(
            {part: self._part_samples(part, own) for part, own in rows.by_part.items()}
        )

    def batch(self, rows: SelectedRows, collate_fn: CollateFunction | None) -> CollatedBatch | None:
        """Return the batch of these rows, or None if every sample was skipped."""
        if self.works_by_column(collate_fn):
            if self._merger is None:
                return self._part_batch(0, rows.by_part[0])
            batches = {part: self._part_batch(part, own) for part, own in rows.by_part.items()}
            with suppress(mixing.CannotMerge):
                return self._merger.merge(rows, batches)
        if self.works_jointly(collate_fn):
            with suppress(BadSample, DamagedPack):  # going sample by sample finds the bad one
                return self.decoders[0].joint_batch(self.read(0, rows.by_part[0], by_column=False))
        if collate_fn is None:
            # After any part's `map`, nothing is known of what the samples hold.
            collate_fn = (self._first_with_map() or self.decoders[0]).collate_samples
        return _collate_kept(self.samples(rows), collate_fn)

    def works_by_column(self, collate_fn: CollateFunction | None) -> bool:
        """Return whether batches are made a field at a time, and not a sample at a time."""
        if collate_fn is not None or self._first_with_map() or self.decoders[0].has_boxes:
            return False
        return self._merger is None or self._merger.is_worthwhile

    def load_kernels(self) -> None:
        """Load the kernel that resizes images, if it is needed. Augmentations load their own."""
        for function in self.user_functions:
            for fused in function.transforms if isinstance(function, Views) else [function]:
                if isinstance(fused, Fused):
                    fused.renderer.load_kernels()

    def use_kernels_if_worthwhile(self, rows: SelectedRows, finishes: bool) -> None:
        """Have batches read in compiled code, if that saves enough time to be worth loading Numba.

        It does not in a worker, since handing a batch over takes longer than reading it. `rows`
        are the first to be read. `finishes` says that batches are wanted finished, on the CPU.
        """
        if get_worker_info() is not None or self.runs_user_code:
            return
        for number, own in rows.by_part.items():
            part, decoder = self._selection.parts[number], self.decoders[number]
            with suppress(DamagedPack):  # reading the sample reports it
                if not part.shards.uses_kernels and _is_limited_by_copying(part, decoder, own):
                    part.shards.use_kernels()
                if part.shards.uses_kernels and finishes and self._merger is None:
                    self._float_images = _float_image_reader(part, decoder, own)

    def works_jointly(self, collate_fn: CollateFunction | None) -> bool:
        """Return whether a fused `map` makes whole batches; see `SampleDecoder.joint_batch`."""
        return collate_fn is None and self._merger is None and self.decoders[0].joint is not None

    def read(self, part: int, rows: Rows, by_column: bool) -> RawBatch:
        """Read some rows of one part, in the form that its decoder takes."""
        decoder = self.decoders[part]
        allow_matrix = by_column and decoder.accepts_matrix
        return self._readers[part].read(rows, decoder.options.as_dict, allow_matrix)

    def finish(self, batch: CollatedBatch) -> Any:
        """Return a batch's data, after the conversions that it still needs."""
        return self.decoders[0].finish(batch)

    def sample_name(self, row: SelectedRows) -> str:
        """Name one sample in a message."""
        ((part, own),) = row.by_part.items()
        return self._readers[part].sample_name(own)

    def _first_with_map(self) -> SampleDecoder | None:
        for decoder in self.decoders:
            if decoder.options.map is not None:
                return decoder
        return None

    def _part_batch(self, part: int, rows: Rows) -> CollatedBatch | None:
        """Make a batch of one part's rows by column, unless a sample is bad."""
        decoder = self.decoders[part]
        try:
            if self._float_images and (images := self._float_images.read(rows)) is not None:
                return self._finished_batch(images, rows)
            raw = self.read(part, rows, by_column=True)
            return decoder.collate_columns(decoder.columns(raw))
        except (BadSample, DamagedPack):
            pass  # going sample by sample finds the one to name or skip
        return _collate_kept(self._part_samples(part, rows), decoder.collate_samples)

    def _finished_batch(self, images: Any, rows: Rows) -> CollatedBatch:
        """Add the labels and metadata to images that a kernel has read and converted."""
        decoder = self.decoders[0]
        columns = decoder.columns(self._readers[0].with_files([], rows, decoder.options.as_dict))
        columns.fields.append(images)
        return CollatedBatch(decoder.collate_columns(columns).data)

    def _part_samples(self, part: int, rows: Rows) -> Iterator[Any]:
        """Read some rows of one part, and return their samples as `samples` does."""
        reader = self._readers[part]
        try:
            raw = self.read(part, rows, by_column=False)
        except DamagedPack as error:
            return self._samples_around_damage(part, rows, error)

        def on_bad_sample(number: int, position: int, error: BadSample) -> None:
            row = rows[number : number + 1]
            message = reader.explain_undecodable(row, reader.fields[position], error)
            self._raise_or_log(part, type(error), message)

        return self.decoders[part].samples(raw, on_bad_sample)

    def _samples_around_damage(self, part: int, rows: Rows, error: DamagedPack) -> Iterator[Any]:
        """Yield the samples of rows that could not be read together, reading one at a time."""
        if len(rows) == 1:
            name = self._readers[part].sample_name(rows)
            self._raise_or_log(part, type(error), f"Cannot read {name}. {error}")
            yield SKIPPED
            return
        for number in range(len(rows)):
            yield from self._part_samples(part, rows[number : number + 1])

    def _raise_or_log(self, part: int, error_type: type[PackerError], message: str) -> None:
        if self.decoders[part].options.on_error == "raise":
            raise error_type(f'{message} To read on without it, pass on_error="skip".') from None
        log.warning("Skipping a sample. %s", message)


def _collate_kept(samples: Iterable[Any], collate_fn: CollateFunction) -> CollatedBatch | None:
    """Collate the samples that were not skipped, or return None if there are none."""
    kept = [sample for sample in samples if sample is not SKIPPED]
    return CollatedBatch(collate_fn(kept)) if kept else None


def _has_user_code(options: SampleOptions) -> bool:
    """Return whether making a sample runs code that might draw random numbers."""
    return not all(
        isinstance(function, Fused) and function.only_converts
        for function in user_functions(options)
    )


def _is_limited_by_copying(part: SelectionPart, decoder: SampleDecoder, rows: Rows) -> bool:
    """Return whether a part has many small samples, which need no decoding and no waiting."""
    if part.total < _FEWEST_SAMPLES_FOR_KERNELS or part.mean_sample_bytes > _MOST_BYTES_FOR_KERNELS:
        return False
    keeps_bytes = all(field.keeps_bytes for field in decoder.field_decoders)
    takes_pixels = decoder.accepts_matrix and part.snapshot.options.get("decoded")
    own_fields = [field for field in decoder.fields if field < len(part.fields)]
    if not own_fields or not (keeps_bytes or takes_pixels):
        return False
    return part.shards.cached(rows, own_fields, if_unknown=True)


def _float_image_reader(
    part: SelectionPart, decoder: SampleDecoder, rows: Rows
) -> FloatImageReader | None:
    """Return a reader that does all the work on a sample's only field, if there can be one."""
    transform, field = decoder.options.transform, decoder.field_decoders[0]
    is_fused_image = field.finish is not None and decoder.fields == [0]
    if not (is_fused_image and isinstance(transform, Fused) and transform.scaling):
        return None
    from readers.images.convert.predecoded import FloatImageReader

    example = part.read(rows[:1], 0)[0] if len(rows) else b""
    return FloatImageReader.like(part.shards, example, field.options.mode, transform.scaling)


def _checked_decoder(
    selection: Selection, part: SelectionPart, options: SampleOptions
) -> SampleDecoder:
    """Return the decoder of one part, unless the options do not fit its pack."""
    limits = Limits.from_recorded(part.snapshot.options)
    class_count = len(selection.classes)
    decoder = SampleDecoder(
        options,
        part.fields,
        part.name,
        part.label_type,
        class_count,
        limits,
        selection.metadata_columns,
        part.derived_fields,
    )
    require_values(part.store, part.snapshot, derived_among(decoder.names, part.snapshot))
    _require_one_sample_rate(part, decoder)
    # torchvision's segmentation datasets give the mask to `target_transform`, so users try that.
    has_labels = label_type_of(part.snapshot.content) is not None
    if options.target_transform is not None and not has_labels and len(decoder.names) > 1:
        raise UsageError(
            f"target_transform= applies to the label, but {part.name} has none. To "
            f"transform the field {decoder.names[1]}, use map=, which gets the whole sample."
        )
    return decoder


def _require_one_sample_rate(part: SelectionPart, decoder: SampleDecoder) -> None:
    wanted = decoder.options.sample_rate
    if wanted is not None and not (isinstance(wanted, int | np.integer) and wanted >= 1):
        raise UsageError(f"sample_rate={wanted!r} must be a whole number of Hz, such as 16000.")
    for position in range(len(decoder.fields)):
        rates = decoder.sample_rates(position, part)
        if len(rates) > 1:
            raise UsageError(
                f"{part.name} has audio at {', '.join(map(str, rates))} Hz. "
                f"Pass sample_rate={rates[-1]}, or another rate, to resample it."
            )
