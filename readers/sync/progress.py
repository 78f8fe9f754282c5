"""Where a `Loader` is, and where its next pass starts."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from readers.order.shares import Stage
from readers.selection.view import Supply


@dataclass(frozen=True)
class Position:
    epoch: int
    turn: int = 0
    stages: tuple[Stage, ...] = ()  # empty before the first batch
    view: Supply | None = None  # what those stages read
    done: bool = False  # the last batch is out

    def continued(self, layout: Stage) -> tuple[tuple[Stage, ...], int]:
        """The stages of a pass that goes on from here with this layout, and its first step."""
        if self.stages and self.stages[-1][:3] == layout[:3]:
            return (*self.stages[:-1], layout), self.stages[-1].steps
        return (*self.stages, layout), 0

    def after(
        self, stages: tuple[Stage, ...], step: int, steps: int, view: Supply | None = None
    ) -> Position:
        """Where such a pass is once one of its steps is out."""
        taken = (*stages[:-1], stages[-1]._replace(steps=step + 1))
        return Position(self.epoch, self.turn, taken, view, step + 1 == steps)


@dataclass(eq=False)
class Run:
    """One pass, from its first batch until its iterator ends or is dropped."""

    start: Position
    position: Position
    delivered: int = 0


class Progress:
    """A pass that is left after one batch counts as a look, and disturbs as little as it can."""

    def __init__(self, epoch: int) -> None:
        self.position = Position(epoch)  # what a saved state holds
        self._chosen: Position | None = self.position  # overrides the rules in `upcoming`
        self._runs: list[Run] = []
        self._restored: Position | None = None  # until a pass gets beyond a look
        self._looks = 0

    def upcoming(self) -> Position:
        """Where the next pass starts."""
        if self._chosen:
            return self._chosen
        now = self.position
        # Only once: a loop that takes one batch from each pass must not get the same forever.
        if self._restored and self._looks == 1 and not (now.done or self._restored.done):
            return self._restored
        # Other ranks follow a rank to the last batch, unless that was only a look at the first.
        if now.done and (now.stages[-1].ranks == 1 or sum(s.steps for s in now.stages) > 1):
            return Position(now.epoch + 1)
        return Position(now.epoch, now.turn + 1)

    def current(self) -> Position:
        """In the pass that is under way, if there is one, or else at the start of the next."""
        under_way = self._runs and not self._chosen and not self.position.done
        return self.position if under_way else self.upcoming()

    def set_epoch(self, epoch: int) -> None:
        epoch, restored = operator.index(epoch), self._restored
        if restored and restored.epoch == epoch:  # a training loop names the epoch that it resumes
            self.position = self._chosen = restored
            return
        if restored and restored is self._chosen and restored.epoch + 1 != epoch:
            warnings.warn(
                f"set_epoch({epoch}) discards the restored position in epoch {restored.epoch}. "
                'To resume, start your loop at state["epoch"].',
                stacklevel=3,
            )
        self.position = self._chosen = Position(epoch)
        self._restored = None

    def restore(self, position: Position) -> None:
        self.position = self._chosen = position
        self._restored, self._looks = position if position.stages else None, 0
        self._runs = []

    @contextmanager
    def running(self) -> Iterator[Run]:
        start = self.upcoming()
        if self._restored and not self._restored.done and self._looks == 2 and not self._chosen:
            warnings.warn(
                f"Two passes were left after one batch, so epoch {start.epoch} starts over. Call "
                f"set_epoch({start.epoch}) before the loop to return to the restored position.",
                stacklevel=4,
            )
        # Until a batch is out, a pass can start again in the same place.
        self.position = self._chosen = start
        self._runs.append(run := Run(start, start))
        try:
            yield run
        except BaseException:
            if self._leave(run) and run.delivered <= 1 and self._runs:
                self.position = self._runs[-1].position  # a look in the middle of that pass
            raise
        if self._leave(run):
            if self._chosen is None or self._chosen is start:
                self._chosen = Position(start.epoch + 1)
            self.position = self._chosen
            if run.delivered:  # an empty pass cannot be told from a look
                self._restored = None

    def advance(self, run: Run, position: Position) -> None:
        if run in self._runs:
            if self._chosen is run.start:
                self._chosen = None
            self.position = run.position = position
            run.delivered += 1
            self._looks += 1
            if run.delivered > 1:
                self._restored = None

    def _leave(self, run: Run) -> bool:
        """Say whether the pass still counted, which it does not after `restore`."""
        counted = run in self._runs
        self._runs = [other for other in self._runs if other is not run]
        return counted
