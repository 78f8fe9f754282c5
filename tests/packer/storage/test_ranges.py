"""The arithmetic on byte ranges: merging them, and finding them among the cache's extents."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.storage.cache.extents import Extents
from packer.storage.cache.requests import plan_requests
from packer.storage.ranges import ByteRanges

# Pairs of a start and a length.
spans = st.lists(st.tuples(st.integers(0, 500), st.integers(1, 40)), min_size=1, max_size=30)
repeatable = settings(derandomize=True, deadline=None, database=None)


def ranges_of(pairs, gap_allowance=0):
    starts, lengths = np.array(pairs).T
    return ByteRanges(starts, starts + lengths, gap_allowance)


@repeatable
@given(spans, st.integers(0, 30), st.sampled_from([16, 128, 1024]))
def test_requests_cover_their_ranges_within_the_gap_allowance(pairs, allowance, max_bytes):
    ranges = ranges_of(pairs, allowance)
    requests, serving = plan_requests(ranges, max_bytes)
    assert (requests.starts[serving] <= ranges.starts).all()
    assert (requests.ends[serving] >= ranges.ends).all()
    covered = {i for start, end in requests.pairs() for i in range(start, end)}
    assert len(covered) <= ranges.total_bytes + allowance * len(ranges)


@repeatable
@given(spans, st.integers(0, 30))
def test_an_unlimited_allowance_bridges_exactly_the_small_gaps(pairs, max_gap):
    expected = []
    for start, length in sorted(pairs):
        if expected and start <= expected[-1][1] + max_gap:
            expected[-1] = expected[-1][0], max(expected[-1][1], start + length)
        else:
            expected.append((start, start + length))
    merged, _ = ranges_of(pairs, math.inf).merge(max_gap)
    assert merged.pairs() == expected


def test_the_smallest_gaps_are_bridged_first_and_never_across_a_cut():
    ranges = ranges_of([(64, 2), (0, 10), (18, 10), (30, 10), (43, 20)], gap_allowance=1)
    merged, covering = ranges.merge(max_gap=100, cut_every=64)
    assert merged.pairs() == [(0, 10), (18, 63), (64, 66)]
    assert covering.tolist() == [2, 0, 1, 1, 1]


@repeatable
@given(spans, spans)
def test_extents_hold_exactly_what_lies_inside_one(stored, asked):
    extents = Extents(np.array([(a, a + n, i, 0) for i, (a, n) in enumerate(stored)]))
    positions, held = extents.find(ranges_of(asked))
    for (a, n), segment, is_held in zip(asked, extents.segments[positions], held):
        holders = [i for i, (b, m) in enumerate(stored) if b <= a and a + n <= b + m]
        assert segment in holders if is_held else not holders
