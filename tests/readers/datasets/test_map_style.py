"""`MapDataset` in place of `ImageFolder`, under torch's samplers."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data as torch_data
from torch.utils.data import DataLoader
from torchvision.datasets import DatasetFolder, ImageFolder
from torchvision.transforms import PILToTensor

import packer
import readers
from packer.pack.reading.shards import ShardReader
from tests.support.helpers import corrupt, pack_of, picture, rebuild, write
from tests.support.loops import seen
from tests.support.skewed import files

FOLDERS = ["a", "a/z", "a/z/y", "a/z-1", "a-b", "a b", "B", "10", "2", "é"]
NAMES = ["1.jpg", "10.png", "Z.JPEG", "zz.jpg"]
PICTURES = {
    f"{folder}/{name}": picture(i, format="PNG" if name.endswith("png") else "JPEG")
    for i, (folder, name) in enumerate(itertools.product(FOLDERS, NAMES))
}


class EveryThirdBackwards(torch_data.Sampler):
    def __iter__(self):
        return iter(np.arange(39, -1, -3))


def seeded():
    return torch.Generator().manual_seed(0)


LOADERS = {
    "sequential": lambda ds: {"sampler": torch_data.SequentialSampler(ds)},
    "random": lambda ds: {"sampler": torch_data.RandomSampler(ds, generator=seeded())},
    "some": lambda ds: {"sampler": torch_data.SubsetRandomSampler(torch.arange(5, 20), seeded())},
    "weighted": lambda ds: {
        "sampler": torch_data.WeightedRandomSampler(ds.targets, 90, generator=seeded())
    },
    "batches": lambda ds: {
        "batch_sampler": torch_data.BatchSampler(range(40), 6, True),
        "batch_size": 1,
    },
    "distributed": lambda ds: {"sampler": torch_data.DistributedSampler(ds, 3, 1)},
    "own": lambda ds: {"sampler": EveryThirdBackwards(), "num_workers": 2},
    "subset": lambda ds: {"dataset": torch_data.Subset(ds, [7, -1, 7, 0])},
    "split": lambda ds: {"dataset": torch_data.random_split(ds, [0.7, 0.3], seeded())[1]},
    "concat": lambda ds: {"dataset": torch_data.ConcatDataset([ds, ds])},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("pictures"), PICTURES, fmt).parent


@pytest.fixture(scope="module")
def skewed(tmp_path_factory, fmt):
    return readers.MapDataset(pack_of(tmp_path_factory.mktemp("skewed"), files(), fmt), int)


def test_it_is_a_drop_in_for_image_folder(folder, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    ours, theirs = readers.MapDataset(folder / "pack", exif=False), ImageFolder(folder / "source")
    for name in ("classes", "class_to_idx", "targets"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert [(str(folder / "source" / path), y) for path, y in ours.samples] == theirs.samples
    for (mine, my_label), (image, label) in zip(ours, theirs, strict=True):
        assert (mine.mode, mine.tobytes(), my_label) == (image.mode, image.tobytes(), label)
    ours.transform = PILToTensor()
    assert ours[-1][0].shape == (3, 16, 16)
    for wrong in (40, -41):
        with pytest.raises(IndexError, match="below 40"):
            ours[wrong]
    with pytest.raises(packer.PackerError, match="StratifiedBatchSampler"):
        readers.MapDataset(folder / "pack", balance=True)


@pytest.mark.parametrize("seed", range(3))
def test_any_names_have_the_order_of_image_folder(tmp_path, seed):
    rng = random.Random(seed)

    def name():  # \udce9 is a byte that is not UTF-8; as text it sorts between the two after it
        return "x" + "".join(rng.choices("a-0\udce9\uff21日", k=rng.randrange(3)))

    classes = ["x", "x-", "xa"]
    paths = [
        "/".join([rng.choice(classes), *(name() for _ in range(rng.randint(1, 3)))])
        for _ in range(200)
    ]
    pack = pack_of(
        tmp_path, {f"{path}.txt": b"%d" % i for i, path in enumerate(paths)}, shard_size="20kB"
    )
    theirs = DatasetFolder(tmp_path / "source", lambda path: Path(path).read_text(), (".txt",))
    assert list(readers.MapDataset(pack)) == list(theirs)


def test_a_split_has_the_order_of_its_folder(tmp_path, fmt):
    pictures = {f"{split}/{p}": data for p, data in PICTURES.items() for split in ("train", "val")}
    ours = readers.MapDataset(pack_of(tmp_path, pictures, fmt), split="val")
    theirs = ImageFolder(tmp_path / "source/val")
    assert [(str(tmp_path / "source" / path), y) for path, y in ours.imgs] == theirs.imgs


@pytest.mark.parametrize("kind", LOADERS)
def test_samplers_give_what_image_folder_gives(folder, kind):
    def load(ds):
        options = {"dataset": ds, "batch_size": 6, **LOADERS[kind](ds)}
        return [(x.tolist(), y.tolist()) for x, y in DataLoader(**options)]

    ours = load(readers.MapDataset(folder / "pack", PILToTensor()))
    assert ours
    assert ours == load(ImageFolder(folder / "source", PILToTensor()))


def test_a_batch_is_one_read(skewed, monkeypatch):
    sizes, real = [], ShardReader.read
    monkeypatch.setattr(ShardReader, "read", lambda *a: sizes.append(len(a[1])) or real(*a))
    seen(DataLoader(torch_data.Subset(skewed, range(100)), 64, shuffle=True))
    assert sizes == [64, 36]


def test_a_subset_keeps_the_order(skewed):
    rare = skewed.subset(classes="rare")
    assert list(rare) == [(n, 2) for n in range(460, 467)]
    assert (rare.paths, len(skewed)) == (skewed.paths[-7:], 467)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_persistent_workers_follow_a_refresh(tmp_path, fmt, method):
    ds = readers.MapDataset(pack_of(tmp_path, files({"b": 9}), fmt), int)
    options = {"persistent_workers": True, "multiprocessing_context": method}
    data = DataLoader(ds, 4, num_workers=1, **options)
    write(tmp_path / "source", files({"a": 2}, 100))
    rebuild(tmp_path, fmt)
    assert seen(data) == list(range(9))
    assert ds.refresh()
    assert seen(data) == [100, 101, *range(9)]
    assert ds.targets == [1, 1] + [0] * 9


def test_damage_is_named_or_skipped(tmp_path, fmt):
    pack = pack_of(tmp_path, files({"a": 5}), fmt)
    corrupt(pack, files({"a": 5})["a/3.bin"])
    with pytest.raises(packer.PackerError, match=r"a/3\.bin"):
        seen(DataLoader(readers.MapDataset(pack, int), 5))
    ds = readers.MapDataset(pack, int, on_error="skip")
    assert seen(DataLoader(ds, 5)) == [0, 1, 2, 4]
    with pytest.raises(packer.PackerError, match=r"a/3\.bin.*no other sample"):
        ds[3]


def test_batches_go_through_the_getitem_of_a_subclass(tmp_path):
    class WithIndex(readers.MapDataset):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    (batch,) = DataLoader(WithIndex(pack_of(tmp_path, files({"a": 3}))), batch_size=3)
    assert batch[2].tolist() == [0, 1, 2]


def test_a_packed_dataset_keeps_its_index_order(tmp_path, fmt):
    samples = [(np.full(2, n), n * 7 % 12) for n in range(120)]
    packer.build(samples, fmt, tmp_path / "pack", workers=1)
    assert [(int(x[0]), y) for x, y in readers.MapDataset(tmp_path / "pack")] == [
        (n, label) for n, (_, label) in enumerate(samples)
    ]
