"""Promises 2, 3 and 5 for the order of buckets, on random cases."""

from typing import NamedTuple

import numpy as np
import pytest

from readers.order.buckets import Bucketing, BucketShare
from readers.order.shares import Pass, Stage
from readers.order.shuffle import Shuffle, Stored, derive


class Samples(NamedTuple):
    total: int
    window: int = 64

    def order(self, shuffle, seed, epoch, turn):
        return Shuffle(self.total, 2, 64, derive(seed, epoch, turn)) if shuffle else Stored()


def batches_of(bucketing, stages, rank, shuffle=True, seed=0, epoch=0, turn=0):
    this_pass = Pass(shuffle, seed, epoch, turn, tuple(stages), rank)
    share = BucketShare(Samples(len(bucketing.groups)), this_pass, bucketing, weighted=False)
    return [share.samples(*share.span(step)).tolist() for step in range(share.steps)], share


def random_bucketing(random):
    count = int(random.choice([1, 3, 9, 40, 300]))
    groups = random.geometric(random.choice([0.05, 0.4, 1]), count) - 1
    if random.random() < 0.5:
        return Bucketing(groups)
    return Bucketing(groups, random.lognormal(0, 0.7, count).round(1), random.choice([1, 4, 30]))


def check_batch(batch, bucketing, stage):
    assert 1 <= len(batch) <= stage.batch_size and len(set(bucketing.groups[batch])) == 1
    if bucketing.lengths is not None and len(batch) > 1:
        assert len(batch) * bucketing.lengths[batch].max() <= bucketing.budget + 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_each_sample_comes_once_through_resumes_on_other_ranks(seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        bucketing, shuffle = random_bucketing(random), bool(random.integers(2))
        turn, stages, seen = int(random.integers(3)), [], []
        for is_last in [False] * random.integers(3) + [True]:
            stage = Stage(int(random.integers(1, 6)), int(random.choice([1, 2, 5, 64])), False)
            made = [
                batches_of(bucketing, [*stages, stage], rank, shuffle, turn=turn)
                for rank in range(stage.ranks)
            ]
            steps, uneven = [len(batches) for batches, _ in made], made[0][1].uneven
            assert max(steps) - min(steps) == (bool(uneven) and not shuffle)
            taken = max(steps) if is_last else int(random.integers(min(steps) + 1))
            for batch in (batch for batches, _ in made for batch in batches[:taken]):
                check_batch(batch, bucketing, stage)
                assert len(batch) == 1 or not uneven, "splitting it would have evened the steps"
                seen += batch
            stages.append(stage._replace(steps=taken))
        assert len(seen) == len(set(seen)) == len(bucketing.groups) - uneven * shuffle


def test_drop_last_gives_full_batches_and_drops_other_samples_in_each_epoch():
    bucketing, stage = Bucketing(np.repeat([0, 1, 2], [50, 21, 3])), Stage(2, 4, True)
    ever = set()
    for epoch in range(8):
        made = [batches_of(bucketing, [stage], rank, epoch=epoch) for rank in range(2)]
        seen = [sample for batches, _ in made for batch in batches for sample in batch]
        assert [list(map(len, batches)) for batches, _ in made] == [[4] * 8] * 2
        assert len(set(seen)) == 64 and made[0][1].in_dropped_buckets == 3
        ever.update(seen)
    assert ever == set(range(71))


def test_ranks_share_a_bucket_at_each_step_unless_it_is_too_small():
    groups = np.repeat([0, 1, 2, 3, 4], [200, 61, 1, 1, 1])
    made = [batches_of(Bucketing(groups), [Stage(3, 8, False)], rank)[0] for rank in range(3)]
    buckets = [sorted({int(groups[batch[0]]) for batch in step}) for step in zip(*made)]
    assert sorted(buckets) == [[0]] * 9 + [[1]] * 3 + [[2, 3, 4]]
    assert buckets != sorted(buckets)
    assert sum(len(batch) < 8 for batch in made[0]) == 3  # one for each kind of step


def test_a_peek_on_one_rank_takes_nothing_from_another():
    bucketing, stages = Bucketing(np.arange(200) % 3), [Stage(2, 4, False)]
    first, again = (batches_of(bucketing, stages, 0, turn=turn)[0] for turn in (0, 1))
    assert first != again and sorted(first) == sorted(again)
    assert [batch[0] % 3 for batch in first] == [batch[0] % 3 for batch in again]


def test_the_order_is_frozen():
    lengths = np.arange(500) * 37 % 101 + 1.0
    bucketing = Bucketing(np.arange(500) ** 2 % 7, lengths, 400)
    stages = [Stage(2, 16, False, 9), Stage(3, 8, False)]
    orders = [batches_of(bucketing, stages, 1, seed=seed, turn=1)[0] for seed in (5, 6)]
    assert orders[0] != orders[1] and derive(orders) == 658791970428558865
