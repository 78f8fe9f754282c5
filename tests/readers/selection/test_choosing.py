"""Subsets, weights, mixes and buckets on packs with metadata, other labels and audio."""

import io
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import default_collate
from torchvision.transforms import PILToTensor, v2

import packer
import readers
from tests.conftest import unpacked
from tests.readers.batches.test_batches import padding
from tests.support.helpers import corrupt, images, pack_of, picture, write
from tests.support.loops import dataset, flat, loader, seen
from tests.support.pages import blocks

SPEAKERS = ["ann", "bo", "007"]


def table(folder, fmt, header, cells, numbers=range(30), **options):
    folder.mkdir()
    rows = [f"file,{header}", *(f"{n}.bin,{cells(n)}" for n in numbers)]
    (folder / "labels.csv").write_text("\n".join(rows))
    files = {f"{n}.bin": b"%d" % n for n in numbers}
    return pack_of(folder, files, fmt, labels=folder / "labels.csv", **options)


@pytest.fixture(scope="module")
def people(tmp_path_factory, fmt):
    def cells(n):
        return f"{'xy'[n % 2]},{SPEAKERS[n % 3]},{n}"

    return table(tmp_path_factory.mktemp("people") / "a", fmt, "label,speaker,age", cells)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return unpacked(tmp_path_factory, "digits.tar.gz")


def test_subsets_and_weights_by_metadata(people):
    def kept(**conditions):
        return sorted(number for number, _ in dataset(people).subset(**conditions))

    assert kept(where={"speaker": "007"}) == list(range(2, 30, 3))
    assert kept(where={"speaker": ["ann", "bo"], "age": range(4)}) == [0, 1, 3]
    assert kept(where=lambda record: int(record["age"]) > 25, classes="x") == [26, 28]
    found = seen(loader(people, 8, sample_weights="age", epoch_size=sum(range(30))))
    assert Counter(found) == {n: n for n in range(1, 30)}
    with pytest.raises(packer.PackerError, match="'speaker' must hold numbers"):
        dataset(people, sample_weights="speaker")


def test_a_mix_has_the_metadata_of_all(people, tmp_path, fmt):
    places = table(tmp_path / "b", fmt, "label,town,age", lambda n: f"y,t{n},{n}", range(50, 60))
    both = readers.mix([dataset(pack, as_dict=True) for pack in (people, places)])
    (batch,) = readers.Loader(both, 40)
    numbers = batch["file"].tolist()
    assert list(map(int, batch["age"])) == numbers
    assert batch["town"] == [f"t{n}" if n >= 50 else None for n in numbers]
    assert batch["speaker"] == [None if n >= 50 else SPEAKERS[n % 3] for n in numbers]
    assert batch["label"].tolist() == [1 if n >= 50 else n % 2 for n in numbers]


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_mix_batches_by_column_what_it_would_by_sample(tmp_path, fmt, as_dict):
    def fused(*steps):
        return readers.fuse(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), *steps]))

    a = pack_of(tmp_path / "a", images(9), fmt)
    b = pack_of(tmp_path / "b", images(6, ("ant", "dog"), start=20), fmt)
    corrupt(b, picture(22))
    shared, crops = fused(), fused(v2.FiveCrop(4))
    other = fused(v2.Normalize([1], [2]))
    for pair in [(None, None), (shared, shared), (shared, other), (crops, crops)]:
        parts = [
            readers.open_dataset(pack, transform=tf, as_dict=as_dict)
            for pack, tf in zip((a, b), pair)
        ]
        parts[1] = parts[1].subset(paths=["ant/22.jpg"], invert=True)
        both = readers.mix(parts, shuffle=True)
        (ours,) = readers.Loader(both, 15)
        (theirs,) = readers.Loader(both, 15, collate_fn=default_collate)
        if as_dict:
            assert (ours.pop("path"), ours.pop("key")) == (theirs.pop("path"), theirs.pop("key"))
        torch.testing.assert_close(ours, theirs)

    both = readers.mix([readers.open_dataset(pack, on_error="skip") for pack in (a, b)], [9, 6])
    ((pixels, labels),) = readers.Loader(both, 15)
    assert (len(pixels), labels.bincount().tolist()) == (14, [5, 7, 2])


def test_several_labels_to_a_sample(tmp_path, fmt):
    options = {"label_type": "multi"}
    a = table(tmp_path / "a", fmt, "label", lambda n: ["p", "p;q", "r"][n % 3], **options)
    b = table(tmp_path / "b", fmt, "label", lambda n: "o;r", range(50, 53), **options)
    assert sorted(n for n, _ in dataset(a).subset(classes="q")) == list(range(1, 30, 3))
    both = readers.mix([dataset(a), dataset(b)], shuffle=False)
    ((_, hot),) = readers.Loader(both, 40)
    assert both.classes == ["p", "q", "r", "o"]
    assert [row.nonzero().ravel().tolist() for row in hot] == both.targets
    assert both.targets[-1] == [2, 3]
    with pytest.raises(packer.PackerError, match=r"several to a sample.*sample_weights="):
        dataset(a, balance=True)


def test_numeric_targets(tmp_path, fmt):
    pack = table(tmp_path / "a", fmt, "label", lambda n: n + 0.5, label_type="float")
    ds = dataset(pack).subset(where=lambda record: record["label"] < 3)
    ((x, y),) = readers.Loader(readers.mix([ds, ds]), 8)
    assert (y.dtype, y.tolist()) == (torch.float32, (x + 0.5).tolist())
    assert sorted(ds.targets) == [0.5, 1.5, 2.5]
    with pytest.raises(packer.PackerError, match="numeric targets"):
        readers.Loader(ds, 8, min_per_class=1)


def test_a_packed_dataset_keeps_its_index_order(tmp_path, fmt):
    samples = [(np.full(2, n), n * 7 % 12) for n in range(120)]
    packer.build(samples, fmt, tmp_path / "pack", workers=1)
    assert [(int(x[0]), y) for x, y in readers.MapDataset(tmp_path / "pack")] == [
        (n, label) for n, (_, label) in enumerate(samples)
    ]


def test_buckets_go_by_length_and_not_by_bytes(tmp_path, fmt):
    def saved(n):
        np.save(out := io.BytesIO(), np.ones(10 + 10 * (n % 4), ["u1", "f8"][n // 4 % 2]))
        return out.getvalue()

    pack = pack_of(tmp_path, {f"{n}.npy": saved(n) for n in range(32)}, fmt)
    ds = readers.open_dataset(pack, shuffle=True)
    data = readers.Loader(ds, 8, bucket_by_length=True, collate_fn=readers.pad_collate)
    assert sorted(lengths.tolist() for _, lengths in data) == [[n] * 8 for n in (10, 20, 30, 40)]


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


@pytest.mark.parametrize("page", ["sampling.md", "batches.md"])
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for fmt in ("wds", "lmdb"):
        packer.build(write(tmp_path / "images", images(40)), fmt, workers=1)
    for n in range(40):
        (tmp_path / f"digits/{n % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / f"digits/{n % 2}/{n}.wav", np.zeros(100 + n), 8000)
    packer.build("digits", workers=1)
    for code in blocks(page, "python"):
        names = {"readers": readers, "torch": torch, "tf": PILToTensor()}
        exec(code, names)
        assert len(list(names["loader"])) == len(names["loader"]) > 1


def test_where_takes_class_names_and_warns_of_values_that_no_sample_has(people, caplog):
    whole = readers.open_dataset(people)
    assert set(whole.subset(where={"label": "x"}, invert=True).targets) == {1}
    assert len(whole.subset(where={"speaker": ["ann", "bob"]}, invert=True)) == 20
    assert ["speaker 'bob'" in message for message in caplog.messages] == [True]
    with pytest.raises(packer.PackerError, match="must be a function of"):
        whole.subset(where={"age": lambda age: age > 3}, invert=True)


def test_a_number_that_may_be_an_id_or_a_name_is_refused(tmp_path):
    whole = readers.open_dataset(pack_of(tmp_path, {f"{n}/a.bin": b"" for n in range(11)}))
    assert whole.subset(classes=[1, "2"]).total == 2
    with pytest.raises(packer.PackerError, match="the class '2', or the class '10'"):
        whole.subset(classes=[2])


def test_keyed_weights_are_never_read_by_position(people):
    import pandas as pd

    weighted = readers.open_dataset(people, class_weights=pd.Series({1: 4, 0: 1}))
    assert Counter(weighted.targets) == {1: 24, 0: 6}
    with pytest.raises(packer.PackerError, match="not a dict"):
        readers.mix([weighted, weighted], weights={0: 1, 1: 3})


def test_a_padding_value_must_fit_the_type():
    with pytest.raises(packer.PackerError, match="cannot hold the padding value -1"):
        readers.pad_collate([(torch.ones(2, dtype=torch.uint8), 0)], padding_value=-1)


def test_a_mix_needs_one_sample_rate(tmp_path):
    packs = []
    for rate in (8000, 16000):
        soundfile.write(out := io.BytesIO(), np.zeros(80), rate, format="WAV")
        packs.append(pack_of(tmp_path / str(rate), {"a/1.wav": out.getvalue()}))
    with pytest.raises(packer.PackerError, match="sample_rate=16000"):
        readers.mix(map(readers.open_dataset, packs))
    mixed = readers.mix(readers.open_dataset(pack, sample_rate=8000) for pack in packs)
    assert sorted(len(audio) for audio, _ in mixed) == [40, 80]


def test_a_mix_warns_of_one_class_in_two_spellings(tmp_path, caplog):
    packs = [pack_of(tmp_path / str(i), {f"{n}/1.bin": b""}) for i, n in enumerate(["Cat", "cat"])]
    assert readers.mix(map(readers.open_dataset, packs)).classes == ["Cat", "cat"]
    assert "'Cat' and 'cat'" in caplog.text


def test_later_fields_are_not_mistaken(tmp_path):
    pack = pack_of(tmp_path, {"1.jpg": picture(0), "1.txt": b"one"})
    with pytest.raises(packer.PackerError, match="the field text, use map="):
        readers.open_dataset(pack, target_transform=str.upper)
    swapped = readers.open_dataset(pack, fields=["text", "image"])
    with pytest.raises(packer.PackerError, match="must look alike"):
        readers.mix([readers.open_dataset(pack), swapped])


def test_conditions_on_columns_as_the_table_has_them(people):
    whole = readers.open_dataset(people)
    assert whole.subset(where={"Speaker": "ann"}).total == 10
    with pytest.raises(TypeError, match="CSV table are text"):
        whole.subset(where=lambda sample: sample["age"] > 3)


def test_the_stratified_sampler_refuses_multiple_labels():
    with pytest.raises(packer.PackerError, match="one class for each sample"):
        readers.StratifiedBatchSampler([[0, 1], [1]], 2)
