"""Decides what the columns of a table are for: the file, the label, the split or metadata.

`header` finds the header and names the columns. A flag such as `--label-column` then gives a
column its use. Without one, `file`, `split` and `label` guess from the cells and from the usual
`names` of such columns. `uses` puts the last two together, once the rows have their samples.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packer.base.errors import UsageError
from packer.base.text import first_few
from packer.layout.tables.columns.names import LISTED_IN_MESSAGES
from packer.layout.tables.read import Table


@dataclass(frozen=True)
class TableColumns:
    """The rows of a table below its header, and the positions of the columns of each use."""

    table: Table  # each row has at least a cell for each name
    names: list[str]  # empty for a column that is not used
    file: int
    labels: Sequence[int] = ()
    split: int | None = None
    split_of_cell: Mapping[str, str] = field(default_factory=dict)  # empty if cells name splits
    metadata: Sequence[int] = ()

    def spelling(self, column: int) -> str:
        """Return a column's name as the header spells it."""
        return self.table.header[column] if self.table.header else self.names[column]


def find_column(name: str, names: list[str]) -> int | None:
    """Return the position of the column that a flag gives by its name, or its number from 1."""
    if name in names:
        return names.index(name)
    if name.isascii() and name.isdigit() and 0 < int(name) <= len(names):
        return int(name) - 1
    return None


def no_such_column(name: str, names: list[str], table: Table) -> UsageError:
    """Return the error for a flag that names a column which the table lacks."""
    choices = first_few(list(filter(None, names)), LISTED_IN_MESSAGES)
    return UsageError(f"{table.document.name} has no column {name!r}. It has {choices}.")


def show_names(names: list[str], columns: Sequence[int]) -> str:
    """List the names of the columns at these positions, for a message."""
    return first_few([names[i] for i in columns], LISTED_IN_MESSAGES)
