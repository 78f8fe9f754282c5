"""`StratifiedBatchSampler`."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils import data as torch_data
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import packer
import readers
from tests.support.helpers import pack_of
from tests.support.loops import batches, flat
from tests.support.skewed import CLASS, files


@pytest.fixture(scope="module")
def skewed(tmp_path_factory, fmt):
    return readers.MapDataset(pack_of(tmp_path_factory.mktemp("skewed"), files(), fmt), int)


def test_the_stratified_sampler_fills_every_batch_on_every_rank(skewed):
    found = []
    for rank in range(3):
        sampler = readers.StratifiedBatchSampler(skewed, 12, {"rare": 2}, rank=rank, world_size=3)
        data = DataLoader(skewed, batch_sampler=sampler)
        first = batches(data)
        assert len(first) == len(data) == 13
        assert all(len({n for n in batch if CLASS[n] == "rare"}) >= 2 for batch in first)
        assert batches(data) != first
        sampler.set_epoch(0)
        assert batches(data) == first
        found += [n for n in flat(first) if CLASS[n] != "rare"]
    assert len(found) == len(set(found)) == 467 - 2 * 39


def test_the_stratified_sampler_takes_any_labels(skewed):
    part = torch_data.Subset(skewed, range(390, 467))
    names = [skewed.classes[y] for y in skewed.targets[390:]]
    sources = [part, names, torch.tensor(skewed.targets[390:]), np.array(skewed.targets[390:]) * 9]
    found = [list(readers.StratifiedBatchSampler(labels, 7)) for labels in sources]
    assert found == [found[0]] * 4
    assert all(len({names[i] for i in batch}) == 3 for batch in found[0])
    assert all(3 in batch for batch in readers.StratifiedBatchSampler([5, 5, 5, 1], 2, {1: 1}))
    for labels, message in [([0.5], "whole number"), (torch_data.TensorDataset(), "targets")]:
        with pytest.raises(packer.PackerError, match=message):
            readers.StratifiedBatchSampler(labels, 4)
    with pytest.raises(packer.PackerError, match="batch_size is 5"):
        readers.StratifiedBatchSampler(skewed, 5, 2)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_stratified_sampler_resumes(skewed, workers):
    def make(labels=skewed):
        sampler = readers.StratifiedBatchSampler(labels, 32, 2)
        return StatefulDataLoader(skewed, batch_sampler=sampler, num_workers=workers)

    unbroken, first, second = make(), make(), make()
    head = batches(itertools.islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert head + batches(second) == batches(unbroken)
    assert batches(second) == batches(unbroken)
    with pytest.raises(packer.PackerError, match="other samples"):
        make(skewed.targets[::-1]).batch_sampler.load_state_dict(first.batch_sampler.state_dict())


def test_the_stratified_sampler_refuses_multiple_labels():
    with pytest.raises(packer.PackerError, match="one class for each sample"):
        readers.StratifiedBatchSampler([[0, 1], [1]], 2)
