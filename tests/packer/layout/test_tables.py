"""Label tables and class lists."""

import json
import unicodedata

import pytest
import torch
from torch.utils.data import DataLoader

import packer
import readers
from packer import PackerError
from tests.conftest import shared_file
from tests.support.helpers import cli, cli_json, images, links, picture, rebuild, stored, write
from tests.support.samples import by_path, skipped, stock_members

FILES = {f"clips/{name}.bin": name.encode() for name in ("007", "café", "a b", "x.1")}
CLEAN = (
    "file,label,note\n"
    "clips/007.bin,NA,007\n"
    'clips/café.bin,thé,"yes, é"\n'
    "clips/a b.bin,great dane,\n"
    "clips/x.1.bin,NA,1.50\n"
)


def build(folder, table, files=FILES, fmt="wds", name="labels.csv", **options):
    write(folder / "source", files)
    write(folder, {name: table.encode() if isinstance(table, str) else table})
    return rebuild(folder, fmt, labels=folder / name, **options)


def numbered(folder, cells, header="file,label", delimiter=",", **options):
    """One file for each label. Return the report and the samples in that order."""
    rows = "".join(f"{i}.bin{delimiter}{cell}\n" for i, cell in enumerate(cells))
    files = {f"{i}.bin": b"" for i in range(len(cells))}
    report = build(folder, f"{header}\n{rows}", files, **options)
    return report, [sample for _, sample in sorted(by_path(folder / "pack").items())]


@pytest.fixture(scope="module")
def clean_id(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    build(folder, CLEAN)
    return cli_json("info", folder / "pack")["id"]


def test_labels_and_metadata_stay_as_written(tmp_path, fmt):
    report = build(tmp_path, CLEAN, fmt=fmt)
    assert (report.classes, report.warnings) == (["NA", "great dane", "thé"], [])
    samples = by_path(tmp_path / "pack")
    assert [(samples[path]["label"], samples[path]["note"]) for path in FILES] == [
        *((0, "007"), (2, "yes, é"), (1, ""), (0, "1.50"))
    ]
    members = stock_members(tmp_path / "pack", fmt)[samples["clips/007.bin"]["key"]]
    assert json.loads(members["meta"]) == {"note": "007"}
    assert cli_json("verify", tmp_path / "pack")["ok"]


def delimited(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"yes{delimiter}", "yes,")


def as_json_lines():
    import csv

    return "\n".join(map(json.dumps, csv.DictReader(CLEAN.splitlines())))


SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": delimited("\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows": delimited(";").replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Labels, second try\nsep=,\n\n" + CLEAN,
    "spaces": CLEAN.replace("bin,", "bin ,  ").replace("file,", " file , ").replace("\n", " \n"),
    "header case": CLEAN.replace("file,label,note", "File Name,LABEL,Note"),
    "backslashes": CLEAN.replace("clips/", ".\\clips\\"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "ids": CLEAN.replace("clips/", "").replace(".bin", "").replace("file", "id"),
    "absolute": CLEAN.replace("clips/", "C:\\data\\source\\clips\\"),
    "row numbers": "".join(f"{i - 1 if i else ''},{r}\n" for i, r in enumerate(CLEAN.splitlines())),
    "repeated row": CLEAN + CLEAN.splitlines()[1],
    "two encodings": CLEAN.encode()[:-22] + "clips/x.1.bin,NA,1.50\xa0\n".encode("cp1252"),
    "space after a quote": CLEAN.replace('é"', 'é" '),
    "json lines": as_json_lines(),
    "json array": "[" + as_json_lines().replace("\n", ",\n") + "]",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_gives_the_same_pack(tmp_path, clean_id, way):
    assert build(tmp_path, SAVED[way]).warnings == []
    assert cli_json("info", tmp_path / "pack")["id"] == clean_id


def test_mismatches_are_counted_with_examples(tmp_path):
    table = CLEAN.replace("007.bin", "7.bin") + "clips/gone.bin,cat,\n"
    report = build(tmp_path, table.replace("great dane", ""))
    assert (
        "2 rows without a file: clips/7.bin (line 2), clips/gone.bin (line 6)" in report.warnings[0]
    )
    assert "1 file without a row" in report.warnings[1]
    assert skipped(report) == {
        "clips/007.bin": "it has no row in the table",
        "clips/a b.bin": "its row in the table lacks a label or a split",
    }
    assert report.classes == ["NA", "thé"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN + "007,dog,007\n", "line 2 and line 6 conflict"),
        (CLEAN.replace('"yes, é"', "yes, é"), "line 3 has 4 cells"),
        (CLEAN.replace('é"', "é"), "line 3: a quote"),
        (CLEAN.replace("label,note", "breed,age"), "breed, age could be the label"),
        (CLEAN.replace("note", "Label"), "several columns named label"),
        ("file,label\nz.png,1\n", "No column of"),
        ("file,label\n", "has no rows"),
        ("", "is empty"),
        (b"PK\x03\x04", "a spreadsheet"),
        ('{"file": "007", "label": 1}\n{"file": oops}', "line 2: not a JSON object"),
        ("file,label\n007,0.5\nx.1,1.5\ncafé,high\n", "line 4: the label 'high'"),
        ("file,label\n007,cat\nx.1,dog\ncafé,cat dog\n", "--label-type class or multi"),
        ('file,label\n007,"1,5"\n', "--label-type float or multi"),
        ("file;label\n007;1,234\n", "not clearly a number"),
        ("file;label\n007;1,5\nx.1;2.5\n", "line 2: the label '1,5' is not clearly"),
        ("file,label\n007,$1.50\n", "with a unit"),
        ("file,label\n007,\n", "has no label in the column"),
        ("file,label\n007,123456789\n", "--label-type float"),
        ('file,text\n007,"open\nx.1,b\ncafé,5 inch"\n', "line 2: a quote"),
        ('file,text\n007,"Hi" she said\nx.1,"open\ncafé,c\n', "line 3: a quote"),
        ("007.bin 10 20 30 40\nx.1.bin 9 5 30 44\n", "line 2.*--label-type multi or float"),
        ('{"file": "007", "label": {"box": [1, 2]}}\n', "not a name, a number or a flat list"),
        ("file,label,split\n007,a,../x\n", "cannot name a split"),
    ],
)
def test_an_unclear_table_stops_the_build(tmp_path, table, message):
    with pytest.raises(PackerError, match=message) as caught:
        build(tmp_path, table)
    assert "labels.csv" in str(caught.value)
    assert not (tmp_path / "pack").exists()


def test_editing_the_table_reads_no_image(tmp_path, fmt):
    files = images(30)
    table = "path,label,who\n" + "".join(f"{path},{path[:3]},me\n" for path in files)
    build(tmp_path, table, files, fmt)
    assert not rebuild(tmp_path, fmt, labels=tmp_path / "labels.csv").committed
    table = table.replace("0.jpg,cat", "0.jpg,ant").replace("/1.jpg,dog,me", "/1.jpg,dog,you")
    report = build(tmp_path, table, {}, fmt)
    assert (report.files_read, report.relabelled, report.classes) == (0, 4, ["cat", "dog", "ant"])
    assert stored(tmp_path / "pack")["cat/10.jpg"] == (files["cat/10.jpg"], "ant")
    assert by_path(tmp_path / "pack")["dog/1.jpg"]["who"] == "you"
    assert cli_json("verify", tmp_path / "pack")["ok"]
    with pytest.raises(PackerError, match="--labels: the pack has"):
        rebuild(tmp_path, fmt)


@pytest.mark.parametrize(
    ("cells", "options", "kind", "labels"),
    [
        (["10", "2", "0"], {}, "index", [10, 2, 0]),
        (["10", "2", "0"], {"label_type": "class"}, "class", [1, 2, 0]),
        (["10", "2", "0"], {"label_type": "float"}, "float", [10.0, 2.0, 0.0]),
        (["007", "7", "1"], {}, "class", [0, 2, 1]),
        (["3.0", "1.0"], {"label_type": "index"}, "index", [3, 1]),
        (["0.1", "-2", "1e-3"], {}, "float", [0.1, -2.0, 0.001]),
        (["0,1", "2"], {"header": "file;y", "delimiter": ";"}, "float", [0.1, 2.0]),
        (
            ["1.234,5", "2.000", "\u22120,5"],
            {"header": "id;y", "delimiter": ";"},
            "float",
            [1234.5, 2000, -0.5],
        ),
        (['"1,234.5"', "2.000"], {}, "float", [1234.5, 2]),
        (["1.234", "2.000"], {}, "float", [1.234, 2]),
        (["a&amp;b", "c"], {}, "class", [0, 1]),
        (["x 3", "y 1"], {"header": "file who label", "delimiter": " "}, "index", [3, 1]),
        (["great dane", "dane"], {}, "class", [1, 0]),
        (["b|a", "", "c"], {}, "multi", [[1, 1, 0], [0, 0, 0], [0, 0, 1]]),
        (["a b", "a"], {"header": "file,tags"}, "multi", [[1, 1], [1, 0]]),
        (["0 2", "2"], {}, "multi", [[1, 0, 1], [0, 0, 1]]),
        (["\"['a b', 'c']\"", "[]"], {}, "multi", [[1, 1], [0, 0]]),
        (["0 1 0", "1 0 1"], {}, "multi", [[0, 1, 0], [1, 0, 1]]),
        (['"[0, 1]"', '"[1, 0]"'], {}, "multi", [[0, 1], [1, 0]]),
        (["-1  1", "1 1"], {"label_type": "multi"}, "multi", [[0, 1], [1, 1]]),
        (["0|2", "1|2"], {}, "multi", [[1, 0, 1], [0, 1, 1]]),
        (["0.5 2", "1 0"], {}, "float", [[0.5, 2], [1, 0]]),
        (["7 1 1", "5 2 3"], {"header": "", "delimiter": " ", "label_column": 2}, "index", [7, 5]),
        (['"[0.5, 2]"', '"[1, 0]"'], {}, "float", [[0.5, 2], [1, 0]]),
        (
            ["0,1", "1,1"],
            {"header": "id,a,b", "label_column": ["b", "a"]},
            "multi",
            [[1, 0], [1, 1]],
        ),
        (
            ["0,2", "1,1"],
            {"header": "id,a,b", "label_column": ["a", "b"]},
            "float",
            [[0, 2], [1, 1]],
        ),
    ],
)
def test_label_types(tmp_path, cells, options, kind, labels):
    report, samples = numbered(tmp_path, cells, **options)
    found = [s["label"].tolist() if torch.is_tensor(s["label"]) else s["label"] for s in samples]
    assert (report.label_type, found) == (kind, labels)


@pytest.mark.parametrize(("cells", "first"), [(["0.25", "7"], 0.25), (["b;a", "b"], [0, 1])])
def test_float_and_multi_labels_reach_every_reader(tmp_path, fmt, cells, first):
    _, samples = numbered(tmp_path, cells, fmt=fmt)
    members = stock_members(tmp_path / "pack", fmt)[samples[0]["key"]]
    assert json.loads(members["meta"]) == {"label": first}
    assert cli_json("verify", tmp_path / "pack")["ok"]
    dataset = readers.open_dataset(tmp_path / "pack")
    ((_, ours),), ((_, torchs),) = readers.Loader(dataset, 2), DataLoader(dataset, 2)
    assert ours.dtype == torchs.dtype == torch.float32
    assert torch.equal(ours, torchs)
    report, _ = numbered(tmp_path, cells[::-1], fmt=fmt)
    assert (report.relabelled, report.edited) == (2, 0)


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["1.0", "2.0"], "--label-type index"),
        (["1", "2", "NA"], "line 4: the label 'NA' is not a plain whole number"),
        (["cat", "Cat."], "Cat. and cat"),
    ],
)
def test_a_doubtful_guess_is_a_warning(tmp_path, cells, warning):
    assert warning in numbered(tmp_path, cells)[0].warnings[0]


@pytest.mark.parametrize("delimiter", "|\t")
@pytest.mark.parametrize("texts", [['"Well', "then", 'goodbye"'], ['"Hi" he said', 'a "b', '"c']])
def test_transcripts_keep_their_quotes(tmp_path, delimiter, texts):
    _, samples = numbered(tmp_path, texts, f"file{delimiter}text", delimiter)
    assert [sample["text"] for sample in samples] == texts


def test_a_cell_may_hold_stray_quotes_or_several_lines(tmp_path):
    _, samples = numbered(tmp_path, ['"Hi" he said', '"one\n0.bin, two ""x"""'], "file,text")
    assert [sample["text"] for sample in samples] == ['"Hi" he said', 'one\n0.bin, two "x"']


def test_a_row_number_is_not_taken_for_the_file(tmp_path):
    files = {f"{i}.jpg": picture(i) for i in range(2)}
    with pytest.raises(PackerError, match="scan, id all name files"):
        build(tmp_path, "id,scan,label\n0,1.jpg,a\n1,0.jpg,b\n", files)
    build(tmp_path, "0,1.jpg,a\n1,0.jpg,b\n", files, label_column=3)
    assert stored(tmp_path / "pack")["1.jpg"][1] == "a"


@pytest.mark.parametrize("value", ["masks/0.png", {"box": [1, 2]}, [[1, 2], [3, 4]]])
def test_paths_and_structures_are_metadata_rather_than_labels(tmp_path, value):
    report = build(tmp_path, json.dumps({"file": "0", "extra": value}), {"0.bin": b""})
    assert (report.label_type, by_path(tmp_path / "pack")["0.bin"]["extra"]) == (None, value)


def test_a_split_without_any_of_the_multiple_labels_is_unlabelled(tmp_path):
    table = "file,label,split\n0,a|b,train\n1,,train\n2,,test\n"
    build(tmp_path, table, {f"{i}.bin": b"" for i in range(3)})
    assert by_path(tmp_path / "pack", split="train")["1.bin"]["label"].tolist() == [0, 0]
    assert "label" not in by_path(tmp_path / "pack", split="test")["2.bin"]


def test_a_split_outside_the_table_keeps_its_class_folders(tmp_path):
    names = ["train/n1/a", "train/n2/b", "val/images/c", "test/images/d"]
    build(tmp_path, "c n2\n", {f"{name}.bin": b"" for name in names})
    labels = [stored(tmp_path / "pack")[f"{name}.bin"][1] for name in names]
    assert labels == ["n1", "n2", "n2", None]


def test_json_can_escape_a_name_that_is_not_utf8(tmp_path):
    build(tmp_path, json.dumps({"file": "caf\udce9.bin", "label": "x"}), {"caf\udce9.bin": b""})
    assert stored(tmp_path / "pack") == {"caf\udce9.bin": (b"", "x")}


def test_repeated_rows_add_labels_only_when_asked(tmp_path):
    build(tmp_path, "id,label\n007,b\n007,a\nx.1,a\n", label_type="multi")
    assert by_path(tmp_path / "pack")["clips/007.bin"]["label"].tolist() == [1, 1]


def test_a_changed_label_type_needs_reconfigure(tmp_path):
    numbered(tmp_path, ["1", "2"])
    with pytest.raises(PackerError, match="label type: the pack has index, the source class"):
        numbered(tmp_path, ["1", "two"])
    assert numbered(tmp_path, ["1", "two"], reconfigure=True)[0].classes == ["1", "two"]


def test_hugging_face_metadata_in_each_split(tmp_path, fmt):
    files = {f"{split}/{i}.bin": b"" for split in ("train", "test") for i in range(2)}
    files["train/metadata.csv"] = b"file_name,text\n0.bin,zero\n1.bin,one\n2.bin,gone\n"
    files["test/metadata.jsonl"] = b'{"file_name": "0.bin", "text": "nil", "box": [1, 2]}\n'
    files["test/2.bin"] = b""
    source = write(tmp_path / "source", files)
    tables = ("--labels", source / "train/metadata.csv", "--labels", "test/metadata.jsonl")
    report = cli_json("build", source, "--format", fmt, "-o", tmp_path / "pack", *tables)
    assert (report["label_type"], report["skipped"]) == (None, [])
    assert by_path(tmp_path / "pack", split="train")["train/1.bin"]["text"] == "one"
    dataset = readers.open_dataset(tmp_path / "pack", split="test", as_dict=True)
    (batch,) = readers.Loader(dataset, 3)
    assert sorted(zip(batch["path"], batch["text"], batch["box"])) == [
        *(("test/0.bin", "nil", [1, 2]), ("test/1.bin", None, None), ("test/2.bin", None, None))
    ]


def test_kaggle_ids_with_an_unlabelled_test_folder(tmp_path):
    files = {f"{split}/{i}.bin": b"" for split in ("train", "test") for i in range(3)}
    del files["train/2.bin"]
    table = "id,breed\n0,pug\n1,akita\n2,pug\n"
    assert build(tmp_path, table, files, name="trainLabels.csv").splits == {"train": 2, "test": 3}
    labels = {path: label for path, (_, label) in stored(tmp_path / "pack").items() if label}
    assert labels == {"train/0.bin": "pug", "train/1.bin": "akita"}
    with pytest.raises(PackerError, match=r"0 may be test/0\.bin or train/0\.bin"):
        build(tmp_path, table, reconfigure=True)


def test_lists_named_for_their_splits(tmp_path):
    lists = {
        "train.txt": b"gone.bin 1\nclips/a b.bin 3\nclips/007.bin\t 0\n",
        "val.txt": b"x.1 3\n",
    }
    write(tmp_path / "source", FILES | lists)
    report = rebuild(tmp_path, labels=list(lists))
    assert (report.splits, report.tables[0]["rows_without_file"]) == ({"train": 2, "val": 1}, 1)
    assert by_path(tmp_path / "pack", split="train")["clips/a b.bin"]["label"] == 3


def test_a_split_column_moves_samples_without_reading_them(tmp_path, fmt):
    table = "file,label,split\n007,a,Train\nx.1,b,train\ncafé,a,VAL\na b,,test\n"
    assert build(tmp_path, table, fmt=fmt).splits == {"train": 2, "val": 1, "test": 1}
    assert "label" not in by_path(tmp_path / "pack", split="test")["clips/a b.bin"]
    report = build(tmp_path, table.replace("b,train", "b,val"), {}, fmt)
    assert (report.splits, report.files_read) == ({"train": 1, "val": 2, "test": 1}, 0)


def test_flags_name_the_columns(tmp_path):
    table = "a,b,key,label\n007,x.1,k,old\nx.1,007,k,old\n"
    with pytest.raises(PackerError, match="--file-column"):
        build(tmp_path, table)
    build(tmp_path, table, file_column="B", label_column="a")
    sample = by_path(tmp_path / "pack")["clips/007.bin"]
    assert (sample["label"], sample["meta_key"], sample["meta_label"]) == (1, "k", "old")


@pytest.mark.parametrize(
    "listed",
    [
        "dog\nfox\ncat\n",
        "\ufeffClass\r\n dog \r\n\r\nfox\r\ncat",
        "id,name\n2,cat\n0,dog\n1,fox\n",
        "dog 0\nfox 1\ncat 2\n",
        "dog, fox, cat",
        "id,name,remarks\n0,dog,x\n1,fox,y\n2,cat,z",
        "dog Canis familiaris, hound\nfox Vulpes\ncat Felis",
        '["dog", "fox", "cat"]',
        '{"cat": 2, "dog": 0, "fox": 1}',
    ],
)
def test_a_list_pins_class_ids(tmp_path, listed):
    write(tmp_path / "source", images(2) | {"classes.txt": listed.encode()})
    assert rebuild(tmp_path, classes="classes.txt").classes == ["dog", "fox", "cat"]
    assert by_path(tmp_path / "pack")["cat/0.jpg"]["label"] == 2


def test_another_pack_pins_class_ids(tmp_path, fmt):
    packer.build(write(tmp_path / "all", images(3, "abc")), out=tmp_path / "train", workers=1)
    write(tmp_path / "source", images(2, "ca"))
    assert rebuild(tmp_path, fmt, classes=tmp_path / "train").classes == ["a", "b", "c"]
    assert by_path(tmp_path / "pack")["c/0.jpg"]["label"] == 2
    write(tmp_path / "source", images(1, "d"))
    with pytest.raises(PackerError, match="lacks 1 class of the source: d"):
        rebuild(tmp_path, fmt, classes=tmp_path / "train")


def test_an_edited_class_list_cannot_shift_ids_unnoticed(tmp_path):
    write(tmp_path / "source", images(2) | {"classes.txt": b"cat\ndog"})
    rebuild(tmp_path, classes="classes.txt")
    write(tmp_path / "source", {"classes.txt": b"ant\ncat\ndog"})
    with pytest.raises(PackerError, match="class 0: the pack has cat, this build ant"):
        rebuild(tmp_path, classes="classes.txt")
    assert rebuild(tmp_path, classes="classes.txt", reconfigure=True).files_read == 0
    assert by_path(tmp_path / "pack")["cat/0.jpg"]["label"] == 1


def test_classes_name_integer_labels(tmp_path):
    report, samples = numbered(tmp_path, ["2", "0"], classes=["x", "y", "z", "w"])
    assert (report.classes, [s["label"] for s in samples]) == (["x", "y", "z", "w"], [2, 0])
    with pytest.raises(PackerError, match="the label 4 occurs"):
        numbered(tmp_path, ["4", "0"], classes=["x", "y", "z", "w"])


@pytest.mark.parametrize("names", [["classroom", "kitchen"], ["label maker", "pen"], list("#,a")])
def test_no_name_of_an_integer_label_is_taken_for_a_header(tmp_path, names):
    write(tmp_path, {"names.txt": "\n".join(names).encode()})
    assert numbered(tmp_path, ["0", "1"], classes=tmp_path / "names.txt")[0].classes == names


def test_a_list_of_numbers_is_always_matched_by_value(tmp_path):
    assert numbered(tmp_path, ["1", "2"], classes=["1", "2", "3"])[1][0]["label"] == 0
    with pytest.raises(PackerError, match="lacks 1 class of the source: 0"):
        numbered(tmp_path, ["1", "0"], classes=["1", "2", "3"])


def test_a_new_column_that_takes_over_the_labels_is_a_warning(tmp_path):
    numbered(tmp_path, ["pug", "akita"], "file,breed")
    report, _ = numbered(tmp_path, ["pug,toy", "akita,large"], "file,breed,category")
    assert "--label-column" in report.warnings[0]


def test_the_label_can_be_the_group_of_a_split(tmp_path):
    table = "file,label\n" + "".join(f"{i},p{i % 10}\n" for i in range(30))
    files = {f"{i}.bin": b"" for i in range(30)}
    build(tmp_path, table, files, split="val=0.5", split_by="label")
    train, val = (readers.open_dataset(tmp_path / "pack", split=s) for s in ("train", "val"))
    assert sorted([*set(train.targets), *set(val.targets)]) == list(range(10))


def test_imagenet_keeps_its_own_ids(tmp_path, imagenet):
    table = shared_file("imagenet-labels.csv")
    out = cli("build", imagenet, "-o", tmp_path / "p", "--labels", table, "--check", "none").stdout
    assert "index labels from column imagenet_index" in out
    dataset = readers.open_dataset(tmp_path / "p")
    rows = (line.split(",") for line in table.read_text().splitlines()[1:])
    assert dict(zip(dataset.paths, dataset.targets)) == {path: int(n) for path, n in rows}


def test_webdataset_and_hugging_face_read_fields_and_metadata(tmp_path, monkeypatch):
    import datasets
    import webdataset

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    files = {f"{folder}/{i}.png": picture(i, format="PNG") for folder in "im" for i in range(6)}
    table = "file,score,who\n" + "".join(f"{i},{i}.5,n{i}\n" for i in range(6))
    build(tmp_path, table, files, field=["image=i", "mask=m"], label_column="score")
    shards, expected = list(map(str, links(tmp_path / "pack"))), [i + 0.5 for i in range(6)]
    for samples in (
        webdataset.WebDataset(shards, shardshuffle=False).decode("pil"),
        datasets.load_dataset("webdataset", data_files=shards, cache_dir=tmp_path / "hf")["train"],
    ):
        found = [(s["meta.json"]["label"], s["png"].size, s["mask.png"].size) for s in samples]
        assert sorted(found) == [(label, (16, 16), (16, 16)) for label in expected]
