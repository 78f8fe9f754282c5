"""Loader states: a loader's position as plain data, with a version and a checksum."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Meta, Struct

from packer.base.errors import PackerError, UsageError
from readers.order.shares import Stage
from readers.selection.part import digest_of
from readers.selection.selection import Selection
from readers.sync.progress import Position
from readers.sync.snapshot import SharedSnapshot

VERSION = 2  # the newest; a state without buckets still has version 1
_START_ANEW = (
    'Use the same arguments, or call set_epoch(state["epoch"] + 1) instead of load_state_dict().'
)

_Count = Annotated[int, Meta(ge=0, lt=2**62)]
_Ranks = Annotated[int, Meta(gt=0, le=2**20)]
_Size = Annotated[int, Meta(gt=0, lt=2**40)]
_Fingerprint = Annotated[str, Meta(pattern=r"\A([0-9]{1,18}:[0-9a-f]+)?\Z")]


class DataIdentity(NamedTuple):
    """The entries of a state that say which samples it is a position in."""

    snapshot: str = ""  # `Selection.id`, which goes by content, so that a moved pack resumes
    split: str = ""
    sampling: str = ""  # the arguments that choose, weigh and group samples, in words
    digest: str = ""  # what they came to on that snapshot
    classes: str = ""  # `Selection.class_fingerprint`

    @classmethod
    def of(cls, selection: Selection, sampling: str) -> Self:
        return cls(
            snapshot=selection.id,
            split=selection.split_name,
            sampling=sampling,
            digest=selection.digest,
            classes=selection.class_fingerprint,
        )


class _SavedState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The entries of every state: those of a `DataIdentity`, and those that choose a pass."""

    snapshot: str
    split: str
    shuffle: bool
    seed: int
    epoch: int
    turn: _Count
    sampling: str = ""
    digest: str = ""
    classes: _Fingerprint = ""


class LoaderState(_SavedState, frozen=True, kw_only=True, tag="loader"):
    """The state of a `Loader` or a `StratifiedBatchSampler`, which is the same on every rank."""

    stages: tuple[tuple[_Ranks, _Size, bool, _Count], ...]  # each is a `Stage`
    done: bool  # the last batch is out, but the loop over the pass has not ended
    buckets: str = ""  # a digest of each sample's bucket, if the loader has buckets

    @classmethod
    def at(
        cls, position: Position, identity: DataIdentity, shuffle: bool, seed: int, buckets: str = ""
    ) -> Self:
        return cls(
            **identity._asdict(),
            shuffle=shuffle,
            seed=seed,
            epoch=position.epoch,
            turn=position.turn,
            stages=position.stages,
            done=position.done,
            buckets=buckets,
        )

    def position(self, selection: Selection | None = None) -> Position:
        stages = tuple(Stage(*stage) for stage in self.stages)
        return Position(self.epoch, self.turn, stages, selection, self.done)


class WorkerState(_SavedState, frozen=True, kw_only=True, tag="worker"):
    """The state of one worker under torchdata's `StatefulDataLoader`."""

    layout: tuple[_Ranks, _Size, _Count, _Count, bool]  # a `WorkerLayout`
    taken: _Count  # samples or batches, skipped ones included


S = TypeVar("S", LoaderState, WorkerState)


def dump(state: LoaderState | WorkerState) -> dict[str, Any]:
    """Return a state as plain data, which stays equal through a trip to JSON and back."""
    version = VERSION if isinstance(state, LoaderState) and state.buckets else 1
    plain = {"version": version, **msgspec.to_builtins(state), "checksum": _checksum(state)}
    return {name: _tuples_as_lists(value) for name, value in plain.items()}


def load(plain: Mapping[str, Any], state_type: type[S], identity: DataIdentity, shuffle: bool) -> S:
    """Parse what `dump` returned, and check that it was saved with the same arguments."""
    state = _parse(plain, state_type)
    if (state.split, state.shuffle) != (identity.split, shuffle):
        raise UsageError(
            f"This state was saved with split={state.split or None!r} and shuffle={state.shuffle}, "
            f"but the loader has split={identity.split or None!r} and shuffle={shuffle}. "
            "Give it to the loader that it came from."
        )
    if state.sampling != identity.sampling:
        raise UsageError(
            f"This state was saved with {state.sampling or 'each sample once'}, but the loader "
            f"has {identity.sampling or 'each sample once'}. {_START_ANEW}"
        )
    return state


def load_for(
    plain: Mapping[str, Any],
    state_type: type[S],
    selection: Selection,
    shuffle: bool,
    sampling: str,
) -> S:
    """Like `load`, and check the state against the loader's latest selection.

    If the state is of another snapshot, it is `selection_of` that checks its digest.
    """
    state = load(plain, state_type, DataIdentity.of(selection, sampling), shuffle)
    selection.require_same_class_ids(state.classes)
    if state.snapshot == selection.id:
        require_digest(state, selection.digest)
    return state


def require_digest(state: LoaderState | WorkerState, digest: str) -> None:
    """Raise unless the same arguments still give the same samples and weights."""
    if state.digest != digest:
        raise UsageError(
            f"This state was saved with {state.sampling} too, but that gave other samples or "
            f"weights than it gives now. {_START_ANEW}"
        )


def require_buckets(state: LoaderState, digest: str) -> None:
    """Raise unless every sample is still in the bucket in which the saved pass had it."""
    if state.buckets != digest:
        raise UsageError(
            f"This state was saved with {state.sampling} too, but that gave other buckets than it "
            f"gives now. {_START_ANEW}"
        )


def selection_of(state: LoaderState | WorkerState, shared: SharedSnapshot) -> Selection:
    """Return the selection on which the saved pass ran, so that it can end there."""
    selection = shared.selection_by_id(state.snapshot)
    if selection is None:
        raise PackerError(
            f"This state was saved during an epoch on snapshot {state.snapshot}, which is gone "
            f"from {shared.selection.name}: `packer gc` removed it, or this is another pack. To "
            f"start a fresh epoch on the latest snapshot, call set_epoch({state.epoch + 1}) "
            "instead of load_state_dict(). A tag or a longer --keep makes a snapshot stay."
        )
    require_digest(state, selection.digest)
    return selection


def _parse(plain: Mapping[str, Any], state_type: type[S]) -> S:
    try:
        if plain["version"] > VERSION:
            raise PackerError(
                f"This loader state has version {plain['version']}, and this packer reads "
                f"up to {VERSION}. Upgrade packer."
            )
        state = msgspec.convert(plain, state_type)
        is_intact = plain["checksum"] == _checksum(state)
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"This is not a state that state_dict() returned for this kind of loader ({error!r}). "
            "Give the state that the same kind of loader returned, unchanged."
        ) from None
    if not is_intact:
        raise UsageError(
            "This loader state was changed or damaged after state_dict() returned it. Restore "
            "it from another checkpoint, or call set_epoch() to start a fresh epoch."
        )
    return state


def _checksum(state: LoaderState | WorkerState) -> str:
    """Hash a state. With a wrong seed or step it would still be valid, and repeat samples."""
    return digest_of(json.dumps(msgspec.to_builtins(state), sort_keys=True))


def _tuples_as_lists(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_tuples_as_lists(item) for item in value]
    return value
