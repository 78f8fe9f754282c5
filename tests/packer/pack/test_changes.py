import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.pack.changes import find_keys

KEYS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)))


@settings(derandomize=True, database=None, deadline=None)
@given(KEYS, KEYS)
def test_keys_that_share_a_word_are_told_apart(keys, among):
    arrays = (np.array(some, np.uint64).reshape(-1, 2) for some in (keys, among))
    assert find_keys(*arrays).tolist() == [among.index(key) if key in among else -1 for key in keys]
