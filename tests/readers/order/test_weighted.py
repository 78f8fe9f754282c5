"""Properties of the weighted order."""

import tracemalloc

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from readers.order.weighted import Strata, WeightedOrder

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@quick
@given(
    st.lists(st.tuples(st.integers(1, 300), st.floats(0.01, 10)), min_size=1, max_size=6),
    st.integers(1, 1500),
    st.sampled_from([(1, 16), (4, 256), (16, 1024)]),
    st.booleans(),
    st.integers(-3, 1000),
)
def test_quotas_are_met_and_strata_are_cycled(strata, total, layout, shuffle, first):
    sizes, weights = map(np.array, zip(*strata))
    draw, starts = (
        WeightedOrder(Strata(sizes, weights), total, *layout, True),
        sizes.cumsum() - sizes,
    )
    epochs = [draw.order(shuffle, 5, first + e, 0).take(np.arange(total)) for e in range(4)]
    counts = np.array([np.bincount(ids, minlength=sizes.sum()) for ids in epochs])
    for start, size, quota in zip(starts, sizes, total * weights / weights.sum()):
        own = counts[:, start : start + size]
        assert (abs(own.sum(1) - quota) < 1.001).all()
        assert (np.ptp(own, axis=1) <= 1).all()
        assert np.count_nonzero(own.sum(0)) >= min(size, 4 * int(quota - 0.001))


def test_a_short_epoch_of_a_billion_samples_needs_no_large_array():
    tracemalloc.start()
    draw = WeightedOrder(Strata(np.array([10**9]), np.ones(1)), 10**8, 64, 8192, False)
    ids = draw.order(True, 0, 7, 0).take(np.arange(10**7, 10**7 + 8192))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(ids)) == 8192
    assert len(set(ids // 64)) < 600  # neighbours still come together
    assert np.histogram(ids, 4, (0, 10**9))[0].min() > 1000
    assert peak < 5_000_000


def test_batches_of_many_classes_are_mixed():
    draw = WeightedOrder(Strata(np.arange(1, 1001), np.ones(1000)), 10**6, 64, 8192, True)
    ids = draw.order(True, 0, 0, 0).take(np.arange(256 * 100))
    labels = np.arange(1, 1001).cumsum().searchsorted(ids, side="right").reshape(-1, 256)
    assert np.mean([len(set(batch)) for batch in labels]) > 222  # independent draws give 226
