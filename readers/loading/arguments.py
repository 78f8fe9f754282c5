"""Checks of a `Loader`'s arguments. Each error says what to use instead."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from packer.base.errors import UsageError
from readers.datasets.streaming import StreamingDataset
from readers.datasets.tars import TarStream
from readers.loading.buckets.request import BucketRequest
from readers.selection.grouping import Grouping, MinPerClass, checked_min_per_class
from readers.selection.selection import require_classes

_DATASET_ARGUMENTS = (
    *("balance", "class_weights", "sample_weights", "epoch_size"),
    *("rank", "world_size", "transform", "target_transform", "on_error"),
)
# The arguments of DataLoader that choose an order, each with what takes its place.
_ORDER_ARGUMENTS = {
    "sampler": (
        "Ranks are split without one. Use shuffle=True, the dataset's balance=, sample_weights= "
        "or subset(), or readers.MapDataset in torch's DataLoader"
    ),
    "batch_sampler": (
        "Use batch_size=, bucket_by=, max_batch_length=, bucket_by_length= or min_per_class=, or "
        "readers.MapDataset in torch's DataLoader"
    ),
    "generator": "Use seed=",
}


class _DefaultSize(int):
    """A number that can be told from an equal one which the user gave."""


DEFAULT_BATCH_SIZE = _DefaultSize(1)
ANY_BATCH_SIZE = 2**31  # under a budget, if the user sets no other limit


def require_streaming(dataset: object) -> None:
    """Raise unless this is an iterable dataset with an index."""
    if isinstance(dataset, TarStream):
        raise UsageError(f"{dataset.needs_index('Loader')} Or use torch's DataLoader.")
    if not isinstance(dataset, StreamingDataset):
        raise UsageError(
            f"Loader takes a dataset from open_dataset or mix, not a {type(dataset).__name__}. "
            "Use torch's DataLoader for others."
        )


def require_supported(batch_size: int | None, options: Mapping[str, Any]) -> None:
    """Raise if an argument for DataLoader belongs elsewhere, or would upset the order."""
    for name in _DATASET_ARGUMENTS:
        if name in options:
            raise UsageError(f"{name}= is an argument of open_dataset, not of Loader.")
    for name, instead in _ORDER_ARGUMENTS.items():
        if options.get(name) is not None:
            raise UsageError(f"Loader sets its own order, so {name}= cannot apply. {instead}.")
    if batch_size is None or not options.get("in_order", True):
        raise UsageError(
            "Loader counts whole batches in order, so it needs a batch_size and in_order=True. "
            "Otherwise use torch's DataLoader."
        )


def checked_device(given: torch.device | str | int | None) -> torch.device | None:
    if given is None:
        return None
    device = torch.device(given)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UsageError(f'device={given!r} needs CUDA, which is absent. Use device="cpu".')
    return device


def checked_buckets(bucket_by: Any, budget: Any, grouping: Grouping) -> BucketRequest | None:
    """Check the arguments that ask for buckets. `bucket_by_length` may name the budget's field."""
    if bucket_by is None and budget is None:
        return None
    if grouping.min_per_class:
        raise UsageError(
            "min_per_class= cannot be combined with bucket_by= or max_batch_length=, since each "
            "chooses a batch's samples. The dataset's balance=True goes with any of them."
        )
    return BucketRequest.checked(bucket_by, budget, grouping.length_field)


def checked_grouping(
    dataset: StreamingDataset, bucket_by_length: bool | str, min_per_class: MinPerClass | None
) -> Grouping:
    """Check the two arguments that decide which samples share a batch."""
    selection = dataset._shared_snapshot.selection
    if bucket_by_length and min_per_class:
        raise UsageError(
            "bucket_by_length= and min_per_class= both choose a batch's samples, so give only one. "
            "The dataset's balance=True goes with either."
        )
    if min_per_class is not None:
        require_classes(selection, "min_per_class=")
    if not bucket_by_length:
        return Grouping(min_per_class=checked_min_per_class(min_per_class or 0, selection.classes))
    if bucket_by_length is True:
        return Grouping(length_field=0)
    names = dataset._batch_maker(selection).decoders[0].names
    if bucket_by_length not in names:
        raise UsageError(
            f"bucket_by_length={bucket_by_length!r} must be True or one of the fields "
            f"{', '.join(names)}."
        )
    return Grouping(length_field=names.index(bucket_by_length))
