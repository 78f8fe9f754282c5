"""Make a pack's next snapshot out of tars that stay where they are."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from packer.base import limits
from packer.base.errors import PackerError, UsageError
from packer.base.pool import Pool
from packer.base.text import count, decode_path, printable
from packer.builder import guards, plan
from packer.builder.adoption.indexer import Task, index_tar
from packer.builder.adoption.scan import Facts, Notes, known, scan
from packer.layout import Layout, classes, splits
from packer.layout.inputs import Inputs
from packer.layout.listing import Listing
from packer.options import Options
from packer.pack.changes import since
from packer.pack.history import History, retrying
from packer.pack.snapshot import Changes, Content, Shard, Snapshot
from packer.sources.folder import Folder
from packer.sources.tars import locate, schema
from packer.sources.tars.locate import Tar
from packer.sources.tars.samples import Tally
from packer.storage import Store, explained, is_url, open_store

_WARNINGS = 5


@dataclass(frozen=True)
class Request:
    """The options of `packer index`."""

    classes: str | None = None
    labels: bool = True
    strict: bool = False
    rehash: bool = False
    allow_shrink: bool = False
    reconfigure: bool = False


def adopt(given: Sequence[str], out: str | None, request: Request, pool: Pool) -> dict[str, Any]:
    started = time.monotonic()
    if remote := next(filter(is_url, [*given, out or ""]), None):
        raise UsageError(
            f"{locate.shown(remote)} is a URL. Index the tars on a disk or a mount, then publish "
            "them with `packer copy`."
        )
    base, tars = locate.find(given)
    store = open_store(_beside(base) if out is None else out)
    if os.path.isfile(store.given):
        raise PackerError(f"{store.name} is a file. Choose another folder with --out.")
    tars.sort(key=lambda tar: tar.name)
    with explained(f"index into {store.name}"):
        _head(History(store))  # before anything is written to a pack of another kind
        with store.created(), store.locked("index"):
            report = retrying(store, lambda: _attempt(store, base, tars, request, pool))
    return report | {"seconds": time.monotonic() - started}


def _beside(base: str) -> str:
    if base == "/":
        raise UsageError("These tars share no folder. Say with --out where the index goes.")
    if not os.access(base, os.W_OK):
        raise PackerError(
            f"{printable(base)} is read-only. Keep the index in another folder with --out."
        )
    relative = os.path.relpath(base)
    return base if relative.startswith("..") else relative


def _head(history: History) -> Snapshot | None:
    if not history.numbers:
        return None
    if not history.head.content.outside:
        raise PackerError(
            f"{history.store.name} is a pack with shards of its own, and opens as it is. To index "
            "other tars, choose another folder with --out."
        )
    guards.not_rolled_back(history)
    return history.head


def _attempt(
    store: Store, base: str, tars: list[Tar], request: Request, pool: Pool
) -> dict[str, Any]:
    history, notes = History(store), Notes(store)
    head = _head(history)
    before = {shard.adopted: shard for shard in head.content.shards} if head else {}
    pinned = _pinned(request.classes, base)
    facts, read = _gather(store, tars, before, request.rehash, pool)

    names, doubt = locate.splits(tars)
    tallies = defaultdict[str, Tally](Tally)
    for name, its in zip(names, facts):
        tallies[name].add(its.tally)
    found = schema.decide(
        tallies, tars[0].shown if len(tars) == 1 else "these tars", request.labels
    )
    layout = _layout(found, pinned, head)
    if head and not request.reconfigure:
        was = msgspec.structs.replace(head.content, classes=())  # naming a class keeps its id
        guards.no_differences(store, guards.layout_differences(was, layout))

    with pool.stage("Indexing", len(tars), "tars"):
        shared = store, found, history.generation
        tasks = (Task(*shared, *its, before.get(its[0].name)) for its in zip(tars, names, facts))
        results = pool.map(index_tar, tasks)
    skipped = sorted(note for a, b in zip(facts, results) for note in (*a.skipped, *b.skipped))
    if request.strict and skipped:
        raise PackerError(
            f"--strict stopped for {count(len(skipped), 'file')} outside any sample:"
            f"{guards.listed(skipped, 20)}\nIndex without --strict to leave them out."
        )
    shards = defaultdict(list)
    for tar, name, result in zip(tars, names, results):
        if result.shard:
            shards[name].append(msgspec.structs.replace(result.shard, outside=_way(store, tar)))
    if not shards:
        raise guards.no_samples(base, skipped)
    content = _content(layout, shards)
    if head and not request.allow_shrink:
        _require_most(store, head.content, content)
    snapshot, changes = _commit(history, head, content, base)

    notes.note_skipped(skipped)
    notes.keep_only([tar.name for tar in tars])
    for shard in (*before.values(), *content.shards):
        notes.forget("damaged", shard.file)
    warnings = [warning for its in facts for warning in its.warnings]
    if len(warnings) > _WARNINGS:
        warnings[_WARNINGS:] = [f"There are {len(warnings) - _WARNINGS:,} more such warnings."]
    if empty := [tar for tar, result in zip(tars, results) if not result.shard]:
        warnings.append(f"Found no sample in {count(len(empty), 'tar')}, such as {empty[0].shown}.")
    for field, lacking in zip(found.fields, np.sum([r.missing for r in results], axis=0).tolist()):
        if lacking:
            what = f"{count(lacking, 'sample')} of {content.samples:,}"
            warnings.append(
                f"The field {field.name} is missing from {what}. Readers get None there."
            )
    return {
        "pack": store.given,
        "format": content.format,
        "snapshot": snapshot.number,
        "committed": snapshot is not head,
        "samples": content.samples,
        "classes": list(content.classes),
        "splits": {split.name: split.samples for split in content.splits if split.name},
        "fields": [field.name for field in content.fields],
        "shards": len(content.shards),
        "size": sum(shard.size for shard in content.shards),
        **msgspec.structs.asdict(changes),
        "tars_read": read,
        "tars_dropped": sorted(before.keys() - {tar.name for tar in tars}),
        "skipped": [{"path": s.path, "reason": s.reason} for s in skipped],
        "ignored": [path for its in facts for path in its.ignored],
        "warnings": [*filter(None, [doubt]), *found.warnings, *warnings, *layout.warnings],
    }


def _gather(
    store: Store, tars: list[Tar], before: dict[str, Shard], rehash: bool, pool: Pool
) -> tuple[list[Facts], int]:
    """Each tar's facts, and how many tars had to be read for them."""
    notes = Notes(store)
    damaged = notes.damaged()
    suspect = {name for name, shard in before.items() if shard.file in damaged}
    facts = [None if rehash or tar.name in suspect else known(notes, tar) for tar in tars]
    todo = [tar for tar, its in zip(tars, facts) if not its]
    with pool.stage("Reading", sum(os.path.getsize(tar.path) for tar in todo), "bytes"):
        results = pool.map(partial(_try_scan, store), todo)
    if errors := [result for result in results if isinstance(result, str)]:
        more = f"\nand {len(errors) - 10:,} more" if len(errors) > 10 else ""
        raise PackerError("\n".join(errors[:10]) + more)
    fresh = (result for result in results if isinstance(result, Facts))
    return [its or next(fresh) for its in facts], len(todo)


def _try_scan(store: Store, tar: Tar) -> Facts | str:
    """One run should name every bad tar, and keep its work on the good ones."""
    try:
        return scan(store, tar)[0]
    except PackerError as error:
        return str(error)


def _pinned(given: str | None, base: str) -> classes.Pinned | None:
    if given is None:
        return None
    inputs = Inputs(Folder(base), Listing(), limits.MAX_TABLE_SIZE)
    return classes.read(decode_path(os.fsencode(os.path.abspath(given))), inputs)


def _layout(found: schema.Schema, pinned: classes.Pinned | None, head: Snapshot | None) -> Layout:
    """It has one sample, which stands for the largest class id."""
    if pinned is not None and not found.classes:
        raise UsageError("--classes names the ids in .cls files, but there are none. Leave it out.")
    numbers = tuple(map(str, range(found.classes)))
    label, none = np.array([max(0, found.classes - 1)], np.uint64), np.zeros(1, np.int32)
    layout = Layout(found.fields, numbers, found.labelled, none, none, label, "index")
    earlier = head.content.classes if head and found.classes else ()
    if pinned is not None:
        classes.assign(layout, (), pinned, Options(label_type="index"), keep_unused=True)
    else:  # names that were given once stay
        layout.classes = earlier + numbers[len(earlier) :]
        if len(earlier) < len(numbers) and earlier != numbers[: len(earlier)]:
            layout.warnings.append(
                f"The class ids from {len(earlier)} on have no names. Give them with --classes."
            )
    return layout


def _way(store: Store, tar: Tar) -> str:
    """Relative if the tar lies in the pack's folder, so that the two can move together."""
    folder, name = os.path.split(tar.path)
    relative = os.path.relpath(os.path.realpath(folder), os.path.realpath(store.given))
    inside = relative.partition("/")[0] != ".."
    return decode_path(
        os.fsencode(os.path.normpath(f"../{relative}/{name}") if inside else tar.path)
    )


def _content(layout: Layout, shards: dict[str, list[Shard]]) -> Content:
    found = [plan.make_split(n, layout.splits[n], shards[n]) for n in splits.ordered(shards)]
    return Content("wds", layout.fields, layout.classes, tuple(found), "index")


def _require_most(store: Store, old: Content, new: Content) -> None:
    gone = {s.name for s in old.splits} - {s.name for s in new.splits} - {""}
    if gone or 2 * new.samples < old.samples:
        loss = f"the split {min(gone)}" if gone else f"{old.samples - new.samples:,}"
        raise PackerError(
            f"{store.name} has {count(old.samples, 'sample')}, and would lose {loss}. Give all "
            "its tars each time, not just the new ones. If the loss is intended, add "
            "--allow-shrink."
        )


def _commit(
    history: History, head: Snapshot | None, content: Content, base: str
) -> tuple[Snapshot, Changes]:
    if head and head.content == content:
        return head, Changes()
    changes = since(history.store, head, content)
    return history.commit_content(
        "index", content, changes, decode_path(os.fsencode(base)), {}
    ), changes
