"""`BucketRequest`, a loader's arguments about buckets, and the `SampleBuckets` they give."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from packer.base.errors import UsageError
from packer.base.text import count, first_few, printable
from readers.batches.samples import SampleDecoder
from readers.loading.buckets import keys
from readers.loading.buckets.aspect import AspectBuckets, aspect_buckets
from readers.order.buckets import Bucketing, BucketShare
from readers.order.shares import Pass
from readers.selection.part import digest_of
from readers.selection.selection import Selection

BucketBy = AspectBuckets | str | Callable[[dict[str, Any]], Any]

_NAMED_SAMPLES = 10  # in the warning about those over the budget


class SampleBuckets:
    """The buckets of one selection's samples. Workers get a copy, so they call no function."""

    def __init__(
        self, selection: Selection, bucketing: Bucketing, aspect: AspectBuckets | None
    ) -> None:
        self.selection_key = selection.key
        self.aspect = aspect  # if images are to be cropped to their buckets
        self._bucketing = bucketing
        # Loader states hold this. It has the lengths too, since resampling changes them.
        lengths = () if bucketing.lengths is None else (bucketing.lengths,)
        self.digest = digest_of(bucketing.groups, *lengths)
        self._latest: tuple[Pass, BucketShare] | None = None
        self._epoch_steps: dict[Pass, int] = {}

    def share(self, selection: Selection, this_pass: Pass) -> BucketShare:
        """Return a rank's batches. The latest result is kept, and forked workers inherit it."""
        if self._latest is None or self._latest[0] != this_pass:
            weighted = selection.weighted_order is not None
            self._latest = this_pass, BucketShare(selection, this_pass, self._bucketing, weighted)
        return self._latest[1]

    def steps(self, selection: Selection, whole_pass: Pass) -> int:
        """Return a rank's steps in a pass. Only weights make that differ from epoch to epoch."""
        key = whole_pass if selection.weighted_order else whole_pass._replace(seed=0, epoch=0)
        if key not in self._epoch_steps:
            self._epoch_steps = {key: self.share(selection, whole_pass).steps}
        return self._epoch_steps[key]


class BucketRequest(NamedTuple):
    """`bucket_by` and `max_batch_length`, once they are checked. At least one is set."""

    by: BucketBy | None
    budget: float | None
    length_field: int  # as a position among the fields that are read

    @classmethod
    def checked(cls, by: Any, budget: Any, length_field: int | None) -> BucketRequest:
        if by is aspect_buckets:
            raise UsageError("Call it: bucket_by=readers.aspect_buckets(area=512**2, step=64).")
        if not (by is None or isinstance(by, AspectBuckets | str) or callable(by)):
            raise UsageError(
                f"bucket_by={by!r} must be readers.aspect_buckets(...), the name of a column or a "
                "field, or a function of a row of the dataset's table."
            )
        if budget is None and length_field is not None:
            raise UsageError(
                "bucket_by= and bucket_by_length= both choose a batch's samples. To batch by "
                "length within each bucket, give max_batch_length= instead."
            )
        is_number = isinstance(budget, numbers.Real) and not isinstance(budget, bool)
        if budget is not None and not (is_number and 0 < budget < math.inf):
            raise UsageError(
                f"max_batch_length={budget!r} must be a number above 0: the seconds, rows or "
                "characters that a batch may have once it is padded."
            )
        return cls(by, None if budget is None else float(budget), length_field or 0)

    @property
    def sampling(self) -> str:
        """The arguments in words. Like `SelectionSpec.sampling`, the wording is frozen."""
        phrases = []
        if isinstance(self.by, AspectBuckets):
            phrases.append(f"bucket_by={self.by.sampling}")
        elif self.by is not None:
            phrases.append(f"bucket_by={self.by if isinstance(self.by, str) else '<function>'}")
        if self.budget is not None:
            phrases.append(f"max_batch_length={self.budget:.15g}")
        return ", ".join(phrases)

    def apply(self, selection: Selection, decoders: Sequence[SampleDecoder]) -> SampleBuckets:
        """Go through the index, and warn of samples that are over the budget."""
        groups = self._groups(selection, decoders).astype(np.int32)
        bucketing = Bucketing(groups)
        if self.budget is not None:
            lengths = keys.lengths(selection, decoders, self.length_field)
            _warn_of_long_samples(selection, lengths, self.budget)
            bucketing = Bucketing(groups, lengths, self.budget)
        aspect = self.by if isinstance(self.by, AspectBuckets) else None
        return SampleBuckets(selection, bucketing, aspect)

    def _groups(self, selection: Selection, decoders: Sequence[SampleDecoder]) -> np.ndarray:
        by, fields = self.by, decoders[0].names
        if by is None:
            return np.zeros(selection.count, np.int32)
        if isinstance(by, AspectBuckets):
            return keys.by_aspect(selection, decoders, by)
        if not isinstance(by, str):
            return keys.by_function(selection, by)
        if by in fields:
            return keys.by_shape(selection, decoders, fields.index(by))
        return keys.by_column(selection, by, fields)


def _warn_of_long_samples(selection: Selection, lengths: np.ndarray, budget: float) -> None:
    too_long = np.flatnonzero(lengths > budget)
    if len(too_long):
        longest = too_long[(-lengths[too_long]).argsort(kind="stable")[:_NAMED_SAMPLES]]
        paths = selection.paths(selection.locate(longest))
        named = [f"{printable(p)} ({length:,.6g})" for p, length in zip(paths, lengths[longest])]
        warnings.warn(
            f"{selection.name} has {count(len(too_long), 'sample')} over "
            f"max_batch_length={budget:g}, and each comes in a batch of its own. The longest: "
            f"{first_few(named, _NAMED_SAMPLES, show=str)}. Raise the budget, or leave them out "
            "with subset(paths=..., invert=True).",
            stacklevel=5,
        )
