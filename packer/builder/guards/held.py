"""Keeps a build that `--max-change` held back, and reuses its shards; see `HeldBuild`.

A later build first compares its source with the held shards. If nothing differs, it writes no
shard: `--accept` commits them, and any other build checks them against the limits once more.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Literal, cast

import numpy as np
from xxhash import xxh3_64_hexdigest

from packer.base.errors import PackerError
from packer.base.problems import Problem, Problems
from packer.base.text import printable
from packer.builder.compare import Comparison, compare
from packer.builder.compare.existing import ExistingSamples, ExistingShard
from packer.builder.compare.splits import keep_drawn_splits
from packer.builder.context import BuildContext
from packer.builder.write import WrittenShards
from packer.builder.write.entry_points.choose import plan_entry_points
from packer.layout.wanted import PackSchema, SampleFiles, WantedSamples
from packer.options import Options, change_limits
from packer.pack.history import History, Overtaken
from packer.pack.ledger import HeldBuild, Ledger, LimitCheck, find_held_build
from packer.pack.reading.damage import damaged_among
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, Shard
from packer.storage import same_place


class _Differs(Exception):
    """The held shards are not what this build would write. The message says why."""


def with_inherited_settings(context: BuildContext) -> BuildContext:
    """Complete a build's limits from the pack's, and its switches from the held-back build's."""
    held, switches, given = context.held, context.switches, context.options.max_change
    latest = held or context.head
    recorded: tuple[str, ...] = ()
    if latest and "max_change" in latest.options and change_limits.NONE not in given:
        recorded = Options.from_recorded({"max_change": latest.options["max_change"]}).max_change
    options = replace(context.options, max_change=change_limits.in_force(recorded, given))
    if switches.accept:
        if held is None:
            raise nothing_held_error(context.store.name)
        switches = replace(
            switches,
            allow_shrink=switches.allow_shrink or held.allow_shrink,
            reconfigure=switches.reconfigure or held.reconfigure,
        )
    # Before the first snapshot, only the held-back build remembers a `--format-version 1`.
    continues_first_build = context.head is None and not options.needing_format_2()
    if held and switches.format_version is None and (switches.accept or continues_first_build):
        switches = replace(switches, format_version=_asked_version(context, held))
    return replace(context, options=options, switches=switches)


def _asked_version(context: BuildContext, held: HeldBuild) -> int | None:
    """Return that build's `--format-version`, unless `derive` has raised the pack above it."""
    is_outdated = held.format_version == 1 and context.history.version > 1
    return None if is_outdated else held.format_version


def nothing_held_error(pack_name: str) -> PackerError:
    """Return the error for `--accept` on a pack that has no held-back build."""
    return PackerError(
        f"No build of {pack_name} is held back, so there is nothing to accept. A later build or "
        "a rollback may have superseded it. Build without --accept."
    )


def hold(
    context: BuildContext,
    wanted: WantedSamples,
    content: Content,
    problems: Problems,
    checks: list[LimitCheck],
) -> None:
    """Note a build whose files are all stored, in place of committing it."""
    ledger, switches = Ledger(context.store), context.switches
    known_before_reading = set(wanted.problems)
    skipped = [problem for problem in problems.skipped() if problem not in known_before_reading]
    held = HeldBuild(
        after=context.history.next - 1,
        time=time.time(),
        source=context.source.identity,
        options=context.options.recorded(),
        content=content.with_shards(_without_derived_fields),
        skipped=skipped,
        skipped_stamps=_digest_of_stamps(wanted.files, _is_skipped(wanted.files, skipped)),
        limits=checks,
        allow_shrink=switches.allow_shrink,
        reconfigure=switches.reconfigure,
        format_version=cast(Literal[1, 2] | None, switches.format_version),
    )
    ledger.note_held(held)
    if find_held_build(History(context.store)) is None:  # a rival has committed meanwhile
        raise Overtaken
    ledger.forget_finished()  # those notes would keep the shards from gc after the hold has ended


def _without_derived_fields(shard: Shard) -> Shard:
    """Drop a shard's derived fields. `derive` may run during the hold, so the commit adds them."""
    return shard.with_columns(column for column in shard.columns if not column.is_derived)


def take_up_held_build(
    context: BuildContext, wanted: WantedSamples, keys: np.ndarray
) -> tuple[Comparison, WrittenShards] | None:
    """Return the held-back build's shards, if they hold exactly the wanted samples."""
    held = context.held
    if held is None:
        return None
    try:
        _require_same_settings(context, held, wanted)
        _require_files(context, held)
        comparison = _compare_with_held(context, held, wanted, keys)
    except _Differs as reason:
        if not context.switches.accept:
            return None
        raise PackerError(
            f"The held-back build of {context.store.name} was not accepted, because {reason}. "
            "Build again without --accept, look at `packer diff`, and then accept that build."
        ) from None
    by_split = {split.name: list(split.shards) for split in held.content.splits}
    files_read, problems = int(comparison.read.opened.sum()), comparison.problems + held.skipped
    entry_points = plan_entry_points(context, wanted)
    return comparison, WrittenShards(by_split, (), files_read, problems, entry_points=entry_points)


def _require_same_settings(context: BuildContext, held: HeldBuild, wanted: WantedSamples) -> None:
    if not same_place(held.source, context.source.identity):
        raise _Differs(f"it was built from {printable(held.source)}")
    limits_aside = {"max_change": None}
    same_options = held.options | limits_aside == context.options.recorded() | limits_aside
    if not same_options or context.switches.format_version != _asked_version(context, held):
        raise _Differs("it was built with other options")
    was, now = PackSchema.of(held.content), wanted.schema
    # A split whose files were all skipped is wanted, but is not among the held ones.
    if was._replace(splits=now.splits) != now or not was.splits.items() <= now.splits.items():
        raise _Differs("the source has changed since, and has other classes, fields or splits")


def _require_files(context: BuildContext, held: HeldBuild) -> None:
    if damaged_among(context.store, held.content.stored_shards):
        raise _Differs("some of its files are missing or damaged")


def _compare_with_held(
    context: BuildContext, held: HeldBuild, wanted: WantedSamples, keys: np.ndarray
) -> Comparison:
    content = held.content
    shards = tuple(
        ExistingShard(shard, split.name, number, committed=True, can_stay=True)
        for split in content.splits
        for number, shard in enumerate(split.shards)
    )
    reader = ShardReader(context.store, content.shards, len(content.fields))
    existing = ExistingSamples(shards, reader, damaged=frozenset(), known_bad=(), build_key="")
    comparison = keep_drawn_splits(context, compare(context, wanted, keys, existing))
    if comparison.existing.damaged:
        raise _Differs("some of its indexes are damaged")

    match, split_names = comparison.match, list(wanted.schema.splits)
    held_splits = existing.per_sample([split_names.index(shard.split) for shard in shards])
    is_held = comparison.up_to_date & (match >= 0) & (held_splits[match] == comparison.wanted.split)
    is_skipped = _is_skipped(wanted.files, held.skipped)
    if len(differing := np.flatnonzero(~is_held & ~is_skipped)):
        path = printable(wanted.files.paths(differing[:1])[0][0])
        raise _Differs(f"the source has changed since, for example at {path}")
    if np.count_nonzero(is_held) < len(reader):
        gone = np.setdiff1d(np.arange(len(reader)), match[is_held])[:1]
        path = printable(reader.paths(reader.locate(gone))[0])
        raise _Differs(f"the source has changed since, and no longer has {path}")
    if _digest_of_stamps(wanted.files, is_skipped) != held.skipped_stamps:
        raise _Differs("the source has changed since, in a file that was skipped")
    return comparison


def _is_skipped(files: SampleFiles, skipped: list[Problem]) -> np.ndarray:
    """Return, for each sample, whether these problems name all of its files."""
    if not skipped:
        return np.zeros(len(files.stamps), bool)
    is_named = files.are_among(problem.path for problem in skipped)
    is_skipped: np.ndarray = (is_named | ~files.present).all(axis=1)
    return is_skipped


def _digest_of_stamps(files: SampleFiles, samples: np.ndarray) -> str:
    return xxh3_64_hexdigest(files.stamps[samples].astype("<i8").tobytes())
