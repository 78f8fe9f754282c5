"""Padding, buckets, class minimums, DataLoader's arguments and waiting time."""

import itertools
import os
import threading
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, unpack_sequence
from torch.utils.data import DataLoader, get_worker_info

import packer
import readers
from packer.pack.reading.shards import ShardReader
from readers.order.grouping import ByClass, ByLength
from readers.order.shares import Pass, Share, Stage
from tests.readers.order.test_order import Numbers
from tests.support.helpers import pack_of
from tests.support.loops import augment, batches, dataset, flat, loader, seen
from tests.support.skewed import CLASS, files, length, run

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
GROUPINGS = [{"bucket_by_length": True}, {"min_per_class": 2}]


@pytest.fixture(scope="module")
def pack(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("skewed"), files(), fmt)


def padding(batches_of_lengths):
    return sum(max(lengths) * len(lengths) - sum(lengths) for lengths in batches_of_lengths)


def test_padded_batches_can_be_packed():
    sequences = [torch.rand(n, 3) for n in (2, 5, 1)]
    padded, lengths, labels = readers.pad_collate(list(zip(sequences, [7, 8, 9])), -1)
    assert (padded.shape, lengths.tolist(), labels.tolist()) == ((3, 5, 3), [2, 5, 1], [7, 8, 9])
    assert (padded[0, 2:] == -1).all()
    packed = pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)
    assert all(map(torch.equal, unpack_sequence(packed), sequences))


def test_padding_takes_lists_arrays_and_several_sequences():
    def listed(*arguments, **options):
        return [item.tolist() for item in readers.pad_collate(*arguments, **options)]

    assert listed([[], [2**40 + 1]]) == [[[0], [2**40 + 1]], [0, 1]]
    assert readers.pad_collate([([], 0), ([1], 0)])[0].dtype == torch.int64
    assert listed([(np.ones(1),), (np.ones(2),)]) == [[[1, 0], [1, 1]], [1, 2]]
    assert listed([([1], [5, 6]), ([2, 3], [7])], {1: -1}, sequences=[0, 1]) == [
        *([[1, 0], [2, 3]], [1, 2]),
        *([[5, 6], [7, -1]], [2, 1]),
    ]
    tagged = [([1], [5]), ([2, 3], [6, 7])]
    assert listed(tagged, 9) == [[[1, 9], [2, 3]], [1, 2], [[5, 0], [6, 7]]]


def test_padding_dicts():
    samples = [
        {"path": "a", "ids": [4], "mask": [1], "label": torch.ones(3), "age": None},
        {"path": "b", "ids": [5, 6], "mask": [1, 1], "label": torch.zeros(3), "age": 3},
    ]
    batch = readers.pad_collate(padding_value=1)(samples)
    assert {name: getattr(v, "tolist", lambda v=v: v)() for name, v in batch.items()} == {
        "path": ["a", "b"],
        "ids": [[4, 1], [5, 6]],
        "lengths": [1, 2],
        "mask": [[1, 0], [1, 1]],
        "label": [[1, 1, 1], [0, 0, 0]],
        "age": [None, 3],
    }


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([("some text", 0)], {}, "Tokenize"),
        ([(torch.ones(4, 2), 0), (torch.ones(4, 3), 0)], {}, "time first"),
        ([([1], [1, 2]), ([1], [1])], {}, r"sequences=\[0, 1\]"),
        ([{"x": [1]}], {"sequences": ["y"]}, "no entry 'y'"),
        ([{"x": [1], "lengths": 1}], {}, "already have"),
    ],
)
def test_padding_errors(samples, options, message):
    with pytest.raises(packer.PackerError, match=message):
        readers.pad_collate(samples, **options)


@quick
@given(st.integers(20, 1500), st.integers(0, 1), st.booleans(), st.booleans(), st.data())
def test_any_chain_of_layouts_keeps_an_arrangers_promise(total, turn, shuffle, by_class, data):
    labels = np.minimum(np.arange(total) // [2, 6][total % 2], 2)
    population, stages, found = Numbers(total, 2, 16), [], []
    for last in [False] * data.draw(st.integers(0, 3)) + [True]:
        stage = Stage(*data.draw(st.tuples(st.integers(1, 4), st.integers(4, 9), st.booleans())))
        stage = stage._replace(ranks=1, drop_last=False) if last else stage
        shares = []
        for rank in range(stage.ranks):
            walk = Pass(shuffle, 0, 0, turn, (*stages, stage), rank)
            arranger = ByLength(lambda ids: ids * 31 % 17, shuffle)
            if by_class:
                arranger = ByClass(labels, "abc", {0: 2, 1: 1}, walk)
            shares.append(Share(population, walk, arranger))
        steps = min(share.steps for share in shares)
        steps = steps if last else data.draw(st.integers(0, steps))
        for share, step in itertools.product(shares, range(steps)):
            extras = share.extras(step)
            found.append([*share.samples(*share.span(step)), *([] if extras is None else extras)])
            assert len(found[-1]) <= stage.batch_size
        stages.append(stage._replace(steps=steps))
    if by_class:
        assert all(list(labels[b]).count(0) >= 2 and 1 in labels[b] for b in found)
        common = [n for n in flat(found) if labels[n] == 2]
        assert len(common) == len(set(common))
    else:
        assert sorted(flat(found)) == list(range(total))


def test_buckets_remove_padding_and_still_vary(pack, monkeypatch):
    def lengths(found):
        return [list(map(length, batch)) for batch in found]

    read, real = [], ShardReader.read
    monkeypatch.setattr(ShardReader, "read", lambda *a: read.extend(a[1].number) or real(*a))
    data = readers.Loader(dataset(pack), 16, bucket_by_length=True)
    first, second = batches(data), batches(data)
    assert len(read) == 2 * 467
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(467))
    assert padding(lengths(first)) < 0.1 * padding(lengths(batches(loader(pack, 16))))
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < 5
    assert abs(np.corrcoef(range(30), list(map(max, lengths(first))))[0, 1]) < 0.5


def test_what_buckets_drop_is_not_the_longest(pack):
    data = readers.Loader(dataset(pack), 100, bucket_by_length=True, drop_last=True)
    dropped = set(range(467)) - set(seen(data))
    assert len(dropped) == 67
    assert 80 < np.mean(list(map(length, dropped))) < 130


@pytest.mark.parametrize("shuffle", [True, False])
def test_every_batch_has_its_minimum_and_nobody_starves(pack, shuffle):
    data = readers.Loader(dataset(pack), 16, shuffle, min_per_class=2)
    epochs = [batches(data) for _ in range(3)]
    for found in epochs:
        assert [len(batch) for batch in found] == [16] * 29 + [6]
        for batch in found:
            assert sorted(Counter(CLASS[n] for n in set(batch)).values())[-3] >= 2
    assert set(flat(flat(epochs))) == set(range(467))


def test_a_minimum_that_the_data_can_meet_repeats_nothing(pack):
    data = readers.Loader(dataset(pack), 50, min_per_class={"mid": 6, "rare": 0})
    found = batches(data)
    assert sorted(flat(found)) == list(range(467))
    assert all(sum(CLASS[n] == "mid" for n in batch) >= 6 for batch in found)


@pytest.mark.parametrize("options", GROUPINGS)
def test_grouped_batches_resume(pack, options):
    make = partial(dataset, pack, transform=augment)
    expected = run(make, [(1, 0, 60, None)], **options)
    assert run(make, [(1, 0, 60, 1)] * 3 + [(1, 2, 60, None)], **options) == expected

    chain = [(2, 0, 8, 5), (3, 0, 7, 4), (1, 2, 11, 3), (4, 0, 9, None)]
    found = run(partial(dataset, pack), chain, **options)
    if "min_per_class" in options:
        assert all(sorted(Counter(CLASS[n] for n in b).values())[-3] >= 2 for b in found)
        assert max(Counter(n for n in flat(found) if CLASS[n] == "big").values()) == 1
    else:
        assert sorted(flat(found)) == list(range(467))


def test_grouping_works_on_weighted_mixes(pack):
    ds = dataset(pack)
    both = readers.mix([ds.subset(classes="big"), dataset(pack, class_weights=[0, 9, 1])], [9, 1])
    found = batches(readers.Loader(both, 8, min_per_class=1))
    assert all(len({CLASS[n] for n in batch}) == 3 for batch in found)
    found = batches(readers.Loader(both, 8, bucket_by_length="file"))
    assert Counter(flat(found)) == Counter(seen(readers.Loader(both, 8)))
    assert np.mean([np.ptp(list(map(length, batch))) for batch in found]) < 10


def test_a_minimum_takes_nothing_from_a_dataset_of_weight_zero(pack):
    ds = dataset(pack)
    both = readers.mix([ds.subset(classes="big", invert=True), ds], [1, 0])
    assert min(seen(readers.Loader(both, 8, min_per_class=3))) == 400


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
    asked, real = [], readers.loading.worker.StepSampler.__iter__
    monkeypatch.setattr(
        readers.loading.worker.StepSampler,
        "__iter__",
        lambda tasks: (asked.append(t) or t for t in real(tasks)),
    )
    next(iter(readers.Loader(dataset(pack), 4, num_workers=2, prefetch_factor=3)))
    assert len(asked) == 2 * 3 + 1


def test_a_stuck_worker_times_out(pack, monkeypatch):
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.1)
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
