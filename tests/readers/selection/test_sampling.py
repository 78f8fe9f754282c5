"""Balanced, weighted and shortened epochs, subsets and mixes."""

import copy
import itertools
import pickle
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import packer
import readers
from packer.pack.reading.shards import ShardReader
from tests.support.helpers import FORMATS, pack_of, rebuild, write
from tests.support.loops import augment, batches, dataset, flat, loader, seen
from tests.support.skewed import CLASS, SIZES, epoch, files, run

TOTAL = len(CLASS)
pytestmark = pytest.mark.filterwarnings("ignore:Reading snapshot")


@pytest.fixture(scope="module")
def pack(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("skewed"), files(), fmt)


@pytest.fixture(scope="module")
def other(tmp_path_factory, fmt):
    """In another format, with one class in common."""
    sizes, its = {"new": 30, "rare": 20}, FORMATS[FORMATS.index(fmt) - 1]
    return pack_of(tmp_path_factory.mktemp("other"), files(sizes, 1000), its)


def classes(numbers):
    return Counter(CLASS[number] for number in numbers)


def by_number(record):
    return int(record["path"].partition("/")[2].removesuffix(".bin")) % 3


KINDS = {
    "balance": lambda a, b, **o: dataset(a, balance=True, epoch_size=601, **o),
    "class_weights": lambda a, b, **o: dataset(a, class_weights=[1, 0, 2], **o),
    "sample_weights": lambda a, b, **o: dataset(a, sample_weights=by_number, **o),
    "epoch_size": lambda a, b, **o: dataset(a, epoch_size=500, shuffle=False, **o),
    "subset": lambda a, b, **o: dataset(a, **o).subset(classes=["big", "rare"], fraction=0.8),
    "mix": lambda a, b, **o: readers.mix([dataset(a, balance=True, **o), dataset(b, **o)], [2, 1]),
}


@pytest.mark.parametrize("kind", [readers.Loader, DataLoader])
@pytest.mark.parametrize("shuffle", [None, False])
def test_balance_starves_nobody(pack, kind, shuffle):
    ds = dataset(pack, balance=True, epoch_size=300, shuffle=shuffle)
    data = kind(ds, 30)
    epochs = [batches(data) for _ in range(4)]
    assert (len(ds), len(data), ds.shuffle) == (300, 10, shuffle is None)
    for found in epochs:
        assert classes(flat(found)) == dict.fromkeys(SIZES, 100)
        assert all(len(classes(batch)) == 3 for batch in found)
    assert sorted(n for n in flat(flat(epochs)) if CLASS[n] == "big") == list(range(400))
    assert set(flat(epochs[0])) != set(seen(loader(pack, 30, balance=True, epoch_size=300, seed=1)))


@pytest.mark.parametrize(
    "weights", [{"big": 1, "mid": 0, "rare": 3}, {"mid": 0, 2: 3}, torch.tensor([0.25, 0, 0.75])]
)
def test_class_weights_are_shares(pack, weights):
    found = seen(loader(pack, 32, class_weights=weights, epoch_size=200))
    assert classes(found) == {"big": 50, "rare": 150}


def test_sample_weights_in_each_form(pack):
    paths = dataset(pack).paths
    listed = [by_number({"path": path}) for path in paths]
    for weights in (listed, dict(zip(paths, listed)), by_number):
        found = seen(loader(pack, 32, sample_weights=weights, epoch_size=2 * sum(listed)))
        assert Counter(found) == {n: 2 * (n % 3) for n in range(TOTAL) if n % 3}


def test_small_distinct_weights_come_true_over_epochs(pack):
    weights = {path: 1 + int(data) for path, data in files().items()}
    data = loader(pack, 50, sample_weights=weights, epoch_size=50)
    counts = np.bincount(flat(seen(data) for _ in range(100)), minlength=TOTAL)
    assert abs(counts - 5000 * np.arange(1, TOTAL + 1) / sum(weights.values())).max() < 3


def test_epoch_size_alone_goes_on_where_the_last_epoch_ended(pack):
    stored = seen(loader(pack, 32, shuffle=False))
    data = loader(pack, 32, shuffle=False, epoch_size=300)
    assert seen(data) + seen(data) == (stored * 2)[:600]
    data = loader(pack, 32, epoch_size=200)
    assert len(set(seen(data) + seen(data))) == 400


@pytest.mark.parametrize("kind", KINDS)
def test_an_epoch_is_the_same_for_any_chain_of_layouts(pack, other, kind):
    make = partial(KINDS[kind], pack, other)
    expected = sorted(epoch(make))
    assert len(expected) == make().total == sum(len(make(rank=r, world_size=3)) for r in range(3))
    assert sorted(flat(run(make, [(3, 0, 8, None)]))) == expected
    chain = [(2, 0, 8, 5), (3, 0, 5, 4), (1, 2, 7, 3), (4, 0, 9, None)]
    assert sorted(flat(run(make, chain))) == expected
    assert sorted(seen(DataLoader(make(), 16, num_workers=2))) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_restore_at_every_step(pack, other, kind):
    def make():
        return readers.Loader(KINDS[kind](pack, other, transform=augment), 150)

    data = make()
    data.set_epoch(2)
    states, expected = zip(*((data.state_dict(), x.tolist()) for x, _ in data))
    for step, state in enumerate(states):
        data = make()
        data.load_state_dict(state)
        assert batches(data) == list(expected[step + 1 :])


@pytest.mark.parametrize("kind", KINDS)
def test_paths_and_targets_line_up(pack, other, kind):
    ds = KINDS[kind](pack, other, rank=1, world_size=2)
    ds.set_epoch(3)
    found = list(readers.Loader(ds, 16, shuffle=False))
    assert ds.targets == flat(y.tolist() for _, y in found)
    assert ds.paths == [f"{ds.classes[y]}/{x}.bin" for x, y in zip(seen(found), ds.targets)]


def test_a_state_fits_only_its_own_sampling(pack, other):
    plain = dataset(pack)
    loaders = [
        *(readers.Loader(make(pack, other), 8, True) for make in KINDS.values()),
        *(readers.Loader(plain, 8, **o) for o in ({}, {"min_per_class": 1}, {"min_per_class": 2})),
        readers.Loader(plain, 8, bucket_by_length=True),
        loader(pack, 8, balance=True),
        loader(pack, 8, class_weights=[1, 0, 3]),
        loader(pack, 8, sample_weights=lambda record: 1 + by_number(record)),
        readers.Loader(plain.subset(where=by_number), 8),
        readers.Loader(plain.subset(where=lambda record: by_number(record) < 2), 8),
        readers.Loader(readers.mix([dataset(pack, balance=True), dataset(other)], [1, 1]), 8),
    ]
    for data in loaders[::2]:
        next(iter(data))
    for saved, data in itertools.permutations(loaders, 2):
        with pytest.raises(packer.PackerError, match="This state was saved with"):
            data.load_state_dict(saved.state_dict())


@pytest.mark.parametrize("kind", KINDS)
def test_refresh_applies_the_rule_anew_and_an_epoch_ends_on_its_snapshot(
    tmp_path, fmt, other, kind
):
    make = partial(KINDS[kind], pack_of(tmp_path, files(), fmt), other)
    ds, before = make(), batches(readers.Loader(make(), 64))
    data = readers.Loader(ds, 64, num_workers=1, persistent_workers=True)
    next(iter(data))
    state = data.state_dict()
    write(tmp_path / "source", files({"big": 5, "rare": 50}, 2000))
    rebuild(tmp_path, fmt)
    assert run(make, [(1, 0, 64, None)], state) == before[1:]
    assert ds.refresh()
    data.set_epoch(0)
    assert batches(data) == batches(readers.Loader(make(), 64)) != before


def test_listed_weights_follow_their_samples_through_a_rebuild(tmp_path, fmt):
    pack = pack_of(tmp_path, files(), fmt)
    ds = dataset(pack, sample_weights=[p.startswith("rare") for p in dataset(pack).paths])
    (tmp_path / "source/big/3.bin").unlink()
    rebuild(tmp_path, fmt)
    assert ds.refresh()
    assert classes(seen(DataLoader(ds, 64))) == {"rare": TOTAL - 1}
    write(tmp_path / "source", files({"big": 1}, 2000))
    rebuild(tmp_path, fmt)
    with pytest.raises(packer.PackerError, match=r"no weight for 1 samples.*big/2000\.bin"):
        ds.refresh()


def test_several_ranks_that_never_set_the_epoch_are_warned(pack):
    data = DataLoader(dataset(pack, balance=True, rank=0, world_size=2).batched(64), None)
    seen(data)
    with pytest.warns(UserWarning, match="draws the same samples"):
        seen(data)


def test_ranks_that_choose_other_samples_are_warned(pack, monkeypatch):
    monkeypatch.setattr("readers.sync.ranks.agree", {}.setdefault)
    monkeypatch.setattr("readers.sync.ranks.topic", lambda *parts: repr(parts))

    def read(rank, remainder):
        ds = dataset(pack, rank=rank, world_size=3)
        seen(readers.Loader(ds.subset(where=lambda record: by_number(record) == remainder), 64))

    with warnings.catch_warnings(action="error"):
        read(0, 0)
        read(1, 0)
    with pytest.warns(UserWarning, match="other samples or weights than another"):
        read(2, 1)


def test_subsets(pack, monkeypatch):
    def numbers(ds):
        return sorted(int(path.partition("/")[2][:-4]) for path in ds.paths)

    ds = dataset(pack)
    with monkeypatch.context() as patch:
        patch.setattr(ShardReader, "read", None)
        rare, tenth = ds.subset(classes="rare"), ds.subset(fraction=0.1)
        assert numbers(rare) == numbers(ds.subset(classes=[2])) == list(range(460, 467))
        assert numbers(ds.subset(where=by_number, invert=True)) == list(range(0, TOTAL, 3))
        assert numbers(ds.subset(where={"label": [1, 2]})) == list(range(400, TOTAL))
        assert numbers(ds.subset(paths=["./mid/400.bin", "big/2.bin"])) == [2, 400]
        assert len(tenth) == 47
        assert len(ds.subset(classes="mid").subset(fraction=0.5)) == 30
        assert set(tenth.paths) < set(ds.subset(fraction=0.2).paths)
        assert numbers(tenth) != numbers(ds.subset(fraction=0.1, seed=1))
        assert sorted(tenth.paths + ds.subset(fraction=0.1, invert=True).paths) == sorted(ds.paths)
    assert (type(rare), rare.classes, len(ds)) == (type(ds), ds.classes, TOTAL)
    assert sorted(rare) == [(n, 2) for n in range(460, 467)]
    balanced = dataset(pack, balance=True, epoch_size=40).subset(classes="big", invert=True)
    assert classes(number for number, _ in balanced) == {"mid": 20, "rare": 20}


@pytest.mark.exhaustive
def test_a_lambda_needs_no_pickling(pack):
    ds = dataset(pack).subset(where=lambda record: record["label"] == 2)
    data = readers.Loader(ds, 4, num_workers=1, multiprocessing_context="forkserver")
    assert sorted(seen(data)) == list(range(460, 467))
    assert not copy.deepcopy(ds).refresh()
    with pytest.raises(packer.PackerError, match="top level of a module"):
        pickle.loads(pickle.dumps(ds)).refresh()


def test_a_mix_matches_classes_by_name(pack, other):
    a, b = dataset(pack), dataset(other, transform=lambda data: -int(data))
    both = readers.mix([a, b])
    assert both.classes == ["big", "mid", "rare", "new"]
    expected = dict(enumerate(CLASS)) | {
        -n: "new" if n < 1030 else "rare" for n in range(1000, 1050)
    }
    found = [pair for x, y in readers.Loader(both, 32) for pair in zip(x.tolist(), y.tolist())]
    assert sorted((x, both.classes[y]) for x, y in found) == sorted(expected.items())

    found = batches(readers.Loader(readers.mix([a, b], [1, 3], epoch_size=400), 40))
    assert sum(n < 0 for n in flat(found)) == 300
    assert all(0 < sum(n < 0 for n in batch) < 40 for batch in found)

    assert readers.mix([a, b], shuffle=False).paths == a.paths + b.paths
    assert sorted(readers.mix([a, b], [1, 0])) == sorted(a)
    pinned = readers.mix([a, b], classes=["new"], target_transform=lambda y: 10 * y)
    assert {y for x, y in pinned if x < 0} == {0, 30}


def test_a_mix_of_dicts_keeps_each_map(pack, other):
    def flag(value, sample):
        return {**sample, "flag": value}

    parts = [dataset(p, as_dict=True, map=partial(flag, p == other)) for p in (pack, other)]
    both = readers.mix(parts, [1, 1])
    batch = next(iter(readers.Loader(both, 64)))
    assert batch["flag"].tolist() == (batch["file"] >= 1000).tolist()
    assert [both.classes[y] for y in batch["label"]] == [p.split("/")[0] for p in batch["path"]]


def test_a_mix_never_renumbers_its_classes_silently(tmp_path, fmt, other):
    def make(**options):
        return readers.mix([dataset(tmp_path / "pack"), dataset(other)], **options)

    pack_of(tmp_path, files({"a": 9}), fmt)
    both, pinned = make(), make(classes=["a", "new", "rare"])
    state = readers.Loader(both, 8).state_dict()
    write(tmp_path / "source", files({"b": 3}, 100))
    rebuild(tmp_path, fmt)
    for renumber in (both.refresh, lambda: readers.Loader(make(), 8).load_state_dict(state)):
        with pytest.raises(packer.PackerError, match="classes="):
            renumber()
    assert pinned.refresh()
    assert pinned.classes == [*both.classes, "b"]
    readers.Loader(make(classes=both.classes), 8).load_state_dict(state)


def test_wrong_arguments_name_the_fix(pack, other, tmp_path, fmt):
    ds, flat_pack = dataset(pack), pack_of(tmp_path, {"1.bin": b"1"}, fmt)
    for wrong, message in [
        (lambda: dataset(pack, balance=True, class_weights=[1, 1, 1]), "only one of"),
        (lambda: dataset(flat_pack, balance=True), "has no labels"),
        (lambda: dataset(pack, class_weights={"rar": 2}), "such as 'rare'"),
        (lambda: dataset(pack, class_weights=[1, 2]), "has 3 classes"),
        (lambda: dataset(pack, class_weights={"big": 0.3, "mid": 0.7}), "no weight for 'rare'"),
        (lambda: dataset(pack, class_weights=[1, -1, np.nan]), "-1.0, nan"),
        (lambda: dataset(pack, class_weights=[0, 0, 0]), "weight 0"),
        (lambda: dataset(pack, sample_weights=[1, 2]), "2 weights for 467"),
        (lambda: dataset(pack, sample_weights={"big/0.bin": 1}), "466 paths"),
        (lambda: dataset(pack, sample_weights="age"), "no column 'age'"),
        (lambda: dataset(pack, epoch_size=0.5), "whole number"),
        (lambda: ds.subset(), "needs classes="),
        (lambda: ds.subset(fraction=10), "at most 1"),
        (lambda: ds.subset(where="label == 1"), "must be a function"),
        (lambda: ds.subset(where=lambda record: record["age"]), "finds no 'age'"),
        (lambda: ds.subset(where=lambda record: False), "keeps none"),
        (lambda: ds.subset(paths=["0.bin"]), "relative to the source"),
        (lambda: ds.subset(paths=[0, 1]), "MapDataset"),
        (lambda: readers.mix(ds), "list of datasets"),
        (lambda: readers.mix([ds, ds], [1]), "one number for each"),
        (lambda: readers.mix([ds, dataset(flat_pack)]), "labels differ"),
        (lambda: readers.mix([ds, dataset(other, as_dict=True)]), "as_dict="),
        (lambda: readers.mix([ds, dataset(other, world_size=1)]), "same rank="),
        (lambda: readers.mix([ds, dataset(other, target_transform=str)]), r"to mix\(\)"),
        (lambda: readers.mix([ds, readers.MapDataset(other)]), "ConcatDataset"),
        (lambda: readers.mix([ds]).subset(fraction=0.5), "Take them first"),
    ]:
        with pytest.raises(packer.PackerError, match=message):
            wrong()
