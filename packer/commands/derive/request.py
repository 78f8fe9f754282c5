"""What `derive` takes and returns. A jobs file's arguments for it are checked here too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from packer.base.errors import UsageError
from packer.base.text import first_few
from packer.pack import formats

if TYPE_CHECKING:  # `import packer` loads this module, which must be quick
    from packer.pack.snapshot import Content, Field

# Dict samples have these keys beside their fields.
_RESERVED_NAMES = (*formats.RESERVED_NAMES, "label")
_LONGEST_VERSION = 200

Function = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class DeriveRequest:
    """Which field to derive, and how. Making one checks all that does not depend on the pack."""

    name: str
    source: str | None = None
    version: str = "1"
    batch_size: int = 64

    def __post_init__(self) -> None:
        name, version, size = self.name, self.version, self.batch_size
        if not isinstance(name, str) or not formats.is_field_name(name) or name in _RESERVED_NAMES:
            raise UsageError(
                f"A derived field cannot be called {name!r}. Start with a lower-case letter, use "
                "up to 40 such letters, digits and underscores, and avoid "
                f"{', '.join(_RESERVED_NAMES)}."
            )
        if not isinstance(version, str) or not 0 < len(version) <= _LONGEST_VERSION:
            raise UsageError(
                f"version must be text of 1 to {_LONGEST_VERSION} characters, such as "
                f'"2", not {version!r}.'
            )
        if isinstance(size, bool) or not isinstance(size, Integral) or size < 1:
            raise UsageError(f"batch_size must be a whole number of at least 1, not {size!r}.")

    def require_free_name(self, content: Content, pack: str) -> None:
        """Refuse a name that something from the pack's source has."""
        if any(field.name == self.name for field in content.fields):
            owner = "a field"
        elif self.name in content.metadata:
            owner = "a metadata column"
        else:
            return
        raise UsageError(
            f"{self.name!r} is {owner} that {pack} has from its source, and not a derived field. "
            "Choose another name."
        )

    def source_field(self, content: Content, pack: str) -> Field:
        """Return the field whose values the function gets."""
        for field in content.fields:
            if self.source in (None, field.name):
                return field
        if any(column.name == self.source for column in content.columns):
            cause = f"{self.source!r} is itself a derived field of {pack}, and cannot be a source"
        else:
            cause = f"{pack} has no field {self.source!r}"
        names = first_few([field.name for field in content.fields], 20)
        raise UsageError(f"{cause}. Choose the source from: {names}.")


@dataclass(frozen=True, kw_only=True)
class DeriveReport:
    """What one call of `derive` did."""

    pack: str
    name: str
    snapshot: int  # in which the field is complete, or from which it is gone
    committed: bool  # whether this process made that snapshot
    samples: int  # in that snapshot
    computed: int  # the samples that the function got in this process
    warnings: list[str]
    seconds: float
