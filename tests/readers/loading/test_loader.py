"""`Loader`'s arguments, its workers and its waiting time."""

import os
import socket
import threading
from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info

import packer
import readers
from tests.support.helpers import pack_of
from tests.support.loops import dataset
from tests.support.skewed import files


@pytest.fixture(scope="module")
def pack(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("skewed"), files(), fmt)


def mark_worker(number):
    info = get_worker_info()
    info.dataset.target_transform = lambda label: (number, info.num_workers, os.getpid())


@pytest.mark.parametrize("persistent", [False, True])
def test_worker_options_behave_as_in_dataloader(pack, persistent):
    options = {"worker_init_fn": mark_worker, "persistent_workers": persistent}
    data = readers.Loader(dataset(pack), 128, num_workers=2, collate_fn=list, **options)
    first, second = ([batch[0][1] for batch in data] for _ in range(2))
    assert [mark[:2] for mark in first] == [(0, 2), (1, 2)] * 2
    assert (first == second) == persistent


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("drop_last", [False, True])
def test_dicts_and_a_collate_fn_give_what_dataloader_gives(pack, drop_last):
    def plain(batch):
        return {
            name: value.tolist() if torch.is_tensor(value) else value
            for name, value in batch.items()
        }

    for transform, collate in [(int, None), (list, readers.pad_collate(padding_value=-1))]:
        ds = dataset(pack, shuffle=False, as_dict=True, transform=transform)
        options = {"collate_fn": collate, "drop_last": drop_last, "pin_memory": True}
        ours = readers.Loader(ds, 100, num_workers=2, **options)
        assert list(map(plain, ours)) == list(map(plain, DataLoader(ds, 100, **options)))


def test_prefetch_factor_bounds_the_work_ahead(pack, monkeypatch):
    asked, real = [], socket.send_fds
    monkeypatch.setattr(socket, "send_fds", lambda *request: asked.append(real(*request)))
    next(iter(readers.Loader(dataset(pack), 4, num_workers=2, prefetch_factor=3)))
    assert len(asked) == 2 * 3 + 1


def test_a_stuck_worker_times_out(pack):
    ds = dataset(pack, transform=lambda _: threading.Event().wait())
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(readers.Loader(ds, 4, num_workers=1, timeout=0.1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0]}, "MapDataset"),
        ({"batch_sampler": [[0]]}, "bucket_by_length="),
        ({"generator": torch.Generator()}, "seed="),
        ({"balance": True}, "open_dataset"),
        ({"min_per_class": 3}, "9 samples from 3 classes.*batch_size is 8"),
        ({"min_per_class": {"rare": 8}}, "'rare' in every batch, but the dataset has 7"),
        ({"min_per_class": {"cat": 1}}, "does not exist"),
        ({"min_per_class": 0.5}, "whole number"),
        ({"min_per_class": 1, "bucket_by_length": True}, "only one"),
        ({"bucket_by_length": "audio"}, "one of the fields file"),
    ],
)
def test_impossible_requests_name_the_way_out(pack, options, message):
    with pytest.raises(packer.PackerError, match=message):
        readers.Loader(dataset(pack), 8, **options)


def test_stats_split_the_time_of_a_loop(pack, monkeypatch):
    clock = [0]

    def spend(seconds, value=None):
        clock[0] += seconds
        return value

    monkeypatch.setattr("readers.loading.timing.perf_counter", lambda: clock[0])
    data = readers.Loader(dataset(pack), 200, collate_fn=partial(spend, 1))
    assert data.stats()["waiting"] == 0
    for _ in range(2):
        for _ in data:
            spend(3)
        spend(100)
    assert data.stats(reset=True) == {
        "waiting": 0.25,
        "wait_seconds": 6,
        "work_seconds": 18,
        "startup_seconds": 2,
        "batches": 6,
    }
    assert data.stats()["batches"] == 0
