"""Pipelines of albumentations follow the seed like any other transform."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import readers
from tests.support.helpers import numbers, pack_of
from tests.support.loops import dataset, seen

pytestmark = pytest.mark.slow  # the import takes seconds

POSITIONS = np.arange(10**4, dtype=np.float32).reshape(100, 100)
PIPELINE = None


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("albumentations"), numbers(8))


@pytest.fixture
def pipeline(monkeypatch):
    import albumentations as A

    crop = A.OneOf([A.RandomCrop(1, 1), A.RandomCrop(1, 1)], p=1)
    monkeypatch.setattr(sys.modules[__name__], "PIPELINE", A.Compose([crop]))
    return PIPELINE


def crop_with(pipeline, _):
    return pipeline(image=POSITIONS)["image"].item()


def through_a_global(data):
    return next(crop_with(PIPELINE, data) for _ in range(1))


class ThroughAMethod:
    def __call__(self, data):
        return through_a_global(data)


class ThroughAnAttribute:
    def __init__(self, pipeline):
        self.table = {str(i): [i] for i in range(30_000)}
        self.pipelines = {"train": pipeline}

    def __call__(self, data):
        return crop_with(self.pipelines["train"], data)


WRAPPERS = {
    "closure": lambda pipeline: lambda data: crop_with(pipeline, data),
    "partial": lambda pipeline: partial(crop_with, pipeline),
    "global": lambda _: through_a_global,
    "method": lambda _: ThroughAMethod(),
    "attribute": ThroughAnAttribute,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_epochs_differ_and_workers_do_not_matter(pack, pipeline, wrap):
    def two_epochs(workers):
        data = readers.Loader(dataset(pack, transform=wrap(pipeline)), 2, num_workers=workers)
        return seen(data) + seen(data)

    own_state = pipeline.py_random.getstate()
    crops = two_epochs(0)
    assert len(set(crops)) == 16
    assert two_epochs(2) == crops
    assert pipeline.py_random.getstate() == own_state


def test_in_a_plain_dataloader_they_follow_torchs_seed(pack, pipeline):
    def two_epochs():
        torch.manual_seed(0)
        data = DataLoader(dataset(pack, transform=through_a_global), 2, num_workers=2)
        return seen(data) + seen(data)

    crops = two_epochs()
    assert len(set(crops)) == 16
    assert two_epochs() == crops
