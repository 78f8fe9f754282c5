"""Reads what decides each sample's bucket: an image's size, a shape, a length or a table's cell.

Functions that return an array for a selection have an entry for each of its samples.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from packer import media
from packer.base.arrays import combine_hashes
from packer.base.errors import UsageError
from packer.base.limits import Limits
from packer.commands.info.table import measured_columns
from packer.media.image.recode import ImageOptions
from packer.options import normal_column
from packer.pack import index
from packer.pack.index import Rows
from readers.batches.samples import SampleDecoder
from readers.loading.buckets.aspect import AspectBuckets
from readers.selection.part import SelectionPart
from readers.selection.selection import Selection
from readers.selection.table import table_pieces

_FILES_AT_ONCE = 256


def bucketed_image(part: SelectionPart, decoder: SampleDecoder) -> int:
    """Return the field whose size chooses a sample's aspect bucket.

    That is the first image that is read, or from which a field that is read was derived, or else
    the pack's first image.
    """
    own, content = len(part.fields), part.snapshot.content
    sources = [
        content.field_position(part.columns[f - own].source) for f in decoder.fields if f >= own
    ]
    for field in [*decoder.fields, *sources, *range(own)]:
        if field < own and part.kind_of(field) is media.IMAGE:
            return field
    raise UsageError(
        f"aspect_buckets needs images, and {part.name} has none. To batch arrays by their shape, "
        "give bucket_by= the name of their field."
    )


def image_sizes(
    part: SelectionPart, rows: Rows, field: int, exif: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's height and width as it is decoded, and as it was before `--max-side`."""
    rows = part.shards.with_image_sizes(rows)
    lacks_size = rows.present(field) & ~rows.has_image_size(field)
    if lacks_size.any():
        if part.split.shards[rows.shard[lacks_size][0]].adopted:
            fix = "Convert these tars with `packer build`, which records the sizes."
        else:
            fix = (
                "It was built in format version 1. "
                f"Run `packer update {part.store.given} --upgrade`, and open it again."
            )
        raise UsageError(
            f"These buckets need the sizes of the images, which the index of {part.name} lacks. "
            f"{fix}"
        )
    width, height, lies_on_side = rows.image_sizes(field).T
    if not exif:  # the index has the upright size, and this reader does not turn the image
        height, width = np.where(lies_on_side, (width, height), (height, width))
    original = np.column_stack([height, width])
    return ImageOptions(part.snapshot.options.get("max_side")).stored_sizes(original), original


def by_aspect(
    selection: Selection, decoders: Sequence[SampleDecoder], buckets: AspectBuckets
) -> np.ndarray:
    """Number the samples by the aspect bucket that is nearest to their image's shape."""
    pieces = []
    for part, decoder in zip(selection.parts, decoders):
        field, exif = bucketed_image(part, decoder), decoder.options.exif
        pieces += [buckets.nearest(image_sizes(part, r, field, exif)[0]) for r in part.scan()]
    return np.concatenate(pieces)


def by_shape(selection: Selection, decoders: Sequence[SampleDecoder], position: int) -> np.ndarray:
    """Number the samples by the shape of one of the fields that are read."""
    pieces = [
        _shape_keys(part, rows, decoder, position)
        for part, decoder in zip(selection.parts, decoders)
        for rows in part.scan()
    ]
    return np.unique(np.concatenate(pieces), return_inverse=True)[1]


def _shape_keys(
    part: SelectionPart, rows: Rows, decoder: SampleDecoder, position: int
) -> np.ndarray:
    """Return a number for each file. Files get the same one if they have the same shape."""
    field = decoder.fields[position]
    kind = part.kind_of(field)
    if kind is media.IMAGE and field < len(part.fields):
        sizes, _ = image_sizes(part, rows, field, decoder.options.exif)
        keys: np.ndarray = sizes[:, 0] << 32 | sizes[:, 1]
        return keys
    own_rows, own_field = part.rows_of_field(rows, field)
    if kind is not media.ARRAY:
        bits = _lengths(part, rows, decoder, position, "bucket_by=").view(np.uint64)
        return combine_hashes(bits, *own_rows.frame_sizes(own_field).T).view(np.int64)
    keys = own_rows.shape_hashes(own_field)
    # The index has the shapes of derived arrays only. The others must be read from their files.
    not_in_index = np.flatnonzero(own_rows.present(own_field) & (keys == 0))
    limits = Limits.from_recorded(part.snapshot.options)
    for start in range(0, len(not_in_index), _FILES_AT_ONCE):
        some = not_in_index[start : start + _FILES_AT_ONCE]
        shapes = (kind.shape(file, limits) or () for file in part.read(rows[some], field))
        keys[some] = np.array(list(map(index.shape_extent, shapes)), np.uint64).view(np.int64)
    return keys


def lengths(selection: Selection, decoders: Sequence[SampleDecoder], position: int) -> np.ndarray:
    """Return the seconds, rows or characters of one of the fields that are read."""
    pieces = [
        _lengths(part, rows, decoder, position, "max_batch_length=")
        for part, decoder in zip(selection.parts, decoders)
        for rows in part.scan()
    ]
    return np.concatenate(pieces)


def _lengths(
    part: SelectionPart, rows: Rows, decoder: SampleDecoder, position: int, argument: str
) -> np.ndarray:
    kind = part.kind_of(decoder.fields[position])
    if not kind.has_length:
        raise UsageError(
            f"{argument} needs a field with a length, such as audio, an array or text, but "
            f"{decoder.names[position]} of {part.name} is of the kind {kind.name}. Name another "
            'field, as in max_batch_length=200, bucket_by_length="text".'
        )
    if fixed_length := decoder.field_decoders[position].fixed_length:
        return np.full(len(rows), float(fixed_length))
    rows, field = part.rows_of_field(rows, decoder.fields[position])
    frames = rows.decoded_lengths(field)
    if not kind.has_sample_rate:
        return frames.astype(np.float64)
    rates = np.maximum(1, rows.sample_rates(field))
    if wanted := decoder.options.sample_rate:  # resampling may round up
        return np.asarray(-(-frames * wanted // rates) / wanted)
    return np.asarray(frames / rates)


def by_column(selection: Selection, name: str, fields: Sequence[str]) -> np.ndarray:
    """Number the samples by a column of `dataset.table()`. `fields` are for the error."""
    known = _column_names(selection)
    column = name if name in known else normal_column(name)
    if column not in known:
        raise UsageError(
            f"bucket_by={name!r} must be a column of the dataset's table ({', '.join(known)}), or "
            f"a field that it reads ({', '.join(fields)})."
        )
    if column in ("label", "label_id") and selection.label_type == "class":
        return np.maximum(selection.class_ids, 0)  # -1 marks samples that are never drawn
    # The whole table takes several times as long to make as one measured or metadata column.
    parts = selection.parts
    is_metadata = [column in part.snapshot.content.metadata for part in parts]
    if all(is_metadata) and f"meta_{column}" not in known:
        return _numbered(part.metadata_column(column) for part in parts)
    if not any(is_metadata) and all(column in _measured(p, p.locate(np.arange(0))) for p in parts):
        numbers = [_measured(part, rows)[column] for part in parts for rows in part.scan()]
        return np.unique(np.concatenate(numbers), return_inverse=True)[1]
    pieces = table_pieces(selection)
    return _numbered(piece.get(column) or [None] * len(piece["path"]) for piece in pieces)


def _measured(part: SelectionPart, rows: Rows) -> dict[str, np.ndarray]:
    return measured_columns(part.shards, rows, part.snapshot.content)


def _column_names(selection: Selection) -> list[str]:
    return list(dict.fromkeys(name for piece in table_pieces(selection, most=1) for name in piece))


def by_function(selection: Selection, function: Callable[[dict[str, Any]], Any]) -> np.ndarray:
    """Number the samples by what a function returns for their rows of `dataset.table()`."""
    gaps = dict.fromkeys(_column_names(selection))

    def results() -> Iterator[list[Any]]:
        for piece in table_pieces(selection):
            yield [function(gaps | dict(zip(piece, cells))) for cells in zip(*piece.values())]

    return _numbered(results())


def _numbered(pieces: Iterable[list[Any]]) -> np.ndarray:
    """Give equal values equal numbers, in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    arrays = []
    for values in pieces:
        if not set(map(type, values)) <= {str, int, bool, type(None)}:
            values = list(map(_comparable, values))
        for value in dict.fromkeys(values):
            numbers.setdefault(value, len(numbers))
        arrays.append(np.fromiter(map(numbers.__getitem__, values), np.int64, len(values)))
    return np.concatenate(arrays)


def _comparable(value: Any) -> Hashable:
    """Return a form of a value that can be hashed, and that equals itself."""
    if hasattr(value, "tolist"):  # tensors would be told apart by their identity
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_comparable, value))
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True, default=repr)
    return None if value != value else value  # NaN is a gap too
