"""Small training loops over packs of `helpers.numbers`."""

import random

import numpy as np
import torch

import readers


def dataset(pack, **arguments):
    """Open a pack shuffled, with each sample as the number that its file holds."""
    return readers.open_dataset(pack, **{"shuffle": True, "transform": int, **arguments})


def loader(pack, batch_size, num_workers=0, drop_last=False, **arguments):
    return readers.Loader(
        dataset(pack, **arguments), batch_size, num_workers=num_workers, drop_last=drop_last
    )


def batches(loader):
    """Return the inputs of one pass, as a list for each batch."""
    return [x.tolist() for x, _ in loader]


def flat(lists):
    return [item for some in lists for item in some]


def seen(loader):
    """Return the inputs of one pass as one list."""
    return flat(batches(loader))


def augment(data):
    """Return a sample's number, and a draw from each of the three global generators."""
    return torch.tensor([int(data), random.random(), np.random.rand(), torch.rand(())])
