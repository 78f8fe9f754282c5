"""Imbalanced packs, and loops that change their layout in mid-epoch."""

import itertools
import json

import readers
from tests.support.loops import flat

SIZES = {"big": 400, "mid": 60, "rare": 7}
CLASS = [name for name, size in SIZES.items() for _ in range(size)]


def files(sizes=SIZES, start=0):
    """Each file holds its own number, padded to a length that follows from it."""
    names = [name for name, size in sizes.items() for _ in range(size)]
    return {f"{name}/{i}.bin": b"%0*d" % (length(i), i) for i, name in enumerate(names, start)}


def length(number):
    return 5 + number * 7919 % 199


def run(make, layouts, state=None, **options):
    """Each layout's batches from all ranks. A layout is ranks, workers, batch size and steps."""
    found = []
    for ranks, workers, size, steps in layouts:
        states, counts = [], set()
        for rank in range(ranks):
            dataset = make(rank=rank, world_size=ranks)
            data = readers.Loader(dataset, size, num_workers=workers, **options)
            if state:
                data.load_state_dict(state)
            some = [x.tolist() for x, _ in itertools.islice(data, steps)]
            found += some
            counts.add(len(some))
            states.append(json.loads(json.dumps(data.state_dict())))
            assert state or steps is not None or len(some) == len(data)
        assert states == [states[0]] * ranks
        assert len(counts) == 1
        state = states[0]
    return found


def epoch(make, **options):
    return flat(run(make, [(1, 0, 16, None)], **options))
