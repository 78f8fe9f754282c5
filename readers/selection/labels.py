"""Labels and metadata as things to choose and weigh samples by, from the index alone."""

from __future__ import annotations

import difflib
import operator
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from packer.base.errors import UsageError
from packer.options import normal_column
from readers.batches.assemble import Assembler, SampleOptions
from readers.selection.view import View


def reader(view: View) -> Assembler:
    """For labels and metadata only, so it asks for no decoder."""
    return Assembler(
        view, SampleOptions(None, None, None, None, False, "bytes", None, True, "raise")
    )


def records(view: View) -> Iterator[dict[str, Any]]:
    """For each sample, its `path`, its `key`, its metadata and its `label` if it has one."""
    source = reader(view)
    for rows in view.scan():
        columns: dict[str, Any] = {"path": view.paths(rows), "key": source.keys(rows)}
        if view.label_type:
            columns["label"] = source.labels(rows)
        for record, *values in zip(source.metadata(rows), *columns.values()):
            yield record | dict(zip(columns, values))


def column(view: View, name: str) -> list[Any]:
    """One entry of every record."""
    known = [*view.snapshot.content.metadata, "path", "key", *["label"] * bool(view.label_type)]
    name = name if name in known else normal_column(str(name))  # as the table spells it
    if name not in known:
        raise UsageError(f"{view.name} has no column {name!r}. It has {', '.join(known)}.")
    return [record[name] for record in records(view)]


def class_id(wanted: Any, classes: Sequence[Any], argument: str) -> int:
    """Find a class by name, or by id if `wanted` is an integer."""
    named = not classes or isinstance(classes[0], str)  # a sampler's classes may be numbers
    if named and hasattr(wanted, "__index__") and not isinstance(wanted, bool):
        number = operator.index(wanted)
        in_range = 0 <= number < len(classes)
        if in_range and classes[number] != str(number) and str(number) in classes:
            raise UsageError(
                f"{argument} has {number}, which may be the class '{number}', or the class "
                f"{classes[number]!r} that has this id. Give the name as a string."
            )
        if in_range:
            return number
    if wanted in classes:
        return classes.index(wanted)
    similar = (named and difflib.get_close_matches(str(wanted), classes)) or classes
    raise UsageError(
        f"{argument} names the class {wanted!r}, which does not exist. There are "
        f"{len(classes):,}, such as {examples(similar)}."
    )


def examples(items: Sequence[Any]) -> str:
    return ", ".join(map(repr, items[:3])) + (", ..." if len(items) > 3 else "")


class Rule:
    """A user's function of a record. Workers get its results, so it need not be picklable."""

    def __init__(self, function: Callable[[dict[str, Any]], Any] | None, argument: str) -> None:
        self._function, self._argument = function, argument

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickle.dumps(self._function)
        except (pickle.PicklingError, AttributeError, TypeError):
            return Rule, (None, self._argument)
        return Rule, (self._function, self._argument)

    def __deepcopy__(self, memo: object) -> Rule:
        return self

    def results(self, view: View) -> Iterator[Any]:
        if self._function is None:
            raise UsageError(
                f"The function given as {self._argument} must run on snapshot "
                f"{view.snapshot.number}, but it "
                "could not be pickled for this process. Define it at the top level of a module, "
                "or leave out persistent_workers."
            )
        for record in records(view):
            try:
                yield self._function(record)
            except KeyError as error:
                raise UsageError(
                    f"The function given as {self._argument} finds no {error} for "
                    f"{record['path']}, which has {', '.join(record)}."
                ) from error
            except TypeError as error:
                error.add_note(
                    f"The function given as {self._argument} got {record!r:.300}. Values from a "
                    "CSV table are text, so convert them, as with float()."
                )
                raise
