"""Gives each batch its own random numbers, whichever process makes it.

Transforms draw from the global generators of Python, NumPy and torch. Seeding those for each batch
makes augmentations the same for any number of workers.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch's CPU, and restore them afterwards.

    `seed` has 64 bits. This never touches CUDA, which a forked worker could not initialise.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    with torch.random.fork_rng(devices=[]):
        # All three are Mersenne Twisters, which equal seeds would keep in lockstep.
        random.seed(seed)
        np.random.seed(seed >> 32)
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed the GPUs too
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
