"""The records in a pack's `snapshots` folder, as docs/format.md specifies them."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_128_hexdigest

from packer.base.errors import DamagedPack, PackerError

VERSION = 1

# The content's digest, then the generation if `gc` has run, then a suffix.
FILE_NAME = r"[0-9a-f]{32}(-[0-9]+)?(\.[a-z0-9]+)?"
FileName = Annotated[str, Meta(pattern=rf"\A{FILE_NAME}\Z")]
Positive = Annotated[int, Meta(gt=0, lt=2**62)]


LabelType = Literal["class", "index", "multi", "float"]


class Field(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: str  # how it is decoded: image, mask, audio, array, text, json or file
    mode: str = "RGB"  # an image's default mode
    recoded: bool = False  # its source had re-encoded it, so paths do not tell the file type


class Shard(Struct, frozen=True, omit_defaults=True):
    file: FileName
    index: FileName
    samples: Positive
    size: Positive
    index_size: Positive
    extensions: tuple[str, ...]
    rates: tuple[tuple[int, int], ...] = ()  # each audio field's place, with each rate it has
    # The name of a tar that another tool wrote, with which its samples' paths start.
    adopted: str = ""
    # Where that tar lies, if not in the pack: relative to the `.packer` folder, or absolute.
    outside: Annotated[str, Meta(pattern=r"\A((\.\.)?(/(?!\.\.(/|\Z))[^/\x00]+)+)?\Z")] = ""

    @property
    def digest(self) -> str:
        return self.file[:32]

    @property
    def names(self) -> tuple[str, str]:
        """Where the shard and its index are stored."""
        return self.outside or f"shards/{self.file}", f"indexes/{self.index}"

    def moved(self, file: str, index: str) -> Shard:
        """The same shard, stored in a pack under these names."""
        return msgspec.structs.replace(self, file=file, index=index, outside="")


class Split(Struct, frozen=True):
    """A pack without splits has one, named with the empty string."""

    name: str
    labelled: bool
    block: Annotated[int, Meta(gt=0, le=2**20)]
    window: Annotated[int, Meta(gt=0, le=2**20)]
    shards: Annotated[tuple[Shard, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if "/" in self.name or "\0" in self.name:
            raise ValueError("a split's name must fit in a file name")

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)


class Content(Struct, frozen=True):
    """All that decides what a reader gets."""

    format: str
    fields: Annotated[tuple[Field, ...], Meta(min_length=1)]
    classes: tuple[str, ...]
    splits: Annotated[tuple[Split, ...], Meta(min_length=1)]
    # A class or index label is in the index row. The others are `label` in a sample's metadata.
    label_type: LabelType = "class"
    metadata: tuple[str, ...] = ()  # the names of its columns

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits for shard in split.shards]

    @property
    def samples(self) -> int:
        return sum(split.samples for split in self.splits)

    @property
    def outside(self) -> bool:
        """Whether the shards are the user's own tars, which nothing may link to or delete."""
        return any(shard.outside for shard in self.shards)

    def identify(self) -> str:
        """Name the content alike in every copy of the pack and in every generation."""
        plain = msgspec.to_builtins(self)
        for split in plain["splits"]:
            split["shards"] = [s["file"][:32] + s["index"][:32] for s in split["shards"]]
        return _digest(plain)


class Changes(Struct, frozen=True):
    added: int = 0
    edited: int = 0
    deleted: int = 0
    moved: int = 0
    relabelled: int = 0


class Snapshot(Struct, frozen=True, tag="snapshot"):
    number: Positive
    time: float
    action: Literal["build", "copy", "index", "rollback"]
    id: str
    pack: str  # the first snapshot's id
    generation: int
    source: str
    options: dict[str, Any]
    class_ids: tuple[str, ...]  # every class that the pack ever had, by id
    changes: Changes
    content: Content

    @property
    def samples(self) -> int:
        return self.content.samples


class Collection(Struct, frozen=True, tag="gc"):
    """The announcement that `gc` is about to delete these snapshots."""

    number: Positive
    time: float
    head: Positive
    removes: tuple[int, ...]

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


Record = Snapshot | Collection | Removed


def file_name(digest: str, generation: int, suffix: str) -> str:
    return digest + (f"-{generation}" if generation else "") + suffix


def encode(record: Record) -> bytes:
    plain = {"version": VERSION, **msgspec.to_builtins(record)}
    # The standard library's encoder keeps names that are not valid UTF-8.
    return json.dumps({**plain, "checksum": _digest(plain)}, indent=1).encode()


def decode(data: bytes, where: str) -> Record:
    try:
        plain = json.loads(data)
        if plain["version"] > VERSION:
            raise PackerError(
                f"{where} has format version {plain['version']}, and this packer reads up to "
                f"{VERSION}. Upgrade packer."
            )
        if plain.pop("checksum") != _digest(plain):
            raise ValueError("its checksum differs")
        record: Record = msgspec.convert(plain, Record)
        return record
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedPack(
            f"{where} is damaged ({error}). Restore it from a copy, or build a new pack from the "
            "source, which may number the classes differently."
        ) from None


def _digest(plain: object) -> str:
    return xxh3_128_hexdigest(json.dumps(plain, sort_keys=True, separators=(",", ":")).encode())
