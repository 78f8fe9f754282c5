"""`Subset`: the arguments of `dataset.subset`, as conditions that apply to any snapshot."""

from __future__ import annotations

import logging
import operator
import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from packer.base.errors import UsageError
from packer.base.text import decode_path, encode_path, first_few
from packer.pack.labels import class_ids_in, has_several_classes, is_class_id
from readers.order.shuffle import derive, scramble
from readers.selection.arguments import find_classes
from readers.selection.part import SelectionPart
from readers.selection.sampling.records import RecordFunction, SampleRecord, record_column
from readers.selection.selection import require_classes

Where = Callable[[SampleRecord], Any] | Mapping[str, Any]

log = logging.getLogger("readers")


class Subset:
    """The conditions of one call of `subset`. They are checked against `whole_split`."""

    def __init__(
        self,
        whole_split: SelectionPart,
        classes: Iterable[str | int] | str | int | None,
        where: Where | None,
        paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] | None,
        fraction: float | None,
        seed: int,
        invert: bool,
    ) -> None:
        self._seed = operator.index(seed)
        self._invert = bool(invert)
        self._class_lists: list[list[int]] = []  # a sample needs a class from each list
        self._paths: frozenset[bytes] | None = None
        self._function: RecordFunction | None = None
        self._allowed_values: dict[str, list[Any]] = {}  # by column
        self._fraction: float | None = None
        self._has_warned = False

        if classes is not None:
            self._class_lists.append(_checked_class_ids(whole_split, classes, "classes="))
        if paths is not None:
            self._paths = _checked_paths(whole_split, paths)
        if where is not None:
            self._parse_where(whole_split, where)
        if fraction is not None:
            if not (isinstance(fraction, Real) and 0 < fraction <= 1):
                raise UsageError(f"fraction={fraction!r} must be above 0 and at most 1.")
            self._fraction = float(fraction)
        self.sampling = self._describe(classes is not None, where is not None)

    def _parse_where(self, whole_split: SelectionPart, where: Where) -> None:
        if callable(where):
            self._function = RecordFunction(where, "where=")
            return
        if isinstance(where, Mapping):
            allowed = {column: _as_list(values) for column, values in where.items()}
            label_type = whole_split.label_type
            if "label" in allowed and (is_class_id(label_type) or has_several_classes(label_type)):
                class_ids = _checked_class_ids(whole_split, allowed.pop("label"), "where=")
                self._class_lists.append(class_ids)
            if not any(callable(value) for values in allowed.values() for value in values):
                self._allowed_values = allowed
                return
        raise UsageError(
            f"where={where!r} must be a function of a sample's metadata, or a dict from "
            'column to value, such as {"speaker": "theo"}.'
        )

    def _describe(self, has_classes: bool, has_where: bool) -> str:
        """Return the call in words, for `SelectionSpec.sampling`."""
        phrases = []
        if has_classes:
            phrases.append(f"classes={first_few(self._class_lists[0], show=repr)}")
        if has_where:
            phrases.append("where=...")
        if self._paths is not None:
            phrases.append("paths=...")
        if self._fraction is not None:
            phrases.append(f"fraction={self._fraction}, seed={self._seed}")
        if not phrases:
            raise UsageError("subset() needs classes=, where=, paths= or fraction=.")
        if self._invert:
            phrases.append("invert=True")
        return f"subset({', '.join(phrases)})"

    def keeps(self, part: SelectionPart) -> np.ndarray:
        """Return whether each sample of the part stays."""
        keep = np.ones(part.count, bool)
        for class_ids in self._class_lists:
            keep &= _in_classes(part, class_ids)
        if self._function:
            keep &= np.fromiter(map(bool, self._function.results(part)), bool, part.count)
        for column, values in self._allowed_values.items():
            keep &= self._has_one_of(part, column, values)
        self._has_warned = True
        if self._paths is not None:
            keep &= part.find_paths(self._paths)[0]
        if self._fraction is not None:
            keep[self._beyond_fraction(part, np.flatnonzero(keep), self._fraction)] = False
        if self._invert:
            keep = ~keep
        if not keep.any():
            raise UsageError(
                f"{self.sampling} keeps none of the {part.count:,} samples of {part.name}. "
                "Loosen its conditions."
            )
        return keep

    def _has_one_of(self, part: SelectionPart, column: str, values: list[Any]) -> list[bool]:
        """Return whether each sample has one of the values in a column. Warn of unused values."""
        cells = record_column(part, column)
        matches = _are_among(cells, values)
        used = _are_among(values, list(compress(cells, matches)))
        unused = [value for value, is_used in zip(values, used) if not is_used]
        if unused and not self._has_warned:  # with `invert`, a typo would hold nothing out
            log.warning(
                "No sample of %s has the %s %s, which where= names.",
                part.name,
                column,
                first_few(unused, show=repr),
            )
        return matches

    def _beyond_fraction(self, part: SelectionPart, ids: np.ndarray, fraction: float) -> np.ndarray:
        """Return those of the ids that a random `fraction` of them leaves out.

        Samples are ranked by a hash of their keys, so a rebuild keeps nearly the same ones.
        """
        hashes = scramble(derive("subset", self._seed), part.key_hashes()[ids])
        ranked: np.ndarray = ids[hashes.argsort(kind="stable")]
        return ranked[round(fraction * len(ids)) :]


def _are_among(values: list[Any], others: list[Any]) -> list[bool]:
    """Return whether each value equals one of the others, or is written the same way.

    The second matters because a table's cells are text, whatever they look like.
    """
    known = {*map(_hashable, others), *map(str, others)}
    return [
        value in known if type(value) is str else _hashable(value) in known or str(value) in known
        for value in values
    ]


def _hashable(value: Any) -> Any:
    """Return a value that can go into a set, and is equal for equal cells."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | set):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return value


def _as_list(value: Any) -> list[Any]:
    """Return one value or a collection of them, arrays and tensors included, as a list."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def _checked_class_ids(part: SelectionPart, classes: Any, argument: str) -> list[int]:
    if not has_several_classes(part.label_type):
        require_classes(part, "subset(classes=...)")
    return sorted(set(find_classes(_as_list(classes), part.classes, argument)))


def _in_classes(part: SelectionPart, class_ids: list[int]) -> np.ndarray:
    """Return whether each sample has any of these classes."""
    if has_several_classes(part.label_type):
        wanted = set(class_ids)
        labels = (label for rows in part.scan() for label in part.labels(rows))
        return np.array([not wanted.isdisjoint(class_ids_in(label)) for label in labels])
    require_classes(part, "subset(classes=...)")
    return np.isin(part.class_ids(), class_ids)


def _checked_paths(part: SelectionPart, given: Any) -> frozenset[bytes]:
    """Return the user's paths as the index stores them. Each must name a file of some sample."""
    paths = _as_list(given)
    not_paths = [path for path in paths if not isinstance(path, str | os.PathLike)]
    if not_paths:
        raise UsageError(
            f"paths= takes paths, not {first_few(not_paths, show=repr)}. To choose by index, use "
            "readers.MapDataset with torch's Subset."
        )
    wanted = frozenset(encode_path(posixpath.normpath(os.fspath(path))) for path in paths)
    _, found = part.find_paths(wanted)
    unknown = [decode_path(path) for path in sorted(wanted - found)]
    if unknown:
        (example,) = part.paths(part.locate(np.zeros(1, np.int64)))
        raise UsageError(
            f"{len(unknown):,} of the paths are not in this dataset: "
            f"{first_few(unknown, show=repr)}. Its paths are relative to the source, like "
            f"{example!r}. Correct these or leave them out."
        )
    return wanted
