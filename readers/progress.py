"""Where a `Loader` is, and where its next pass starts."""

from __future__ import annotations

import operator
import warnings
from dataclasses import dataclass

from readers.order import Stage
from readers.view import Supply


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


class Progress:
    def __init__(self, epoch: int) -> None:
        self.position = Position(epoch)  # what a saved state holds
        self.chosen: Position | None = self.position  # overrides the rules in `upcoming`
        self._owner: object = None  # the newest pass; older ones no longer count
        self._restored: Position | None = None
        self._delivered = 0

    def upcoming(self) -> Position:
        if self.chosen:
            return self.chosen
        now = self.position
        if self._restored and self._delivered == 1 and not now.done:
            return self._restored  # a look at one batch must not cost the restored position
        # Other ranks follow a rank to the last batch, unless that was only a look at the first.
        if now.done and (now.stages[-1].ranks == 1 or sum(s.steps for s in now.stages) > 1):
            return Position(now.epoch + 1)
        return Position(now.epoch, now.turn + 1)

    def set_epoch(self, epoch: int) -> None:
        epoch, upcoming = operator.index(epoch), self.upcoming()
        if upcoming.stages and upcoming.epoch == epoch:
            return  # a training loop names the epoch that it resumes
        if upcoming.stages and upcoming.epoch + 1 != epoch:
            warnings.warn(
                f"set_epoch({epoch}) discards the restored position in epoch {upcoming.epoch}. "
                'To resume, start your loop at state["epoch"].',
                stacklevel=3,
            )
        self.position = self.chosen = Position(epoch)
        self._restored = None

    def restore(self, position: Position) -> None:
        self.position = self.chosen = position
        self._owner = None

    def begin(self, owner: object) -> Position:
        start = self.upcoming()
        self._restored = start if start is self.chosen and start.stages else None
        # Until a batch is out, the pass can start again in the same place.
        self.position = self.chosen = start
        self._owner, self._delivered = owner, 0
        return start

    def advance(self, owner: object, start: Position, position: Position) -> None:
        if owner is self._owner:
            if self.chosen is start:
                self.chosen = None
            self.position = position
            self._delivered += 1

    def end(self, owner: object, start: Position) -> None:
        if owner is self._owner:
            if self.chosen is None or self.chosen is start:
                self.chosen = Position(start.epoch + 1)
            self.position, self._restored = self.chosen, None
