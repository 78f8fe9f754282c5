"""Make a pack's next snapshot match its source. A first build is a rebuild of nothing."""

from __future__ import annotations

import time

import msgspec
import numpy as np

from packer.base.pool import Pool
from packer.builder import existing as stock
from packer.builder import guards, plan
from packer.builder.draft import Draft, Request, scan
from packer.builder.report import Report
from packer.builder.write import Job, Task, write_shard
from packer.layout.listing import Listing
from packer.options import Options, Switches
from packer.pack import links
from packer.pack.changes import since
from packer.pack.history import retrying
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Changes, Content, Shard, Snapshot
from packer.sources import Source
from packer.storage import Store, explained


def run(source: Source, store: Store, options: Options, switches: Switches, pool: Pool) -> Report:
    request = Request(source, store, options, **vars(switches))
    store, started, early = request.store, time.monotonic(), list[Listing]()

    def attempt() -> Report:
        draft = Draft(request, pool, early.pop() if early else None)
        if request.dry_run:
            return _report(draft, draft.head, *draft.predict(), started)
        shards, written = _write(draft, pool)
        content, head = draft.content(shards), draft.head
        changes = since(store, head, content)
        snapshot = _commit(draft, content, changes)
        with explained(f"update the links of {store.name}, whose snapshot is safe"):
            links.update(store)
        _tidy(draft)
        return _report(draft, snapshot, content, changes, written, started)

    with explained(f"build {store.name}"):
        guards.output_is_free(store)
        if request.dry_run:
            return attempt()
        if not store.exists():  # an empty source must not leave an empty pack behind
            early.append(scan(request, pool))
        with store.created(), store.locked("build"):
            return retrying(store, attempt)


def _write(draft: Draft, pool: Pool) -> tuple[dict[str, list[Shard]], list[Shard]]:
    """Return each split's shards in link order, and those that were written."""
    request, survey = draft.request, draft.survey
    todo = [(name, g) for name, groups in draft.planned.items() for g in groups if not g.keeps]
    if request.options.decoded and todo:
        guards.room_for(request.store, sum(draft.size(group) for _, group in todo))
    damaged = [*draft.stock.unsound, *draft.stock.unindexed]
    job = Job(
        request.store,
        request.source,
        request.options,
        draft.layout.fields,
        draft.recipe,
        draft.history.generation,
        repairs={name[:32]: name for shard in damaged for name in (shard.file, shard.index)},
        threads=pool.threads_per_task(len(todo)),
    )
    changed = survey.changed()
    samples = sum(len(group.members) for _, group in todo)
    with pool.writing(request.store), pool.stage("Packing", samples, "samples"):
        tasks = (_task(draft, job, name, group, changed) for name, group in todo)
        results = iter(pool.map(write_shard, tasks))

    shards, written = {}, []
    for name, groups in draft.planned.items():
        slots = []
        for group in groups:
            if group.keeps:
                _restamp(draft, group.keeps.shard, group.members)
                slots.append((group.slot, group.keeps.shard))
                continue
            result = next(results)
            draft.notices.add(result)
            survey.read[group.members] |= result.read
            if result.shard:
                written.append(result.shard)
                slots.append((group.slot, result.shard))
        shards[name] = plan.number_without_gaps(slots)
    return shards, written


def _task(draft: Draft, job: Job, split: str, group: plan.Group, changed: np.ndarray) -> Task:
    survey, members, held = draft.survey, group.members, draft.stock.shards
    donor = survey.match[members]
    known = donor >= 0
    which, place = np.unique(draft.stock.holder[donor[known]], return_inverse=True)
    donors = ShardReader(job.store, [held.shards[i] for i in which], held.fields)
    donor[known] += (donors.starts[:-1] - held.starts[which])[place]
    return Task(
        job,
        split,
        group.slot,
        survey.facts.keys[members],
        survey.facts.label[members],
        survey.paths(members),
        survey.metadata(members),
        survey.sizes[members],
        survey.stamps[members],
        changed[members],
        donors,
        donor,
    )


def _restamp(draft: Draft, shard: Shard, members: np.ndarray) -> None:
    """Remember files that were touched but not changed, so that they are read only once."""
    now, noted = draft.survey.stamps[members], draft.stock.stamps[draft.survey.match[members]]
    now = np.where(now == stock.UNREAD, noted, now)
    if (now != noted).any():
        draft.ledger.note_stamps(shard, now)


def _commit(draft: Draft, content: Content, changes: Changes) -> Snapshot:
    head, options = draft.head, draft.request.options.recorded()
    if head and (head.content, head.options) == (content, options) and draft.same_source:
        return head
    if head and head.options != options:  # what was bad under those may be good under these
        draft.ledger.note_skipped([])
        draft.skipped_before = []
    source = draft.request.source.identity
    return draft.history.commit_content("build", content, changes, source, options)


def _tidy(draft: Draft) -> None:
    if (skipped := draft.notices.skipped()) != draft.skipped_before:
        draft.ledger.note_skipped(skipped)
    for name in draft.request.store.names("ledger/finished"):
        draft.ledger.forget("finished", name)


def _report(
    draft: Draft,
    snapshot: Snapshot | None,
    content: Content,
    changes: Changes,
    written: list[Shard],
    started: float,
) -> Report:
    return Report(
        pack=draft.request.store.given,
        format=content.format,
        snapshot=snapshot.number if snapshot else None,
        committed=snapshot is not draft.head,
        dry_run=draft.request.dry_run,
        samples=content.samples,
        classes=list(content.classes),
        splits={split.name: split.samples for split in content.splits if split.name},
        shards=len(content.shards),
        size=sum(shard.size for shard in content.shards),
        **msgspec.structs.asdict(changes),
        files_read=int(draft.survey.read.sum()),
        shards_written=len(written),
        shards_repaired=len({*draft.stock.unsound, *draft.stock.unindexed}),
        bytes_written=sum(shard.size for shard in written),
        skipped=[{"path": s.path, "reason": s.reason} for s in draft.notices.skipped()],
        ignored=draft.notices.ignored,
        excluded=draft.layout.excluded,
        fields=[field.name for field in content.fields],
        label_type=content.label_type if any(s.labelled for s in content.splits) else None,
        tables=draft.layout.tables,
        warnings=draft.notices.all_warnings(content),
        seconds=time.monotonic() - started,
    )
