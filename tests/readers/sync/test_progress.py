"""The rules for where a pass starts, on passes of three steps that read nothing."""

import pytest

from readers.batches.samples import SKIPPED
from readers.order.shares import Stage
from readers.sync.progress import PassPlan, Position, Progress

STAGE = Stage(ranks=1, batch_size=4, drop_last=False)
AFTER_ONE_STEP = Position(epoch=5, stages=(STAGE._replace(steps=1),))


def plan(start):
    """Each batch is its epoch, its turn and its step."""
    this_pass, first_step = start.continued(True, 0, 0, STAGE)
    steps = range(first_step, 3)
    return PassPlan(this_pass, steps, [(start.epoch, start.turn, step) for step in steps])


def take(progress, count):
    batches = progress.run_pass(plan)
    taken = [next(batches) for _ in range(count)]
    batches.close()
    return taken


def test_a_pass_that_is_left_is_followed_by_a_turn_unless_it_was_at_its_end():
    progress = Progress(epoch=0)
    assert take(progress, 2) == [(0, 0, 0), (0, 0, 1)]
    assert take(progress, 3)[0] == (0, 1, 0)
    assert list(progress.run_pass(plan)) == [(1, 0, step) for step in range(3)]
    assert progress.position == Position(epoch=2)


def test_only_the_first_peek_keeps_a_restored_position():
    progress = Progress(epoch=0)
    progress.restore(AFTER_ONE_STEP)
    assert take(progress, 1) == take(progress, 1) == [(5, 0, 1)]
    with pytest.warns(UserWarning, match="starts over"):
        assert take(progress, 1) == [(5, 1, 0)]
    progress.set_epoch(5)
    assert take(progress, 2) == [(5, 0, 1), (5, 0, 2)]


def test_a_pass_that_is_open_during_a_restore_no_longer_counts():
    progress = Progress(epoch=0)
    batches = progress.run_pass(plan)
    next(batches)
    progress.restore(AFTER_ONE_STEP)
    assert list(batches) == [(0, 0, 1), (0, 0, 2)]
    assert progress.position == AFTER_ONE_STEP


def test_a_skipped_batch_is_a_step_too():
    progress, left = Progress(epoch=0), []
    batches = progress.run_pass(
        lambda start: plan(start)._replace(batches=[SKIPPED, None, "last"]),
        on_left_early=lambda *steps: left.append(steps),
    )
    assert next(batches) is None
    batches.close()
    assert progress.position.stages[-1].steps == 2 and left == [(2, 3)]
