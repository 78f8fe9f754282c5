"""Every option of a build, declared once.

To add an option, add one attribute to one of the three groups:

- `Options` shape the pack. A snapshot records them, and a rebuild must repeat them.
- `Switches` change what one run of a build does.
- `RunSettings` say where the pack goes and where the work is done.

Its `purpose` is the heading under which help lists it. Then run `scripts/reference`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

from packer.base import limits
from packer.base.errors import UsageError
from packer.base.pool import ENGINES
from packer.base.text import first_few, printable
from packer.base.units import show_size
from packer.options import change_limits, normalise, types
from packer.options.option import Option, OptionGroup, Purpose, flag, limit, option
from packer.pack import formats

if TYPE_CHECKING:
    from packer.media.image.recode import ImageOptions

_LARGEST_FILE = 4_000_000_000  # LMDB stores a value's length in 32 bits


@dataclass(frozen=True)
class Options(OptionGroup):
    """The options that shape a pack. Snapshots list them in this order, so keep it."""

    format: str = option(
        types.TEXT,
        "wds",
        purpose=Purpose.PACK,
        choices=formats.names(),
        help="The shards' format: WebDataset tars, LMDB or HDF5. Our readers take all three.",
        changes_bytes=True,
    )
    shard_size: int | None = option(
        types.SIZE,
        None,
        purpose=Purpose.PACK,
        metavar="SIZE",
        help="About how large a shard may be, such as 256MB.  [default: 16 shards for each "
        "split, of at most 256MB]",
        normalise=normalise.size,
        changes_bytes=True,
    )
    check: str = option(
        types.TEXT,
        "decode",
        purpose=Purpose.BAD_FILES,
        choices=("decode", "none"),
        help="Decode every file to find and skip the bad ones, or store files unchecked.",
        changes_bytes=True,
    )

    # How images are stored.
    max_side: int | None = option(
        types.NUMBER,
        None,
        purpose=Purpose.IMAGES,
        metavar="PIXELS",
        help="Shrink larger images until their longer side has this many pixels.",
        changes_bytes=True,
    )
    quality: int | None = option(
        types.NUMBER,
        None,
        purpose=Purpose.IMAGES,
        metavar="QUALITY",
        help="Encode images again as JPEGs of this quality, from 1 to 100.",
        changes_bytes=True,
    )
    tiled: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.IMAGES,
        help="Store JPEGs with restart markers, so that readers decode only a crop. Without "
        "--quality it changes no pixel, and needs the program jpegtran.",
        changes_bytes=True,
    )
    decoded: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.IMAGES,
        help="Store raw pixels, which need no decoding. It suits small images, such as CIFAR's.",
        changes_bytes=True,
    )

    # What the source's files mean. A path inside the source is relative to it; others are absolute.
    labels: tuple[str, ...] = option(
        types.TABLES,
        (),
        purpose=Purpose.LABELS,
        metavar="[SPLIT=]FILE",
        help="Take labels and metadata from a label table: CSV, TSV, JSON Lines, Parquet or "
        "Excel. With SPLIT=, its samples form that split, and FILE may be a folder of the source.",
        normalise=normalise.tables,
    )
    file_column: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.LABELS,
        metavar="COLUMN",
        help="The label table's column that names the files, by its name or its number from 1.  "
        "[default: a guess]",
        normalise=normalise.text,
    )
    label_column: tuple[str, ...] = option(
        types.TEXTS,
        (),
        purpose=Purpose.LABELS,
        metavar="COLUMN",
        help="The label table's column that holds the labels. Several columns give a vector or "
        "several labels. With `none`, the table gives only metadata and splits.  [default: a "
        "guess]",
        normalise=normalise.texts,
    )
    label_type: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.LABELS,
        choices=("class", "index", "multi", "float"),
        help="What a label is: a class's name (class), a class's id (index), several classes "
        "(multi), or a number or vector (float).  [default: a guess]",
    )
    classes: str | tuple[str, ...] = option(
        types.PATH_OR_NAMES,
        (),
        purpose=Purpose.LABELS,
        metavar="FILE|PACK",
        help="Give the classes the ids that they have in this list of names, or in another "
        "pack.  [default: by sorted name]",
        normalise=normalise.path_or_names,
        none_in_signature=True,
    )
    field: tuple[str, ...] = option(
        types.NAMED_TEXTS,
        (),
        purpose=Purpose.FILES,
        metavar="NAME=DIR|PATTERN",
        help="Take the field NAME of each sample from a folder, as in image=images, or from "
        "files that match a pattern, as in mask='*_mask.png'. Files pair by their names, or by "
        "what * matches. End with :mask if the field holds masks.",
        normalise=normalise.fields,
        changes_pairing=True,
    )
    split: tuple[str, ...] = option(
        types.NAMED_SHARES,
        (),
        purpose=Purpose.SPLITS,
        metavar="NAME=FRACTION",
        help="Put a fraction of the samples into a split, as in val=0.1. A hash of the path "
        "chooses them, and train takes the rest.",
        normalise=normalise.splits,
    )
    split_by: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.SPLITS,
        metavar="COLUMN|REGEX",
        help="With --split, keep samples together that have one value in this column of the "
        "label table, or in what this regular expression captures in the path.",
        normalise=normalise.text,
    )
    include: tuple[str, ...] = option(
        types.TEXTS,
        (),
        purpose=Purpose.FILES,
        metavar="GLOB",
        help="Pack only files that match this pattern, written as in .gitignore.",
        normalise=normalise.text_set,
        changes_pairing=True,
    )
    exclude: tuple[str, ...] = option(
        types.TEXTS,
        (),
        purpose=Purpose.FILES,
        metavar="GLOB",
        help="Leave out files that match this pattern, even if --include matches them.",
        normalise=normalise.text_set,
        changes_pairing=True,
    )

    label_pattern: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.LABELS,
        metavar="REGEX",
        help="Take as the label what this regular expression captures: in the label table's "
        "cell, or else in the file's path.",
        normalise=normalise.text,
    )
    no_labels: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.LABELS,
        help="Pack the samples without labels, whatever folders or tables there are.",
    )
    split_column: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.SPLITS,
        metavar="COLUMN[:CELL=SPLIT,...]",
        help="The label table's column that holds the splits. Say what its cells mean as in "
        "is_training:1=train,0=test. With `none`, no column or folder is a split.  [default: a "
        "guess]",
        normalise=normalise.text,
    )
    corrections: str | None = option(
        types.TABLE,
        None,
        purpose=Purpose.LABELS,
        metavar="FILE",
        help="Fix wrong labels with a table of paths and labels, which overrules folders and "
        "other tables.",
        normalise=normalise.corrections,
        may_change=True,
    )
    kind: tuple[str, ...] = option(
        types.NAMED_TEXTS,
        (),
        purpose=Purpose.FILES,
        metavar="EXT=KIND",
        help="Say what files with an extension hold, as in mp4=video or caption=text. KIND is "
        "image, mask, audio, video, array, text, json, or file for plain bytes.",
        normalise=normalise.kinds,
        changes_pairing=True,
    )
    encoding: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.LABELS,
        metavar="NAME",
        help="The text encoding of label tables, class lists and names in zips, such as cp1251.  "
        "[default: a guess]",
        normalise=normalise.encoding,
    )
    boxes: tuple[str, ...] = option(
        types.NAMED_PATHS,
        (),
        purpose=Purpose.LABELS,
        metavar="[SPLIT=]PATH",
        help="Take boxes for object detection from COCO JSON, a YOLO YAML, or a folder of YOLO "
        "or VOC files. With SPLIT=, their images form that split.",
        normalise=normalise.annotation_paths,
        needs_format_2=True,
    )
    boxes_on: str | None = option(
        types.TEXT,
        None,
        purpose=Purpose.LABELS,
        choices=("upright", "stored"),
        help="Whether boxes were drawn on the upright image, or on the stored pixels before EXIF "
        "rotation.  [default: a guess]",
    )
    defer_rewrites: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.REBUILDS,
        help="Make rebuilds cheap: relabel, move and delete samples by writing a new index, and "
        "leave their shards as they are. Stock readers, such as webdataset, must then wait for "
        "`packer compact`.",
        may_change=True,
        needs_format_2=True,
    )

    # Limits on the input.
    max_pixels: int = limit(
        types.NUMBER,
        limits.MAX_PIXELS,
        purpose=Purpose.BAD_FILES,
        metavar="PIXELS",
        help=f"Skip images that have more pixels than this.  [default: {limits.MAX_PIXELS}]",
        changes_bytes=True,
    )
    max_file_size: int = limit(
        types.SIZE,
        limits.MAX_FILE_SIZE,
        purpose=Purpose.BAD_FILES,
        metavar="SIZE",
        help="Skip files that are larger than this. It can be at most 4GB.  [default: "
        f"{show_size(limits.MAX_FILE_SIZE)}]",
        normalise=normalise.size,
        changes_bytes=True,
    )
    max_expansion: int = limit(
        types.NUMBER,
        limits.MAX_EXPANSION,
        purpose=Purpose.BAD_FILES,
        metavar="FACTOR",
        help="Refuse an archive whose content is more than this many times its own size.  "
        f"[default: {limits.MAX_EXPANSION}]",
    )
    max_table_size: int = limit(
        types.SIZE,
        limits.MAX_TABLE_SIZE,
        purpose=Purpose.BAD_FILES,
        metavar="SIZE",
        help="Refuse a label table or a class list that is larger than this.  [default: "
        f"{show_size(limits.MAX_TABLE_SIZE)}]",
        normalise=normalise.size,
    )

    max_change: tuple[str, ...] = option(
        types.NAMED_LIMITS,
        (),
        purpose=Purpose.REBUILDS,
        metavar="WHAT=LIMIT",
        help="Hold back a build that changes more than a count or a percentage, as in leaks=0 or "
        f"deleted=2%. WHAT is one of {', '.join(change_limits.WHATS)}. The pack keeps its limits, "
        "until you give WHAT=none or `none`.",
        normalise=normalise.limits_of_change,
        is_inherited=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if image_options := self.recode():
            image_options.validate()
        _check_limits(self)
        _check_companions(self)
        _check_fields(self.field)
        _check_splits(self.split)
        _check_label_options(self)

    @classmethod
    def from_recorded(cls, record: Mapping[str, Any]) -> Options:
        """The inverse of `recorded`. A pack is untrusted, so each name and value is checked.

        Paths stay as they are, since `parse` would look for a relative one in the current folder.
        """
        declared, types_by_name, values = cls.declared(), get_type_hints(cls), {}
        for name, stored in record.items():
            if name not in declared:
                raise UsageError(f"This packer has no option {printable(flag(name)):.60}.")
            try:
                value = msgspec.convert(stored, types_by_name[name])
            except msgspec.ValidationError:
                raise UsageError(f"{flag(name)} cannot be {stored!r:.60}.") from None
            respell = declared[name].normalise
            if respell and value is not None and not declared[name].type.path:
                value = respell(value, None)
            values[name] = value
        return cls(**values)

    def input_paths(self) -> list[str]:
        """Return the tables, annotations and class list that a build reads, as recorded."""
        paths = [normalise.parse_table(spec)[1] for spec in (*self.labels, *self.boxes)]
        return paths + [path for path in (self.corrections, self.classes) if isinstance(path, str)]

    def given_kinds(self) -> dict[str, str]:
        """Return the name of the kind that `--kind` gives to each extension."""
        return dict(spec.split("=") for spec in self.kind)

    def recode(self) -> ImageOptions | None:
        """Return how images change on their way into the pack, or None if they do not."""
        if self.max_side is None and self.quality is None and not (self.tiled or self.decoded):
            return None  # without loading NumPy, so that the scan starts sooner
        from packer.media.image.recode import ImageOptions

        return ImageOptions(self.max_side, self.quality, self.tiled, self.decoded)

    def recorded(self) -> dict[str, Any]:
        """Return the options as a snapshot holds them.

        Defaults are left out, so that a new option does not set old packs apart.
        """
        record = {}
        for name, declared in self.declared().items():
            value = getattr(self, name)
            if value != declared.default:
                record[name] = list(value) if isinstance(value, tuple) else value
        return record

    def differences(self, recorded: dict[str, Any]) -> list[str]:
        """Describe each option that differs from the recorded ones. A raised limit does not."""
        given = self.recorded()
        return [
            f"{flag(name)}: the pack has {_describe(recorded, name)}, "
            f"this build {_describe(given, name)}"
            for name in self._changed(recorded)
        ]

    def stores_like(self, recorded: dict[str, Any]) -> bool:
        """Return whether a file that was stored under those options is stored the same now."""
        return not any(declared.changes_bytes for declared in self._changed_options(recorded))

    def regroups(self, recorded: dict[str, Any]) -> bool:
        """Return whether a sample's later fields may be other files than under those options."""
        return any(declared.changes_pairing for declared in self._changed_options(recorded))

    def _changed(self, recorded: dict[str, Any]) -> list[str]:
        """Return the names of the options that differ, also of those unknown to this release."""
        given, known = self.recorded(), self.declared()

        def differs(name: str) -> bool:
            if name in known and known[name].is_inherited:
                return False
            if name in known and known[name].is_limit:
                return bool(getattr(self, name) < recorded.get(name, known[name].default))
            if name in known and known[name].may_change and name in given:
                return False
            return given.get(name) != recorded.get(name)

        return sorted(filter(differs, given.keys() | recorded.keys()))

    def _changed_options(self, recorded: dict[str, Any]) -> list[Option]:
        known = self.declared()
        return [known[name] for name in self._changed(recorded) if name in known]


@dataclass(frozen=True)
class Switches(OptionGroup):
    """The options that apply to one run of a build, and that its snapshot does not record."""

    strict: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.BAD_FILES,
        help="Fail if any file is bad, instead of skipping it.",
    )
    dry_run: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.RUNNING,
        help="Print the guesses and what would change, and write nothing.",
        in_jobs=False,
    )
    rehash: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.REBUILDS,
        help="Read every file to find the edited ones, instead of trusting sizes and times.",
    )
    allow_shrink: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.REBUILDS,
        help="Allow a rebuild to lose a whole split, or over half of the samples.",
    )
    reconfigure: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.REBUILDS,
        help="Allow a rebuild with another source, other options or other fields, and guess "
        "afresh.",
    )
    accept: bool = option(
        types.ON_OFF,
        False,
        purpose=Purpose.REBUILDS,
        help="Commit the build that --max-change held back, if the source is still the same.",
        in_jobs=False,
    )
    format_version: int | None = option(
        types.NUMBER,
        None,
        purpose=Purpose.PACK,
        metavar="1|2",
        help="Give 1 for a new pack that packer 0.1 can read, or 2 to upgrade a pack for "
        "good.  [default: the pack's own; a new pack gets 2 if it needs it]",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        version = self.format_version
        if version is not None and (type(version) is not int or version not in (1, 2)):
            raise UsageError(f"--format-version must be 1 or 2, not {version!r}.")


@dataclass(frozen=True)
class RunSettings(OptionGroup):
    """Where the pack goes, and where the work is done. A snapshot does not record these."""

    out: str | os.PathLike[str] | None = option(  # noqa: RUF009  it is a dataclass field
        types.OUTPUT_PATH,
        None,
        purpose=Purpose.PACK,
        short_flag="-o",
        metavar="PACK",
        help="Where the pack goes: a folder, or a URL such as s3://bucket/pack.  [default: "
        "./<source name>-<format>]",
    )
    workers: int | None = option(
        types.COUNT,
        None,
        purpose=Purpose.RUNNING,
        metavar="N",
        help="The number of worker processes.  [default: one for each core]",
    )
    engine: str = option(
        types.TEXT,
        "local",
        purpose=Purpose.RUNNING,
        choices=ENGINES,
        help="Run the workers on this machine or on a Ray cluster. Ray is reached at "
        "RAY_ADDRESS, or else started here.",
    )
    # Commands and jobs take their credentials from the environment.
    storage_options: Mapping[str, Any] | None = option(
        types.MAPPING,
        None,
        purpose=Purpose.RUNNING,
        help="Settings that fsspec gets for URLs, such as credentials or `endpoint_url`. They "
        "are never recorded.",
        has_flag=False,
        in_jobs=False,
    )


# By name, in the order in which help lists those of one purpose.
BUILD_OPTIONS = RunSettings.declared() | Options.declared() | Switches.declared()


def check_format_version(options: Options, switches: Switches) -> None:
    """Refuse `--format-version 1` beside an option that needs format version 2."""
    flags = options.needing_format_2() + switches.needing_format_2()
    if switches.format_version == 1 and flags:
        raise UsageError(
            f"{flags[0]} needs format version 2, which --format-version 1 rules out. Leave out "
            "one of them."
        )


def _check_limits(options: Options) -> None:
    for name, declared in options.declared().items():
        value = getattr(options, name)
        if declared.is_limit and (type(value) is not int or not 0 < value < 2**62):
            raise UsageError(f"{flag(name)} must be a whole number above 0, not {value!r}.")
    if options.max_file_size > _LARGEST_FILE:
        raise UsageError("--max-file-size can be at most 4GB. Cut larger files into parts.")


def _check_companions(options: Options) -> None:
    """Refuse an option that means nothing without another."""
    for name in ("file_column", "label_column"):
        if getattr(options, name) and not options.labels:
            raise UsageError(f"{flag(name)} needs a label table. Give one with --labels FILE.")
    if options.split_column not in (None, "none") and not options.labels:
        raise UsageError("--split-column needs a label table. Give one with --labels FILE.")
    if options.split_by is not None and not options.split:
        raise UsageError("--split-by needs a split to fill, such as --split val=0.1.")


def _check_label_options(options: Options) -> None:
    if options.boxes_on and not options.boxes:
        raise UsageError("--boxes-on needs annotations. Give them with --boxes PATH.")
    if options.boxes:
        for name in ("no_labels", "label_type", "label_pattern", "corrections"):
            if getattr(options, name):
                raise UsageError(f"--boxes gives the labels, so {flag(name)} cannot. Give one.")
        if options.labels and options.label_column != ("none",):
            raise UsageError(
                "--boxes gives the labels. To take only metadata and splits from the table of "
                "--labels, add --label-column none."
            )
    if options.no_labels:
        for name in ("label_column", "label_type", "label_pattern", "classes", "corrections"):
            if getattr(options, name) and getattr(options, name) != ("none",):
                raise UsageError(f"--no-labels and {flag(name)} contradict each other. Give one.")
    if options.label_pattern is not None:
        try:
            re.compile(options.label_pattern)
        except re.error as error:
            raise UsageError(
                f"--label-pattern {options.label_pattern!r} is not a regular expression ({error}). "
                "Put parentheses around the label, as in '([a-z]+)_[0-9]+'."
            ) from None
        if len(options.label_column) > 1:
            raise UsageError("--label-pattern works on one --label-column, not on several.")
    if options.split_column is not None:
        normalise.parse_split_column(options.split_column)


def _check_fields(specs: tuple[str, ...]) -> None:
    fields = [normalise.parse_field(spec) for spec in specs]
    names = {name for name, _, _ in fields}
    folders = {folder for _, folder, _ in fields}
    if len(names) < len(fields) or len(folders) < len(fields):
        raise UsageError("Each --field needs a name and a folder or pattern of its own.")


def _check_splits(specs: tuple[str, ...]) -> None:
    shares = dict(map(normalise.parse_split, specs))
    left_for_train = 1 - sum(share for name, share in shares.items() if name != "train")
    repeats_a_name = len(shares) < len(specs)
    train_disagrees = abs(shares.get("train", left_for_train) - left_for_train) > 1e-6
    if repeats_a_name or left_for_train < 1e-9 or train_disagrees:
        raise UsageError(
            f"--split {' '.join(specs)} does not add up. Name each split once, and leave "
            "some samples for train, which takes the rest."
        )


def _describe(recorded: dict[str, Any], name: str) -> str:
    """Word the value that an option has among recorded ones, for a message."""
    declared = Options.declared().get(name)
    value = recorded.get(name, declared.default if declared else None)
    if value is None:
        return "the default"
    if value == ():
        return "none"
    if isinstance(value, bool):
        return "it on" if value else "it off"
    if isinstance(value, list):
        return first_few(value, 10, separator=" ")
    return printable(str(value))
