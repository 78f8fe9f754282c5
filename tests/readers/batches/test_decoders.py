"""A kind that the readers have never heard of is decoded and batched by what its `Kind` says."""

import numpy as np
import pytest
import torch

import packer
import readers
from packer import media
from tests.support.helpers import pack_of
from tests.support.tars import write_tar

FILES = {f"c{i % 2}/{i}.bin": bytes([i, i + 1]) for i in range(6)}


class Toy(media.Kind):
    name = "toy"

    def __init__(self, convert, stacks):
        self._convert = convert
        self.stacks = stacks

    def decode(self, data, options):
        if data == b"bad":
            raise packer.BadSample("not a toy")
        return self._convert(np.frombuffer(data, np.uint8))


@pytest.fixture
def read_as(monkeypatch):
    """Gives a function that makes every field be read as some kind from then on."""
    return lambda kind: monkeypatch.setattr(media, "kind_named", lambda name: kind)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "convert",
    [np.copy, np.asarray, lambda a: a[::-1].copy()[::-1], lambda a: a.astype(">i2")],
    ids=["writable", "read-only", "negative strides", "big-endian"],
)
def test_arrays_of_a_kind_that_stacks_become_tensors(tmp_path, read_as, convert):
    pack, tar = pack_of(tmp_path, FILES), write_tar(tmp_path / "0.tar", FILES)
    read_as(Toy(convert, stacks=True))
    expected = sorted(map(list, FILES.values()))
    dataset = readers.open_dataset(pack)
    for batched in (dataset, readers.mix([dataset.subset(classes=name) for name in ("c0", "c1")])):
        ((values, labels),) = readers.Loader(batched, 6)
        assert sorted(values.tolist()) == expected
        assert torch.equal(labels, values[:, 0].long() % 2)
    for samples in (dataset, readers.MapDataset(pack), readers.open_dataset(tar)):
        assert sorted(sample[0].tolist() for sample in samples) == expected
        assert all(torch.is_tensor(sample[0]) for sample in samples)


def test_values_of_a_kind_that_does_not_stack_stay_as_they_are(tmp_path, read_as):
    pack = pack_of(tmp_path, FILES)
    read_as(Toy(np.copy, stacks=False))
    ((values, _),) = readers.Loader(readers.open_dataset(pack), 6)
    assert type(values) is list and {type(value) for value in values} == {np.ndarray}


def test_a_mix_keeps_the_structure_of_a_kinds_values(tmp_path, read_as):
    pack = pack_of(tmp_path, FILES)
    read_as(Toy(lambda array: tuple(array.tolist()), stacks=True))
    dataset = readers.open_dataset(pack)
    (((first, second), _),) = readers.Loader(readers.mix([dataset, dataset], shuffle=True), 12)
    assert len(first) == 12 and torch.equal(first + 1, second)


def test_a_file_that_its_kind_refuses_is_named(tmp_path, read_as):
    pack = pack_of(tmp_path, FILES | {"c0/x.bin": b"bad"})
    read_as(Toy(np.copy, stacks=True))
    with pytest.raises(packer.BadSample, match=r"c0/x\.bin.*not a toy"):
        list(readers.Loader(readers.open_dataset(pack), 7))
    ((values, _),) = readers.Loader(readers.open_dataset(pack, on_error="skip"), 7)
    assert values.shape == (6, 2)


def test_a_kinds_libraries_are_needed_only_to_decode(tmp_path, read_as):
    class NeedsMore(Toy):
        def require_libraries(self):
            raise packer.PackerError("install more")

    pack = pack_of(tmp_path, FILES)
    read_as(NeedsMore(np.copy, stacks=True))
    with pytest.raises(packer.PackerError, match="install more"):
        readers.open_dataset(pack)
    assert {data for data, _ in readers.open_dataset(pack, decode="bytes")} == {*FILES.values()}
