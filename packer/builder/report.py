"""What a build tells its caller."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Report:
    """The pack after a build, and what the build did. A dry run gives estimates."""

    pack: str
    format: str
    snapshot: int | None  # None after a dry run on a new pack
    committed: bool  # whether this build made that snapshot
    dry_run: bool
    samples: int
    classes: list[str] = field(repr=False)
    splits: dict[str, int]  # empty if the pack has none
    shards: int
    size: int
    added: int
    edited: int
    deleted: int
    moved: int
    relabelled: int
    files_read: int
    shards_written: int
    shards_repaired: int
    bytes_written: int
    skipped: list[dict[str, str]] = field(repr=False)  # each has a `path` and a `reason`
    ignored: list[str] = field(repr=False)  # hidden files and litter
    excluded: list[str] = field(repr=False)  # by `include` and `exclude`
    fields: list[str]
    label_type: str | None  # None if no split has labels
    tables: list[dict[str, Any]] = field(repr=False)  # each table's rows, and the columns used
    warnings: list[str]
    seconds: float
