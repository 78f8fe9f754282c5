import random

import numpy as np
import pytest

from packer.pack.reading.texts import Texts


def texts_of(values):
    bounds = np.cumsum([0, *map(len, values)])
    return Texts(b"".join(values), bounds[:-1], bounds[1:])


@pytest.mark.parametrize("seed", range(30))
def test_texts_behave_like_a_list_of_bytes(seed):
    rng = random.Random(seed)
    prefixes = [b"", b"a/", b"a/b" * 5, b"\xff" * 7]  # long enough to tie for several rounds
    values = [
        rng.choice(prefixes) + bytes(rng.choices(b"\x01/ab\xff", k=rng.randrange(9)))
        for _ in range(rng.choice([2, 40, 300]))
    ]
    texts = Texts.join([texts_of(values[:1]), texts_of(values[1:])])
    assert texts.tolist() == values

    before, after = texts.rpartition(b"/")
    assert list(zip(before.tolist(), after.tolist())) == [v.rpartition(b"/")[::2] for v in values]

    major = [rng.randrange(3) for _ in values]
    pairs = list(zip(major, values))
    in_order = sorted(pairs)
    assert texts.ranks(np.array(major)).tolist() == [in_order.index(pair) for pair in pairs]
