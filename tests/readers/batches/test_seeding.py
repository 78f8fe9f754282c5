"""Seeding a batch fixes its random numbers, and leaves those of the training loop alone."""

import contextlib
import random

import numpy as np
import pytest
import torch

from readers.batches import seeding
from readers.loading import device

SEED = 2**63 + 2**40 + 5

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_the_cpu = pytest.mark.parametrize(
    "seeded",
    [seeding.seeded, lambda seed: device.seeded(seed, torch.device("cpu"))],
    ids=["worker", "device"],
)


def seed_all(python, numpy, pytorch):
    random.seed(python)
    np.random.seed(numpy)
    torch.manual_seed(pytorch)


def draw():
    return random.random(), np.random.random(), torch.rand(()).item()


@on_the_cpu
def test_the_draws_follow_from_the_seed_alone(seeded):
    seed_all(SEED, SEED >> 32, SEED)
    expected = draw()
    with seeded(SEED):
        assert draw() == expected


@on_the_cpu
def test_the_generators_are_restored_even_after_an_error(seeded):
    seed_all(1, 2, 3)
    expected = draw()
    seed_all(1, 2, 3)
    with contextlib.suppress(KeyError), seeded(SEED):
        draw()
        raise KeyError
    assert draw() == expected


@on_the_cpu
def test_cuda_is_left_alone(seeded, monkeypatch):
    for name in ("init", "device_count", "get_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(f"called {name}"))
    with seeded(SEED):
        draw()


@needs_cuda
def test_the_generator_of_a_gpu_is_seeded_and_restored():
    gpu = torch.device("cuda")
    torch.cuda.manual_seed(SEED)
    expected = torch.rand(3, device=gpu)
    before = torch.cuda.get_rng_state(gpu)
    with device.seeded(SEED, gpu):
        assert torch.equal(torch.rand(3, device=gpu), expected)
        torch.rand(3, device=gpu)
    assert torch.equal(torch.cuda.get_rng_state(gpu), before)
