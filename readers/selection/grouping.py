"""`Grouping`: the arguments of a `Loader` that decide which samples share a batch.

It joins what the index knows, lengths and classes, to the arrangers of `readers.order.grouping`.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from packer.base.errors import UsageError
from readers.order.grouping import ClassArranger, LengthArranger
from readers.order.shares import Arranger, Pass
from readers.selection.arguments import find_classes
from readers.selection.part import digest_of
from readers.selection.selection import FieldsByPart, Selection, require_classes

MinPerClass = int | Mapping[Any, int]  # as the user gives it


class Grouping(NamedTuple):
    """`bucket_by_length` and `min_per_class`, once they are checked. At most one is set."""

    length_field: int | None = None  # as a position among the fields that are read
    min_per_class: int | dict[int, int] = 0  # for every class, or by class id

    @property
    def sampling(self) -> str:
        """The arguments in words. Like `SelectionSpec.sampling`, the wording is frozen."""
        if self.length_field == 0:
            return "bucket_by_length=True"
        if self.length_field is not None:
            return f"bucket_by_length={self.length_field}"
        if isinstance(self.min_per_class, dict):
            return f"min_per_class=<{digest_of(repr(sorted(self.min_per_class.items())))[:8]}>"
        if self.min_per_class:
            return f"min_per_class={self.min_per_class}"
        return ""

    def arranger(
        self, selection: Selection, fields: FieldsByPart, this_pass: Pass
    ) -> Arranger | None:
        """Return what groups the samples of one pass, or None if they stay as they come."""
        if self.length_field is not None:
            field_by_part = [positions[self.length_field] for positions in fields]
            lengths = partial(selection.lengths, field_by_part=field_by_part)
            return LengthArranger(lengths, this_pass.shuffle)
        if self.min_per_class:
            require_classes(selection, "min_per_class=")
            class_ids, classes = selection.class_ids, selection.classes
            return ClassArranger(class_ids, classes, self.min_per_class, this_pass)
        return None


def checked_min_per_class(given: MinPerClass, classes: Sequence[Any]) -> int | dict[int, int]:
    """Return the user's `min_per_class` as one number or by class id. It is 0 if none is needed."""
    counts = given.values() if isinstance(given, Mapping) else [given]
    if not all(hasattr(count, "__index__") and count >= 0 for count in counts):
        raise UsageError(
            f"min_per_class={given!r} must be a whole number that is 0 or more, or a dict of "
            "such numbers by class."
        )
    if not isinstance(given, Mapping):
        return operator.index(given)
    class_ids = find_classes(given, classes, "min_per_class=")
    by_class = {i: operator.index(count) for i, count in zip(class_ids, counts) if count}
    return by_class or 0
