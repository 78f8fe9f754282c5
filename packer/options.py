"""The build options that shape a pack. A snapshot records them, and a rebuild must repeat them."""

from __future__ import annotations

from typing import Any

import msgspec

from packer.errors import UsageError
from packer.formats import SUFFIXES
from packer.recode import Recode
from packer.units import parse_size


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    format: str = "wds"
    shard_size: int | None = None
    check: str = "decode"
    max_side: int | None = None
    quality: int | None = None
    tiled: bool = False
    decoded: bool = False

    def __post_init__(self) -> None:
        choose("format", self.format, *SUFFIXES)
        choose("check", self.check, "decode", "none")
        if recode := self.recode():
            recode.validate()

    @classmethod
    def parse(cls, shard_size: int | str | None = None, **others: Any) -> Options:
        """Take options as users write them."""
        return cls(shard_size=None if shard_size is None else parse_size(shard_size), **others)

    def recode(self) -> Recode | None:
        """How images change on their way in, if they do."""
        recode = Recode(self.max_side, self.quality, self.tiled, self.decoded)
        return None if recode == Recode() else recode

    def recorded(self) -> dict[str, Any]:
        """Defaults are left out, so that a new option does not set old packs apart."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain

    def differences(self, recorded: dict[str, Any]) -> list[str]:
        given = self.recorded()
        return [
            f"{flag(name)}: the pack has {self._show(recorded, name)}, "
            f"this build {self._show(given, name)}"
            for name in sorted(given.keys() | recorded.keys())
            if given.get(name) != recorded.get(name)
        ]

    def _show(self, options: dict[str, Any], name: str) -> str:
        value = options.get(name, getattr(Options(), name, None))
        if isinstance(value, bool):
            return "it on" if value else "it off"
        return "the default" if value in (None, ()) else str(value)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def choose(name: str, value: object, *allowed: str) -> None:
    if value not in allowed:
        raise UsageError(f"{name} cannot be {value!r}. Choose from {', '.join(allowed)}.")
