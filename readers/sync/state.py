"""Saved positions, as plain data with a format version."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from packer.base.errors import PackerError, UsageError
from readers.selection.view import Supply, digest_of
from readers.sync.snapshot import SharedSnapshot, require_same_ids

VERSION = 1
_START_ANEW = (
    'Use the same arguments, or call set_epoch(state["epoch"] + 1) instead of load_state_dict().'
)

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Ranks = Annotated[int, Meta(gt=0, le=2**20)]
Mark = Annotated[str, Meta(pattern=r"\A([0-9]{1,18}:[0-9a-f]+)?\Z")]
Size = Annotated[int, Meta(gt=0, lt=2**40)]


class _Position(Struct, frozen=True, kw_only=True, omit_defaults=True):
    snapshot: str  # by content, so that a moved pack resumes
    split: str
    shuffle: bool
    seed: int
    epoch: int
    turn: Count
    sampling: str = ""  # the arguments that choose, weigh and group samples, in words
    digest: str = ""  # what they came to on that snapshot; see `Supply.digest`
    classes: Mark = ""  # see `Supply.class_mark`


class LoaderState(_Position, frozen=True, kw_only=True, tag="loader"):
    stages: tuple[tuple[Ranks, Size, bool, Count], ...]  # see `order.Stage`
    done: bool  # the last batch is out, but the loop over the pass has not ended


class WorkerState(_Position, frozen=True, kw_only=True, tag="worker"):
    layout: tuple[Ranks, Size, Count, Count, bool]  # ranks, workers, worker, batch, drop_last
    taken: Count


S = TypeVar("S", LoaderState, WorkerState)


def dump(state: LoaderState | WorkerState) -> dict[str, Any]:
    """Lists for tuples, so that it compares equal after a trip through JSON."""
    plain = {"version": VERSION, **msgspec.to_builtins(state), "checksum": _checksum(state)}
    return {name: _listed(value) for name, value in plain.items()}


def identity(view: Supply, sampling: str) -> dict[str, Any]:
    """The fields that say what a position is a position in."""
    return {
        "snapshot": view.id,
        "split": view.split_name,
        "sampling": sampling,
        "digest": view.digest,
        "classes": view.class_mark(),
    }


def parse(plain: Mapping[str, Any], kind: type[S], split: str, shuffle: bool, sampling: str) -> S:
    try:
        if plain["version"] > VERSION:
            raise PackerError(
                f"This loader state has format version {plain['version']}, and this packer reads "
                f"up to {VERSION}. Upgrade packer."
            )
        state = msgspec.convert(plain, kind)
        if plain["checksum"] != _checksum(state):
            raise UsageError(
                "This loader state was changed or damaged after state_dict() returned it. Restore "
                "it from another checkpoint, or call set_epoch() to start a fresh epoch."
            )
    except UsageError:
        raise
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
    if state.sampling != sampling:
        raise UsageError(
            f"This state was saved with {state.sampling or 'each sample once'}, but the loader "
            f"has {sampling or 'each sample once'}. {_START_ANEW}"
        )
    return state


def load(plain: Mapping[str, Any], kind: type[S], view: Supply, shuffle: bool, sampling: str) -> S:
    """`view` is the loader's latest, which need not be the state's."""
    state = parse(plain, kind, view.split_name, shuffle, sampling)
    require_same_ids(state.classes, view)
    if state.snapshot == view.id:
        require_digest(state, view.digest)
    return state


def require_digest(state: LoaderState | WorkerState, digest: str) -> None:
    if state.digest != digest:
        raise UsageError(
            f"This state was saved with {state.sampling} too, but that gave other samples or "
            f"weights than it gives now. {_START_ANEW}"
        )


def view_for(state: LoaderState | WorkerState, anchor: SharedSnapshot) -> Supply:
    view = anchor.find(state.snapshot)
    if view is None:
        raise PackerError(
            f"This state was saved during an epoch on snapshot {state.snapshot}, which is gone "
            f"from {anchor.view.name}: `packer gc` removed it, or this is another pack. To start "
            f"a fresh epoch on the latest snapshot, call set_epoch({state.epoch + 1}) instead of "
            "load_state_dict(). A tag or a longer --keep makes a snapshot stay."
        )
    require_digest(state, view.digest)
    return view


def _checksum(state: LoaderState | WorkerState) -> str:
    """Any other seed or step would be a valid state too, and silently repeat samples."""
    return digest_of(json.dumps(msgspec.to_builtins(state), sort_keys=True))


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, tuple | list) else value
