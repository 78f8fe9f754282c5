"""Checks of the arguments that name classes, give weights, or size an epoch or a batch."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from packer.base.errors import UsageError
from packer.base.text import first_few


def find_classes(wanted: Iterable[Any], classes: Sequence[Any], argument: str) -> list[int]:
    """Return the ids of the classes that the user's `argument` gives by their names or ids."""
    ids = {name: class_id for class_id, name in reversed(list(enumerate(classes)))}
    return [_find_class(one, classes, ids, argument) for one in wanted]


def _find_class(wanted: Any, classes: Sequence[Any], ids: dict[Any, int], argument: str) -> int:
    # The classes of a `StratifiedBatchSampler` may be numbers. A number is then no id.
    have_names = not classes or isinstance(classes[0], str)
    if have_names and _is_whole_number(wanted) and 0 <= operator.index(wanted) < len(classes):
        class_id = operator.index(wanted)
        if classes[class_id] != str(class_id) and str(class_id) in ids:
            raise UsageError(
                f"{argument} has {class_id}, which may be the class '{class_id}', or the class "
                f"{classes[class_id]!r} that has this id. Give the name as a string."
            )
        return class_id
    name = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    if isinstance(name, Hashable) and name in ids:
        return ids[name]
    similar = difflib.get_close_matches(str(wanted), classes) if have_names else []
    raise UsageError(
        f"{argument} names the class {wanted!r}, which does not exist. There are "
        f"{len(classes):,}, such as {first_few(similar or classes, show=repr)}."
    )


def checked_weights(values: Any, argument: str) -> np.ndarray:
    """Return the user's weights as a flat float64 array of finite numbers that are 0 or more."""
    if isinstance(values, Mapping):
        raise UsageError(f"{argument} must be a list of numbers, not a dict.")
    try:
        numbers = values.tolist() if hasattr(values, "tolist") else list(values)
        weights = np.array(numbers, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{argument} must hold numbers ({error}).") from None
    if weights.ndim != 1:
        raise UsageError(f"{argument} must be a flat list, but its shape is {weights.shape}.")
    wrong = weights[~(np.isfinite(weights) & (weights >= 0))]
    if len(wrong):
        raise UsageError(
            f"{argument} holds {first_few(wrong.tolist(), show=repr)}. Each weight must be a "
            "finite number that is 0 or more."
        )
    return weights


def checked_epoch_size(size: Any) -> int | None:
    """Return the user's `epoch_size` as a Python integer, or None if none was given."""
    if size is None:
        return None
    if not (_is_whole_number(size) and 0 < size < 2**40):
        raise UsageError(
            f"epoch_size={size!r} must be a whole number from 1 to 2**40: the samples of all "
            "ranks in one epoch."
        )
    return operator.index(size)


def checked_batch_size(size: int) -> int:
    """Return the user's `batch_size` as a Python integer."""
    if operator.index(size) < 1:
        raise UsageError(f"batch_size={size} must be at least 1.")
    return int(size)


def _is_whole_number(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)
