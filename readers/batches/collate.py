"""The collate stage: joins decoded values into a batch, as torch does where that works."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from packer.base.errors import UsageError


class CollatedBatch(NamedTuple):
    """A batch on its way from a worker to the training loop.

    A fused transform leaves its last conversions, such as that to float, until the batch has
    crossed to its process and its device, since `uint8` moves faster. Until then the batch is
    *unfinished*.
    """

    data: Any
    unfinished: bool = False


class Target(float):
    """A numeric label. Its batches are float32, like a model's output, under any loader."""


def _register_target_with_torch() -> None:
    """Private API of torch: the table by which `default_collate` picks a function for each type.

    Its documentation says to extend the table, but no public module exports it. Without this, a
    plain DataLoader would make float64 batches of numeric labels.
    """
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[Target] = lambda batch, **_: torch.tensor(batch, dtype=torch.float32)


_register_target_with_torch()


def collate(items: list[Any]) -> Any:
    """Do what torch's `default_collate` does, and say what to change where that fails.

    Values with gaps stay a list, and so do arrays that cannot be tensors.
    """
    first = items[0]
    if any(item is None for item in items) or _is_array_of_non_numbers(first):
        return items
    if type(first) is dict and all(type(i) is dict and i.keys() == first.keys() for i in items):
        return {name: collate([item[name] for item in items]) for name in first}
    if type(first) is tuple and all(type(i) is tuple and len(i) == len(first) for i in items):
        return [collate(list(column)) for column in zip(*items)]
    try:
        return default_collate(items)
    except (RuntimeError, TypeError, LookupError) as error:
        problem = _explain_failure(items, str(error))
        if problem is None:
            raise
        raise UsageError(f"Cannot batch these samples: {problem}, or give a collate_fn.") from None


def collate_metadata(values: list[Any]) -> Any:
    """Return a column of metadata as a tensor if every value is a number, and else as it is."""
    types = set(map(type, values))
    fits_int64 = types == {int} and max(map(abs, values)) < 2**63
    if types == {bool} or fits_int64:
        return torch.tensor(values)
    if float in types and types <= {int, float}:
        return torch.tensor(values, dtype=torch.float64)
    return values


def _is_array_of_non_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biufc"


def _explain_failure(items: list[Any], message: str) -> str | None:
    """Return why torch could not collate these items and how to mend that, if it is known."""
    types = sorted({type(item).__name__ for item in items})
    if len(types) > 1:
        return f"some are {types[0]} and some {types[1]}. Make them alike with map="
    if "equal size" in message or "resize storage" in message:
        return (
            f"they differ in size ({message}). Resize or crop them with transform=, "
            "pad them with collate_fn=readers.pad_collate"
        )
    if "PIL" in message:
        return "they are PIL images. End the transform with ToTensor or ToImage"
    return None
