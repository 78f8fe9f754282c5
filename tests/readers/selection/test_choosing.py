"""Subsets, weights and mixes on packs with metadata and other labels."""

from collections import Counter

import pytest
import torch

import packer
import readers
from readers.selection.arguments import find_classes
from tests.support.helpers import numbers, pack_of
from tests.support.loops import dataset, loader, seen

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


def test_a_mix_warns_of_one_class_in_two_spellings(tmp_path, caplog):
    packs = [pack_of(tmp_path / str(i), {f"{n}/1.bin": b""}) for i, n in enumerate(["Cat", "cat"])]
    assert readers.mix(map(readers.open_dataset, packs)).classes == ["Cat", "cat"]
    assert "'Cat' and 'cat'" in caplog.text


def test_conditions_on_columns_as_the_table_has_them(people):
    whole = readers.open_dataset(people)
    assert whole.subset(where={"Speaker": "ann"}).total == 10
    with pytest.raises(TypeError, match="CSV table are text"):
        whole.subset(where=lambda sample: sample["age"] > 3)


def test_many_classes_are_looked_up_without_searching_the_list():
    comparisons = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str(self) == str(other)

    classes = tuple(Name(f"n{i}") for i in range(500))
    wanted = [f"n{i}" for i in range(500)] + list(range(500))
    assert find_classes(wanted, classes, "classes=") == [*range(500), *range(500)]
    assert len(comparisons) <= 2 * len(wanted)


def test_the_classes_are_not_copied_for_each_access(tmp_path):
    dataset = readers.open_dataset(pack_of(tmp_path, numbers(6)))
    assert dataset.classes is dataset.classes and dataset.class_to_idx is dataset.class_to_idx
    assert dataset.class_to_idx == {"c0": 0, "c1": 1, "c2": 2}
