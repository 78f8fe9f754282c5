"""What a snapshot holds: its fields, its splits, and their shards and columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from packer import media
from packer.pack.snapshot.digests import digest_of, without_empty
from packer.pack.snapshot.names import FileName, digest_in_name

Positive = Annotated[int, Meta(gt=0, lt=2**62)]
_Small = Annotated[int, Meta(ge=0, lt=2**31)]
ColumnName = Annotated[str, Meta(pattern=r"\A_?[a-z][a-z0-9_]{0,39}\Z")]

LabelType = Literal["class", "index", "multi", "float", "boxes"]  # see `labels`

# The kind and the version of a column of `packer.media.image.entry_points`.
ENTRY_POINTS = ("entry-points", "1")


def _is_derived(column_name: str) -> bool:
    return not column_name.startswith("_")


class Field(Struct, frozen=True, omit_defaults=True):
    """One of the files that each sample has, such as its image or its caption."""

    name: str
    kind: str  # the name of a `media.Kind`
    mode: str = "RGB"  # an image's default mode
    recoded: bool = False  # whether its images were re-encoded, so paths do not tell their type
    has_boxes: bool = False  # if so, a re-encoded image notes its original shape; see `origin`


class Column(Struct, frozen=True):
    """One more value for each sample, which was computed from the stored bytes of a field.

    Columns came with format version 2. Their values lie in their own files; see `ColumnShard`.
    """

    name: ColumnName
    kind: str  # for a derived field, the name of a `media.Kind`
    source: str  # the name of the field
    version: str = ""  # of the function that computed it

    @property
    def is_derived(self) -> bool:
        """Whether `packer.derive` made it. Packer's own columns start with an underscore."""
        return _is_derived(self.name)

    @property
    def holds_entry_points(self) -> bool:
        """Whether it holds the entry points of JPEGs, in the form that this code knows."""
        return not self.is_derived and (self.kind, self.version) == ENTRY_POINTS


class ColumnShard(Struct, frozen=True, omit_defaults=True):
    """The values that one column has for the samples of one shard, its *owner*.

    They are stored as a shard with a single field. Each row of its index belongs to the owner's
    row with the same number. The row's source hash is the checksum of the stored file from which
    the value was computed, so a value can never pass for that of other bytes.
    """

    name: ColumnName
    shard: Shard
    missing: Annotated[int, Meta(ge=0)] = 0  # samples that have the source field, but no value yet

    @property
    def is_derived(self) -> bool:
        """As `Column.is_derived`."""
        return _is_derived(self.name)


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
    # Whether a rewrite was deferred: the index drops, moves or relabels samples of the file.
    deferred: bool = False
    # Of a deferred shard: the digest of the index that the file was written with, and about how
    # many of the file's bytes belong to samples that this index lacks.
    first_index: str = ""
    unused: Annotated[int, Meta(ge=0)] = 0
    columns: tuple[ColumnShard, ...] = ()  # by name
    # If the images of each field have one size: the field's position with its `Rows.image_sizes`.
    # Otherwise the index may have the size of each image, which takes format version 2.
    common_sizes: tuple[tuple[_Small, _Small, _Small, bool], ...] = ()
    sizes_in_index: bool = False

    def __post_init__(self) -> None:
        if self.unused and self.unused >= self.size:
            raise ValueError("a shard must use some of its file")
        for column in self.columns:
            values = column.shard
            if values.samples != self.samples or values.columns or values.outside:
                raise ValueError(f"its column {column.name} does not fit its shard")

    @property
    def digest(self) -> str:
        return digest_in_name(self.file)

    @property
    def index_digest(self) -> str:
        return digest_in_name(self.index)

    @property
    def has_sizes(self) -> bool:
        """Whether the sizes of its images are known without reading them."""
        return bool(self.common_sizes) or self.sizes_in_index

    @property
    def live_size(self) -> int:
        """The bytes of the file that this shard's samples take."""
        return self.size - self.unused

    @property
    def names(self) -> tuple[str, str]:
        """Where the shard and its index are, as their `Store` names them."""
        return self.outside or f"shards/{self.file}", self.index_path

    @property
    def index_path(self) -> str:
        return f"indexes/{self.index}"

    @property
    def stored_shards(self) -> list[Shard]:
        """This shard by itself, and then those of its columns."""
        if not self.columns:
            return [self]
        return [self.with_columns(()), *(column.shard for column in self.columns)]

    def column(self, name: str) -> ColumnShard | None:
        return next((column for column in self.columns if column.name == name), None)

    def with_columns(self, columns: Iterable[ColumnShard]) -> Shard:
        """Return the same shard with these columns. Of two with one name, the later counts."""
        by_name = {column.name: column for column in columns}
        return msgspec.structs.replace(self, columns=tuple(by_name[n] for n in sorted(by_name)))

    def identify(self) -> str:
        """Return an id of the shard and its columns, whatever names their files have."""
        columns = "".join(f" {each.name}:{each.shard.identify()}" for each in self.columns)
        return self.digest + self.index_digest + columns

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
    metadata: tuple[
        str, ...
    ] = ()  # the names in the samples' metadata, which are none of `columns`
    columns: tuple[Column, ...] = ()  # by name
    category_ids: tuple[int | None, ...] = ()  # with boxes: the published id of each class, if any

    def __post_init__(self) -> None:
        field_names = {field.name for field in self.fields}
        for column in self.columns:
            if column.source not in field_names or column.name in field_names:
                raise ValueError(f"its column {column.name} does not fit its fields")

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits for shard in split.shards]

    @property
    def samples(self) -> int:
        return sum(split.samples for split in self.splits)

    @property
    def size(self) -> int:
        """The bytes of the shards' files. Deferred shards in several splits may share one."""
        # The shards that a dry run plans have no file yet.
        by_file = {shard.file or number: shard.size for number, shard in enumerate(self.shards)}
        return sum(by_file.values())

    @property
    def outside(self) -> bool:
        """Whether the shards are the user's own tars, which nothing may link to or delete."""
        return any(shard.outside for shard in self.shards)

    @property
    def stored_shards(self) -> list[Shard]:
        """The shards and those of their columns, which together name every file that is needed."""
        return [stored for shard in self.shards for stored in shard.stored_shards]

    @property
    def needs_compact(self) -> bool:
        """Whether a stock reader would find a deleted sample or a stale label in the shards."""
        return any(shard.deferred for shard in self.shards)

    @property
    def version(self) -> int:
        """The oldest format version that can describe this content."""
        if any(media.kind_named(field.kind).has_frames for field in self.fields):
            return 2
        sizes_in_index = any(shard.sizes_in_index for shard in self.shards)
        has_boxes = self.label_type == "boxes"
        return 2 if sizes_in_index or has_boxes or self.columns or self.needs_compact else 1

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def shards_of_column(self, name: str) -> list[Shard]:
        """Return the shards that hold a column's values, in the order of their owners."""
        return [values.shard for shard in self.shards if (values := shard.column(name))]

    def missing(self, name: str) -> int:
        """Return how many values of a column are still to be computed. 0 means it is complete."""
        found = ((shard, shard.column(name)) for shard in self.shards)
        return sum(column.missing if column else shard.samples for shard, column in found)

    def field_position(self, name: str) -> int:
        return [field.name for field in self.fields].index(name)

    def with_shards(self, change: Callable[[Shard], Shard]) -> Content:
        """Return the same content, with each shard replaced by what `change` makes of it."""
        splits = (
            msgspec.structs.replace(split, shards=tuple(map(change, split.shards)))
            for split in self.splits
        )
        return msgspec.structs.replace(self, splits=tuple(splits))

    def with_column(self, column: Column) -> Content:
        """Declare a column. If that replaces another of its name, the old values are dropped."""
        if column in self.columns:
            return self
        rest = self.without_column(column.name) if self.column(column.name) else self
        columns = sorted([*rest.columns, column], key=lambda each: each.name)
        return msgspec.structs.replace(rest, columns=tuple(columns))

    def without_column(self, name: str) -> Content:
        rest = self.with_shards(lambda s: s.with_columns(c for c in s.columns if c.name != name))
        columns = tuple(column for column in self.columns if column.name != name)
        return msgspec.structs.replace(rest, columns=columns)

    def identify(self) -> str:
        """Return an id that is the same in every copy of the pack and in every generation."""
        plain = without_empty(msgspec.to_builtins(self), "columns", "category_ids")
        for plain_split, split in zip(plain["splits"], self.splits):
            plain_split["shards"] = [shard.identify() for shard in split.shards]
        return digest_of(plain)
