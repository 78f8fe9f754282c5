"""Records: what `subset(where=...)` and `sample_weights=` see of each sample.

A *record* is a dict of a sample's metadata, its `path`, its `key`, and its `label` if it has one.
It comes from the index alone.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from typing import Any

from packer.base.errors import UsageError
from packer.base.text import decode_path
from packer.options import normal_column
from readers.selection.part import SelectionPart

SampleRecord = dict[str, Any]


def records(part: SelectionPart) -> Iterator[SampleRecord]:
    """Yield the record of every sample, in order."""
    for rows in part.scan():
        columns = part.metadata(rows) | {"path": part.paths(rows), "key": part.keys(rows)}
        if part.label_type:
            columns["label"] = part.labels(rows)
        for values in zip(*columns.values()):
            yield dict(zip(columns, values))


def record_column(part: SelectionPart, name: str) -> list[Any]:
    """Return one entry of every record. `name` may be spelled as the user's table spells it."""
    known = [*part.snapshot.content.metadata, "path", "key"]
    if part.label_type:
        known.append("label")
    if name not in known:
        name = normal_column(str(name))
    if name not in known:
        raise UsageError(f"{part.name} has no column {name!r}. It has {', '.join(known)}.")
    if name == "label" and part.label_type:
        return [label for rows in part.scan() for label in part.labels(rows)]
    if name == "key":
        return [key for rows in part.scan() for key in part.keys(rows)]
    if name == "path":
        return list(map(decode_path, part.all_paths().tolist()))
    return part.metadata_column(name)


class RecordFunction:
    """A user's function of a record, which was given as `argument`.

    Workers get the selection that it led to, so it need not be picklable. One that is not, such as
    a lambda, is left out of a pickle. That matters only if the copy must select again.
    """

    def __init__(self, function: Callable[[SampleRecord], Any] | None, argument: str) -> None:
        self._function = function
        self._argument = argument

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickle.dumps(self._function)
        except (pickle.PicklingError, AttributeError, TypeError):
            return RecordFunction, (None, self._argument)
        return RecordFunction, (self._function, self._argument)

    def __deepcopy__(self, memo: object) -> RecordFunction:
        return self  # a copy through `__reduce__` would lose a lambda

    def results(self, part: SelectionPart) -> Iterator[Any]:
        """Yield the function's result for every sample, in order."""
        if self._function is None:
            raise UsageError(
                f"The function given as {self._argument} must run on snapshot "
                f"{part.snapshot.number}, but it could not be pickled for this process. Define it "
                "at the top level of a module, or leave out persistent_workers."
            )
        for record in records(part):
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
