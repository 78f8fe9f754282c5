"""Several ranks: by argument, and as real gloo jobs on loopback."""


import pytest
import torch
from torch.utils.data import DataLoader

from tests.readers.loops import batches, dataset, flat, loader, seen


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
