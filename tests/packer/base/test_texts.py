import pickle
import random

import numpy as np
import pytest

from packer.base.text.texts import Texts
from packer.base.text.texts_builder import TextsBuilder


@pytest.mark.parametrize("seed", range(30))
def test_texts_behave_like_a_list_of_bytes(seed):
    rng = random.Random(seed)
    prefixes = [b"", b"a/", b"a/b" * 5, b"\xff" * 7]  # long enough to tie for several rounds
    values = [
        rng.choice(prefixes) + bytes(rng.choices(b"\x01/ab\xff", k=rng.randrange(9)))
        for _ in range(rng.choice([2, 40, 300]))
    ]
    texts = Texts.join([Texts.of(values[:1]), Texts.of(values[1:])])
    assert texts.tolist() == values

    before, after = texts.rpartition(b"/")
    folders = before.tolist()
    assert before.repeats_previous().tolist() == [a == b for a, b in zip([None, *folders], folders)]
    assert (texts.tobytes(), before.tobytes()) == (b"".join(values), b"".join(folders))
    assert list(zip(before.tolist(), after.tolist())) == [v.rpartition(b"/")[::2] for v in values]

    middle = texts[1:-1]
    places = zip(values[1:-1], middle.starts)
    expected = [start + v.rfind(b"/") if b"/" in v else -1 for v, start in places]
    assert middle.rfind(b"/").tolist() == expected

    major = [rng.randrange(3) for _ in values]
    pairs = list(zip(major, values))
    in_order = sorted(pairs)
    assert texts.ranks(np.array(major)).tolist() == [in_order.index(pair) for pair in pairs]


def test_built_texts_are_a_sequence():
    values = [b"x" * (n % 3) + b"%d" % (n % 5000) for n in range(9000)] + [b""]  # several batches
    first, second = TextsBuilder(), TextsBuilder()
    first.append(values[0])
    second.extend(iter(values[1:]))
    first.extend(pickle.loads(pickle.dumps(second)))
    texts = Texts.built(first)

    assert list(texts) == values
    assert (len(texts), texts[4097], texts[-1]) == (len(values), values[4097], b"")
    assert list(texts[10:5000:7]) == values[10:5000:7]
    assert texts.index(values[8000]) == values.index(values[8000])
    assert texts.index(values[8000], 4000) == 8000
    assert values[5] in texts and b"absent" not in texts
    assert not Texts.built(TextsBuilder())

    pickled = pickle.dumps(texts.take([7, 3]))
    assert list(pickle.loads(pickled)) == [values[7], values[3]]
    assert len(pickled) < 1000  # without the other texts
