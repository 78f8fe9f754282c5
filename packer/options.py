"""The build options that shape a pack. A snapshot records them, and a rebuild must repeat them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from packer.base import limits
from packer.base.errors import UsageError, require_choice
from packer.base.text import printable
from packer.base.units import parse_size
from packer.media.image.recode import ImageOptions
from packer.pack import formats
from packer.pack.formats import SUFFIXES
from packer.storage.urls import is_url, public

LABEL_TYPES = ("class", "index", "multi", "float")
_LIMITS = ("max_pixels", "max_file_size", "max_expansion", "max_table_size")
# These decide the bytes of a stored file, so no old shard can be used when they change.
_STORAGE = ("format", "shard_size", "check", "max_side", "quality", "tiled", "decoded")
_LARGEST_FILE = 4_000_000_000  # LMDB stores a value's length in 32 bits


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    format: str = "wds"
    shard_size: int | None = None
    check: str = "decode"
    max_side: int | None = None
    quality: int | None = None
    tiled: bool = False
    decoded: bool = False
    # Paths of files inside the source are relative to it, and others are absolute.
    labels: tuple[str, ...] = ()
    file_column: str | None = None
    label_column: tuple[str, ...] = ()
    label_type: str | None = None
    classes: str | tuple[str, ...] = ()  # a path, or the names themselves
    field: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    split_by: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_pixels: int = limits.MAX_PIXELS
    max_file_size: int = limits.MAX_FILE_SIZE
    max_expansion: int = limits.MAX_EXPANSION
    max_table_size: int = limits.MAX_TABLE_SIZE

    def __post_init__(self) -> None:
        require_choice("format", self.format, *SUFFIXES)
        require_choice("check", self.check, "decode", "none")
        if self.label_type is not None:
            require_choice("label_type", self.label_type, *LABEL_TYPES)
        if recode := self.recode():
            recode.validate()
        for name in _LIMITS:
            if type(value := getattr(self, name)) is not int or not 0 < value < 2**62:
                raise UsageError(f"{flag(name)} must be a whole number above 0, not {value!r}.")
        if self.max_file_size > _LARGEST_FILE:
            raise UsageError("--max-file-size can be at most 4GB. Cut larger files into parts.")
        for name, needs in (("file_column", "labels"), ("label_column", "labels")):
            if getattr(self, name) and not getattr(self, needs):
                raise UsageError(f"{flag(name)} needs a table. Give one with --labels FILE.")
        if self.split_by is not None and not self.split:
            raise UsageError("--split-by needs a split to fill, such as --split val=0.1.")
        fields = [parse_field(spec) for spec in self.field]
        if any(len({parsed[part] for parsed in fields}) < len(fields) for part in (0, 1)):
            raise UsageError("Each --field needs a name and a folder of its own.")
        shares = dict(map(parse_split, self.split))
        rest = 1 - sum(share for name, share in shares.items() if name != "train")
        if (
            len(shares) < len(self.split)
            or rest < 1e-9
            or abs(shares.get("train", rest) - rest) > 1e-6
        ):
            raise UsageError(
                f"--split {' '.join(self.split)} does not add up. Name each split once, and leave "
                "some samples for train, which takes the rest."
            )

    @classmethod
    def parse(cls, source: object = None, **given: Any) -> Options:
        """Take options as users write them. None stands for the default."""
        found = {name: value for name, value in given.items() if value is not None}
        for name in found.keys() & {"shard_size", "max_file_size", "max_table_size"}:
            found[name] = parse_size(found[name])
        for name in found.keys() & {
            "labels",
            "label_column",
            "field",
            "split",
            "include",
            "exclude",
        }:
            found[name] = _several(found[name])
        root = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        found["labels"] = tuple(dict.fromkeys(_locate(p, root) for p in found.get("labels", ())))
        if isinstance(classes := found.get("classes", ()), str | os.PathLike):
            found["classes"] = _locate(os.fspath(classes), root)
        else:
            found["classes"] = tuple(map(str, classes))
        found["field"] = tuple(_spell_field(spec, root) for spec in found.get("field", ()))
        shares = (parse_split(part) for spec in found.get("split", ()) for part in spec.split(","))
        found["split"] = tuple(sorted(f"{name}={share}" for name, share in shares))
        for name in found.keys() & {"include", "exclude"}:
            found[name] = tuple(sorted(set(map(_portable, found[name]))))
        for name in found.keys() & {"file_column", "split_by"}:
            found[name] = _portable(str(found[name]))
        found["label_column"] = tuple(map(_portable, found.get("label_column", ())))
        defaults = cls()  # a default is left out of the record only if it is the very same object
        return cls(**{k: v for k, v in found.items() if v != getattr(defaults, k)})

    def recode(self) -> ImageOptions | None:
        """How images change on their way in, if they do."""
        recode = ImageOptions(self.max_side, self.quality, self.tiled, self.decoded)
        return None if recode == ImageOptions() else recode

    def recorded(self) -> dict[str, Any]:
        """Defaults are left out, so that a new option does not set old packs apart."""
        plain = msgspec.to_builtins(self).items()
        return {name: list(value) if isinstance(value, tuple) else value for name, value in plain}

    def differences(self, recorded: dict[str, Any]) -> list[str]:
        """Raising a limit is not one."""
        given = self.recorded()
        return [
            f"{flag(name)}: the pack has {self._show(recorded, name)}, "
            f"this build {self._show(given, name)}"
            for name in sorted(given.keys() | recorded.keys())
            if (
                self._lowers(recorded, name)
                if name in _LIMITS
                else given.get(name) != recorded.get(name)
            )
        ]

    def stores_like(self, recorded: dict[str, Any]) -> bool:
        """Whether a file that was stored under these options would be stored the same now."""
        given = self.recorded()
        lowered = self._lowers(recorded, "max_pixels") or self._lowers(recorded, "max_file_size")
        return not lowered and all(given.get(name) == recorded.get(name) for name in _STORAGE)

    def regroups(self, recorded: dict[str, Any]) -> bool:
        """Whether a sample's later fields may now be other files than under those options."""
        given = self.recorded()
        return any(
            given.get(name) != recorded.get(name) for name in ("field", "include", "exclude")
        )

    def _lowers(self, recorded: dict[str, Any], limit: str) -> bool:
        return bool(getattr(self, limit) < recorded.get(limit, getattr(Options(), limit)))

    def _show(self, options: dict[str, Any], name: str) -> str:
        value = options.get(name, getattr(Options(), name, None))
        if isinstance(value, bool):
            return "it on" if value else "it off"
        if isinstance(value, list):
            value = " ".join(value[:10]) + " ..." * (len(value) > 10)
        return "none" if value == () else "the default" if value is None else printable(str(value))


@dataclass(frozen=True)
class Switches:
    """The options that apply to one run of a build, and that its snapshot does not record."""

    strict: bool = False
    dry_run: bool = False
    rehash: bool = False
    allow_shrink: bool = False
    reconfigure: bool = False


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_field(spec: str) -> tuple[str, str, bool]:
    """The name, the folder, and whether it holds masks."""
    name, _, folder = spec.partition("=")
    if not folder.removesuffix(":mask") or not formats.is_field_name(name):
        raise UsageError(
            f"--field {spec!r} must be NAME=DIR or NAME=DIR:mask, such as image=images. A name has "
            f"lower-case letters, digits and _, and is none of {', '.join(formats.RESERVED_NAMES)}."
        )
    return name, folder.removesuffix(":mask"), folder.endswith(":mask")


def parse_split(spec: str) -> tuple[str, float]:
    match = re.fullmatch(r"\s*(\w[\w-]{0,49})\s*=\s*([0-9]*\.?[0-9]+(?:e-[0-9]+)?)\s*(%?)\s*", spec)
    share = float(match[2]) / (100 if match[3] else 1) if match else 0
    if not match or not 0 < share < 1:
        raise UsageError(f"--split {spec!r} must be a name and a share below 1, such as val=0.1.")
    return match[1], share


def normal_column(name: str) -> str:
    """One spelling for `File Name`, ` file-name` and `FILE_NAME`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", name).lower()).strip("_")


def _several(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return tuple(f"{name}={its}" for name, its in value.items())
    return (str(value),) if isinstance(value, str | int | os.PathLike) else tuple(map(str, value))


def _portable(argument: str) -> str:
    """The same text under any locale."""
    try:
        return os.fsencode(argument).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return argument


def _inside(path: str, root: str | None) -> str | None:
    """The path relative to the source, if it lies there."""
    for resolve in (os.path.abspath, os.path.realpath) if root and os.path.isdir(root) else ():
        relative = os.path.relpath(resolve(path), resolve(root or ""))
        if relative == "." or not any(part.startswith(".") for part in relative.split("/")):
            return relative
    return None


def _locate(path: str, root: str | None) -> str:
    """A path from the current folder, or else from the source."""
    if is_url(path):
        if public(path) != path.rstrip("/"):
            raise UsageError(
                f"The URL of {printable(public(path))} has a login or a query, which the pack "
                "would record. Download the file, and give its path."
            )
        return public(path)
    if not os.path.lexists(path) and not os.path.isabs(path):
        return _portable(os.path.normpath(path))
    inside = None if os.path.isdir(path) else _inside(path, root)
    return _portable(inside or os.path.abspath(path))


def _spell_field(spec: str, root: str | None) -> str:
    name, folder, is_mask = parse_field(spec)
    if root and os.path.isdir(folder) and not os.path.isdir(os.path.join(root, "./" + folder)):
        folder = _inside(folder, root) or folder
    return f"{name}={_portable(os.path.normpath(folder))}{':mask' * is_mask}"
