"""Give each batch its own random draws, whichever process makes it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, numpy and torch, and put them back afterwards."""
    generator = torch.default_generator
    states = random.getstate(), np.random.get_state(legacy=False), generator.get_state()
    # All three are Mersenne Twisters, which equal seeds would keep in lockstep.
    random.seed(seed)
    np.random.seed(seed >> 32)
    generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        generator.set_state(states[2])
