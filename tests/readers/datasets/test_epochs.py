"""Each sample once, in a new order each time, whatever the workers."""

import copy
import os
import pickle
import resource
import shutil
import tempfile

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import packer
import readers
from packer.pack.reading.shards import ShardReader
from tests.support.helpers import numbers, pack_of, python, tree, zipped
from tests.support.loops import augment, batches, dataset, flat, loader, seen

pytestmark = pytest.mark.every_format

KINDS = {
    "plain": lambda ds, size, **options: DataLoader(ds, size, **options),
    "batched": lambda ds, size, **options: DataLoader(ds.batched(size), None, **options),
    "Loader": readers.Loader,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shard_size", [None, "1GB"])
def test_once_per_epoch_with_any_workers(numbered, kind, shard_size):
    ds = dataset(numbered(203, shard_size))
    for workers in (0, 3, 1, 4, 2):
        pairs = [p for x, y in KINDS[kind](ds, 16, num_workers=workers) for p in zip(x, y)]
        assert sorted((int(x), int(y)) for x, y in pairs) == [(i, i % 3) for i in range(203)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "Loader"])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.thinned
@pytest.mark.long
def test_order_changes_by_itself_and_repeats_for_a_seed(numbered, kind, persistent, method):
    def run(seed):
        ds = dataset(numbered(203), seed=seed)
        next(iter(ds))  # the parent has the files open
        options = {"multiprocessing_context": method, "persistent_workers": persistent}
        data, orders = KINDS[kind](ds, 16, num_workers=2, **options), []
        for epoch in (None, None, None, 7, 8, 7):
            torch.manual_seed(seed)  # which gives all passes' workers the same seeds
            if epoch:
                ds.set_epoch(epoch)
            orders.append(tuple(seen(data)))
        return orders

    orders = run(0)
    assert all(sorted(order) == list(range(203)) for order in orders)
    assert len(set(orders)) == 5
    assert orders[3] == orders[5]
    if method == "fork":
        assert run(0) == orders
        assert not set(run(1)) & set(orders)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "Loader"])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.thinned
@pytest.mark.long
def test_spawned_workers(numbered, kind, persistent):
    ds = dataset(numbered(203))
    next(iter(ds))
    options = {"multiprocessing_context": "spawn", "persistent_workers": persistent}
    data = KINDS[kind](ds, 16, num_workers=2, **options)
    first, second = seen(data), seen(data)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(203))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda ds: pickle.loads(pickle.dumps(ds))])
def test_a_copy_has_epochs_of_its_own(numbered, clone):
    original = dataset(numbered(203))
    twin = clone(original)
    data = DataLoader(twin, 16, num_workers=2, persistent_workers=True)
    first = seen(data)
    twin.set_epoch(1)
    assert seen(data) != first
    assert seen(DataLoader(original, 16, num_workers=2)) == first


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", range(4))
def test_length_is_exact(numbered, workers, drop_last):
    ds = dataset(numbered(1003))
    for data in (
        readers.Loader(ds, 32, num_workers=workers, drop_last=drop_last),
        DataLoader(ds.batched(32, drop_last), None, num_workers=workers),
    ):
        sizes = [len(y) for _, y in data]
        assert sizes == [32] * 31 + [11] * (not drop_last)
        assert len(data) == len(sizes)
    assert len(ds) == ds.total == 1003


@pytest.mark.slow
def test_augmentations_repeat_for_any_workers_and_leave_the_caller_alone(numbered):
    import random

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    def run(workers):
        data = loader(numbered(50), 4, workers, transform=augment)
        return batches(data), batches(data)

    before, (first, second) = states(), run(0)
    assert run(1) == run(3) == (first, second)
    assert states() == before
    draws = flat(sample[1:] for sample in flat(first + second))
    assert len(set(draws)) == len(draws)


def test_a_loop_that_stops_early_sees_other_batches(numbered):
    for ranks in (1, 2):
        data = loader(numbered(1003), 16, rank=0, world_size=ranks)
        firsts = [next(iter(data))[0].tolist() for _ in range(5)]
        assert len(set(flat(firsts))) > 65


def test_unshuffled_lines_up_with_paths_and_targets(numbered):
    for place in ({}, {"rank": 1, "world_size": 3}):
        ds = dataset(numbered(203), shuffle=False, **place)
        found = list(readers.Loader(ds, 16, num_workers=2))
        assert [f"c{i % 3}/{i}.bin" for i in seen(found)] == ds.paths
        assert flat(y.tolist() for _, y in found) == ds.targets
    assert seen(readers.Loader(ds, 16, shuffle=True)) != seen(found)


@pytest.mark.slow
@pytest.mark.long
def test_the_shuffle_is_as_good_as_a_permutation(tmp_path, fmt):
    def labels(added):
        source = zipped(tmp_path / "source.zip", added)
        pack = packer.build(source, fmt, tmp_path / "pack", workers=1).pack
        return [y.tolist() for _, y in loader(pack, 64, drop_last=True)]

    first = labels(numbers(20_000, classes=100))
    assert np.mean([len(set(batch)) for batch in first]) == pytest.approx(47.4, abs=0.6)
    second = labels({f"new/{i}.bin": b"0" for i in range(200)})
    places = np.flatnonzero(np.array(flat(second)) == 100)
    assert np.histogram(places, 10, (0, 20_200))[0].min() >= 5


def test_a_shuffled_epoch_reads_ahead_in_long_runs(tmp_path, fmt, monkeypatch):
    from packer.storage.local import ranges

    runs, real = [], ranges._runs
    monkeypatch.setattr(ShardReader, "cached", lambda *_: False)
    monkeypatch.setattr(ranges, "_runs", lambda *a: runs.extend(found := real(*a)) or found)
    pack = pack_of(tmp_path, {f"a/{i}.bin": b"%01000d" % i for i in range(4096)}, fmt)
    assert len(set(seen(loader(pack, 64)))) == 4096
    assert np.mean([end - start for start, end in runs]) > 50_000


def test_a_read_only_pack_and_another_user(numbered):
    with tempfile.TemporaryDirectory() as folder:
        pack = shutil.copytree(numbered(50), f"{folder}/pack", symlinks=True)
        before = tree(pack)
        for inner, _, _ in os.walk(folder):
            os.chmod(inner, 0o555)
        ds = dataset(pack)
        assert len(seen(DataLoader(ds, 8, num_workers=2))) == 50  # imports what workers need

        def become_nobody(_):
            if os.geteuid() == 0:
                os.setuid(65534)

        data = readers.Loader(dataset(pack), 8, num_workers=2, worker_init_fn=become_nobody)
        assert sorted(seen(data)) == list(range(50))
        assert tree(pack) == before


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.exhaustive
def test_many_epochs_with_killed_workers_leak_nothing(numbered):
    ds, me, opened = dataset(numbered(50)), psutil.Process(), []
    for epoch in range(70):
        data = DataLoader(ds, 4, num_workers=2)
        if epoch in (3, 40):
            with pytest.raises(RuntimeError, match=r"killed|exited unexpectedly"):
                passing = iter(data)
                passing._workers[0].kill()
                passing._workers[0].join()
                list(passing)
            del passing
        else:
            assert sorted(seen(data)) == list(range(50))
        opened.append(me.num_fds())
    assert opened[-1] <= opened[20] + 8


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.exhaustive
def test_more_shards_than_open_files(numbered):
    code = "import sys, readers; print(len({*readers.open_dataset(sys.argv[1], shuffle=True)}))"
    limit = resource.RLIMIT_NOFILE, (64, 64)
    run = python("-c", code, numbered(203, 1), preexec_fn=lambda: resource.setrlimit(*limit))
    assert run.stdout == "203\n"


def test_memory_stays_level_on_a_large_pack(tmp_path, fmt, monkeypatch):
    monkeypatch.setattr("packer.pack.reading.shards._RESIDENT", 4 << 20)
    pack = pack_of(tmp_path, {f"a/{i}.bin": bytes(100_000) for i in range(600)}, fmt)
    me, sizes = psutil.Process(), []
    for _ in loader(pack, 8, transform=len):
        sizes.append(me.memory_info().shared)
    assert max(sizes) - sizes[0] < 45 << 20
