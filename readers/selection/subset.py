"""The arguments of `subset`, as a rule that can be applied to any snapshot."""

from __future__ import annotations

import logging
import operator
import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, compress
from numbers import Real
from typing import Any

import numpy as np

from packer.base.errors import UsageError
from packer.base.text import decode_path, encode_path
from readers.order.shuffle import derive, scramble
from readers.selection import labels
from readers.selection.view import View

Where = Callable[[dict[str, Any]], Any] | Mapping[str, Any]

log = logging.getLogger("readers")


class Subset:
    """`whole` is the unnarrowed view against which the arguments are checked."""

    def __init__(
        self,
        whole: View,
        classes: Iterable[str | int] | str | int | None,
        where: Where | None,
        paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] | None,
        fraction: float | None,
        seed: int,
        invert: bool,
    ) -> None:
        self._seed, self._invert = operator.index(seed), bool(invert)
        self._classes = None if classes is None else _class_ids(whole, classes, "classes=")
        self._paths = None if paths is None else _known_paths(whole, paths)
        self._rule = labels.Rule(where, "where=") if callable(where) else None
        self._labels: list[int] | None = None
        self._warned = False
        self._values: dict[str, list[Any]] = {}
        if isinstance(where, Mapping):
            self._values = {name: _listed(values) for name, values in where.items()}
            if "label" in where and whole.label_type in ("class", "multi"):
                self._labels = _class_ids(whole, self._values.pop("label"), "where=")
        plain = not any(map(callable, chain.from_iterable(self._values.values())))
        if not (where is None or self._rule or (isinstance(where, Mapping) and plain)):
            raise UsageError(
                f"where={where!r} must be a function of a sample's metadata, or a dict from "
                'column to value, such as {"speaker": "theo"}.'
            )
        if fraction is not None and not (isinstance(fraction, Real) and 0 < fraction <= 1):
            raise UsageError(f"fraction={fraction!r} must be above 0 and at most 1.")
        self._fraction = None if fraction is None else float(fraction)
        words = {
            f"classes={labels.examples(self._classes or [])}": classes is not None,
            "where=...": where is not None,
            "paths=...": paths is not None,
            f"fraction={self._fraction}, seed={self._seed}": fraction is not None,
        }
        if not any(words.values()):
            raise UsageError("subset() needs classes=, where=, paths= or fraction=.")
        words["invert=True"] = self._invert
        self.words = f"subset({', '.join(word for word, given in words.items() if given)})"

    def keeps(self, view: View) -> np.ndarray:
        """Whether each sample of the view stays."""
        keep = np.ones(view.count, bool)
        for ids in (self._classes, self._labels):
            if ids is not None:
                keep &= _in_classes(view, ids)
        if self._rule:
            keep &= np.fromiter(map(bool, self._rule.results(view)), bool, view.count)
        for name, values in self._values.items():
            spelled = set(map(str, values))  # a table's cells are text, whatever they look like
            cells = labels.column(view, name)
            hits = [cell in values or str(cell) in spelled for cell in cells]
            keep &= hits
            found = {str(cell): cell for cell in compress(cells, hits)}
            absent = [v for v in values if str(v) not in found and v not in found.values()]
            if absent and not self._warned:  # with `invert`, a typo would hold nothing out
                log.warning(
                    "No sample of %s has the %s %s, which where= names.",
                    view.name,
                    name,
                    labels.examples(absent),
                )
        self._warned = True
        if self._paths is not None:
            keep &= [not self._paths.isdisjoint(paths) for paths in _all_paths(view)]
        if self._fraction is not None:
            keys = view.key_hashes()
            kept = np.flatnonzero(keep)
            ranked = scramble(derive("subset", self._seed), keys[kept]).argsort(kind="stable")
            keep[kept[ranked[round(self._fraction * len(kept)) :]]] = False
        keep ^= self._invert
        if not keep.any():
            raise UsageError(
                f"{self.words} keeps none of the {view.count:,} samples of {view.name}. "
                "Loosen its conditions."
            )
        return keep


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        [value] if isinstance(value, str | bytes) or not isinstance(value, Iterable) else [*value]
    )


def _class_ids(view: View, classes: Any, argument: str) -> list[int]:
    if view.label_type != "multi":
        view.require_classes("subset(classes=...)")
    return sorted({labels.class_id(name, view.classes, argument) for name in _listed(classes)})


def _in_classes(view: View, ids: list[int]) -> np.ndarray:
    if view.label_type != "multi":
        return np.isin(view.class_ids("subset(classes=...)"), ids)
    wanted = set(ids)
    return np.array([not wanted.isdisjoint(its) for its in labels.column(view, "label")])


def _all_paths(view: View) -> Iterable[list[bytes]]:
    """The paths of each sample's files."""
    for rows in view.scan():
        yield from (paths for paths, _ in view.shards.paths_and_metadata(rows))


def _known_paths(view: View, paths: Any) -> frozenset[bytes]:
    listed = _listed(paths)
    if wrong := [path for path in listed if not isinstance(path, str | os.PathLike)]:
        raise UsageError(
            f"paths= takes paths, not {labels.examples(wrong)}. To choose by index, use "
            "readers.MapDataset with torch's Subset."
        )
    wanted = frozenset(encode_path(posixpath.normpath(os.fspath(path))) for path in listed)
    if unknown := sorted(wanted.difference(path for some in _all_paths(view) for path in some)):
        (example,) = view.paths(view.locate(np.zeros(1, np.int64)))
        raise UsageError(
            f"{len(unknown):,} of the paths are not in this dataset: "
            f"{labels.examples(list(map(decode_path, unknown[:4])))}. Its paths are relative to "
            "the "
            f"source, like {example!r}. Correct these or leave them out."
        )
    return wanted
