"""The steps of a build, from top to bottom. A first build is a rebuild of an empty pack.

Each step takes the results of earlier ones and returns a frozen result of its own. Between the
steps, `guards` may refuse the build. Nothing is written before `write_shards`, and readers see
nothing before `publish`.
"""

from __future__ import annotations

import time
from dataclasses import replace

from packer.base.pool import Pool
from packer.base.problems import Outcome, Problems, listed
from packer.base.text import count
from packer.builder import guards
from packer.builder.compare import compare
from packer.builder.compare.existing import list_unreadable_files, load_existing
from packer.builder.context import BuildContext
from packer.builder.plan import BuildPlan, plan_shards
from packer.builder.plan.content import make_content
from packer.builder.plan.predict import predict_shards
from packer.builder.publish import NextSnapshot, Published, publish
from packer.builder.report import Report, describe_result
from packer.builder.write import WrittenShards, write_shards
from packer.layout import globs
from packer.layout.listing import Listing
from packer.layout.wanted import lay_out
from packer.options import Options, Switches
from packer.pack import labels
from packer.pack.history import History, retrying
from packer.pack.ledger import Ledger
from packer.pack.snapshot import Content
from packer.pack.warnings import snapshot_warnings
from packer.sources import Source
from packer.storage import Store, explained


def run(source: Source, store: Store, options: Options, switches: Switches, pool: Pool) -> Report:
    """Make the pack's next snapshot match the source, starting over if a rival commits first."""
    started = time.monotonic()
    early_scans: list[Listing] = []

    def attempt() -> Report:
        context = BuildContext(source, store, options, switches, pool, History(store))
        guards.may_continue_pack(context)
        files = early_scans.pop() if early_scans else _scan(source, store, options, pool)
        return replace(_build(context, files), seconds=time.monotonic() - started)

    with explained(f"build {store.name}"):
        guards.output_is_free(store)
        if switches.dry_run:
            return attempt()
        if not store.exists():  # an empty source must not leave an empty pack behind
            early_scans.append(_scan(source, store, options, pool))
        with store.created(), store.locked("build"):
            return retrying(store, attempt)


def _build(context: BuildContext, files: Listing) -> Report:
    files = list_unreadable_files(context, files)
    guards.has_files(context.source.identity, files)

    wanted = lay_out(files, context.source, context.options, context.head)
    guards.may_pack_samples(context, wanted)

    existing = load_existing(context, wanted.schema)
    plan = plan_shards(context, compare(context, wanted, existing))

    if context.switches.dry_run:
        predicted, changes = predict_shards(context, plan)
        content = _checked_content(context, plan, predicted)
        return _report(context, plan, predicted, content, Published(context.head, False, changes))

    written = write_shards(context, plan)
    content = _checked_content(context, plan, written)
    return _report(context, plan, written, content, _publish(context, content, written.problems))


def _scan(source: Source, store: Store, options: Options, pool: Pool) -> Listing:
    with pool.stage("Scanning"):
        files = globs.without_excluded_problems(source.scan(pool), options)
    may_keep_packed_copies = files.problems.with_outcome(Outcome.UNREADABLE) and store.exists()
    if not may_keep_packed_copies:
        guards.has_files(source.identity, files)
    return files


def _checked_content(context: BuildContext, plan: BuildPlan, shards: WrittenShards) -> Content:
    guards.may_publish(context, shards.split_sizes(), shards.problems)
    return make_content(context.options.format, plan.comparison.wanted.schema, shards.by_split)


def _publish(context: BuildContext, content: Content, problems: Problems) -> Published:
    """Publish a snapshot unless nothing has changed, and leave notes for the next build."""
    head, options, ledger = context.head, context.options.recorded(), Ledger(context.store)
    if head and head.options != options:  # a file that was bad under those may be good under these
        ledger.note_skipped([])
    if head and (head.content, head.options) == (content, options) and not context.source_changed:
        snapshots = []
    else:
        snapshots = [NextSnapshot("build", content, context.source.identity, options)]
    published = publish(context.history, snapshots)
    if problems.skipped() != ledger.skipped():
        ledger.note_skipped(problems.skipped())
    ledger.forget_finished()
    return published


def _report(
    context: BuildContext,
    plan: BuildPlan,
    shards: WrittenShards,
    content: Content,
    published: Published,
) -> Report:
    wanted, problems = plan.comparison.wanted, shards.problems
    return Report(
        **describe_result(context.store, content, published, problems),
        dry_run=context.switches.dry_run,
        files_read=shards.files_read,
        shards_written=len(shards.new),
        shards_repaired=len(plan.comparison.existing.damaged),
        bytes_written=sum(shard.size for shard in shards.new),
        excluded=problems.paths(Outcome.EXCLUDED),
        label_type=labels.label_type_of(content),
        tables=list(wanted.label_tables),
        warnings=[*wanted.warnings, *snapshot_warnings(content), *_file_warnings(problems)],
        seconds=0,
    )


def _file_warnings(problems: Problems) -> list[str]:
    """Warn of the files that are in the pack in spite of a problem."""
    warnings = []
    if outdated := problems.with_outcome(Outcome.OUTDATED):
        what = count(len(outdated), "path")
        warnings.append(f"Kept the packed copies for {what}:\n{listed(outdated, 10)}")
    if suspect := problems.with_outcome(Outcome.SUSPECT):
        what = count(len(suspect), "suspect file")
        warnings.append(f"Packed {what} that can still be decoded:\n{listed(suspect, 10)}")
    return warnings
