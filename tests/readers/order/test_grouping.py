"""Properties of the arrangers."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from readers.order.grouping import ClassArranger, LengthArranger
from readers.order.shares import Pass, Share, Stage
from tests.readers.order.test_order import Numbers
from tests.support.loops import flat

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@quick
@given(st.integers(20, 1500), st.integers(0, 1), st.booleans(), st.booleans(), st.data())
def test_any_chain_of_layouts_keeps_an_arrangers_promise(total, turn, shuffle, by_class, data):
    labels = np.minimum(np.arange(total) // [2, 6][total % 2], 2)
    population, stages, found = Numbers(total, 2, 16), [], []
    for last in [False] * data.draw(st.integers(0, 3)) + [True]:
        stage = Stage(*data.draw(st.tuples(st.integers(1, 4), st.integers(4, 9), st.booleans())))
        stage = stage._replace(ranks=1, drop_last=False) if last else stage
        shares = []
        for rank in range(stage.ranks):
            walk = Pass(shuffle, 0, 0, turn, (*stages, stage), rank)
            arranger = LengthArranger(lambda ids: ids * 31 % 17, shuffle)
            if by_class:
                arranger = ClassArranger(labels, "abc", {0: 2, 1: 1}, walk)
            shares.append(Share(population, walk, arranger))
        steps = min(share.steps for share in shares)
        steps = steps if last else data.draw(st.integers(0, steps))
        for share, step in itertools.product(shares, range(steps)):
            extras = share.extras(step)
            found.append([*share.samples(*share.span(step)), *([] if extras is None else extras)])
            assert len(found[-1]) <= stage.batch_size
        stages.append(stage._replace(steps=steps))
    if by_class:
        assert all(list(labels[b]).count(0) >= 2 and 1 in labels[b] for b in found)
        common = [n for n in flat(found) if labels[n] == 2]
        assert len(common) == len(set(common))
    else:
        assert sorted(flat(found)) == list(range(total))
