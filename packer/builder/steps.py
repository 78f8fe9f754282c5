"""The steps of a build, from top to bottom. A first build is a rebuild of an empty pack.

Each step takes the results of earlier ones and returns a frozen result of its own. Between the
steps, `guards` may refuse the build. Nothing is written before `write_shards`, and readers see
nothing before `publish`. Between those two stands the gate of `--max-change`, which may hold the
build back.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from packer.base.guesses import Guess, as_json
from packer.base.pool import Pool
from packer.base.problems import Outcome, Problems
from packer.base.problems import as_json as problems_as_json
from packer.base.system.heap import trim_heap
from packer.builder import guards
from packer.builder.compare import Comparison, compare
from packer.builder.compare.existing import list_unreadable_files, load_existing
from packer.builder.compare.splits import keep_drawn_splits
from packer.builder.context import BuildContext
from packer.builder.guards.gate import check_limits
from packer.builder.guards.held import hold, take_up_held_build, with_inherited_settings
from packer.builder.guards.warnings import result_warnings
from packer.builder.plan import BuildPlan, plan_shards
from packer.builder.plan.content import make_content
from packer.builder.plan.predict import predict_derived, predict_samples, predict_shards
from packer.builder.publish import NextSnapshot, Published, publish
from packer.builder.report import Report, describe_result
from packer.builder.write import WrittenShards, write_shards
from packer.builder.write.carry import carry_columns
from packer.builder.write.entry_points.complete import with_entry_points
from packer.builder.write.image_sizes import with_image_sizes
from packer.layout import globs
from packer.layout.listing import Listing
from packer.layout.tables.documents import DocumentReader
from packer.layout.wanted import lay_out
from packer.options import Options, Switches
from packer.pack import labels
from packer.pack.changes import count_changes
from packer.pack.history import History, retrying
from packer.pack.ledger import Ledger, LimitCheck, find_held_build
from packer.pack.snapshot import Content
from packer.pack.warnings import UPGRADED, snapshot_warnings
from packer.sources import Source
from packer.storage import Store, explained


def run(
    source: Source,
    store: Store,
    options: Options,
    switches: Switches,
    pool: Pool,
    documents: DocumentReader,
) -> Report:
    """Make the pack's next snapshot match the source, starting over if a rival commits first."""
    started = time.monotonic()
    early_scans: list[Listing] = []

    def scan() -> Listing:
        return early_scans.pop() if early_scans else _scan(source, store, options, pool)

    def attempt() -> Report:
        history = History(store)
        held = find_held_build(history)
        context = BuildContext(source, store, options, switches, pool, history, documents, held)
        context = with_inherited_settings(context)
        guards.check_before_scan(context)
        return replace(_build(context, scan), seconds=time.monotonic() - started)

    with explained(f"build {store.name}"):
        guards.require_empty_or_pack(store)
        if switches.dry_run:
            return attempt()
        if not store.exists():  # an empty source must not leave an empty pack behind
            early_scans.append(_scan(source, store, options, pool))
        with store.created(), store.locked("build"):
            return retrying(store, attempt)


def _build(context: BuildContext, scan: Callable[[], Listing]) -> Report:
    files = list_unreadable_files(context, scan())
    guards.check_listing(context.source.identity, files)

    wanted, keys = lay_out(files, context.reader_for(files), context.options, context.head)
    del files  # with millions of files, no step's result may outlive its last use
    trim_heap()
    guards.check_wanted_samples(context, wanted)

    if taken_up := take_up_held_build(context, wanted, keys):
        return _finish(context, *taken_up)

    existing = load_existing(context, wanted.schema)
    comparison = compare(context, wanted, keys, existing)
    del wanted, keys
    trim_heap()
    comparison = keep_drawn_splits(context, comparison)
    plan = plan_shards(context, comparison)
    trim_heap()

    if context.switches.dry_run:
        return _predict(context, plan)
    return _finish(context, comparison, write_shards(context, plan))


def _predict(context: BuildContext, plan: BuildPlan) -> Report:
    comparison = plan.comparison
    shards, changes = predict_shards(context, plan)
    content = _checked_content(context, comparison, shards)
    samples = partial(predict_samples, context, comparison)
    checks = check_limits(context, content, shards.problems, samples)
    unpublished = Published(context.head, False, changes)
    return _report(context, comparison, shards, content, unpublished, checks)


def _finish(context: BuildContext, comparison: Comparison, shards: WrittenShards) -> Report:
    """Publish shards that are all stored, unless the gate holds them back."""
    store, head, wanted = context.store, context.head, comparison.wanted
    content = _checked_content(context, comparison, shards)
    checks = check_limits(context, content, shards.problems)
    if context.switches.dry_run or _is_held_back(context, checks):
        published = Published(head, False, count_changes(store, head, content))
        if not context.switches.dry_run:
            hold(context, wanted, content, shards.problems, checks)
            if head:
                publish(context.history, [])  # fixes any links that a killed build has left
    else:
        if head:
            generation = context.history.generation
            derived = [column for column in head.content.columns if column.is_derived]
            content = carry_columns(store, generation, context.pool, content, head.content, derived)
        content = with_entry_points(context, content, shards.entry_points)
        content = with_image_sizes(context, content, wanted.files)
        published = _publish(context, content, wanted.guesses, shards.problems)
    return _report(context, comparison, shards, content, published, checks)


def _is_held_back(context: BuildContext, checks: list[LimitCheck]) -> bool:
    return not context.switches.accept and any(check.exceeded for check in checks)


def _scan(source: Source, store: Store, options: Options, pool: Pool) -> Listing:
    with pool.stage("Scanning"):
        files = globs.without_excluded_problems(source.scan(pool), options)
    may_keep_packed_copies = files.problems.with_outcome(Outcome.UNREADABLE) and store.exists()
    if not may_keep_packed_copies:
        guards.check_listing(source.identity, files)
    return files


def _checked_content(
    context: BuildContext, comparison: Comparison, shards: WrittenShards
) -> Content:
    schema = comparison.wanted.schema
    guards.check_before_publish(context, schema, shards.split_sizes(), shards.problems)
    return make_content(context.options.format, schema, shards.by_split)


def _publish(
    context: BuildContext, content: Content, guesses: tuple[Guess, ...], problems: Problems
) -> Published:
    """Publish a snapshot unless nothing has changed, and leave notes for the next build."""
    head, options, ledger = context.head, context.options.recorded(), Ledger(context.store)
    if head and head.options != options:  # a file that was bad under those may be good under these
        ledger.note_skipped([])
    version = 2 if context.options.defer_rewrites else context.switches.format_version or 1
    same_as_head = head and (head.content, head.options) == (content, options)
    if same_as_head and not context.source_changed and version <= context.history.version:
        snapshots = []
    else:
        source = context.source.identity
        snapshots = [
            NextSnapshot("build", content, source, options, guesses=guesses, version=version)
        ]
    published = publish(context.history, snapshots)
    if problems.skipped() != ledger.skipped():
        ledger.note_skipped(problems.skipped())
    ledger.forget_finished()
    ledger.forget_held()
    return published


def _report(
    context: BuildContext,
    comparison: Comparison,
    shards: WrittenShards,
    content: Content,
    published: Published,
    checks: list[LimitCheck],
) -> Report:
    wanted, problems = comparison.wanted, shards.problems
    result = describe_result(context.store, content, published, problems)
    if context.switches.dry_run or _is_held_back(context, checks):
        result["derived"] = predict_derived(context, content, published.changes)
    return Report(
        **result,
        dry_run=context.switches.dry_run,
        files_read=shards.files_read,
        shards_written=len(shards.new),
        shards_reindexed=shards.reindexed,
        shards_repaired=len(comparison.existing.damaged) + len(shards.entry_points.unusable),
        bytes_written=sum(shard.size for shard in shards.new),
        excluded=problems.paths(Outcome.EXCLUDED),
        bad_annotations=problems_as_json(problems.with_outcome(Outcome.BAD_ANNOTATION)),
        label_type=labels.label_type_of(content),
        tables=list(wanted.label_tables),
        guesses=as_json(wanted.guesses),
        new_classes=labels.new_classes(context.head, content),
        held_back=_is_held_back(context, checks),
        limits=msgspec.to_builtins(checks),
        warnings=[
            *wanted.warnings,
            *snapshot_warnings(content),
            *([UPGRADED] if published.upgraded else []),
            *result_warnings(context, wanted, problems, content, published),
        ],
        seconds=0,
    )
