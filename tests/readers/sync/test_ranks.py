"""Several ranks: by argument, and as real gloo jobs on loopback."""

import json
import os
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import packer
import readers
from readers.sync import ranks as agreement
from tests.support.helpers import corrupt, links, numbers, pack_of, python, rebuild, write
from tests.support.loops import batches, dataset, flat, loader, seen
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.every_format


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("workers", [0, 3])
def test_shares_are_disjoint_and_complete(numbered, ranks, workers):
    shares = []
    for rank in range(ranks):
        torch.manual_seed(rank)
        data = loader(numbered(1003), 167, workers, rank=rank, world_size=ranks)
        shares.append(batches(data))
        assert len(shares[-1]) == len(data) == len(shares[0])
        assert len(flat(shares[-1])) == len(data.dataset)
    assert sorted(flat(flat(shares))) == list(range(1003))


def test_a_plain_dataloader_splits_one_shard_and_warns(numbered, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    found = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        ds = dataset(numbered(203, "1GB"))
        with pytest.warns(UserWarning, match="readers.Loader"):
            for _ in range(rank + 1):
                next(iter(ds))
        found += seen(DataLoader(ds, 8, num_workers=2))
    assert sorted(found) == list(range(203))
    assert len(dataset(numbered(203), world_size=1)) == 203


def test_fewer_samples_than_ranks_is_an_error_on_each(numbered):
    for rank in range(4):
        with pytest.raises(ValueError, match="too few for 4 ranks"):
            list(loader(numbered(3), 2, rank=rank, world_size=4))


@pytest.mark.parametrize(("shuffle", "steps"), [(True, [16, 16, 16]), (False, [16, 17, 17])])
def test_batch_size_one_cannot_have_both(numbered, shuffle, steps):
    loaders = [loader(numbered(50), 1, rank=r, world_size=3, shuffle=shuffle) for r in range(3)]
    with pytest.warns(UserWarning, match="do not divide"):
        assert [len(seen(data)) for data in loaders] == list(map(len, loaders)) == steps


@pytest.mark.parametrize("size", [8, 500])
def test_a_rank_that_peeks_or_leaves_early_never_overlaps(numbered, size):
    peeker, other = (loader(numbered(203), size, rank=r, world_size=2) for r in range(2))
    shares = []
    for _ in range(3):
        next(iter(peeker))
        next(iter(peeker))
        with pytest.warns(UserWarning, match="set_epoch"):
            peeker.state_dict()
        shares.append(frozenset(seen(peeker)))
        assert sorted([*shares[-1], *seen(other)]) == list(range(203))
    assert len(set(shares)) == 3


def uneven_work(pack, drop_last):
    dist.init_process_group()
    data, found = loader(pack, 8, 2, drop_last, on_error="skip"), []
    for x, _ in data:
        dist.all_reduce(torch.ones(1))
        found.append(x.tolist())
    return found


@pytest.mark.parametrize("drop_last", [False, True])
def test_uneven_shards_and_a_bad_sample_hang_nobody(tmp_path, fmt, drop_last):
    first = 10**12
    pack = pack_of(tmp_path, numbers(200, start=first), fmt, shard_size="1GB")
    write(tmp_path / "source", numbers(7, start=first + 200))
    assert rebuild(tmp_path, fmt, shard_size="1GB").shards == 2
    corrupt(pack, b"%d" % first)
    a, b = run_ranks(uneven_work, pack, drop_last)
    assert len(a) == len(b) == 13 - drop_last
    assert drop_last or sorted(flat(a + b)) == list(range(first + 1, first + 207))


def staggered(folder, fmt, early, method):
    """A rebuild lands between the ranks' opens, and another between their refreshes."""
    rank = int(os.environ["RANK"])

    def in_turn(action, night):
        while rank and not (folder / f"{night}.done").exists():
            time.sleep(0.01)
        result = action()
        if not rank:
            write(folder / "source", numbers(10, start=100 * night))
            rebuild(folder, fmt)
            (folder / f"{night}.done").touch()
        return result

    if not early:
        dist.init_process_group()
    ds = in_turn(lambda: dataset(folder / "pack"), 1)
    if early:
        dist.init_process_group()
    del os.environ["RANK"]  # workers must learn their rank from the group
    data = DataLoader(ds, 8, num_workers=1, persistent_workers=True, multiprocessing_context=method)
    before = seen(data)
    in_turn(ds.refresh, 2)
    return before, seen(data), ds.snapshot


@pytest.mark.parametrize("early", [False, True])
def test_ranks_agree_on_the_snapshot(tmp_path, fmt, early):
    pack_of(tmp_path, numbers(41), fmt)
    method = "spawn" if early and fmt == "wds" else "fork"
    a, b = run_ranks(staggered, tmp_path, fmt, early, method)
    second = [*range(41), *range(100, 110)]
    assert sorted(a[0] + b[0]) in (second[:41], second)
    assert (sorted(a[1] + b[1]), a[2], b[2]) == (second, 2, 2)


def workers_before_the_group(folder, fmt, method):
    """Each rank looks at a batch first. The second does so after a rebuild."""
    rank = int(os.environ.pop("RANK"))  # as under `torch.multiprocessing.spawn`
    while rank and not (folder / "rebuilt").exists():
        time.sleep(0.01)
    datasets = [dataset(folder / "pack")]
    if method == "fork":
        datasets.append(readers.open_dataset(str(folder / "tars/*.tar"), transform=int))
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": method}
    loaders = [DataLoader(ds, 8, **options) for ds in datasets]
    for data in loaders:
        next(iter(data))
    if not rank:
        write(folder / "source", numbers(10, start=41))
        rebuild(folder, fmt)
        (folder / "rebuilt").touch()
    dist.init_process_group()
    return [seen(data) for data in loaders]


@pytest.mark.long
@pytest.mark.exhaustive
def test_persistent_workers_that_start_before_the_group_learn_their_rank(tmp_path, fmt):
    tars = pack_of(tmp_path / "other", numbers(41))
    write(tmp_path / "tars", {link.name: link.read_bytes() for link in links(tars)})
    pack_of(tmp_path, numbers(41), fmt)
    method = "forkserver" if fmt == "lmdb" else "fork"
    a, b = run_ranks(workers_before_the_group, tmp_path, fmt, method)
    for ours, theirs in zip(a, b):
        assert ours and theirs
        assert sorted(ours + theirs) in (list(range(41)), list(range(51)))


def own_seeds(pack):
    dist.init_process_group()
    with warnings.catch_warnings(record=True, action="always") as said:
        seen(loader(pack, 8, seed=dist.get_rank()))
    return [str(warning.message) for warning in said]


def test_different_seeds_are_noticed(tmp_path):
    (warning,) = flat(run_ranks(own_seeds, pack_of(tmp_path, numbers(20))))
    assert "overlap" in warning


@pytest.mark.slow
def test_under_torchrun(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import os, sys, readers\n"
        "ds = readers.open_dataset(sys.argv[1], shuffle=True, transform=int)\n"
        "found = [n for x, _ in readers.Loader(ds, 8) for n in x.tolist()]\n"
        "open(f'{sys.argv[0]}.{os.environ[\"RANK\"]}', 'w').write(str(found))\n"
    )
    # With a file as the meeting point, torchrun listens on no port.
    meeting = [
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={tmp_path}/s",
    ]
    options = ["--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    python("-m", "torch.distributed.run", *options, script, pack_of(tmp_path, numbers(41)), env=env)
    shares = [json.loads(file.read_text()) for file in tmp_path.glob("job.py.*")]
    assert sorted(flat(shares)) == list(range(41))


def restarted(folder):
    """Stand for one attempt of a job whose store outlives its ranks, as under torchrun."""
    dist.init_process_group()
    agreement._group_store = lambda: dist.FileStore(str(folder / "lasting store"), -1)
    samples = dataset(folder / "pack")
    opened = samples.total
    samples.refresh()
    dist.barrier()
    return opened, samples.total


@pytest.mark.slow
def test_restarted_ranks_agree_afresh(tmp_path):
    for count in (20, 30):
        pack_of(tmp_path, numbers(count))
        assert run_ranks(restarted, tmp_path) == [(count, count)] * 2


def test_a_node_that_took_an_answer_from_before_a_restart_finds_out(monkeypatch):
    store = dist.HashStore()
    monkeypatch.setattr(agreement, "_group_store", lambda: store)
    monkeypatch.setattr(dist, "get_backend", lambda: "gloo")

    def process(rank, restarts):
        """Return `agree` as a new process sees it, which is alone on its node."""
        state = {"_process_token": os.urandom(8).hex(), "_answers": {}}

        def agree(topic, proposal):
            for name, value in {**state, "in_group": lambda: (rank, 3)}.items():
                monkeypatch.setattr(agreement, name, value)
            monkeypatch.setenv("GROUP_RANK", str(rank))
            monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(restarts))
            return agreement.agree(topic, proposal)

        return agree

    assert process(0, restarts=0)("snapshot", "old") == "old"
    first, second, third = process(0, 1), process(1, 0), process(2, 0)
    assert second("snapshot", "new") == "old"
    assert (first("snapshot", "new"), third("snapshot", "newer")) == ("new", "new")
    with pytest.raises(packer.PackerError, match="Start the job again"):
        second("seed", "0")
