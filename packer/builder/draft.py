"""All that a build finds out before it writes: the samples, what has changed, and the plan."""

from __future__ import annotations

import json
from dataclasses import dataclass

import numpy as np

from packer.base.pool import Pool
from packer.builder import existing as stock
from packer.builder import guards, plan
from packer.builder.compare import Survey
from packer.builder.encode import FieldEncoder
from packer.builder.estimate import stored_sizes
from packer.builder.existing import ExistingSamples
from packer.builder.notices import Notices
from packer.builder.write import companions
from packer.layout import globs
from packer.layout.arrange import arrange
from packer.layout.listing import Listing
from packer.options import Options
from packer.pack import formats, index
from packer.pack.changes import compare
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.pack.snapshot import Changes, Content, Shard
from packer.sources import Source
from packer.storage import Store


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


def scan(request: Request, pool: Pool) -> Listing:
    with pool.stage("Scanning"):
        listing = request.source.scan(pool)
    globs.forget_problems(listing, request.options)
    if not listing.paths and not (listing.unreadable and request.store.exists()):
        raise guards.no_samples(request.source.identity, Notices(listing, []).bad)
    return listing


class Draft:
    """`planned` has each split's groups of samples. Making a draft writes nothing."""

    def __init__(self, request: Request, pool: Pool, listing: Listing | None) -> None:
        self.request, self._pool = request, pool
        self.history, self.ledger = History(request.store), Ledger(request.store)
        self.head = head = self.history.head if self.history.numbers else None
        self.same_source = not head or guards.same_source(head, request.source.identity)
        if head:
            guards.not_adopted(head, request.store)
            guards.not_rolled_back(self.history)
            if not request.reconfigure:
                found = guards.option_differences(head, request.options, request.source.identity)
                guards.no_differences(request.store, found)
        self._take_stock(listing or scan(request, pool))
        self._compare()
        self.planned = self._plan()

    def content(self, shards: dict[str, list[Shard]]) -> Content:
        """The next snapshot with these shards, if nothing speaks against it."""
        layout = self.layout
        splits = [plan.make_split(n, layout.splits[n], its) for n, its in shards.items() if its]
        self._require_enough({split.name: split.samples for split in splits})
        if self.request.strict:  # not sooner, so that one run names every bad file
            guards.nothing_bad(self.notices.bad + self.notices.outdated)
        described = layout.fields, layout.classes, tuple(splits), layout.label_type, layout.columns
        return Content(self.request.options.format, *described)

    def predict(self) -> tuple[Content, Changes, list[Shard]]:
        """What carrying out the plan would give and change, and the shards that it would write."""
        survey, shards, written = self.survey, dict[str, list[Shard]](), []
        for name, groups in self.planned.items():
            for group in groups:
                if not group.keeps:
                    written.append(Shard("", "", len(group.members), self.size(group), 0, ()))
                shards.setdefault(name, []).append(
                    group.keeps.shard if group.keeps else written[-1]
                )
        committed = np.array([h.committed for h in self.stock.holdings], bool)
        old = self.stock.facts[committed[self.stock.holder]]
        if len(survey.held) < len(old.keys):  # only their bytes tell moved files from new ones
            survey.hash_files(survey.facts.origins == 0, self.request.source, self._pool)
        return self.content(shards), compare(old, survey.facts[~survey.bad]).counts(), written

    def size(self, group: plan.Group) -> int:
        return int(self._weights[group.members].sum())

    def _take_stock(self, listing: Listing) -> None:
        """Lay out the source, and find the shards that were made the way this build makes them."""
        request, head, options = self.request, self.head, self.request.options
        store, source = request.store, request.source
        unseen = stock.fill_in(listing, store, head.content) if head and self.same_source else []
        self.notices = Notices(listing, unseen)
        if not listing.paths:
            raise guards.no_samples(source.identity, self.notices.bad)
        self.layout = layout = arrange(source, listing, options, head)
        self.notices.bad += layout.oversized
        self.notices.strays, self.notices.warnings = layout.skipped, layout.warnings
        self._require_enough(self._by_split(layout.split))

        usable = None
        if head:
            if not request.reconfigure:
                guards.no_differences(store, guards.layout_differences(head.content, layout))
            if head.content.fields == layout.fields and options.stores_like(head.options):
                usable = head.content
            else:
                guards.all_readable(self.notices.outdated)
        fields = [(f.name, f.kind) for f in layout.fields]
        base = head.number if head else 0
        self.recipe = json.dumps([base, source.identity, options.recorded(), fields])
        finished = [note for note in self.ledger.finished() if note.recipe == self.recipe]
        self.stock = ExistingSamples(store, usable, finished, self.history.generation, len(fields))
        self.survey = Survey(listing, layout, self.stock)
        self.skipped_before = self.ledger.skipped()
        self._known_bad = [s for f in finished for s in f.skipped]
        self._known_bad += self.skipped_before if usable else ()

    def _compare(self) -> None:
        request, survey = self.request, self.survey
        everything = request.rehash or not self.same_source
        if self.head and len(self.layout.fields) > 1:  # two files can have one stamp
            everything |= request.options.regroups(self.head.options)
        for sample, bad in survey.exclude([] if everything else self._known_bad):
            paths = [of_field[0] for of_field in survey.paths(np.array([sample]))]
            self.notices.bad += [bad, *companions(paths, bad)]
        survey.hash_files(survey.suspects(everything), request.source, self._pool)
        self.notices.keep_old(survey.unreadable)

    def _plan(self) -> dict[str, list[plan.Group]]:
        survey, holdings, options = self.survey, self.stock.holdings, self.request.options
        labelled = survey.facts.label != index.NO_LABEL
        intakes = [FieldEncoder(field, options) for field in self.layout.fields]
        sizes = stored_sizes(survey, self.stock, self.request.source, intakes, self._pool)
        if self.layout.metadata:
            sizes = np.column_stack([sizes, survey.metadata_sizes()])
        self._weights = formats.load(options.format).weigh(sizes, labelled)
        holder, current = np.full(len(survey.match), -1, np.int32), survey.current()
        holder[survey.held] = self.stock.holder[survey.match[survey.held]]
        planned = {}
        for number, name in enumerate(self.layout.splits):
            samples = np.flatnonzero(survey.split == number)
            if len(samples):
                # A sample that changes splits is new to this one. The last entry answers for -1.
                ours = np.array([*(h.split == name for h in holdings), False])
                here = np.where(ours[holder[samples]], holder[samples], -1)
                columns = self._weights[samples], here, current[samples], survey.bad[samples]
                planned[name] = [
                    plan.Group(samples[group.members], group.slot, group.keeps)
                    for group in plan.plan_split(*columns, holdings, options.shard_size)
                ]
        return planned

    def _by_split(self, split: np.ndarray) -> dict[str, int]:
        return dict(zip(self.layout.splits, np.bincount(split).tolist()))

    def _require_enough(self, samples: dict[str, int]) -> None:
        request = self.request
        if not any(samples.values()):
            raise guards.no_samples(request.source.identity, self.notices.skipped())
        if self.head and self.same_source and not request.allow_shrink:
            guards.not_shrunk(self.head, samples, by_split=not request.reconfigure)
