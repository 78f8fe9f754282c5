"""Turn `balance`, `class_weights` or `sample_weights` into strata, for any snapshot."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from packer.base.errors import UsageError
from packer.sources.encode import is_a
from readers.order.weighted import Strata
from readers.selection import labels
from readers.selection.view import View, digest_of

ClassWeights = Mapping[Any, float] | Sequence[float] | np.ndarray
SampleWeights = ClassWeights | Callable[[dict[str, Any]], float] | str


class Weights(Protocol):
    words: str

    def strata(self, view: View) -> tuple[np.ndarray, Strata]:
        """The samples that can be drawn, stratum by stratum, and those strata."""


def choose(
    view: View, balance: bool, by_class: ClassWeights | None, by_sample: SampleWeights | None
) -> Weights | None:
    if balance not in (True, False):
        raise UsageError(f"balance={balance!r} must be True or False. See also class_weights=.")
    if balance + (by_class is not None) + (by_sample is not None) > 1:
        raise UsageError("Give only one of balance=, class_weights= and sample_weights=.")
    if by_sample is not None:
        return _BySample(view, by_sample)
    return _ByClass(view, by_class) if balance or by_class is not None else None


def checked(values: Any, argument: str) -> np.ndarray:
    if isinstance(values, Mapping):
        raise UsageError(f"{argument} must be a list of numbers, not a dict.")
    try:
        listed = values.tolist() if hasattr(values, "tolist") else list(values)
        weights = np.array(listed, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{argument} must hold numbers ({error}).") from None
    if weights.ndim != 1:
        raise UsageError(f"{argument} must be a flat list, but its shape is {weights.shape}.")
    if len(wrong := weights[~(np.isfinite(weights) & (weights >= 0))]):
        raise UsageError(
            f"{argument} holds {labels.examples(wrong[:4].tolist())}. Each weight must be a "
            "finite number that is 0 or more."
        )
    return weights


class _ByClass:
    """A class's part of an epoch is in proportion to its weight, whatever its size."""

    def __init__(self, view: View, given: ClassWeights | None) -> None:
        self.words = self._argument = "balance=True" if given is None else "class_weights="
        view.require_classes(self._argument)
        self._given: dict[int, float] = {}
        self._complete = given is not None
        given = _keyed(given)
        if isinstance(given, Mapping):
            ids = [labels.class_id(name, view.classes, self._argument) for name in given]
            self._given = dict(zip(ids, checked(given.values(), self._argument).tolist()))
            # Shares of a whole leave nothing for other classes, so these must not default to 1.
            self._complete = math.isclose(sum(self._given.values()), 1) and len(given) > 1
        elif given is not None:
            self._given = dict(enumerate(checked(given, self._argument).tolist()))
            if len(self._given) != len(view.classes):
                raise UsageError(
                    f"class_weights= has {len(self._given)} weights, but {view.name} has "
                    f"{len(view.classes)} classes. Give one for each, or a dict by name."
                )
        if given is not None:
            self.words += f"<{digest_of(repr(sorted(self._given.items())))[:8]}>"

    def strata(self, view: View) -> tuple[np.ndarray, Strata]:
        ids = view.class_ids(self._argument)
        sizes = np.bincount(ids)
        present = np.flatnonzero(sizes).tolist()
        if self._complete and (
            missing := [view.classes[i] for i in present if i not in self._given]
        ):
            raise UsageError(
                f"class_weights= has no weight for {labels.examples(missing)} of {view.name}. "
                "Add one; 0 leaves a class out."
            )
        weights = np.array([self._given.get(i, 1.0) for i in range(len(sizes))]) * (sizes > 0)
        return _grouped(ids, sizes, weights, self._argument)


class _BySample:
    """Samples of equal weight form a stratum, so they are cycled through like a class."""

    words = "sample_weights=..."

    def __init__(self, view: View, given: SampleWeights) -> None:
        if is_a(given, "pandas.Series") and all(isinstance(key, str) for key in _keyed(given)):
            given = _keyed(given)
        self._column = given if isinstance(given, str) else None
        self._rule = labels.Rule(given, "sample_weights=") if callable(given) else None
        if isinstance(given, Mapping):
            self._remember(view, _by_path(view, given))
        elif not isinstance(given, str) and not callable(given):
            self._remember(view, given)

    def strata(self, view: View) -> tuple[np.ndarray, Strata]:
        if self._rule:
            weights = checked(list(self._rule.results(view)), "sample_weights=")
        elif self._column is not None:
            weights = checked(labels.column(view, self._column), f"The column {self._column!r}")
        else:
            weights = self._recall(view)
        distinct, ids, sizes = np.unique(weights, return_inverse=True, return_counts=True)
        return _grouped(ids, sizes, distinct * sizes, "sample_weights=")

    def _remember(self, view: View, values: Iterable[float]) -> None:
        """By key, since a rebuild or a subset numbers the samples anew."""
        weights, keys = checked(values, "sample_weights="), view.key_hashes()
        if len(weights) != view.count:
            raise UsageError(
                f"sample_weights= has {len(weights):,} weights for {view.count:,} samples. Give "
                "one for each of `open_dataset(..., world_size=1).paths`, or a dict by path."
            )
        order = keys.argsort()
        self._keys, self._weights = keys[order], weights[order]

    def _recall(self, view: View) -> np.ndarray:
        keys = view.key_hashes()
        at = self._keys.searchsorted(keys) % len(self._keys)
        if len(new := np.flatnonzero(self._keys[at] != keys)):
            raise UsageError(
                f"sample_weights= has no weight for {len(new):,} samples in snapshot "
                f"{view.snapshot.number} of {view.name}: "
                f"{labels.examples(view.paths(view.locate(new[:4])))}. Open that "
                "snapshot with weights for it, or give a function or a metadata column."
            )
        weights: np.ndarray = self._weights[at]
        return weights


def _keyed(given: Any) -> Any:
    """A pandas Series, such as `value_counts` gives, is ordered by its values and not its keys."""
    return given.to_dict() if is_a(given, "pandas.Series") else given


def _by_path(view: View, given: Mapping[Any, float]) -> list[float]:
    known = {os.fspath(p) if isinstance(p, os.PathLike) else p: w for p, w in given.items()}
    paths = [path for rows in view.scan() for path in view.paths(rows)]
    if missing := [path for path in paths if path not in known]:
        raise UsageError(
            f"sample_weights= has no weight for {len(missing):,} paths: "
            f"{labels.examples(missing)}. Give each one; 0 leaves a sample out."
        )
    return [known[path] for path in paths]


def _grouped(
    ids: np.ndarray, sizes: np.ndarray, weights: np.ndarray, argument: str
) -> tuple[np.ndarray, Strata]:
    drawn = weights > 0
    if not drawn.any():
        raise UsageError(f"{argument} gives every sample the weight 0, so none can be drawn.")
    members = ids.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    return members[np.repeat(drawn, sizes)], Strata(sizes[drawn], weights[drawn])
