"""Tracks a loader's position, and runs its passes. `readers.order.shares` defines the terms.

`Loader` and `StratifiedBatchSampler` both use this, so their epochs and loader states work alike.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from readers.batches.samples import SKIPPED
from readers.order.shares import Pass, Stage
from readers.selection.selection import Selection


class Position(NamedTuple):
    """A point in training: the start of a pass, or the point after one of its batches."""

    epoch: int
    turn: int = 0
    stages: tuple[Stage, ...] = ()  # empty before the first batch
    selection: Selection | None = None  # what those stages read; a refresh does not change it
    done: bool = False  # whether the last batch of the pass has been delivered

    def continued(self, shuffle: bool, seed: int, rank: int, stage: Stage) -> tuple[Pass, int]:
        """Return the pass that goes on from here with a `stage`'s settings, and its first step.

        If the settings are those of the last stage, that goes on. Otherwise a new stage begins.
        """
        earlier, first_step = self.stages, 0
        if earlier and earlier[-1]._replace(steps=0) == stage:
            earlier, first_step = earlier[:-1], earlier[-1].steps
        return Pass(shuffle, seed, self.epoch, self.turn, (*earlier, stage), rank), first_step


class PassPlan(NamedTuple):
    """What is left to deliver of one pass."""

    this_pass: Pass
    steps: range  # up to the end of the pass
    batches: Iterable[Any]  # one for each of those steps, or `SKIPPED`
    selection: Selection | None = None

    def position_after(self, step: int) -> Position:
        this_pass = self.this_pass
        ranks, batch_size, drop_last, _ = this_pass.stages[-1]  # `_replace` is slow for each batch
        stages = (*this_pass.stages[:-1], Stage(ranks, batch_size, drop_last, step + 1))
        done = step + 1 == self.steps.stop
        return Position(this_pass.epoch, this_pass.turn, stages, self.selection, done)


@dataclass(eq=False)
class _OpenPass:
    """A pass whose iterator has been started, and has neither ended nor been dropped."""

    start: Position
    position: Position
    batches: int = 0  # delivered so far


class Progress:
    """Tracks a loader's position, and decides where its next pass starts.

    Frameworks often call `next(iter(loader))` to inspect one batch. We call a pass that is left
    after one batch a *peek*. A peek must not use up a restored position, start a new epoch, or move
    the position of a pass that it interrupts.

    The next pass starts at the first of these that applies:

    1. The *fixed start*. `set_epoch` and `restore` fix it, and a pass that runs to its end fixes it
       at the next epoch. It holds until a pass has delivered a batch from there.
    2. The restored position, if there has been just one peek at it.
    3. The next epoch, if the last pass was left after its last batch.
    4. The next turn of the same epoch, since the last pass was left early.
    """

    def __init__(self, epoch: int) -> None:
        self.position = Position(epoch)  # what a loader state holds
        self._fixed_start: Position | None = self.position
        self._open_passes: list[_OpenPass] = []  # oldest first; several, if one interrupts another
        self._restored: Position | None = None  # kept until a pass is more than a peek
        self._peeks_since_restore = 0

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch, or at a restored position within it."""
        epoch = operator.index(epoch)
        restored = self._restored
        if restored and restored.epoch == epoch:  # a training loop names the epoch that it resumes
            self._fix_start(restored)
            return
        if restored and restored is self._fixed_start and epoch != restored.epoch + 1:
            warnings.warn(
                f"set_epoch({epoch}) discards the restored position in epoch {restored.epoch}. "
                'To resume, start your loop at state["epoch"].',
                stacklevel=3,
            )
        self._fix_start(Position(epoch))
        self._restored = None

    def restore(self, position: Position) -> None:
        """Start the next pass at a saved position. Passes that are open no longer count."""
        self._fix_start(position)
        self._restored = position if position.stages else None
        self._peeks_since_restore = 0
        self._open_passes = []

    def current(self) -> Position:
        """Return the position in the pass that is under way, or else the start of the next."""
        under_way = self._open_passes and not self._fixed_start and not self.position.done
        return self.position if under_way else self._next_start()

    def current_epoch(self) -> int:
        """Return the epoch of the open pass, even after its last batch, or else of the next."""
        is_open = self._open_passes and not self._fixed_start
        return self.position.epoch if is_open else self._next_start().epoch

    def run_pass(
        self,
        plan_from: Callable[[Position], PassPlan],
        on_left_early: Callable[[int, int], None] | None = None,
    ) -> Iterator[Any]:
        """Yield the batches of the next pass, and keep `position` just after the latest.

        Nothing happens before the first batch is asked for, since Lightning sets the position after
        it has called `iter`. If the loop over the batches is left, `on_left_early` gets the number
        of steps taken and that of the whole pass.
        """
        open_pass = self._begin()
        try:
            if not open_pass.start.done:
                plan = plan_from(open_pass.start)
                for step, batch in zip(plan.steps, plan.batches, strict=True):
                    self._advance(open_pass, plan.position_after(step))
                    try:
                        if batch is not SKIPPED:
                            yield batch
                    except GeneratorExit:
                        if on_left_early:
                            on_left_early(step + 1, plan.steps.stop)
                        raise
        except BaseException:  # an error, or the iterator was dropped
            self._abandon(open_pass)
            raise
        self._complete(open_pass)

    def _fix_start(self, position: Position) -> None:
        self.position = self._fixed_start = position

    def _next_start(self) -> Position:
        """Apply the four rules of the class's docstring."""
        if self._fixed_start:
            return self._fixed_start
        position, restored = self.position, self._restored
        # Only once: a loop that takes one batch from each pass must not get the same forever.
        if restored and self._peeks_since_restore == 1 and not (position.done or restored.done):
            return restored
        if position.done:
            # A pass of only one step may have been a peek, which other ranks did not take.
            alone = position.stages[-1].ranks == 1
            if alone or sum(stage.steps for stage in position.stages) > 1:
                return Position(position.epoch + 1)
        return Position(position.epoch, position.turn + 1)

    def _begin(self) -> _OpenPass:
        start = self._next_start()
        restored_mid_pass = self._restored and not self._restored.done
        if restored_mid_pass and self._peeks_since_restore == 2 and not self._fixed_start:
            warnings.warn(
                f"Two passes were left after one batch, so epoch {start.epoch} starts over. Call "
                f"set_epoch({start.epoch}) before the loop to return to the restored position.",
                stacklevel=3,
            )
        self._fix_start(start)  # until a batch is out, a pass can start again in the same place
        open_pass = _OpenPass(start, start)
        self._open_passes.append(open_pass)
        return open_pass

    def _advance(self, open_pass: _OpenPass, position: Position) -> None:
        """Note that a pass has delivered one more batch."""
        if open_pass not in self._open_passes:
            return
        if self._fixed_start is open_pass.start:  # and not one that `set_epoch` has fixed since
            self._fixed_start = None
        self.position = open_pass.position = position
        open_pass.batches += 1
        if open_pass.batches == 1:
            self._peeks_since_restore += 1  # for all we know yet
        else:
            self._restored = None

    def _abandon(self, open_pass: _OpenPass) -> None:
        """Note that a pass was left before its end."""
        if open_pass not in self._open_passes:
            return
        self._open_passes.remove(open_pass)
        was_peek = open_pass.batches <= 1
        if was_peek and self._open_passes:
            self.position = self._open_passes[-1].position  # that of the pass that it interrupted

    def _complete(self, open_pass: _OpenPass) -> None:
        """Note that a pass has run to its end."""
        if open_pass not in self._open_passes:
            return
        self._open_passes.remove(open_pass)
        if self._fixed_start is None or self._fixed_start is open_pass.start:
            self._fixed_start = Position(open_pass.start.epoch + 1)
        self.position = self._fixed_start
        if open_pass.batches:  # an empty pass cannot be told from a peek
            self._restored = None
