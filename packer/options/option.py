"""What the declaration of a build option holds, and the base class of a group of options."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

from packer.base.errors import require_choice
from packer.options.types import ValueType


class Purpose(Enum):
    """What a build option is for. Help lists the flags under these headings, in this order."""

    PACK = "The pack to write"
    FILES = "Files and fields"
    LABELS = "Labels and classes"
    SPLITS = "Splits"
    IMAGES = "Storing images"
    BAD_FILES = "Bad and oversized files"
    REBUILDS = "Rebuilds"
    RUNNING = "Running the build"


@dataclass(frozen=True)
class Option:
    """The declaration of one build option. Its name is that of the attribute that it declares."""

    type: ValueType
    default: Any
    help: str = ""  # may end in `[default: ...]`, where the value of `default` would not tell
    purpose: Purpose = Purpose.RUNNING
    metavar: str | None = None
    short_flag: str | None = None
    choices: tuple[str, ...] = ()
    # Gives a value its one spelling. It also gets the source's path, if the source has one.
    normalise: Callable[[Any, str | None], Any] | None = None
    none_in_signature: bool = False  # whether `packer.build` shows None in place of the default
    has_flag: bool = True
    in_jobs: bool = True
    needs_format_2: bool = False  # giving it asks for format version 2, and may upgrade a pack

    # What it means for a rebuild if a recorded option has another value than last time.
    is_limit: bool = False  # a whole number that may be raised freely; only lowering it counts
    may_change: bool = False  # it may be added or changed freely; only leaving it out counts
    is_inherited: bool = False  # a build that leaves it out gets the pack's, so it never counts
    changes_bytes: bool = False  # files would be stored differently, so no old shard can be used
    changes_pairing: bool = False  # other files may now make up a sample

    @property
    def full_help(self) -> str:
        """The help, which also says if the flag may be given several times."""
        text, separator, default = self.help.partition("  [default: ")
        return text + (" Repeatable." if self.type.repeatable else "") + separator + default

    @property
    def keyword_default(self) -> Any:
        """The default that the keyword argument and the flag have."""
        return None if self.none_in_signature else self.default


def option(type: ValueType, default: Any, **details: Any) -> Any:
    """Declare an attribute of an `OptionGroup`. The arguments are those of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(type, default, **details)})


def limit(type: ValueType, default: int, **details: Any) -> Any:
    """Declare an option that is a limit on the input."""
    return option(type, default, is_limit=True, none_in_signature=True, **details)


def flag(name: str) -> str:
    """Return the flag of the option with this name, such as `--shard-size`."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class OptionGroup:
    """The values of some build options. A subclass declares each attribute with `option`."""

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """Return the declarations by name, in the order in which they are written."""
        return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}

    @classmethod
    def parse(cls, source: object = None, **arguments: Any) -> Self:
        """Take this group's options from a build's arguments, which are as users write them.

        None stands for the default. The arguments of other groups are passed over.
        """
        source_path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        values = {}
        for name, declared in cls.declared().items():
            value = arguments.get(name)
            if value is None:
                continue
            if declared.normalise:
                value = declared.normalise(value, source_path)
            if value != declared.default:
                values[name] = value
        return cls(**values)

    def needing_format_2(self) -> list[str]:
        """Return the flags of those given options that format version 1 cannot express."""
        return [
            flag(name)
            for name, declared in self.declared().items()
            if declared.needs_format_2 and getattr(self, name) != declared.default
        ]

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            value = getattr(self, name)
            if declared.choices and value != declared.default:
                require_choice(name, value, *declared.choices)
