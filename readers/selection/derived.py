"""Chooses the snapshot for a reader of derived fields, in which those must be complete."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from packer.base.errors import UsageError
from packer.base.text import count, printable
from packer.pack.history import History, complete_snapshots
from packer.pack.snapshot import Snapshot
from packer.storage import Store


def derived_among(fields: Sequence[str] | str | None, snapshot: Snapshot) -> tuple[str, ...]:
    """Return the derived fields that a user's `fields` argument names."""
    named = [fields] if isinstance(fields, str) else list(fields or ())
    return tuple(c.name for c in snapshot.content.columns if c.is_derived and c.name in named)


def newest_complete(history: History, names: Sequence[str]) -> Snapshot:
    """Return the newest snapshot that has all values of these fields, or else the latest."""
    if not names:
        return history.head
    candidates = complete_snapshots(history.newest_first(), history.head)
    return next((each for each, complete in candidates if complete >= {*names}), history.head)


def latest_readable(history: History, names: Sequence[str]) -> Snapshot:
    """Like `newest_complete`, but warn if that is not the latest, and raise if there is none."""
    head, chosen = history.head, newest_complete(history, names)
    require_values(history.store, chosen, names)
    if chosen.number != head.number:
        warnings.warn(
            f"Reading snapshot {chosen.number} of {history.store.name}, since "
            f"{_lacks(head, names)}. When packer.derive has run again, `dataset.refresh()` moves "
            "to the latest.",
            stacklevel=2,
        )
    return chosen


def require_values(store: Store, snapshot: Snapshot, names: Sequence[str]) -> None:
    """Raise unless a snapshot has all values of these derived fields."""
    if any(map(snapshot.content.missing, names)):
        raise UsageError(
            f"Cannot read {store.name}: {_lacks(snapshot, names)}. Run packer.derive on the pack, "
            "and then open its latest snapshot."
        )


def _lacks(snapshot: Snapshot, names: Sequence[str]) -> str:
    def lacking(name: str) -> str:
        if snapshot.content.column(name) is None:
            return f"the derived field {printable(name)}"
        return f"{count(snapshot.content.missing(name), 'value')} of {printable(name)}"

    incomplete = filter(snapshot.content.missing, names)
    return f"snapshot {snapshot.number} lacks {' and '.join(map(lacking, incomplete))}"
