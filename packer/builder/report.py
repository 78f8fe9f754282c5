"""The report that a build returns, and the part of it that `packer index` shares."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from packer.base.problems import Outcome, Problems, as_json

if TYPE_CHECKING:  # `import packer` loads this module, and must not load NumPy
    from packer.builder.publish import Published
    from packer.pack.snapshot import Content
    from packer.storage import Store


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
    needs_compact: bool = False  # whether rewrites are deferred, so that the pack has no links
    added: int
    edited: int
    deleted: int
    moved: int
    relabelled: int
    changed_split: int = 0
    files_read: int
    shards_written: int
    shards_repaired: int
    bytes_written: int
    shards_reindexed: int = 0  # those that got a new index in place of a rewrite
    skipped: list[dict[str, str]] = field(repr=False)  # each has a `path` and a `reason`
    ignored: list[str] = field(repr=False)  # hidden files, and those of the system
    excluded: list[str] = field(repr=False)  # by `include` and `exclude`
    fields: list[str]
    derived: dict[str, dict[str, Any]] = field(default_factory=dict)  # see `describe_derived`
    label_type: str | None  # None if no split has labels
    tables: list[dict[str, Any]] = field(repr=False)  # each table's rows, and the columns used
    # What the build took the source to mean. Each has a `topic`, a `subject`, a `meaning`, its
    # `evidence`, and the `flag` that settles it.
    guesses: list[dict[str, Any]] = field(default_factory=list, repr=False)
    new_classes: list[str] = field(default_factory=list, repr=False)  # those that a rebuild added
    warnings: list[str]
    seconds: float


def describe_result(
    store: Store, content: Content, published: Published, problems: Problems
) -> dict[str, Any]:
    """Return the entries of `Report` that hold however the shards were made."""
    return {
        "pack": store.given,
        "format": content.format,
        "snapshot": published.head.number if published.head else None,
        "committed": published.committed,
        "samples": content.samples,
        "classes": list(content.classes),
        "splits": {split.name: split.samples for split in content.splits if split.name},
        "fields": [field.name for field in content.fields],
        "derived": describe_derived(content),
        "shards": len(content.shards),
        "size": content.size,
        "needs_compact": content.needs_compact,
        **msgspec.structs.asdict(published.changes),
        "skipped": as_json(problems.skipped()),
        "ignored": problems.paths(Outcome.IGNORED),
    }


def describe_derived(content: Content) -> dict[str, dict[str, Any]]:
    """Describe each derived field by its name. `missing` counts the values still to compute."""
    described = {}
    for column in content.columns:
        if column.is_derived:
            stored = filter(None, (shard.column(column.name) for shard in content.shards))
            described[column.name] = {
                "kind": column.kind,
                "source": column.source,
                "version": column.version,
                "missing": content.missing(column.name),
                "size": sum(values.shard.size for values in stored),
            }
    return described
