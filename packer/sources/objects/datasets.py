"""The samples and the class names of the objects that people pass to `packer.build`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from packer.base.errors import UsageError
from packer.sources.objects.values import is_a, is_array, plain_value


def samples_of(dataset: Any) -> Iterable[Any]:
    """Return the samples of a tuple or dict of columns, a map-style dataset or any iterable."""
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
    its_type = type(dataset)
    if hasattr(its_type, "iterrows"):
        raise UsageError("Cannot pack a DataFrame. Give its values, or to_dict('records').")
    if hasattr(its_type, "__iter__") or not hasattr(its_type, "__len__"):
        return dataset
    return map(dataset.__getitem__, range(len(dataset)))


def class_names(dataset: Any) -> Any:
    """Return the class names of a torchvision or Hugging Face dataset, or None if it has none.

    It may lie inside a `Subset` or a `ConcatDataset`.
    """
    if is_a(dataset, "torch.Subset"):
        return class_names(dataset.dataset)
    if is_a(dataset, "torch.ConcatDataset"):
        first, *others = map(class_names, dataset.datasets)
        return first if all(names == first for names in others) else None
    if is_a(dataset, "datasets.Dataset", "datasets.IterableDataset"):
        return getattr((dataset.features or {}).get("label"), "names", None)
    names = getattr(dataset, "classes", None)
    return plain_value(names) if is_array(names) else names


def _is_column(value: Any) -> bool:
    return is_array(value) or isinstance(value, list) or is_a(value, "pandas.Series")


def _rows(columns: Any) -> Iterator[tuple[Any, ...]]:
    lengths = [len(column) if hasattr(column, "__len__") else None for column in columns]
    if len(set(lengths)) != 1 or None in lengths:
        raise UsageError(
            f"The columns have the lengths {lengths}. Give each a row for each sample."
        )
    return zip(*columns)
