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
    """Return the size of the file that holds this number."""
    return 5 + number * 7919 % 199


def run(make, layouts, state=None, **options):
    """Return all ranks' batches in each layout, which is ranks, workers, batch size and steps."""
    batches = []
    for ranks, workers, size, steps in layouts:
        states, counts = [], set()
        for rank in range(ranks):
            dataset = make(rank=rank, world_size=ranks)
            loader = readers.Loader(dataset, size, num_workers=workers, **options)
            if state:
                loader.load_state_dict(state)
            taken = [x.tolist() for x, _ in itertools.islice(loader, steps)]
            batches += taken
            counts.add(len(taken))
            states.append(json.loads(json.dumps(loader.state_dict())))
            assert state or steps is not None or len(taken) == len(loader)
        assert states == [states[0]] * ranks
        assert len(counts) == 1
        state = states[0]
    return batches


def epoch(make, **options):
    """Return the samples of one epoch on one rank."""
    return flat(run(make, [(1, 0, 16, None)], **options))


def padding(batches_of_lengths):
    """Return how many positions padding adds to these batches."""
    return sum(max(lengths) * len(lengths) - sum(lengths) for lengths in batches_of_lengths)
