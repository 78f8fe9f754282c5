"""The steps of `packer index`, from top to bottom: scan, decide the fields, index and publish."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.pool import Pool
from packer.base.problems import Problem, Problems
from packer.base.text import count, decode_path, printable
from packer.builder import guards
from packer.builder.adoption.indexing import IndexTask, index_tar
from packer.builder.adoption.notes import IndexedTar, TarNotes
from packer.builder.adoption.scan import ScannedTars, scan_tars
from packer.builder.adoption.schema import AdoptedSchema, decide_schema, read_class_names
from packer.builder.plan.content import make_content
from packer.builder.publish import NextSnapshot, publish
from packer.builder.report import describe_result
from packer.builder.write.carry import carry_columns
from packer.layout import splits
from packer.pack.history import History, retrying
from packer.pack.snapshot import Content, Shard, Snapshot
from packer.pack.warnings import missing_field_warning
from packer.sources.tars import locate
from packer.sources.tars.locate import Tar
from packer.storage import Store, explained, is_url, open_store

_MOST_TAR_WARNINGS = 5


@dataclass(frozen=True)
class AdoptOptions:
    """The options of `packer index`."""

    classes: str | None = None
    labels: bool = True
    strict: bool = False
    rehash: bool = False
    allow_shrink: bool = False
    reconfigure: bool = False


def adopt(
    patterns: Sequence[str], out: str | None, options: AdoptOptions, pool: Pool
) -> dict[str, Any]:
    """Make the pack's next snapshot out of the tars that the patterns name. Return a report."""
    started = time.monotonic()
    if url := next(filter(is_url, [*patterns, out or ""]), None):
        raise UsageError(
            f"{locate.shown(url)} is a URL. Index the tars on a disk or a mount, then publish "
            "them with `packer copy`."
        )
    folder, tars = locate.find(patterns)
    tars.sort(key=lambda tar: tar.name)
    store = open_store(_default_pack(folder) if out is None else out)
    if os.path.isfile(store.given):
        raise PackerError(f"{store.name} is a file. Choose another folder with --out.")
    with explained(f"index into {store.name}"):
        _require_adopted_pack(History(store))  # before anything is written into it
        with store.created(), store.locked("index"):
            report = retrying(store, lambda: _adopt(History(store), folder, tars, options, pool))
    return report | {"seconds": time.monotonic() - started}


def _adopt(
    history: History, folder: str, tars: list[Tar], options: AdoptOptions, pool: Pool
) -> dict[str, Any]:
    _require_adopted_pack(history)
    store, head = history.store, history.head_if_any
    adopted = {shard.adopted: shard for shard in head.content.shards} if head else {}
    class_names = read_class_names(options.classes)

    scanned = scan_tars(store, tars, adopted, options.rehash, pool)

    schema = decide_schema(scanned, options.labels, class_names, head)
    if head and not options.reconfigure:
        # A class may get another name, since its id is what the tars hold.
        guards.require_same_schema(
            store, msgspec.structs.replace(head.content, classes=()), schema.of_pack
        )

    indexed = _index_tars(history, scanned, schema, adopted, pool)
    content = make_content("wds", schema.of_pack, _shards_by_split(store, tars, schema, indexed))
    problems = _problems(scanned, indexed)
    _check_before_publish(content, head, folder, problems, options)

    if head:
        content = carry_columns(store, history.generation, pool, content, head.content)
    snapshot = NextSnapshot("index", content, decode_path(os.fsencode(folder)), {})
    published = publish(history, [] if head and head.content == content else [snapshot])
    _update_notes(store, tars, [*adopted.values(), *content.shards], problems)
    return describe_result(store, content, published, problems) | {
        "tars_read": scanned.tars_read,
        "tars_dropped": sorted(adopted.keys() - {tar.name for tar in tars}),
        "warnings": [*schema.warnings, *_tar_warnings(scanned, indexed, content)],
    }


def _default_pack(folder: str) -> str:
    """Return the tars' own folder, as a user in the current folder would write it."""
    if folder == "/":
        raise UsageError("These tars share no folder. Say with --out where the index goes.")
    if not os.access(folder, os.W_OK):
        raise PackerError(
            f"{printable(folder)} is read-only. Keep the index in another folder with --out."
        )
    relative = os.path.relpath(folder)
    return folder if relative.startswith("..") else relative


def _require_adopted_pack(history: History) -> None:
    if history.head_if_any is None:
        return
    if not history.head.content.outside:
        raise PackerError(
            f"{history.store.name} is a pack with shards of its own, and opens as it is. To index "
            "other tars, choose another folder with --out."
        )
    guards.require_not_rolled_back(history)


def _index_tars(
    history: History,
    scanned: ScannedTars,
    schema: AdoptedSchema,
    adopted: Mapping[str, Shard],
    pool: Pool,
) -> list[IndexedTar]:
    store, generation = history.store, history.generation
    tasks = (
        IndexTask(store, schema.of_tars, generation, tar, split, summary, adopted.get(tar.name))
        for tar, split, summary in zip(scanned.tars, schema.tar_splits, scanned.summaries)
    )
    with pool.stage("Indexing", len(scanned.tars), "tars"):
        return pool.map(index_tar, tasks)


def _shards_by_split(
    store: Store, tars: list[Tar], schema: AdoptedSchema, indexed: list[IndexedTar]
) -> dict[str, list[Shard]]:
    shards: dict[str, list[Shard]] = {name: [] for name in splits.ordered(set(schema.tar_splits))}
    for tar, split, result in zip(tars, schema.tar_splits, indexed):
        if result.shard:
            shards[split].append(msgspec.structs.replace(result.shard, outside=_path(store, tar)))
    return shards


def _path(store: Store, tar: Tar) -> str:
    """Return `Shard.outside`: relative if the tar lies in the pack, so both can move together."""
    folder, name = os.path.split(tar.path)
    relative = os.path.relpath(os.path.realpath(folder), os.path.realpath(store.given))
    inside = relative.partition("/")[0] != ".."
    path = os.path.normpath(f"../{relative}/{name}") if inside else tar.path
    return decode_path(os.fsencode(path))


def _problems(scanned: ScannedTars, indexed: list[IndexedTar]) -> Problems:
    problems: list[Problem] = []
    for summary, result in zip(scanned.summaries, indexed):
        problems += [*summary.problems, *result.skipped]
    return Problems(problems)


def _check_before_publish(
    content: Content, head: Snapshot | None, folder: str, problems: Problems, options: AdoptOptions
) -> None:
    if options.strict:
        guards.require_none_skipped(problems.skipped(), "file")
    if not content.samples:
        raise guards.no_samples_error(folder, problems.skipped())
    if head and not options.allow_shrink:
        split_sizes = {split.name: split.samples for split in content.splits}
        advice = "Give all the pack's tars each time, not just the new ones."
        guards.require_not_shrunk(
            head, head.source, split_sizes, may_drop_split=False, advice=advice
        )


def _update_notes(store: Store, tars: list[Tar], shards: list[Shard], problems: Problems) -> None:
    notes = TarNotes(store)
    notes.note_skipped(problems.skipped())
    notes.keep_only([tar.name for tar in tars])
    for shard in shards:  # a tar that was noted as damaged has now been read again, or dropped
        notes.forget_damaged(shard.file)


def _tar_warnings(scanned: ScannedTars, indexed: list[IndexedTar], content: Content) -> list[str]:
    warnings = [warning for summary in scanned.summaries for warning in summary.warnings]
    if (surplus := len(warnings) - _MOST_TAR_WARNINGS) > 0:
        warnings[_MOST_TAR_WARNINGS:] = [f"There are {surplus:,} more such warnings."]
    if empty := [tar for tar, result in zip(scanned.tars, indexed) if not result.shard]:
        warnings.append(f"Found no sample in {count(len(empty), 'tar')}, such as {empty[0].shown}.")
    lacking_by_field = np.sum([result.missing for result in indexed], axis=0).tolist()
    for field, lacking in zip(content.fields, lacking_by_field):
        if lacking:
            warnings.append(missing_field_warning(field.name, lacking, content.samples))
    return warnings
