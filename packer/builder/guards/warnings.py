"""Warnings about the result of a build, which are known only once its files have been read."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from packer.base.arrays import find_runs
from packer.base.problems import Outcome, Problems, listed
from packer.base.text import count, first_few, printable
from packer.builder.context import BuildContext
from packer.builder.guards.leaks import find_leaks
from packer.builder.publish import Published
from packer.builder.write.carry import can_carry
from packer.layout.wanted import WantedSamples
from packer.pack.labels import NO_LABEL
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content
from packer.storage import Store


def result_warnings(
    context: BuildContext,
    wanted: WantedSamples,
    problems: Problems,
    content: Content,
    published: Published,
) -> Iterator[str]:
    """Yield the warnings about bad files, lost derived fields, changed splits and leaks."""
    yield from _packed_in_spite_of(problems)
    yield from _emptied_classes(wanted, problems)
    yield from _dropped_derived_fields(context, content)
    if moved := published.changes.split_changes:
        yield (
            f"{count(moved, 'sample')} changed split. A model that was trained on the last "
            f"snapshot may have seen what is held out now. `packer diff "
            f"{printable(context.store.given)}` names them."
        )
    if published.committed and wanted.drawn_splits:
        yield from _leaks(context.store, content)


def _dropped_derived_fields(context: BuildContext, content: Content) -> Iterator[str]:
    earlier = context.head.content if context.head else content
    for column in earlier.columns:
        if column.is_derived and not can_carry(column, content, earlier):
            yield (
                f"This build drops the derived field {column.name}, because its source field "
                f"{printable(column.source)} has changed, or the pack's source now has something "
                "of that name. Earlier snapshots keep it."
            )


def _packed_in_spite_of(problems: Problems) -> Iterator[str]:
    if outdated := problems.with_outcome(Outcome.OUTDATED):
        yield f"Kept the packed copies for {count(len(outdated), 'path')}:\n{listed(outdated, 10)}"
    if suspect := problems.with_outcome(Outcome.SUSPECT):
        what = count(len(suspect), "suspect file")
        yield f"Packed {what} that can still be decoded:\n{listed(suspect, 10)}"


def _emptied_classes(wanted: WantedSamples, problems: Problems) -> Iterator[str]:
    """Name the classes that have an id but no sample, because all of their files are bad."""
    bad_paths = problems.paths(Outcome.BAD)
    if not bad_paths:
        return
    is_bad = wanted.files.are_among(bad_paths)[:, 0]
    emptied = np.setdiff1d(wanted.class_ids(is_bad), wanted.class_ids(~is_bad)).tolist()
    if names := [wanted.schema.classes[i] for i in emptied if i != NO_LABEL]:
        yield (
            f"Every file of the class {first_few(names, 5)} was skipped. It has no samples, but "
            "keeps its id. Fix its files, or build a new pack without it, with --exclude."
        )


def _leaks(store: Store, content: Content) -> Iterator[str]:
    """Warn of exact copies of a sample that lie in different splits."""
    reader = ShardReader(store, content.shards, len(content.fields))
    hashes = np.zeros(len(reader), np.uint64)  # they stay 0 where an index is damaged
    for shard, rows in reader.sound_shard_rows():
        hashes[reader.starts[shard] : reader.starts[shard + 1]] = rows.source_hashes(0)
    split_starts = np.cumsum([0, *(split.samples for split in content.splits)])
    leaks = find_leaks(hashes, lambda ids: find_runs(split_starts, ids))
    if len(leaks):
        first_path, second_path = map(printable, reader.paths(reader.locate(leaks[0])))
        yield (
            f"--split put exact copies of {count(len(leaks), 'file')} "
            f"into different splits, such as {first_path} and {second_path}. "
            "That leak inflates scores. Remove the duplicates, or group them with --split-by."
        )
