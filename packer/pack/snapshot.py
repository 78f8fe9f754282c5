"""The records in a pack's `snapshots` folder, as docs/format.md specifies them.

A *snapshot* lists the shards that made up the pack at one time. Stored files never change, so a
reader that has opened a snapshot is not disturbed by later ones. The names of the fields in this
module are stored, and must stay.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_128_hexdigest

from packer.base.errors import DamagedPack, PackerError
from packer.base.guesses import Guess

VERSION = 1

# The name of a shard or an index; see `FileNames`.
FILE_NAME = r"[0-9a-f]{32}(-[0-9]+)?(\.[a-z0-9]+)?"
FileName = Annotated[str, Meta(pattern=rf"\A{FILE_NAME}\Z")]
Positive = Annotated[int, Meta(gt=0, lt=2**62)]

LabelType = Literal["class", "index", "multi", "float"]  # see `labels`
Action = Literal["build", "copy", "index", "rollback"]  # the command that made a snapshot

_DIGEST_DIGITS = 32
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class Field(Struct, frozen=True, omit_defaults=True):
    """One of the files that each sample has, such as its image or its caption."""

    name: str
    kind: str  # the name of a `media.Kind`
    mode: str = "RGB"  # an image's default mode
    recoded: bool = False  # its source had re-encoded it, so paths do not tell the file type


class Shard(Struct, frozen=True, omit_defaults=True):
    """One file of samples in the pack's format, with its index."""

    file: FileName
    index: FileName
    samples: Positive
    size: Positive
    index_size: Positive
    extensions: tuple[str, ...]  # what follows the keys in its members' names
    rates: tuple[tuple[int, int], ...] = ()  # each audio field's position with each of its rates
    # For a tar that `packer index` adopted: its name, with which its samples' paths start.
    adopted: str = ""
    # Where that tar lies, if not in the pack: relative to the `.packer` folder, or absolute.
    outside: Annotated[str, Meta(pattern=r"\A((\.\.)?(/(?!\.\.(/|\Z))[^/\x00]+)+)?\Z")] = ""

    @property
    def digest(self) -> str:
        return digest_in_name(self.file)

    @property
    def names(self) -> tuple[str, str]:
        """Where the shard and its index are, as their `Store` names them."""
        return self.outside or f"shards/{self.file}", self.index_path

    @property
    def index_path(self) -> str:
        return f"indexes/{self.index}"

    def moved(self, file: str, index: str) -> Shard:
        """Return the same shard, stored in a pack under these names."""
        return msgspec.structs.replace(self, file=file, index=index, outside="")


class Split(Struct, frozen=True):
    """A part such as `train` or `val`. A pack without splits has one, whose name is empty."""

    name: str
    labelled: bool
    # The shuffle's parameters, stored so that an order stays the same; see `readers.order.shuffle`.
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
    """The part of a snapshot that decides what a reader gets."""

    format: str
    fields: Annotated[tuple[Field, ...], Meta(min_length=1)]
    classes: tuple[str, ...]  # by id
    splits: Annotated[tuple[Split, ...], Meta(min_length=1)]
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
        """Return an id that is the same in every copy of the pack and in every generation."""
        plain = msgspec.to_builtins(self)
        for split in plain["splits"]:
            split["shards"] = [
                digest_in_name(shard["file"]) + digest_in_name(shard["index"])
                for shard in split["shards"]
            ]
        return _digest(plain)


class Changes(Struct, frozen=True):
    """How many samples differ from those of the snapshot before."""

    added: int = 0
    edited: int = 0
    deleted: int = 0
    moved: int = 0
    relabelled: int = 0
    changed_split: int = 0  # whatever else happened to them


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

    @property
    def samples(self) -> int:
        return self.content.samples


class GcRecord(Struct, frozen=True, tag="gc"):
    """The record with which `gc` announces that it is about to delete some snapshots."""

    number: Positive
    time: float
    head: Positive  # the latest snapshot's number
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


Record = Snapshot | GcRecord | Removed


class FileNames(NamedTuple):
    """Chooses the names of the shards and indexes that a command stores.

    A name is the digest of the file's bytes, then the pack's *generation* if `gc` has ever run,
    then any suffix. The generation is the number of the last `gc` record. A `gc` deletes only names
    from earlier generations, so it never deletes a file that a later command has written again.
    """

    generation: int
    by_digest: dict[str, str]  # the names that are safe from gc already, and are used again

    @classmethod
    def reusing(cls, names: Iterable[str], generation: int) -> FileNames:
        return cls(generation, {digest_in_name(name): name for name in names})

    def name(self, digest: str, suffix: str = "") -> str:
        if digest in self.by_digest:
            return self.by_digest[digest]
        return f"{digest}-{self.generation}{suffix}" if self.generation else digest + suffix

    def rename(self, other: str) -> str:
        """Return the name for a file that another pack stores under the name `other`."""
        _, dot, extension = other.partition(".")
        return self.name(digest_in_name(other), dot + extension)


def digest_in_name(name: str) -> str:
    return name[:_DIGEST_DIGITS]


def encode(record: Record) -> bytes:
    plain = {"version": VERSION, **msgspec.to_builtins(record)}
    # The standard library's encoder keeps names that are not valid UTF-8.
    return json.dumps({**plain, "checksum": _digest(plain)}, indent=1).encode()


class RecordDecoder:
    """Parses and checks the records of one pack.

    A snapshot lists mostly the same shards as the one before. So each shard's entry is validated
    only the first time, and the snapshots share one `Shard` for it.
    """

    def __init__(self) -> None:
        self._known: dict[str, tuple[dict[str, Any], Shard]] = {}  # by the name of the index

    def decode(self, data: bytes, where: str) -> Record:
        """Return the record in these bytes. `where` names their file in errors."""
        try:
            plain, is_intact = _parse(data)
            if plain["version"] > VERSION:
                raise PackerError(
                    f"{where} has format version {plain['version']}, and this packer reads up to "
                    f"{VERSION}. Upgrade packer."
                )
            if not is_intact:
                raise ValueError("its checksum differs")
            if plain["type"] == "snapshot":
                for split in plain["content"]["splits"]:
                    split["shards"] = list(map(self._shard, split["shards"]))
            record: Record = msgspec.convert(plain, Record)
            return record
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise DamagedPack(
                f"{where} is damaged ({error}). Restore it from a copy, or build a new pack from "
                "the source, which may number the classes differently."
            ) from None

    def _shard(self, entry: dict[str, Any]) -> Shard:
        known = self._known.get(entry["index"])
        if known is None or known[0] != entry:
            known = self._known[entry["index"]] = entry, msgspec.convert(entry, Shard)
        return known[1]


def _parse(data: bytes) -> tuple[dict[str, Any], bool]:
    """Return a record's entries except for its checksum, and whether they match that.

    The standard library's JSON defines the checksum, but msgspec's is several times faster. It
    refuses names that are not valid UTF-8, and spells some floats differently. So its answer
    counts only if the checksum matches.
    """
    with suppress(ValueError):
        plain = msgspec.json.decode(data, type=dict)
        if plain.pop("checksum", None) == _quick_digest(plain):
            return plain, True
    plain = {**json.loads(data)}
    return plain, plain.pop("checksum", None) == _digest(plain)


def _quick_digest(plain: object) -> str:
    text = msgspec.json.encode(plain, order="sorted").decode()
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: json.dumps(match[0]).strip('"'), text)
    return xxh3_128_hexdigest(text.encode())


def _digest(plain: object) -> str:
    return xxh3_128_hexdigest(json.dumps(plain, sort_keys=True, separators=(",", ":")).encode())
