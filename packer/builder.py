"""Make a pack's next snapshot match its source. A first build is a rebuild of nothing."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass

import msgspec
import numpy as np

from packer import formats, guards, index, links, plan, stock
from packer.changes import between, compare
from packer.estimate import stored_sizes
from packer.history import History, retrying
from packer.intake import Intake
from packer.layout import Layout, globs
from packer.layout.arrange import arrange
from packer.ledger import Ledger, Skipped
from packer.notices import Notices
from packer.options import Options
from packer.pool import Pool
from packer.report import Report
from packer.shards import Shards
from packer.snapshot import Changes, Content, Shard, Snapshot, Split
from packer.sources import Listing, Source
from packer.stock import Stock
from packer.store import Store, explained
from packer.survey import Survey
from packer.writer import Job, Task, companions, write_shard


@dataclass(frozen=True)
class Request:
    source: Source
    store: Store
    options: Options
    strict: bool
    dry_run: bool
    rehash: bool
    allow_shrink: bool
    reconfigure: bool


def run(request: Request, pool: Pool) -> Report:
    store, started = request.store, time.monotonic()

    def attempt() -> Report:
        return _Build(request, pool, started).run(early.pop() if early else None)

    with explained(f"build {store.name}"):
        guards.output_is_free(store)
        early = []
        if request.dry_run:
            return attempt()
        if not store.exists():  # an empty source must not leave an empty pack behind
            early.append(_scan(request, pool))
        with store.created(), store.locked("build"):
            return retrying(store, attempt)


def _scan(request: Request, pool: Pool) -> Listing:
    with pool.stage("Scanning"):
        listing = request.source.scan(pool)
    globs.forget_problems(listing, request.options)
    if not listing.paths and not (listing.unreadable and request.store.exists()):
        raise guards.no_samples(request.source.identity, Notices(listing, []).bad)
    return listing


class _Build:
    def __init__(self, request: Request, pool: Pool, started: float) -> None:
        self.request, self.pool, self.started = request, pool, started
        self.store, self.ledger = request.store, Ledger(request.store)
        self.history = History(self.store)
        self.head = self.history.head if self.history.numbers else None
        self.same_source = not self.head or guards.same_source(self.head, request.source.identity)
        self.written: list[Shard] = []

    def run(self, listing: Listing | None) -> Report:
        request = self.request
        self._take_stock(listing)
        self._compare()
        planned = self._plan()
        if request.dry_run:
            content, changes = self._predict(planned)
            self._guard(content.samples, final=True)
            return self._report(self.head, content, changes)

        content = self._content(self._write(planned))
        self._guard(content.samples, final=True)
        head = self.head
        changes = (
            between(self.store, head.content, content) if head else Changes(added=content.samples)
        )
        snapshot = self._commit(content, changes)
        with explained(f"update the links of {self.store.name}, whose snapshot is safe"):
            links.update(self.store)
        self._tidy()
        return self._report(snapshot, content, changes)

    def _take_stock(self, listing: Listing | None) -> None:
        """Lay out the source, and find the shards that were made the way this build makes them."""
        request, head, options = self.request, self.head, self.request.options
        if head:
            guards.not_rolled_back(self.history)
            if not request.reconfigure:
                found = guards.option_differences(head, options, request.source.identity)
                guards.no_differences(self.store, found)
        listing = listing or _scan(request, self.pool)
        unseen = (
            stock.fill_in(listing, self.store, head.content) if head and self.same_source else []
        )
        self.notices = Notices(listing, unseen)
        if not listing.paths:
            raise guards.no_samples(request.source.identity, self.notices.bad)
        self.layout: Layout = arrange(request.source, listing, options, head)
        self.notices.bad += self.layout.oversized
        self.notices.strays, self.notices.warnings = self.layout.skipped, self.layout.warnings
        self._guard(len(self.layout.files))

        usable = None
        if head:
            differences = guards.layout_differences(head.content, self.layout)
            if not request.reconfigure:
                guards.no_differences(self.store, differences)
            if head.content.fields == self.layout.fields and options.stores_like(head.options):
                usable = head.content
        fields = [(f.name, f.kind) for f in self.layout.fields]
        base = head.number if head else 0
        self.recipe = json.dumps([base, request.source.identity, options.recorded(), fields])
        finished = [note for note in self.ledger.finished() if note.recipe == self.recipe]
        self.stock = Stock(self.store, usable, finished, self.history.generation, len(fields))
        self.survey = Survey(listing, self.layout, self.stock)
        self.earlier = self.ledger.skipped()
        self.known_bad = [
            *(self.earlier if usable else ()),
            *(s for f in finished for s in f.skipped),
        ]

    def _compare(self) -> None:
        survey, everything = self.survey, self.request.rehash or not self.same_source
        if self.head and len(self.layout.fields) > 1:  # two files can have one stamp
            everything |= self.request.options.regroups(self.head.options)
        for sample, bad in survey.exclude([] if everything else self.known_bad):
            paths = [of_field[0] for of_field in survey.paths(np.array([sample]))]
            self.notices.bad += [bad, *companions(paths, bad)]
        survey.hash_files(survey.suspects(everything), self.request.source, self.pool)
        self.notices.keep_old(survey.unreadable)
        self._guard(int((~survey.bad).sum()))

    def _plan(self) -> dict[str, list[plan.Group]]:
        survey, holdings, options = self.survey, self.stock.holdings, self.request.options
        labelled = survey.facts.label != index.NO_LABEL
        intakes = [Intake(field, options) for field in self.layout.fields]
        sizes = stored_sizes(survey, self.stock, self.request.source, intakes)
        if self.layout.metadata:
            sizes = np.column_stack([sizes, survey.metadata_sizes()])
        self.weights = formats.load(options.format).weigh(sizes, labelled)
        holder, current = np.full(len(survey.match), -1, np.int32), survey.current()
        holder[survey.held] = self.stock.holder[survey.match[survey.held]]
        planned = {}
        for number, name in enumerate(self.layout.splits):
            samples = np.flatnonzero(survey.split == number)
            if len(samples):
                # A sample that changes splits is new to this one. The last entry answers for -1.
                ours = np.array([*(h.split == name for h in holdings), False])
                here = np.where(ours[holder[samples]], holder[samples], -1)
                columns = self.weights[samples], here, current[samples], survey.bad[samples]
                planned[name] = [
                    plan.Group(samples[group.members], group.slot, group.keeps)
                    for group in plan.plan_split(*columns, holdings, options.shard_size)
                ]
        return planned

    def _write(self, planned: dict[str, list[plan.Group]]) -> dict[str, list[Shard]]:
        request, survey = self.request, self.survey
        todo = [(name, g) for name, groups in planned.items() for g in groups if not g.keeps]
        if request.options.decoded and todo:
            guards.room_for(self.store, sum(int(self.weights[g.members].sum()) for _, g in todo))
        damaged = [*self.stock.unsound, *self.stock.unindexed]
        job = Job(
            self.store,
            request.source,
            request.options,
            self.layout.fields,
            self.recipe,
            self.history.generation,
            repairs={name[:32]: name for shard in damaged for name in (shard.file, shard.index)},
            threads=max(1, self.pool.workers // max(1, len(todo))),
        )
        changed = survey.changed()
        with self.pool.stage("Packing", sum(len(g.members) for _, g in todo), "samples"):
            tasks = (self._task(job, name, group, changed) for name, group in todo)
            results = iter(self.pool.map(write_shard, tasks))

        shards = {}
        for name, groups in planned.items():
            slots = []
            for group in groups:
                if group.keeps:
                    self._restamp(group.keeps.shard, group.members)
                    slots.append((group.slot, group.keeps.shard))
                    continue
                result = next(results)
                self.notices.add(result)
                survey.files_read += result.files_read
                if result.shard:
                    self.written.append(result.shard)
                    slots.append((group.slot, result.shard))
            shards[name] = plan.number_without_gaps(slots)
        return shards

    def _task(self, job: Job, split: str, group: plan.Group, changed: np.ndarray) -> Task:
        survey, members, held = self.survey, group.members, self.stock.shards
        donor = survey.match[members]
        known = donor >= 0
        which, place = np.unique(self.stock.holder[donor[known]], return_inverse=True)
        donors = Shards(self.store, [held.shards[i] for i in which], held.fields)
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

    def _restamp(self, shard: Shard, members: np.ndarray) -> None:
        """Remember files that were touched but not changed, so that they are read only once."""
        now, noted = self.survey.stamps[members], self.stock.stamps[self.survey.match[members]]
        now = np.where(now == stock.UNREAD, noted, now)
        if (now != noted).any():
            self.ledger.note_stamps(shard, now)

    def _predict(self, planned: dict[str, list[plan.Group]]) -> tuple[Content, Changes]:
        survey, shards = self.survey, dict[str, list[Shard]]()
        for name, groups in planned.items():
            for group in groups:
                if not group.keeps:
                    size = int(self.weights[group.members].sum())
                    self.written.append(Shard("", "", len(group.members), size, ()))
                shards.setdefault(name, []).append(
                    group.keeps.shard if group.keeps else self.written[-1]
                )
        committed = np.array([h.committed for h in self.stock.holdings], bool)
        old = self.stock.facts[committed[self.stock.holder]]
        if len(survey.held) < len(old.keys):  # only their bytes tell moved files from new ones
            survey.hash_files(survey.facts.origins == 0, self.request.source, self.pool)
        return self._content(shards), compare(old, survey.facts[~survey.bad]).counts()

    def _content(self, shards: dict[str, list[Shard]]) -> Content:
        splits = []
        for name, its in shards.items():
            if its:
                totals = sum(s.samples for s in its), sum(s.size for s in its)
                labelled = self.layout.splits[name]
                splits.append(Split(name, labelled, *plan.order_parameters(*totals), tuple(its)))
        layout = self.layout
        described = layout.fields, layout.classes, tuple(splits), layout.label_type, layout.columns
        return Content(self.request.options.format, *described)

    def _guard(self, samples: int, final: bool = False) -> None:
        request = self.request
        if not samples:
            raise guards.no_samples(request.source.identity, self.notices.skipped())
        if self.head and self.same_source and not request.allow_shrink:
            guards.not_shrunk(self.head, samples)
        if final and request.strict:  # not sooner, so that one run names every bad file
            guards.nothing_bad(self.notices.bad + self.notices.outdated)

    def _commit(self, content: Content, changes: Changes) -> Snapshot:
        head, options = self.head, self.request.options.recorded()
        if head and (head.content, head.options) == (content, options) and self.same_source:
            return head
        content_id = content.identify()
        snapshot = Snapshot(
            number=self.history.next,
            time=time.time(),
            action="build",
            id=content_id,
            pack=head.pack if head else content_id,
            generation=self.history.generation,
            source=self.request.source.identity,
            options=options,
            class_ids=content.classes,
            changes=changes,
            content=content,
        )
        self.history.commit(snapshot)
        return snapshot

    def _tidy(self) -> None:
        skipped: list[Skipped] = self.notices.skipped()
        if skipped != self.earlier:
            self.ledger.note_skipped(skipped)
        for name in self.store.names("ledger/finished"):
            self.ledger.forget("finished", name)

    def _report(self, snapshot: Snapshot | None, content: Content, changes: Changes) -> Report:
        return Report(
            pack=self.store.given,
            format=content.format,
            snapshot=snapshot.number if snapshot else None,
            committed=snapshot is not self.head,
            dry_run=self.request.dry_run,
            samples=content.samples,
            classes=list(content.classes),
            splits={split.name: split.samples for split in content.splits if split.name},
            shards=len(content.shards),
            size=sum(shard.size for shard in content.shards),
            **msgspec.structs.asdict(changes),
            files_read=self.survey.files_read,
            shards_written=len(self.written),
            shards_repaired=len({*self.stock.unsound, *self.stock.unindexed}),
            bytes_written=sum(shard.size for shard in self.written),
            skipped=[{"path": s.path, "reason": s.reason} for s in self.notices.skipped()],
            ignored=self.notices.ignored,
            excluded=self.layout.excluded,
            fields=[field.name for field in content.fields],
            label_type=content.label_type if any(s.labelled for s in content.splits) else None,
            tables=self.layout.tables,
            warnings=self.notices.all_warnings(content),
            seconds=time.monotonic() - self.started,
        )
