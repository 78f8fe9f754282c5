"""Turns `balance`, `class_weights` or `sample_weights` into the strata of any snapshot.

A *stratum* is a group of samples that shares one weight; see `readers.order.weighted`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from packer.base.errors import UsageError
from packer.base.text import first_few
from packer.sources.objects.values import is_a
from readers.order.weighted import Strata
from readers.selection.arguments import checked_weights, find_classes
from readers.selection.part import SelectionPart, digest_of
from readers.selection.sampling.records import RecordFunction, SampleRecord, record_column
from readers.selection.selection import require_classes

ClassWeights = Mapping[Any, float] | Sequence[float] | np.ndarray
SampleWeights = ClassWeights | Callable[[SampleRecord], float] | str


class Weighting(Protocol):
    """A rule for how often each sample is drawn."""

    sampling: str  # the user's argument in words, for `SelectionSpec.sampling`

    def strata(self, part: SelectionPart) -> tuple[np.ndarray, Strata]:
        """Return the ids of the samples that can be drawn, stratum by stratum, and the strata."""


def choose_weighting(
    part: SelectionPart,
    balance: bool,
    class_weights: ClassWeights | None,
    sample_weights: SampleWeights | None,
) -> Weighting | None:
    """Check the user's three arguments against a part, and return the rule that they give."""
    if balance not in (True, False):
        raise UsageError(f"balance={balance!r} must be True or False. See also class_weights=.")
    if sum([balance, class_weights is not None, sample_weights is not None]) > 1:
        raise UsageError("Give only one of balance=, class_weights= and sample_weights=.")
    if sample_weights is not None:
        return _SampleWeighting(part, sample_weights)
    if balance or class_weights is not None:
        return _ClassWeighting(part, class_weights)
    return None


class _ClassWeighting:
    """Each class is a stratum. Its part of an epoch follows its weight, whatever its size.

    Without `given` weights, all classes weigh the same.
    """

    def __init__(self, part: SelectionPart, given: ClassWeights | None) -> None:
        self._argument = "balance=True" if given is None else "class_weights="
        require_classes(part, self._argument)
        self.sampling = self._argument
        self._weights: dict[int, float] = {}  # by class id
        self._others_weigh_one = True  # if not, a class without a weight is an error
        if given is not None:
            self._parse(part, _series_as_dict(given))
            self.sampling += f"<{digest_of(repr(sorted(self._weights.items())))[:8]}>"

    def _parse(self, part: SelectionPart, given: ClassWeights) -> None:
        if isinstance(given, Mapping):
            ids = find_classes(given, part.classes, self._argument)
            self._weights = dict(zip(ids, checked_weights(given.values(), self._argument).tolist()))
            # Shares of a whole leave nothing for other classes, so those must not default to 1.
            are_shares = len(given) > 1 and math.isclose(sum(self._weights.values()), 1)
            self._others_weigh_one = not are_shares
            return
        self._weights = dict(enumerate(checked_weights(given, self._argument).tolist()))
        self._others_weigh_one = False
        if len(self._weights) != len(part.classes):
            raise UsageError(
                f"class_weights= has {len(self._weights)} weights, but {part.name} has "
                f"{len(part.classes)} classes. Give one for each, or a dict by name."
            )

    def strata(self, part: SelectionPart) -> tuple[np.ndarray, Strata]:
        require_classes(part, self._argument)
        class_ids = part.class_ids()
        sizes = np.bincount(class_ids)
        if not self._others_weigh_one:
            present = np.flatnonzero(sizes).tolist()
            missing = [part.classes[i] for i in present if i not in self._weights]
            if missing:
                raise UsageError(
                    f"class_weights= has no weight for {first_few(missing, show=repr)} of "
                    f"{part.name}. Add one; 0 leaves a class out."
                )
        weights = np.array([self._weights.get(i, 1.0) for i in range(len(sizes))])
        weights[sizes == 0] = 0
        return _drawn_strata(class_ids, sizes, weights, self._argument)


class _SampleWeighting:
    """Samples of equal weight form a stratum, so they are cycled through like a class."""

    sampling = "sample_weights=..."

    def __init__(self, part: SelectionPart, given: SampleWeights) -> None:
        if _is_series_by_path(given):
            given = _series_as_dict(given)
        self._source: str | RecordFunction | _WeightsByKey
        if isinstance(given, str):
            self._source = given  # the name of a column
        elif callable(given):
            self._source = RecordFunction(given, "sample_weights=")
        elif isinstance(given, Mapping):
            self._source = _WeightsByKey(part, _in_sample_order(part, given))
        else:
            self._source = _WeightsByKey(part, given)

    def strata(self, part: SelectionPart) -> tuple[np.ndarray, Strata]:
        weights = self._sample_weights(part)
        distinct, stratum_of, sizes = np.unique(weights, return_inverse=True, return_counts=True)
        return _drawn_strata(stratum_of, sizes, distinct * sizes, "sample_weights=")

    def _sample_weights(self, part: SelectionPart) -> np.ndarray:
        source = self._source
        if isinstance(source, str):
            return checked_weights(record_column(part, source), f"The column {source!r}")
        if isinstance(source, RecordFunction):
            return checked_weights(list(source.results(part)), "sample_weights=")
        return source.look_up(part)


class _WeightsByKey:
    """A weight for each sample, kept by its key, since a rebuild or a subset changes the ids."""

    def __init__(self, part: SelectionPart, values: Iterable[float]) -> None:
        weights = checked_weights(values, "sample_weights=")
        if len(weights) != part.count:
            raise UsageError(
                f"sample_weights= has {len(weights):,} weights for {part.count:,} samples. Give "
                "one for each of `open_dataset(..., world_size=1).paths`, or a dict by path."
            )
        keys = part.key_hashes()
        order = keys.argsort()
        self._keys = keys[order]
        self._weights = weights[order]

    def look_up(self, part: SelectionPart) -> np.ndarray:
        """Return the weight of each sample of a part, which may be of another snapshot."""
        keys = part.key_hashes()
        positions = self._keys.searchsorted(keys) % len(self._keys)
        unknown = np.flatnonzero(self._keys[positions] != keys)
        if len(unknown):
            paths = part.paths(part.locate(unknown[:4]))  # one more than is shown, for the "..."
            raise UsageError(
                f"sample_weights= has no weight for {len(unknown):,} samples in snapshot "
                f"{part.snapshot.number} of {part.name}: {first_few(paths, show=repr)}. Open that "
                "snapshot with weights for it, or give a function or a metadata column."
            )
        weights: np.ndarray = self._weights[positions]
        return weights


def _is_series_by_path(given: Any) -> bool:
    return is_a(given, "pandas.Series") and all(isinstance(key, str) for key in given.index)


def _series_as_dict(given: Any) -> Any:
    """Turn a pandas Series into a dict. One from `value_counts` is not in the order of its keys."""
    return given.to_dict() if is_a(given, "pandas.Series") else given


def _in_sample_order(part: SelectionPart, by_path: Mapping[Any, float]) -> list[float]:
    """Return weights that are given by path as a list, with one for each sample."""
    weights = {
        os.fspath(path) if isinstance(path, os.PathLike) else path: weight
        for path, weight in by_path.items()
    }
    paths = record_column(part, "path")
    missing = [path for path in paths if path not in weights]
    if missing:
        raise UsageError(
            f"sample_weights= has no weight for {len(missing):,} paths: "
            f"{first_few(missing, show=repr)}. Give each one; 0 leaves a sample out."
        )
    return [weights[path] for path in paths]


def _drawn_strata(
    stratum_of: np.ndarray, sizes: np.ndarray, weights: np.ndarray, argument: str
) -> tuple[np.ndarray, Strata]:
    """Sort the samples by their strata, and leave out the strata of weight 0."""
    drawn = weights > 0
    if not drawn.any():
        raise UsageError(f"{argument} gives every sample the weight 0, so none can be drawn.")
    # NumPy sorts small integer types several times faster.
    ids = stratum_of.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    return ids[np.repeat(drawn, sizes)], Strata(sizes[drawn], weights[drawn])
