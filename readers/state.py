"""Saved positions, as plain data with a format version."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from packer.errors import PackerError, UsageError
from readers.anchor import Anchor
from readers.view import View

VERSION = 1

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Ranks = Annotated[int, Meta(gt=0, le=2**20)]
Size = Annotated[int, Meta(gt=0, lt=2**40)]


class _Position(Struct, frozen=True):
    snapshot: str  # by content, so that a moved pack resumes
    split: str
    shuffle: bool
    seed: int
    epoch: int
    turn: Count


class LoaderState(_Position, frozen=True, tag="loader"):
    stages: tuple[tuple[Ranks, Size, bool, Count], ...]  # see `order.Stage`
    done: bool  # the last batch is out, but the loop over the pass has not ended


class WorkerState(_Position, frozen=True, tag="worker"):
    layout: tuple[Ranks, Size, Count, Count, bool]  # ranks, workers, worker, batch, drop_last
    taken: Count


S = TypeVar("S", LoaderState, WorkerState)


def dump(state: LoaderState | WorkerState) -> dict[str, Any]:
    """Lists for tuples, so that it compares equal after a trip through JSON."""
    plain = {"version": VERSION, **msgspec.to_builtins(state)}
    return {name: _listed(value) for name, value in plain.items()}


def load(plain: Mapping[str, Any], kind: type[S], split: str, shuffle: bool) -> S:
    try:
        if plain["version"] > VERSION:
            raise PackerError(
                f"This loader state has format version {plain['version']}, and this packer reads "
                f"up to {VERSION}. Upgrade packer."
            )
        state = msgspec.convert(plain, kind)
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"This is not a state that state_dict() returned for this kind of loader ({error!r})."
        ) from None
    if (state.split, state.shuffle) != (split, shuffle):
        raise UsageError(
            f"This state was saved with split={state.split or None!r} and shuffle={state.shuffle}, "
            f"but the loader has split={split or None!r} and shuffle={shuffle}. "
            "Give it to the loader that it came from."
        )
    return state


def view_for(state: LoaderState | WorkerState, anchor: Anchor) -> View:
    view = anchor.find(state.snapshot)
    if view is None:
        raise PackerError(
            f"This state was saved during an epoch on snapshot {state.snapshot}, which is gone "
            f"from {anchor.store.name}: `packer gc` removed it, or this is another pack. To start "
            f"a fresh epoch on the latest snapshot, call set_epoch({state.epoch + 1}) instead of "
            "load_state_dict(). A tag or a longer --keep makes a snapshot stay."
        )
    return view


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, tuple | list) else value
