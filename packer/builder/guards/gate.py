"""The *gate*: measures how much a build changes the pack, against the limits of `--max-change`.

Every measure compares with the latest snapshot. A bad file or a leak that is there already counts
no more, or else a build that was accepted once would be held back again every night.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from packer.base.problems import Problems
from packer.base.text import printable
from packer.builder.context import BuildContext
from packer.builder.guards.leaks import find_leaks
from packer.options import change_limits
from packer.pack import labels
from packer.pack.changes import (
    ComparedSamples,
    Difference,
    compare,
    shards_in_splits,
)
from packer.pack.changes.tracing import (
    LabelledSamples,
    Traced,
    shards_that_may_differ,
    trace,
)
from packer.pack.ledger import Ledger, LimitCheck
from packer.pack.snapshot import Content

_EXAMPLES = 5


class _Measure(NamedTuple):
    changed: int
    examples: list[str]


def check_limits(
    context: BuildContext,
    content: Content,
    problems: Problems,
    predict: Callable[[], LabelledSamples] | None = None,
) -> list[LimitCheck]:
    """Measure what each limit names. In a dry run, `predict` gives the samples of `content`."""
    limits = change_limits.by_what(context.options.max_change)
    change = _Change(context, content, problems, predict, needs_all="leaks" in limits)
    base = context.head.content if context.head else content  # of the percentages
    checks = []
    for what, limit in limits.items():
        changed, examples = _MEASURES[what](change)
        total = len(base.classes) if what == "new-classes" else base.samples
        allowed = change_limits.most_allowed(limit, total)
        checks.append(LimitCheck(what, limit, allowed, changed, changed > allowed, examples))
    return checks


class _Change:
    """The difference between the latest snapshot and a build's content, read as it is needed."""

    def __init__(
        self,
        context: BuildContext,
        content: Content,
        problems: Problems,
        predict: Callable[[], LabelledSamples] | None,
        needs_all: bool,
    ) -> None:
        self._context, self._content, self._problems = context, content, problems
        self._predict = predict
        self._before = context.head.content if context.head else None
        self._reads_all = needs_all or predict is not None  # even the shards that both sides have

    def deleted(self) -> _Measure:
        ids = self._difference.deleted
        return _Measure(len(ids), _paths(self._old, ids[:_EXAMPLES]))

    def edited(self) -> _Measure:
        pairs = self._difference.edited
        return _Measure(len(pairs), _paths(self._new, pairs[:_EXAMPLES, 1]))

    def relabelled(self) -> _Measure:
        return self._measure_pairs(self._traced.relabelled, LabelledSamples.labels)

    def split_changes(self) -> _Measure:
        return self._measure_pairs(self._traced.split_changes, _split_names)

    def skipped(self) -> _Measure:
        known = {problem.path for problem in Ledger(self._context.store).skipped()}
        new = {p.path: p for p in self._problems.skipped() if p.path not in known}
        return _Measure(len(new), list(map(str, list(new.values())[:_EXAMPLES])))

    def new_classes(self) -> _Measure:
        names = labels.new_classes(self._context.head, self._content)
        return _Measure(len(names), list(map(printable, names[:_EXAMPLES])))

    def leaks(self) -> _Measure:
        """Count the files of which exact copies have come to lie in different splits."""
        hashes, pairs = _leaks(self._new)
        pairs = pairs[~np.isin(hashes, _leaks(self._old)[0])]
        firsts, seconds = (_paths(self._new, ids) for ids in pairs[:_EXAMPLES].T)
        return _Measure(len(pairs), [f"{a} and {b}" for a, b in zip(firsts, seconds)])

    def _measure_pairs(
        self, pairs: np.ndarray, values: Callable[[LabelledSamples, np.ndarray], Sequence[Any]]
    ) -> _Measure:
        in_old, in_new = pairs[:_EXAMPLES].T
        paths = zip(_paths(self._old, in_old), _paths(self._new, in_new))
        changes = map(labels.show_change, values(self._old, in_old), values(self._new, in_new))
        examples = [
            f"{' -> '.join(dict.fromkeys(its_paths))}  ({_show(was)} -> {_show(now)})"
            for its_paths, (was, now) in zip(paths, changes)
        ]
        return _Measure(len(pairs), examples)

    @cached_property
    def _difference(self) -> Difference:
        return compare(self._old.table, self._new.table, self._old.splits, self._new.splits)

    @cached_property
    def _traced(self) -> Traced:
        return trace(self._old, self._new)

    @cached_property
    def _old(self) -> LabelledSamples:
        return self._read(self._before, self._content)

    @cached_property
    def _new(self) -> LabelledSamples:
        return self._predict() if self._predict else self._read(self._content, self._before)

    def _read(self, own: Content | None, other: Content | None) -> LabelledSamples:
        """Read one side. Before a first build, that is a pack without samples."""
        if own is None:
            own, shards = self._content, []
        elif other is None or self._reads_all:
            shards = shards_in_splits(own)
        else:
            shards = shards_that_may_differ(own, other)
        samples = ComparedSamples.read_sound(self._context.store, shards, len(own.fields))
        return LabelledSamples.stored(samples, own)


_MEASURES: dict[str, Callable[[_Change], _Measure]] = {
    "deleted": _Change.deleted,
    "edited": _Change.edited,
    "relabelled": _Change.relabelled,
    "skipped": _Change.skipped,
    "new-classes": _Change.new_classes,
    "split-changes": _Change.split_changes,
    "leaks": _Change.leaks,
}


def _leaks(samples: LabelledSamples) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of the files that lie in several splits, and two such samples of each."""
    hashes = samples.table.source_hashes[:, 0]
    splits = samples.splits.numbered(sorted(set(samples.splits.names)))
    pairs = find_leaks(hashes, splits.take)
    return hashes[pairs[:, 0]], pairs


def _paths(samples: LabelledSamples, ids: np.ndarray) -> list[str]:
    return [printable(path) for path in samples.paths(ids)] if len(ids) else []


def _split_names(samples: LabelledSamples, ids: np.ndarray) -> list[str | None]:
    return [samples.splits.names[i] or None for i in samples.splits.positions[ids].tolist()]


def _show(value: Any) -> str:
    return "none" if value is None else f"{printable(str(value)):.80}"
