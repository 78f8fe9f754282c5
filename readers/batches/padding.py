"""`pad_collate`, which makes a batch of sequences that differ in length.

An *entry* is one part of a sample. Its name is its key in a dict, or its position in a tuple. A
*column* is the list of one entry's values in all samples of the batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from packer.base.errors import UsageError
from packer.base.system.shortages import raise_if_shortage
from readers.batches.collate import collate


def pad_collate(
    samples: Sequence[Any] | None = None,
    padding_value: float | Mapping[Any, float] = 0,
    *,
    sequences: Sequence[str | int] | None = None,
) -> Any:
    """A `collate_fn` that pads sequences of different lengths, in any `DataLoader`.

    It pads tensors, arrays and lists of numbers along their first axis, and keeps the samples in
    order. See docs/reference/reading/loader.md.

    Args:
        samples: The samples of a batch. Leave them out to get a `collate_fn` that has the other
            arguments set, as in `pad_collate(padding_value=-1)`.
        padding_value: The number to pad with, or a dict of those by an entry's key or position.
        sequences: The keys or positions of the entries whose lengths the batch should have. The
            default is a tuple's first entry, or a dict's first sequence.

    Returns:
        `(padded, lengths, labels)` for `(sequence, label)` samples, where `padded` is `[batch,
        longest, ...]`. Dict samples give a dict that also has `lengths`, and `NAME_lengths` for
        each further entry in `sequences`.
    """
    if samples is None:
        return partial(pad_collate, padding_value=padding_value, sequences=sequences)
    if isinstance(samples, Number):
        raise UsageError(f"Name the argument, as in pad_collate(padding_value={samples}).")
    columns = _columns(samples)
    names = _sequence_names(columns, sequences)
    _require_entries(names, columns)
    if isinstance(padding_value, Mapping):
        _require_entries(padding_value, columns)
        padding_values = padding_value
    else:
        padding_values = dict.fromkeys(names, padding_value)

    entries = list(_batch_entries(columns, names, padding_values))
    if isinstance(samples[0], Mapping):
        return dict(entries)
    return tuple(value for _, value in entries)


def _columns(samples: Sequence[Any]) -> dict[Any, list[Any]]:
    """Return the column of each entry, by name. A key that a sample lacks gives None."""
    if isinstance(samples[0], Mapping):
        names = dict.fromkeys(name for sample in samples for name in sample)
        return {name: [sample.get(name) for sample in samples] for name in names}
    if _all_sequences(samples) and not isinstance(samples[0], tuple):
        return {0: list(samples)}  # each sample is a bare sequence
    return {position: list(column) for position, column in enumerate(zip(*samples, strict=True))}


def _sequence_names(
    columns: dict[Any, list[Any]], requested: Sequence[str | int] | None
) -> list[Any]:
    """Return the names of the entries whose lengths the batch reports."""
    if requested:
        return [requested] if isinstance(requested, str) else list(requested)
    if 0 in columns:
        return [0]
    for name, column in columns.items():
        if name != "label" and _all_sequences(column):
            return [name]
    return [next(iter(columns))]  # `_as_tensors` will say what is wrong with it


def _require_entries(names: Iterable[Any], columns: dict[Any, list[Any]]) -> None:
    for name in names:
        if name not in columns:
            raise UsageError(f"The samples have no entry {name!r}. They have {list(columns)}.")


def _batch_entries(
    columns: dict[Any, list[Any]], sequence_names: list[Any], padding_values: Mapping[Any, float]
) -> Iterator[tuple[Any, Any]]:
    """Yield the name and the value of each entry of the batch, with lengths after their sequence.

    A sequence that is not in `sequence_names`, such as an attention mask, gets no lengths. So it
    must have those of the first sequence that is, or one length in all samples.
    """
    first_name = sequence_names[0]
    first_lengths = [len(tensor) for tensor in _as_tensors(columns[first_name], first_name)]
    for name, column in columns.items():
        reports_lengths = name in sequence_names
        if not reports_lengths and not _all_sequences(column):
            yield name, column if _must_stay_a_list(column) else collate(column)
            continue

        tensors = _as_tensors(column, name)
        lengths = [len(tensor) for tensor in tensors]
        if not reports_lengths and lengths != first_lengths and len(set(lengths)) > 1:
            raise UsageError(
                f"The entry {name!r} has lengths of its own. To pad it and get them, use "
                f"pad_collate(sequences={[*sequence_names, name]})."
            )
        yield name, _pad(tensors, padding_values.get(name, 0), name)

        if reports_lengths:
            key = "lengths" if name == first_name else f"{name}_lengths"
            if key in columns:
                raise UsageError(f"The samples already have an entry {key!r}. Rename it in map=.")
            yield key, torch.tensor(lengths)


def _all_sequences(values: Sequence[Any]) -> bool:
    return all(map(_is_sequence, values))


def _is_sequence(value: Any) -> bool:
    """Whether a value can be padded: a tensor or an array with an axis, or a list of numbers."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple) and (not value or isinstance(value[0], Number))


def _must_stay_a_list(column: list[Any]) -> bool:
    """Whether torch's collate would fail on such values, or transpose them, as with metadata."""
    types = set(map(type, column))
    return list in types or (str in types and len(types) > 1)


def _as_tensors(column: list[Any], name: Any) -> list[torch.Tensor]:
    """Return a column as tensors of one dtype that differ only in their first axis."""
    try:
        tensors = [v if isinstance(v, torch.Tensor) else torch.tensor(v) for v in column]
        # An empty list has neither the dtype nor the shape of the others, so it has no say.
        non_empty = [tensor for tensor in tensors if len(tensor)] or tensors
    except (TypeError, ValueError, RuntimeError) as error:
        raise_if_shortage(error)
        raise UsageError(
            f"pad_collate pads tensors, arrays and lists of numbers, but the entry {name!r} is of "
            f"type {type(column[0]).__name__}. Tokenize or decode it with transform=, or choose "
            "another with sequences=."
        ) from None
    other_axes = _common_other_axes(non_empty, name)
    dtype = reduce(torch.promote_types, {tensor.dtype for tensor in non_empty})
    return [
        tensor.to(dtype) if len(tensor) else torch.empty((0, *other_axes), dtype=dtype)
        for tensor in tensors
    ]


def _common_other_axes(tensors: list[torch.Tensor], name: Any) -> torch.Size:
    """Return the shape that all tensors have after their first axis."""
    examples = {tensor.shape[1:]: tensor for tensor in tensors}
    if len(examples) > 1:
        one, another, *_ = examples.values()
        raise UsageError(
            f"pad_collate pads the first axis, but the entry {name!r} also differs in others: "
            f"{list(one.shape)} and {list(another.shape)}. Put time first with transform=, as in "
            "`spectrogram.T`, and give all audio the same channels."
        )
    return next(iter(examples))


def _pad(tensors: list[torch.Tensor], padding_value: float, name: Any) -> torch.Tensor:
    """Stack tensors as `[batch, longest, ...]`."""
    dtype = tensors[0].dtype
    if _would_be_altered(padding_value, dtype):
        raise UsageError(
            f"The entry {name!r} is of type {dtype}, which cannot hold the padding value "
            f"{padding_value}. Choose another value, or convert the entry with transform=."
        )
    return pad_sequence(tensors, batch_first=True, padding_value=padding_value)


def _would_be_altered(value: float, dtype: torch.dtype) -> bool:
    """Whether torch would silently wrap or cut a value to fit it into an integer dtype."""
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return False
    limits = torch.iinfo(dtype)
    return not (limits.min <= value <= limits.max and value == int(value))
