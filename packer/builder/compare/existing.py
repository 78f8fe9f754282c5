"""The third step of a build: find the samples that the pack already holds and could reuse."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from packer.base.errors import DamagedPack
from packer.base.problems import Outcome, Problem, Problems
from packer.base.text import encode_path
from packer.base.text.texts import Texts
from packer.builder.context import BuildContext
from packer.layout.listing import UNREAD, Listing
from packer.layout.wanted import PackSchema
from packer.pack.ledger import FinishedShard, Ledger
from packer.pack.reading.damage import damaged_among
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, GcRecord, Shard
from packer.storage import Store


class ExistingShard(NamedTuple):
    """A shard that was written before this build, under the same options."""

    shard: Shard
    split: str
    link_number: int | None  # its own, or that of the shard which it was written to replace
    committed: bool  # whether it is in the latest snapshot; otherwise an interrupted build left it
    can_stay: bool  # otherwise samples may be copied from it, but it must be written again


class ExistingSamples(NamedTuple):
    """The shards that a build could reuse, and a reader of their samples.

    An interrupted build's shards come first, so a search by key finds the newer of two copies.
    """

    shards: tuple[ExistingShard, ...]
    reader: ShardReader  # of `shards`; an existing sample is named by its id there
    damaged: frozenset[Shard]  # the latest snapshot's shards that this build will repair
    known_bad: tuple[Problem, ...]  # the files that earlier builds skipped
    build_key: str  # marks this build's finished shards, in case it is interrupted too

    def per_sample(self, by_shard: Sequence[int]) -> np.ndarray:
        """Given a number for each shard, return that of its shard for each sample."""
        return np.array(by_shard, np.int32).repeat(np.diff(self.reader.starts))

    def without_lost_indexes(self) -> ExistingSamples:
        """Leave out the shards whose indexes cannot be read, and count those as damaged."""
        reader = self.reader
        lost = {s for i, s in enumerate(self.shards) if not reader.has_sound_index(i)}
        shards = tuple(existing for existing in self.shards if existing not in lost)
        return self._replace(
            shards=shards,
            reader=ShardReader(reader.store, [s.shard for s in shards], reader.fields),
            damaged=self.damaged.union(s.shard for s in lost if s.committed),
        )


def load_existing(context: BuildContext, schema: PackSchema) -> ExistingSamples:
    """Find the shards. Their indexes are read later, one at a time, by the comparison."""
    store, ledger = context.store, Ledger(context.store)
    build_key = _build_key(context, schema)
    finished = [note for note in ledger.finished() if note.build_key == build_key]
    content = reusable_content(context, schema)

    shards = _existing_shards(context, finished, content)
    known_bad = [problem for note in finished for problem in note.skipped]
    return ExistingSamples(
        shards=tuple(shards),
        reader=ShardReader(store, [existing.shard for existing in shards], len(schema.fields)),
        damaged=frozenset(s.shard for s in shards if s.committed and not s.can_stay),
        known_bad=(*known_bad, *(ledger.skipped() if content else ())),
        build_key=build_key,
    )


def reusable_content(context: BuildContext, schema: PackSchema) -> Content | None:
    """Return the latest snapshot's content, if this build would store its files the same way."""
    head = context.head
    if head and head.content.fields == schema.fields and context.options.stores_like(head.options):
        return head.content
    return None


def _build_key(context: BuildContext, schema: PackSchema) -> str:
    """Describe a build. It may take over the shards of an interrupted one with the same key."""
    fields = [(field.name, field.kind) for field in schema.fields]
    # `derive` changes no sample, so a build that it has overtaken keeps its shards.
    records = (each for each in context.history.newest_first() if not isinstance(each, GcRecord))
    continues = next((record.number for record in records if record.action != "derive"), 0)
    return json.dumps([continues, context.source.identity, context.options.recorded(), fields])


def _existing_shards(
    context: BuildContext, finished: list[FinishedShard], content: Content | None
) -> list[ExistingShard]:
    all_shards = [*(note.shard for note in finished), *(content.shards if content else ())]
    damaged = damaged_among(context.store, all_shards)
    shards = []
    for note in finished:
        # A gc that has run since the shard was finished may be about to delete it.
        safe_from_gc = note.generation == context.history.generation
        can_stay = safe_from_gc and note.shard not in damaged
        shards.append(ExistingShard(note.shard, note.split, note.link_number, False, can_stay))
    for split in content.splits if content else ():
        for number, shard in enumerate(split.shards):
            can_stay = shard not in damaged
            shards.append(ExistingShard(shard, split.name, number, True, can_stay))
    return shards


def list_unreadable_files(context: BuildContext, listing: Listing) -> Listing:
    """Add to a listing the packed files that lie at or under its unreadable paths.

    A folder that cannot be read tonight has not been deleted, so the pack keeps those samples.
    """
    unreadable = {encode_path(path) for path in listing.problems.paths(Outcome.UNREADABLE)}
    if not unreadable or context.head is None or context.source_changed:
        return listing
    sizes: dict[bytes, int] = {}
    with_copies: set[bytes] = set()
    for path, size in _packed_files(context.store, context.head.content):
        if causes := unreadable.intersection(_path_and_parents(path)):
            sizes[path] = size
            with_copies |= causes

    def revised(problem: Problem) -> Problem:
        if problem.outcome == Outcome.UNREADABLE and encode_path(problem.path) in with_copies:
            return msgspec.structs.replace(problem, outcome=Outcome.OUTDATED)
        return problem

    return replace(
        listing,
        paths=Texts.of(chain(listing.paths, sizes)),
        sizes=np.append(listing.sizes, np.fromiter(sizes.values(), np.int64)),
        stamps=np.append(listing.stamps, np.full(len(sizes), UNREAD, np.int64)),
        problems=Problems(map(revised, listing.problems)),
    )


def about_packed_files(context: BuildContext, problems: Sequence[Problem]) -> list[Problem]:
    """Return those problems whose file is in the latest snapshot."""
    if not problems or context.head is None:
        return []
    by_path = {encode_path(problem.path): problem for problem in problems}
    packed = _packed_files(context.store, context.head.content)
    return [by_path[path] for path, _ in packed if path in by_path]


def _path_and_parents(path: bytes) -> Iterator[bytes]:
    while path:
        yield path
        path = path.rpartition(b"/")[0]


def _packed_files(store: Store, content: Content) -> Iterator[tuple[bytes, int]]:
    """Yield each file's source path and stored size. Damaged indexes are passed over."""
    for shard in content.shards:
        reader = ShardReader(store, [shard], len(content.fields))
        try:
            for rows in reader.scan():
                for (paths, _), sizes in zip(
                    reader.paths_and_metadata(rows), rows.sizes().tolist()
                ):
                    yield from zip(paths, sizes)
        except DamagedPack:
            continue
