"""Gives each batch its own random numbers, whichever process makes it.

Transforms draw from the global generators of Python, NumPy and torch. Seeding those for each batch
makes augmentations the same for any number of workers.

All threads of a process share those generators, and they belong to its main thread. Seeding them
in another, such as one that prefetches batches, would rewind the dropout of the training loop.

`own_generators` extends the seeding to albumentations, which has generators of its own.
"""

from __future__ import annotations

import random
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from readers.batches.seeding import own_generators
from readers.order.shares import Pass
from readers.order.shuffle import derive


def batch_seed(this_pass: Pass, step: int) -> int:
    """Return the seed of one step's augmentations. What goes into it, and how, is frozen."""
    stages = [tuple(stage) for stage in this_pass.stages]
    return derive(this_pass.seed, this_pass.epoch, this_pass.turn, stages, this_pass.rank, step)


def owns_generators() -> bool:
    """Return whether this thread may seed the global generators."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def seeded(seed: int, pipelines: Sequence[Any] = ()) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch's CPU, and restore them afterwards.

    `seed` has 64 bits. `pipelines` are from `own_generators.find`, and draw from the seeded
    generators too. This never touches CUDA, which a forked worker could not initialise.
    """
    if not owns_generators():
        warnings.warn(
            "Batches are made outside the main thread, where seeding would disturb the random "
            "numbers of other threads. So random augmentations will not repeat for a seed or after "
            "a resume. To keep that, prefetch with num_workers=1 or more instead of a thread, and "
            "run a device_transform in the main thread.",
            stacklevel=1,  # always the same place, so that it shows once
        )
        yield
        return
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    with torch.random.fork_rng(devices=[]):
        try:
            # All three are Mersenne Twisters, which equal seeds would keep in lockstep.
            random.seed(seed)
            np.random.seed(seed >> 32)
            torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed GPUs too
            with own_generators.replaced(pipelines):
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
