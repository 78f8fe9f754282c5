"""Collate sequences of different lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from packer.base.errors import UsageError
from readers.batches.decoders import collate


def pad_collate(
    samples: Sequence[Any] | None = None,
    padding_value: float | Mapping[Any, float] = 0,
    *,
    sequences: Sequence[str | int] | None = None,
) -> Any:
    """Turn `(sequence, label)` samples into `(padded, lengths, labels)`, in the same order.

    Dict samples give a dict with `lengths` added. `sequences` names the entries to pad, by key or
    position; the default is the first that is a sequence. Without `samples`, this returns a
    collate function that has the other arguments set. docs/batches.md has the details.
    """
    if samples is None:
        return partial(pad_collate, padding_value=padding_value, sequences=sequences)
    if isinstance(samples, Number):
        raise UsageError(f"Name the argument, as in pad_collate(padding_value={samples}).")
    columns = _columns(samples)
    names = _chosen(columns, sequences)
    fills = padding_value if isinstance(padding_value, Mapping) else {}
    if unknown := [name for name in (*names, *fills) if name not in columns]:
        raise UsageError(f"The samples have no entry {unknown[0]!r}. They have {list(columns)}.")
    if not isinstance(padding_value, Mapping):
        fills = dict.fromkeys(names, padding_value)

    batch: list[tuple[Any, Any]] = []
    lead = [len(tensor) for tensor in _tensors(columns[names[0]], names[0])]
    for name, values in columns.items():
        if name not in names and not all(map(_is_sequence, values)):
            batch.append((name, values if _is_ragged(values) else collate(values)))
            continue
        tensors = _tensors(values, name)
        lengths = [len(tensor) for tensor in tensors]
        if name not in names and lengths != lead and len(set(lengths)) > 1:
            raise UsageError(
                f"The entry {name!r} has lengths of its own. To pad it and get them, use "
                f"pad_collate(sequences={[*names, name]})."
            )
        batch.append((name, _padded(tensors, fills.get(name, 0), name)))
        if name in names:
            key = "lengths" if name == names[0] else f"{name}_lengths"
            if key in columns:
                raise UsageError(f"The samples already have an entry {key!r}. Rename it in map=.")
            batch.append((key, torch.tensor(lengths)))
    return dict(batch) if isinstance(samples[0], Mapping) else tuple(item for _, item in batch)


def _padded(tensors: list[torch.Tensor], fill: float, name: Any) -> torch.Tensor:
    dtype = tensors[0].dtype
    if not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool):
        bounds = torch.iinfo(dtype)
        if not (bounds.min <= fill <= bounds.max and fill == int(fill)):  # torch would wrap it
            raise UsageError(
                f"The entry {name!r} is of type {dtype}, which cannot hold the padding value "
                f"{fill}. Choose another value, or convert the entry with transform=."
            )
    return pad_sequence(tensors, True, fill)


def _columns(samples: Sequence[Any]) -> dict[Any, list[Any]]:
    if isinstance(samples[0], Mapping):
        names = dict.fromkeys(name for sample in samples for name in sample)
        return {name: [sample.get(name) for sample in samples] for name in names}
    if all(map(_is_sequence, samples)) and not isinstance(samples[0], tuple):
        return {0: list(samples)}
    return dict(enumerate(map(list, zip(*samples, strict=True))))


def _chosen(columns: dict[Any, list[Any]], sequences: Sequence[str | int] | None) -> list[Any]:
    if sequences:
        return [sequences] if isinstance(sequences, str) else list(sequences)
    found = (n for n, values in columns.items() if n != "label" and all(map(_is_sequence, values)))
    return [0 if 0 in columns else next(found, next(iter(columns)))]


def _is_sequence(value: Any) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple) and (not value or isinstance(value[0], Number))


def _is_ragged(values: list[Any]) -> bool:
    """Whether torch's collate would fail on such values, or transpose them, as with metadata."""
    kinds = set(map(type, values))
    return list in kinds or (str in kinds and len(kinds) > 1)


def _tensors(values: list[Any], name: Any) -> list[torch.Tensor]:
    try:
        tensors = [v if isinstance(v, torch.Tensor) else torch.tensor(v) for v in values]
        filled = [tensor for tensor in tensors if len(tensor)] or tensors
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(
            f"pad_collate pads tensors, arrays and lists of numbers, but the entry {name!r} is of "
            f"type {type(values[0]).__name__}. Tokenize or decode it with transform=, or choose "
            "another with sequences=."
        ) from None
    if len(shapes := {tensor.shape[1:] for tensor in filled}) > 1:
        found = " and ".join(
            str(list(t.shape)) for t in [*{t.shape[1:]: t for t in filled}.values()][:2]
        )
        raise UsageError(
            f"pad_collate pads the first axis, but the entry {name!r} also differs in others: "
            f"{found}. Put time first with transform=, as in `spectrogram.T`, and give "
            "all audio the same channels."
        )
    # An empty list has neither the type nor the shape of the others.
    dtype, (shape,) = reduce(torch.promote_types, {tensor.dtype for tensor in filled}), shapes
    return [t.to(dtype) if len(t) else torch.empty((0, *shape), dtype=dtype) for t in tensors]
