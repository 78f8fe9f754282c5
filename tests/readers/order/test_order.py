"""Properties of the pure order."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.builder.plan.content import order_parameters
from readers.order.shares import Pass, Share, Stage
from readers.order.shuffle import Shuffle, Stored, derive

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@dataclass
class Numbers:
    total: int
    block: int
    window: int

    def order(self, shuffle, *key):
        return Shuffle(self.total, self.block, self.window, derive(*key)) if shuffle else Stored()


POPULATIONS = st.builds(Numbers, st.integers(1, 700), st.integers(1, 20), st.integers(1, 200))


def batches(population, stages, rank, shuffle=True, turn=0, epoch=0, seed=0):
    share = Share(population, Pass(shuffle, seed, epoch, turn, tuple(stages), rank))
    return [share.samples(*share.span(step)).tolist() for step in range(share.steps)]


def flat(lists):
    return [item for some in lists for item in some]


@pytest.mark.slow
@quick
@given(POPULATIONS, st.integers(0, 2**64 - 1))
def test_a_shuffle_is_a_permutation_however_it_is_asked(population, key):
    shuffle, positions = Shuffle(*vars(population).values(), key), np.arange(population.total)
    whole = shuffle.take(positions)
    assert sorted(whole) == list(positions)
    assert (shuffle.take(positions[::-3]) == whole[::-3]).all()


@quick
@given(POPULATIONS, st.integers(1, 9), st.integers(1, 40), st.booleans(), st.booleans(), st.data())
def test_ranks_take_equal_steps_and_share_nothing(population, ranks, size, drop, shuffle, data):
    total, stage = population.total, Stage(ranks, size, drop)
    turns = data.draw(st.lists(st.integers(0, 3), min_size=ranks, max_size=ranks))
    shares = [batches(population, [stage], r, shuffle, turns[r]) for r in range(ranks)]
    seen, steps = flat(flat(shares)), {len(share) for share in shares}
    forbidden = not drop and total % ranks and (size == 1 or total < ranks)
    assert len(set(seen)) == len(seen)
    assert len(steps) == 1 or (forbidden and not shuffle)
    if drop:
        assert len(seen) == total // ranks // size * size * ranks
    else:
        assert len(seen) == total - (total % ranks if forbidden and shuffle else 0)
    for share in shares:
        assert all(0 < len(batch) <= size for batch in share)
        assert all(len(batch) == size for batch in (share if drop else share[:-2]))


@pytest.mark.slow
@quick
@given(POPULATIONS, st.integers(0, 2), st.booleans(), st.data())
@pytest.mark.exhaustive
def test_any_chain_of_layouts_sees_each_sample_once(population, turn, shuffle, data):
    stages, seen = [], []
    for _ in range(data.draw(st.integers(1, 4))):
        stage = Stage(*data.draw(st.tuples(st.integers(1, 6), st.integers(1, 20), st.booleans())))
        shares = [
            batches(population, [*stages, stage], r, shuffle, turn) for r in range(stage.ranks)
        ]
        steps = data.draw(st.integers(0, min(map(len, shares))))
        seen += flat(flat(share[:steps] for share in shares))
        stages.append(stage._replace(steps=steps))
    seen += flat(batches(population, [*stages, Stage(1, 7, False)], 0, shuffle, turn))
    assert sorted(seen) == list(range(population.total))


def test_seed_epoch_and_turn_each_change_the_order():
    population, stage = Numbers(5000, 4, 256), [Stage(2, 50, False)]
    variants = [{}, {"seed": 1}, {"epoch": 1}, {"turn": 1}, {"turn": 2}]
    firsts = [set(batches(population, stage, 0, **variant)[0]) for variant in variants]
    assert all(len(a & b) < 15 for i, a in enumerate(firsts) for b in firsts[:i])


def test_the_order_is_frozen():
    """Saved states depend on it, so a change needs a new state version."""
    stages = [Stage(3, 8, False, 5), Stage(2, 6, False)]
    share = batches(Numbers(100_003, 16, 1024), stages, 1, turn=1, epoch=2, seed=3)
    assert share[7] == [27058, 1197, 56834, 59861, 85142, 35740]


@pytest.mark.parametrize("epoch", range(3))
def test_even_classes_stored_one_by_one_are_mixed_and_spread(epoch):
    population = Numbers(20_200, *order_parameters(20_200, 20_200 * 2500))
    labels = population.order(True, 0, epoch, 0).take(np.arange(20_200)) // 200
    assert (
        np.mean([len(set(batch)) for batch in labels[:20_160].reshape(-1, 64)]) > 45.5
    )  # at best 47.6
    for label in (0, 57, 100):
        assert np.histogram(np.flatnonzero(labels == label), 5, (0, 20_200))[0].min() >= 20


def test_a_billion_samples_need_no_large_array():
    population = Numbers(10**9, *order_parameters(10**9, 10**14))
    stages = (Stage(1024, 256, False, 3000), Stage(1000, 128, False))
    tracemalloc.start()
    share = Share(population, Pass(True, 0, 5, 1, stages, 999))
    batch = share.samples(*share.span(17))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(batch)) == 128
    assert peak < 5_000_000
