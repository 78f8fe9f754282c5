"""The collate stage: joins decoded values into a batch, as torch does where that works."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from packer.base.errors import UsageError
from readers.images.recycling import recycled_empty


class CollatedBatch(NamedTuple):
    """A batch on its way from a worker to the training loop.

    A fused transform leaves its last conversions, such as that to float, until the batch has
    crossed to its process and its device, since `uint8` moves faster. Until then the batch is
    *unfinished*.
    """

    data: Any
    unfinished: bool = False
    seed: int | None = None  # if finishing draws random numbers, in whichever process


class Target(float):
    """A numeric label. Its batches are float32, like a model's output, under any loader."""


def _torch_collate_table() -> dict[Any, Callable[..., Any]]:
    """Private API of torch: the table by which `default_collate` picks a function for each type.

    Its documentation says to extend the table, but no public module exports it.
    """
    from torch.utils.data._utils.collate import default_collate_fn_map

    return default_collate_fn_map


# Without this, a plain DataLoader would make float64 batches of numeric labels.
_torch_collate_table()[Target] = lambda batch, **_: torch.tensor(batch, dtype=torch.float32)


def stack_in_private_memory() -> None:
    """Keep `default_collate` out of /dev/shm, where it stacks tensors if it runs in a worker.

    This holds for the whole process, and so for a user's `collate_fn` too.
    """
    _torch_collate_table()[torch.Tensor] = _stack


def _stack(tensors: list[torch.Tensor], **_: Any) -> torch.Tensor:
    first = tensors[0]
    if not first.is_cpu or first.layout != torch.strided or first.is_nested or first.requires_grad:
        return torch.stack(tensors)
    return torch.stack(tensors, out=recycled_empty((len(tensors), *first.shape), first.dtype))


def collate(items: list[Any]) -> Any:
    """Do what torch's `default_collate` does, and say what to change where that fails.

    Values with gaps stay a list, and so do arrays that cannot be tensors. An entry that is a list
    of strings, such as captions, stays one list for each sample, where torch would transpose it.
    """
    first = items[0]
    if any(item is None for item in items) or _is_array_of_non_numbers(first):
        return items
    if _are_alike_dicts(items):
        return {name: _collate_entry([item[name] for item in items]) for name in first}
    if type(first) is tuple and all(type(i) is tuple and len(i) == len(first) for i in items):
        return [_collate_entry(list(column)) for column in zip(*items)]
    try:
        return default_collate(items)
    except (RuntimeError, TypeError, LookupError) as error:
        problem = _explain_failure(items, str(error))
        if problem is None:
            raise
        raise UsageError(f"Cannot batch these samples: {problem}, or give a collate_fn.") from None


def collate_mapped(samples: list[Any], stored_entries: Collection[str | int]) -> Any:
    """Like `collate`, for what a `map` returned.

    `stored_entries` are the names or positions at which a sample has metadata or JSON. Lists of
    plain values that are still there stay one for each sample, as they do without a `map`.
    """
    first = samples[0]
    if _are_alike_dicts(samples):
        keys = list(first)
    elif all(type(sample) is tuple and len(sample) == len(first) for sample in samples):
        keys = list(range(len(first)))
    else:
        return collate(samples)
    columns = {
        key: (_collate_stored if key in stored_entries else _collate_entry)(
            [sample[key] for sample in samples]
        )
        for key in keys
    }
    return columns if type(first) is dict else list(columns.values())


def collate_as_lists(samples: list[Any]) -> Any:
    """Batch detection samples as torchvision's models take them: each entry as a list.

    Only plain numbers, such as those of the metadata, become a tensor.
    """

    def column(values: list[Any]) -> Any:
        return values if torch.is_tensor(values[0]) else collate_metadata(values)

    if _are_alike_dicts(samples):
        return {name: column([sample[name] for sample in samples]) for name in samples[0]}
    if all(type(sample) in (tuple, list) and len(sample) == len(samples[0]) for sample in samples):
        return [column(list(values)) for values in zip(*samples)]
    return samples


def collate_metadata(values: list[Any]) -> Any:
    """Return a column of metadata as a tensor if every value is a number, and else as it is."""
    types = set(map(type, values))
    if types == {torch.Tensor}:  # such as the crop offsets of aspect buckets
        return torch.stack(values)
    fits_int64 = types == {int} and max(map(abs, values)) < 2**63
    if types == {bool} or fits_int64:
        return torch.tensor(values)
    if float in types and types <= {int, float}:
        return torch.tensor(values, dtype=torch.float64)
    return values


def mapping_like(original: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    """Return new values for a mapping's keys in a mapping of its type, such as a tokenizer's."""
    if type(original) is dict:
        return items
    try:
        if not isinstance(original, MutableMapping):
            return type(original)(items)  # type: ignore[call-arg]
        duplicate = copy.copy(original)  # which keeps its other attributes
        for key, value in items.items():
            duplicate[key] = value
        return duplicate
    except TypeError:  # it cannot be made like that
        return items


def sequence_like(original: list[Any] | tuple[Any, ...], items: list[Any]) -> Any:
    """Return new items in a list, a tuple or a named tuple of the original's type."""
    # `_make` is how a named tuple is made from a list. It is documented, despite its name.
    return getattr(type(original), "_make", type(original))(items)


def _collate_entry(values: list[Any]) -> Any:
    are_lists_of_strings = all(
        type(value) is list and all(type(item) is str for item in value) for value in values
    )
    return values if are_lists_of_strings else collate(values)


def _collate_stored(values: list[Any]) -> Any:
    if _are_alike_dicts(values):
        return {name: _collate_stored([value[name] for value in values]) for name in values[0]}
    types = set(map(type, values))
    cannot_be_joined = bool(types & {list, dict}) or (str in types and len(types) > 1)
    return values if cannot_be_joined and all(map(_is_json, values)) else collate(values)


def _is_json(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(map(_is_json, value.values() if type(value) is dict else value))
    return value is None or type(value) in (str, int, float, bool)


def _are_alike_dicts(items: list[Any]) -> bool:
    first = items[0]
    return all(type(item) is dict and item.keys() == first.keys() for item in items)


def _is_array_of_non_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biufc"


def _explain_failure(items: list[Any], message: str) -> str | None:
    """Return why torch could not collate these items and how to fix that, if it is known."""
    types = sorted({type(item).__name__ for item in items})
    if len(types) > 1:
        return f"some are {types[0]} and some {types[1]}. Make them alike with map="
    if "equal size" in message or "resize storage" in message:
        return (
            f"they differ in size ({message}). Resize or crop them with transform=, "
            "pad them with collate_fn=readers.pad_collate, group them with Loader's bucket_by="
        )
    if "PIL" in message:
        return "they are PIL images. End the transform with ToTensor or ToImage"
    return None
