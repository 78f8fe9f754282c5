"""Batches of samples of a similar length, or with a minimum of each class."""

import io
from collections import Counter
from functools import partial

import numpy as np
import pytest

import packer
import readers
from packer.pack.reading.shards import ShardReader
from tests.conftest import unpacked
from tests.support.helpers import pack_of
from tests.support.loops import augment, batches, dataset, flat, loader, seen
from tests.support.skewed import CLASS, files, length, padding, run

GROUPINGS = [{"bucket_by_length": True}, {"min_per_class": 2}]


@pytest.fixture(scope="module")
def pack(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("skewed"), files(), fmt)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return unpacked(tmp_path_factory, "digits.tar.gz")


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


def test_buckets_go_by_length_and_not_by_bytes(tmp_path, fmt):
    def saved(n):
        np.save(out := io.BytesIO(), np.ones(10 + 10 * (n % 4), ["u1", "f8"][n // 4 % 2]))
        return out.getvalue()

    pack = pack_of(tmp_path, {f"{n}.npy": saved(n) for n in range(32)}, fmt)
    ds = readers.open_dataset(pack, shuffle=True)
    data = readers.Loader(ds, 8, bucket_by_length=True, collate_fn=readers.pad_collate)
    assert sorted(lengths.tolist() for _, lengths in data) == [[n] * 8 for n in (10, 20, 30, 40)]


@pytest.mark.exhaustive
def test_buckets_remove_the_padding_of_spoken_digits(digits, tmp_path, fmt):
    def lengths(**options):
        data = readers.Loader(ds, 32, collate_fn=readers.pad_collate, **options)
        return [[lengths.tolist() for _, lengths in data] for _ in range(1 + bool(options))]

    packer.build(digits, fmt, tmp_path / "pack", workers=1)
    ds = readers.open_dataset(tmp_path / "pack", shuffle=True)
    (plain,), (first, second) = lengths(), lengths(bucket_by_length=True)
    assert sorted(flat(first)) == sorted(flat(plain))
    assert padding(first) < 0.2 * padding(plain)
    assert not {*map(frozenset, first)} & {*map(frozenset, second)}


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


def test_a_minimum_takes_nothing_from_a_dataset_of_weight_zero(pack):
    ds = dataset(pack)
    both = readers.mix([ds.subset(classes="big", invert=True), ds], [1, 0])
    assert min(seen(readers.Loader(both, 8, min_per_class=3))) == 400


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
