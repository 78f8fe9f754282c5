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
    """What `packer.build` returns: the pack after the build, and what the build did.

    `packer build --json` prints the same names and values. After a dry run they are estimates, and
    for a build that was held back they describe the pack as it would have been.

    Attributes:
        pack: The pack's path or URL, which `readers.open_dataset` takes.
        format: `wds`, `lmdb` or `hdf5`.
        snapshot: The number of the pack's latest snapshot, or None if it has none yet.
        committed: Whether this build made that snapshot. It does not if nothing has changed.
        dry_run: Whether this was a dry run.
        samples: The number of samples in all splits.
        classes: The names of the classes, by id.
        splits: The number of samples in each split, by its name. It is empty if the pack has no
            splits.
        shards: The number of shards.
        size: The size of the shards, in bytes.
        needs_compact: Whether the pack has deferred rewrites, so that stock readers must wait for
            `packer compact`.
        added: The number of samples that are new since the snapshot before.
        edited: The number of samples that have other bytes at the same path.
        deleted: The number of samples that are gone.
        moved: The number of samples that have the same bytes at another path.
        relabelled: The number of samples that have the same path and bytes, and another label or
            other metadata. The limit of this name also counts a move to another class, and does
            not count metadata.
        split_changes: The number of samples that went to another split, whatever else happened to
            them.
        files_read: The number of source files that the build read.
        shards_written: The number of shards that the build wrote.
        shards_repaired: The number of damaged or missing shards that the build repaired.
        bytes_written: The size of the shards that the build wrote.
        shards_reindexed: The number of shards that `defer_rewrites` gave a new index instead of
            rewriting them.
        skipped: The files that could not be packed, each as a dict of `path` and `reason`.
        ignored: The paths of hidden files and of system files such as `Thumbs.db`.
        excluded: The paths that `include` and `exclude` left out.
        bad_annotations: The annotations of `boxes` that were left out or are doubtful, each as a
            dict of its file's `path` and a `reason`.
        fields: The names of the fields from the source, in a sample's order.
        derived: The derived fields by name, each as a dict of its `kind`, `source`, `version`,
            `size` in bytes, and the number of values that are `missing`.
        entry_points: The bytes that JPEG entry points take, for each field that has them.
        label_type: `class`, `index`, `multi`, `float` or `boxes`, or None without labels.
        tables: The label tables, each as a dict of `table`, `rows`, `rows_without_file`,
            `file_column` and `label_columns`.
        guesses: What the build took the source to mean. Each is a dict with a `topic`, the
            `subject` that it is about, its `meaning`, its `evidence`, and the `flag` that settles
            it.
        new_classes: The names of the classes that this rebuild added.
        held_back: Whether `max_change` held the build back. Such a report comes with the error.
        limits: The limits of `max_change`. Each is a dict of `what`, the `limit` as written, the
            numbers `allowed` and `changed`, whether it is `exceeded`, and `examples`.
        warnings: The warnings that the command would print.
        seconds: How long the build took.
    """

    pack: str
    format: str
    snapshot: int | None
    committed: bool
    dry_run: bool
    samples: int
    classes: list[str] = field(repr=False)
    splits: dict[str, int]
    shards: int
    size: int
    needs_compact: bool = False
    added: int
    edited: int
    deleted: int
    moved: int
    relabelled: int
    split_changes: int = 0
    files_read: int
    shards_written: int
    shards_repaired: int
    bytes_written: int
    shards_reindexed: int = 0
    skipped: list[dict[str, str]] = field(repr=False)
    ignored: list[str] = field(repr=False)
    excluded: list[str] = field(repr=False)
    bad_annotations: list[dict[str, str]] = field(default_factory=list, repr=False)
    fields: list[str]
    derived: dict[str, dict[str, Any]] = field(default_factory=dict)
    entry_points: dict[str, int] = field(default_factory=dict)
    label_type: str | None
    tables: list[dict[str, Any]] = field(repr=False)
    guesses: list[dict[str, Any]] = field(default_factory=list, repr=False)
    new_classes: list[str] = field(default_factory=list, repr=False)
    held_back: bool = False
    limits: list[dict[str, Any]] = field(default_factory=list, repr=False)
    warnings: list[str]
    seconds: float


def held_back_error(report: Report) -> HeldBack:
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
            f"Readers see no change. Look at it with `packer diff {pack}`. Then fix the source, "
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
