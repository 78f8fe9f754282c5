"""The report that a build returns, and the part of it that `packer index` shares."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from packer.base.errors import HeldBack
from packer.base.problems import Outcome, Problems, as_json
from packer.base.text import printable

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
    # Of `boxes`: those that were left out or are odd. Each has its file's `path` and a `reason`.
    bad_annotations: list[dict[str, str]] = field(default_factory=list, repr=False)
    fields: list[str]
    derived: dict[str, dict[str, Any]] = field(default_factory=dict)  # see `describe_derived`
    entry_points: dict[str, int] = field(default_factory=dict)  # their bytes, by field of JPEGs
    label_type: str | None  # None if no split has labels
    tables: list[dict[str, Any]] = field(repr=False)  # each table's rows, and the columns used
    # What the build took the source to mean. Each has a `topic`, a `subject`, a `meaning`, its
    # `evidence`, and the `flag` that settles it.
    guesses: list[dict[str, Any]] = field(default_factory=list, repr=False)
    new_classes: list[str] = field(default_factory=list, repr=False)  # those that a rebuild added
    held: bool = False  # whether `max_change` held the build back; all else is about that build
    # Each limit of `max_change`, with `what`, the `limit`, the number `allowed`, the number
    # `changed`, whether it is `exceeded`, and `examples`.
    limits: list[dict[str, Any]] = field(default_factory=list, repr=False)
    warnings: list[str]
    seconds: float


def held_back(report: Report) -> HeldBack:
    """Return the error for a build that the gate held back, which lists what changed."""
    pack = printable(shlex.quote(report.pack))
    outcome = "would be" if report.dry_run else "was"
    lines = [f"The build of {pack} {outcome} held back, since it exceeds --max-change:"]
    for check in report.limits:
        if check["exceeded"]:
            lines.append(f"  {describe_limit(check)}")
            lines += [f"    {example}" for example in check["examples"]]
            if more := check["changed"] - len(check["examples"]):
                lines.append(f"    and {more:,} more")
    if not report.dry_run:
        lines.append(
            f"Readers see no change. Look at it with `packer diff {pack}`. Then mend the source, "
            f"or commit it with `packer update {pack} --accept`, or the same build with --accept."
        )
    return HeldBack("\n".join(lines), report)


def describe_limit(check: Mapping[str, Any]) -> str:
    """Word an entry of `Report.limits`, as in `deleted: 31, and the limit is 2% (20)`."""
    as_count = f" ({check['allowed']:,})" if check["limit"].endswith("%") else ""
    return f"{check['what']}: {check['changed']:,}, and the limit is {check['limit']}{as_count}"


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
        "entry_points": describe_entry_points(content),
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
            described[column.name] = {
                "kind": column.kind,
                "source": column.source,
                "version": column.version,
                "missing": content.missing(column.name),
                "size": sum(shard.size for shard in content.shards_of_column(column.name)),
            }
    return described


def describe_entry_points(content: Content) -> dict[str, int]:
    """Return the bytes that entry points take, for each field that has them."""
    sizes = {}
    for column in content.columns:
        if column.holds_entry_points:
            stored = filter(None, (shard.column(column.name) for shard in content.shards))
            sizes[column.source] = sum(values.shard.size for values in stored)
    return sizes
