"""The loop of `derive`: plan, compute what is missing, and commit, until the field is complete.

It holds no lock, since it may run for days and builds must go on. Whenever another command has
committed, it plans again from the new snapshot. The checkpoints make that cheap.
"""

from __future__ import annotations

import time
from contextlib import closing, suppress
from itertools import takewhile

import numpy as np

from packer.base.errors import DamagedPack, PackerError, UsageError
from packer.base.text import count
from packer.builder.publish import NextSnapshot, Published, publish
from packer.commands.derive.checkpoints import (
    KIND_PHRASES,
    Checkpoints,
    delete_files,
    files_of_field,
)
from packer.commands.derive.commit import ColumnCommitter
from packer.commands.derive.compute import FunctionRunner, ResultSaver
from packer.commands.derive.inputs import InputReader
from packer.commands.derive.plan import DerivePlan, plan_values
from packer.commands.derive.progress import say, showing
from packer.commands.derive.ranks import JobRank, Waiter
from packer.commands.derive.request import DeriveReport, DeriveRequest, Function
from packer.pack.history import History, Overtaken, retrying
from packer.pack.snapshot import Changes, Column, Snapshot
from packer.pack.warnings import UPGRADED
from packer.storage import LocalStore, Store, explained


def run(store: Store, request: DeriveRequest, function: Function | None) -> DeriveReport:
    """Complete the field, or remove it if `function` is None. Rank 0 prints a summary."""
    if function is not None and not callable(function):
        raise UsageError(f"function must be callable, or None to remove the field: {function!r}.")
    started, process, name = time.monotonic(), JobRank.find(), request.name
    History(store).resolve(None)
    with explained(f"derive {name} in {store.name}"):
        if not isinstance(store, LocalStore):
            store.locked("derive")  # this takes no lock, but refuses a server that cannot commit
        if function is None:
            published, computed = retrying(store, lambda: _remove(store, request)), 0
        else:
            runner = FunctionRunner(name, function)
            published, computed = (
                _Derivation(store, request, runner, process).run(),
                runner.computed,
            )
    assert published.head is not None
    report = DeriveReport(
        pack=store.given,
        name=name,
        snapshot=published.head.number,
        committed=published.committed,
        samples=published.head.samples,
        computed=computed,
        warnings=[UPGRADED] if published.upgraded else [],
        seconds=time.monotonic() - started,
    )
    if process.rank == 0:
        say(
            _removal_line(store, report)
            if function is None
            else _result_line(store, report, process)
        )
    for warning in report.warnings:
        say(f"Warning: {warning}")
    return report


def _result_line(store: Store, report: DeriveReport, process: JobRank) -> str:
    who = "computed" if process.world_size == 1 else f"rank 0 of {process.world_size} computed"
    return (
        f"{report.name} is complete in snapshot {report.snapshot} of {store.name}: {who} "
        f"{report.computed:,} of {count(report.samples, 'sample')} in {report.seconds:.1f} s"
    )


def _removal_line(store: Store, report: DeriveReport) -> str:
    if report.committed:
        return f"Removed {report.name} in snapshot {report.snapshot} of {store.name}"
    return f"{store.name} has no derived field {report.name}"


def _remove(store: Store, request: DeriveRequest) -> Published:
    history = History(store)
    head = history.head
    snapshots = []
    if head.content.column(request.name):
        content = head.content.without_column(request.name)
        snapshots.append(NextSnapshot.following(head, "derive", content))
    else:
        request.require_free_name(head.content, store.name)
    delete_files(store, files_of_field(store, request.name))
    return publish(history, snapshots)


class _Derivation:
    """One process's part in completing one derived field."""

    def __init__(
        self, store: Store, request: DeriveRequest, runner: FunctionRunner, process: JobRank
    ) -> None:
        self._store, self._request, self._runner, self._process = store, request, runner, process
        self._plan: DerivePlan = plan_values(History(store), request)
        self._checkpoints = Checkpoints(store, request.name, self._plan.source, request.version)
        self._committer = ColumnCommitter(store, self._checkpoints)
        self._waiter = Waiter()

    def run(self) -> Published:
        while not self._plan.is_complete:
            self._checkpoints.refresh()
            # A rival deletes the checkpoints after its commit, so the history is read after them.
            history = History(self._store)
            if history.next != self._plan.history.next:
                if finished := self._finished_by_other_rank(history):
                    return Published(finished, False, Changes())
                self._plan = plan_values(history, self._request)
                continue
            try:
                with suppress(Overtaken):
                    if published := self._take_step():
                        return published
            except DamagedPack:
                # Otherwise a build and a gc may have deleted the files that the plan names.
                if History(self._store).next == self._plan.history.next:
                    raise
        if self._process.rank == 0:  # a run that was killed after its commit may have left some
            self._checkpoints.refresh()
            self._checkpoints.discard()
        return Published(self._plan.history.head, False, Changes())

    def _take_step(self) -> Published | None:
        """Compute this rank's share, or commit, or wait for the ranks that do."""
        plan, batch_size = self._plan, self._request.batch_size
        is_left = ~self._checkpoints.has(plan.checksums)
        ids = plan.ids[is_left & self._process.share(len(plan.ids), batch_size)]
        if not len(ids) and self._waiter.gave_up:
            # Several ranks may be in this position, so each takes only a part at a time.
            left = plan.ids[is_left]
            ids = np.array_split(left, self._process.world_size)[self._process.rank]
            if len(left) <= batch_size * self._process.world_size:
                ids = left

        if len(ids):
            self._compute(ids)
        elif not is_left.any() and (self._process.rank == 0 or self._waiter.gave_up):
            return self._commit()
        else:
            self._wait()
        return None

    def _compute(self, ids: np.ndarray) -> None:
        plan, runner = self._plan, self._runner
        if plan.column:
            runner.kind = plan.column.kind
        saver = ResultSaver(self._checkpoints, not isinstance(self._store, LocalStore))
        reader = InputReader(self._store, plan.history.head, plan.source)
        with (
            showing(f"Deriving {self._request.name}", len(ids), self._is_shown) as advance,
            closing(reader.batches(ids, self._request.batch_size)) as batches,
            closing(saver),
        ):
            for batch in batches:
                is_first = not runner.computed
                files = runner.run(batch)
                assert runner.kind is not None
                if is_first:  # results of another kind are from before the function was fixed
                    for kind in self._checkpoints.kinds - {runner.kind}:
                        self._checkpoints.discard(kind)
                saver.add(runner.kind, batch.checksums, files)
                advance(len(files))

    def _commit(self) -> Published:
        plan, request = self._plan, self._request
        column = Column(request.name, self._kind(), plan.source, request.version)
        total = sum(shard.samples for shard in plan.unfinished)
        # Committing a new version makes the checkpoints of all versions obsolete. Updating the
        # stored version must keep the others', since a long run may be computing the next one.
        obsolete = (
            self._checkpoints.files if plan.column else files_of_field(self._store, request.name)
        )
        with showing(f"Storing {request.name}", total, self._is_shown) as advance:
            published = self._committer.commit(plan, column, advance)
        delete_files(self._store, obsolete)
        return published

    def _kind(self) -> str:
        """Return the kind that all values share: the stored ones, and those of every rank."""
        plan, name = self._plan, self._request.name
        kinds = self._checkpoints.kinds | ({plan.column.kind} if plan.column else set())
        if not kinds:
            raise PackerError(
                f"No sample of {self._store.name} has the field {plan.source}. Choose another "
                "with source=."
            )
        if len(kinds) > 1:
            self._checkpoints.discard()
            phrases = " and ".join(KIND_PHRASES.get(kind, kind) for kind in sorted(kinds))
            raise UsageError(
                f"The results of {name} are both {phrases}. Return the same kind for every sample."
            )
        return kinds.pop()

    def _wait(self) -> None:
        """Wait until the checkpoints or the history change, or the other ranks seem to be gone."""
        progress = seen = self._checkpoints.files, self._plan.history.next
        while progress == seen and not self._waiter.gave_up:
            self._waiter.wait(progress, self._runner.longest_batch)
            self._checkpoints.refresh()
            progress = self._checkpoints.files, History(self._store).next
        if self._waiter.gave_up:
            say(
                f"Warning: no other rank is working on {self._request.name}, so rank "
                f"{self._process.rank} does the rest. Call packer.derive on every rank."
            )

    def _finished_by_other_rank(self, history: History) -> Snapshot | None:
        """Return a snapshot since the plan's in which a waiting rank finds the field complete.

        The latest one may not be, since rank 0 goes on at once, perhaps to a build.
        """
        if self._process.rank == 0:
            return None
        name, wanted = self._request.name, (self._plan.source, self._request.version)
        for record in takewhile(
            lambda r: r.number >= self._plan.history.next, history.newest_first()
        ):
            if isinstance(record, Snapshot) and record.action == "derive":
                column = record.content.column(name)
                is_wanted = column is not None and (column.source, column.version) == wanted
                if is_wanted and not record.content.missing(name):
                    return record
        return None

    @property
    def _is_shown(self) -> bool:
        """Whether this process shows progress. The ranks' shares are equal, so one is enough."""
        return self._process.rank == 0 or self._waiter.gave_up
