"""Seeding a batch fixes its random numbers, and leaves those of the training loop alone."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import readers
from readers.batches import seeding
from readers.loading import device
from tests.support.helpers import numbers, pack_of
from tests.support.loops import augment, dataset, loader, seen

SEED = 2**63 + 2**40 + 5

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def seed_all(python, numpy, pytorch):
    random.seed(python)
    np.random.seed(numpy)
    torch.manual_seed(pytorch)


def draw():
    return random.random(), np.random.random(), torch.rand(()).item()


def test_the_draws_follow_from_the_seed_alone():
    seed_all(SEED, SEED >> 32, SEED)
    expected = draw()
    with seeding.seeded(SEED):
        assert draw() == expected


def test_the_generators_are_restored_even_after_an_error():
    seed_all(1, 2, 3)
    expected = draw()
    seed_all(1, 2, 3)
    with contextlib.suppress(KeyError), seeding.seeded(SEED):
        draw()
        raise KeyError
    assert draw() == expected


def test_cuda_is_left_alone(monkeypatch):
    for name in ("init", "device_count", "get_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(f"called {name}"))
    with seeding.seeded(SEED), device.seeded(SEED, torch.device("cpu")):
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


def test_a_prefetching_thread_leaves_the_main_threads_numbers_alone(tmp_path):
    inside, drawn = threading.Event(), threading.Event()

    def slow(data):
        inside.set()
        drawn.wait(20)
        return int(data)

    data = loader(pack_of(tmp_path, numbers(8)), 8, transform=slow)
    seed_all(1, 2, 3)
    expected = [draw(), draw()]
    seed_all(1, 2, 3)
    with pytest.warns(UserWarning, match="num_workers=1"), ThreadPoolExecutor(1) as thread:
        loaded = thread.submit(seen, data)
        inside.wait(20)
        during = draw()
        drawn.set()
        assert sorted(loaded.result()) == list(range(8))
    assert [during, draw()] == expected


@pytest.mark.filterwarnings("error:Batches are made")
def test_with_a_worker_a_prefetching_thread_gets_the_same_augmentations(tmp_path):
    pack = pack_of(tmp_path, numbers(8))
    with ThreadPoolExecutor(1) as thread:
        in_thread = thread.submit(seen, loader(pack, 4, 1, transform=augment)).result()
    assert in_thread == seen(loader(pack, 4, transform=augment))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pass_draws_nothing_from_the_callers_generators(tmp_path, workers):
    pack = pack_of(tmp_path, numbers(8))
    seed_all(1, 2, 3)
    expected = draw()
    seed_all(1, 2, 3)
    ds = dataset(pack, transform=augment, balance=True).subset(fraction=0.5)
    seen(readers.Loader(ds, 2, num_workers=workers, device_transform=torch.rand_like))
    assert draw() == expected
