"""The three types of record in a pack's history: a snapshot, a run of `gc`, and a stub."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct

from packer.base.guesses import Guess
from packer.pack.snapshot.content import Content, Positive

# The command that made a snapshot.
Action = Literal["build", "compact", "copy", "derive", "index", "rollback"]
KEEP_SAMPLES: tuple[Action, ...] = ("compact", "derive")  # these change no sample and no label


class Changes(Struct, frozen=True):
    """How many samples differ from those of the snapshot before."""

    added: int = 0
    edited: int = 0
    deleted: int = 0
    moved: int = 0
    relabelled: int = 0
    # The samples in another split, whatever else happened to them.
    split_changes: int = msgspec.field(default=0, name="changed_split")


class Snapshot(Struct, frozen=True, tag="snapshot"):
    """One version of the pack, and how it was made."""

    number: Positive
    time: float
    action: Action
    id: str  # from `Content.identify`
    pack: str  # the first snapshot's id
    generation: int  # see `FileNames`
    source: str
    options: dict[str, Any]
    class_ids: tuple[str, ...]  # every class that the pack ever had, by id
    changes: Changes
    content: Content
    guesses: tuple[Guess, ...] = ()  # the build's; the first release stored none
    version: Positive = 1
    keeps_hold: bool = False  # whether it followed a rollback that was not yet released

    @property
    def samples(self) -> int:
        return self.content.samples


class GcRecord(Struct, frozen=True, tag="gc"):
    """The record with which `gc` announces that it is about to delete some snapshots."""

    number: Positive
    time: float
    head: Positive  # the latest snapshot's number
    removes: tuple[int, ...]
    version: Positive = 1
    spares: str = ""  # the id of the held-back build whose files it keeps; see `ledger.HeldBuild`

    def __post_init__(self) -> None:
        if self.head >= self.number:
            raise ValueError("its head must come before it")


class Removed(Struct, frozen=True, tag="removed"):
    """What `gc` leaves of a snapshot, so that its number stays taken."""

    number: Positive
    time: float
    action: str
    id: str
    samples: int
    changes: Changes
    version: Positive = 1


Record = Snapshot | GcRecord | Removed
