"""What was packed can be seen and taken out: tables, diffs, unpacking and the dataset card."""

import csv
import json
import shlex

import numpy as np
import pandas as pd
import pytest

import packer
import readers
from packer import PackerError
from tests.packer.layout.test_guesses import build, table, texts
from tests.packer.media.test_values import tone
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    numbers,
    pack_of,
    picture,
    rebuild,
    tree,
    write,
)
from tests.support.tars import write_tar

ROWS = (
    "file,label,split,note",
    "a.txt,=cat,train,@home",
    "b.txt,dog,train,-1.5",
    "c.txt,dog,val,007",
)
LABELLED = texts("a.txt", "b.txt", "c.txt") | {"t.csv": table(*ROWS)}


def rows_of(pack):
    rows = map(json.loads, cli("table", pack, "--json").stdout.splitlines())
    return sorted(rows, key=lambda row: row["path"])


def test_the_table_reads_no_sample(tmp_path, fmt):
    pack = pack_of(tmp_path, LABELLED, fmt, labels="t.csv")
    for shard in (pack / ".packer/shards").iterdir():
        shard.write_bytes(bytes(shard.stat().st_size))
    row = {
        "path": "c.txt",
        "split": "val",
        "label": "dog",
        "label_id": 1,
        "note": "007",
        "size": 5,
        "length": 5,
    }
    assert rows_of(pack)[2] == row
    assert pd.DataFrame(readers.open_dataset(pack, split="val").table()).to_dict("records") == [row]


def test_the_table_of_subsets_mixes_and_audio(tmp_path):
    first = pack_of(tmp_path / "1", {"dog/a.wav": tone(80), "emu/b.wav": tone(90)})
    second = pack_of(tmp_path / "2", {"emu/c.wav": tone(70), "ant/d.wav": tone(60)})
    mixed = readers.mix(
        [readers.open_dataset(first).subset(classes=["emu"]), readers.open_dataset(second)]
    )
    found = mixed.table()
    assert sorted(zip(found["length"], found["label"], found["sample_rate"])) == [
        (60, "ant", 8000),
        (70, "emu", 8000),
        (90, "emu", 8000),
    ]
    assert [mixed.classes[i] for i in found["label_id"]] == found["label"]
    samples = readers.MapDataset(second)
    assert (samples.table()["path"], samples.table()["label_id"]) == (
        samples.paths,
        samples.targets,
    )


def test_labels_are_reviewed_and_fixed_without_a_script(tmp_path):
    pack, sheet = pack_of(tmp_path, LABELLED, labels="t.csv"), tmp_path / "review.csv"
    cli("table", pack, "-o", sheet, "--split", "train")
    assert "exists" in cli("table", pack, "-o", sheet, code=2).stderr
    with sheet.open(encoding="utf-8-sig") as file:
        cells = {row["path"]: (row["label"], row["note"]) for row in csv.DictReader(file)}
    assert cells == {"a.txt": ("'=cat", "'@home"), "b.txt": ("dog", "-1.5")}

    page = tmp_path / "page.html"
    assert cli_json("preview", pack, "--paths", sheet, "-o", page)["shown"] == 2
    assert "c.txt" not in page.read_text()
    sheet.write_bytes(sheet.read_bytes().replace(b",dog,", b",'=cat,"))
    report = rebuild(tmp_path, labels="t.csv", corrections=sheet)
    assert (report.relabelled, report.classes) == (1, ["=cat", "dog"])


def test_diff_shows_options_classes_splits_and_metadata(tmp_path):
    pack = pack_of(tmp_path, LABELLED, labels="t.csv")
    assert "no snapshot before 1" in cli("diff", pack, code=1).stderr
    rows = table(*ROWS).replace(b"@home", b"away").replace(b"dog,train", b"emu,val")
    build(tmp_path, {"t.csv": rows}, labels="t.csv", shard_size="1MB", reconfigure=True)
    said = cli("diff", pack).stdout
    for words in (
        "note: @home -> away",
        "dog -> emu; train -> val",
        "--shard-size none ->",
        "added emu",
    ):
        assert words in said
    assert cli("diff", pack, 1, "latest").stdout == said


def test_a_checkpoint_reopens_its_data_on_a_copy(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(4), fmt)
    build(tmp_path, numbers(6), fmt=fmt)
    state = readers.Loader(readers.open_dataset(pack), 2).state_dict()
    cli("copy", pack, tmp_path / "copy", "--snapshot", 2)
    build(tmp_path, numbers(9), fmt=fmt)
    cli("copy", pack, tmp_path / "copy")
    dataset = readers.open_dataset(tmp_path / "copy", snapshot=state["snapshot"])
    assert (dataset.snapshot, len(dataset)) == (1, 6)


def test_copy_names_a_tag_that_has_moved(tmp_path):
    pack = pack_of(tmp_path, numbers(4))
    cli("tag", pack, "best")
    assert cli_json("copy", pack, tmp_path / "copy")["warnings"] == []
    build(tmp_path, numbers(6))
    cli("tag", pack, "best", "--move")
    assert "best 2 --move" in cli("copy", pack, tmp_path / "copy").stderr


def test_a_rollback_to_other_class_ids_is_noticed(tmp_path):
    pack = pack_of(tmp_path, texts("cat/1.txt", "dog/2.txt"))
    rebuild(tmp_path, classes=["dog", "cat"], reconfigure=True)
    running = readers.open_dataset(pack)
    cli("rollback", pack, 1)
    with pytest.raises(PackerError, match=r"classes .* have changed"):
        running.refresh()
    cli("rollback", pack, "--release")
    assert rebuild(tmp_path).classes == ["cat", "dog"]


def test_a_capital_m_is_not_taken_for_minutes(tmp_path):
    assert "months" in cli("gc", pack_of(tmp_path, numbers(1)), "--keep", "6M", code=2).stderr


def test_a_mix_keeps_two_classes_of_one_name_apart(tmp_path):
    files = texts("0.txt", "1.txt", "2.txt") | {"t.csv": table("file,label", "0,0", "1,1", "2,2")}
    pack = pack_of(tmp_path, files, labels="t.csv", classes=["crane", "crane", "dog"])
    mixed = readers.mix([readers.open_dataset(pack)] * 2)
    assert (mixed.classes, sorted(set(mixed))) == (
        ["crane", "crane", "dog"],
        [("0.txt", 0), ("1.txt", 1), ("2.txt", 2)],
    )


def with_labels(*cells):
    return texts("a.txt", "b.txt") | {
        "t.csv": table("file,label", f"a.txt,{cells[0]}", f"b.txt,{cells[1]}")
    }


UNPACKED = {
    "table": (LABELLED, {"labels": "t.csv"}),
    "multi": (with_labels("x|y", ""), {"labels": "t.csv"}),
    "float": (with_labels("0.5 1", "2 -3"), {"labels": "t.csv"}),
    "ids": (with_labels(0, 2), {"labels": "t.csv", "classes": ["x", "y", "z", "w"]}),
    "drawn": (numbers(20), {"split": "val=0.4"}),
    "class order": (numbers(4, 2), {"classes": ["c1", "c0"]}),
    "no labels": (numbers(4), {"no_labels": True}),
    "unlabelled test": (
        texts("train/x_1.txt", "train/y_2.txt", "test/3.txt"),
        {"label_pattern": r"(\w)_"},
    ),
    "fields": (
        {"i/x_1.jpg": picture(0), "m/x_1.png": picture(0, format="PNG")},
        {"field": ["image=i", "mask=m"], "label_pattern": "(x)_"},
    ),
    "name taken": (texts("x/1.jsonl", "labels.jsonl/2.jsonl"), {"no_labels": True}),
}


def assert_builds_again(tmp_path):
    command = cli_json("unpack", tmp_path / "pack", tmp_path / "back")["build_command"]
    report = cli_json(*shlex.split(command)[1:], "-o", tmp_path / "again", "--workers", 1)
    assert report["skipped"] == []
    assert rows_of(tmp_path / "again") == rows_of(tmp_path / "pack")
    return report


@pytest.mark.parametrize("name", UNPACKED)
def test_an_unpacked_folder_builds_an_equal_pack(tmp_path, fmt, name):
    files, options = UNPACKED[name]
    pack_of(tmp_path, files, fmt, **options)
    assert_builds_again(tmp_path)
    assert (
        cli_json("log", tmp_path / "again")[0]["id"] == cli_json("log", tmp_path / "pack")[0]["id"]
    )


def test_unpacked_objects_and_tars_build_equal_packs(tmp_path):
    samples = [{"x": np.arange(i + 1), "label": i % 2, "split": i, "weight": 0.5} for i in range(3)]
    packer.build(samples, out=tmp_path / "1/pack", workers=1)
    assert_builds_again(tmp_path / "1")
    members = {f"{i}.{ending}": b"%d" % i for i in range(3) for ending in ("txt", "cls")}
    packer.build(
        write_tar(tmp_path / "d.tar.gz", members, "w:gz"), out=tmp_path / "2/pack", workers=1
    )
    assert_builds_again(tmp_path / "2")
    assert tree(tmp_path / "2/back/d.tar.gz") == members


def test_hugging_face_sees_the_splits_and_class_names(tmp_path):
    datasets = pytest.importorskip("datasets")
    files = images(5, ["."]) | {"0.txt": b"one", "4.txt": b"five"}
    rows = (
        "0,no: #1,trainval,a",
        "1,bär 🐻,trainval,b",
        "2,bär 🐻,val,c",
        "3,,test,d",
        "4,no: #1,hard-set,e",
    )
    pack = pack_of(tmp_path, files | {"t.csv": table("id,label,split,note", *rows)}, labels="t.csv")
    loaded = datasets.load_dataset(str(pack), cache_dir=str(tmp_path / "cache"))
    names = loaded["trainval"].features["cls"].names
    found = {
        sample["meta.json"]["note"]: (
            split,
            None if sample["cls"] is None else names[sample["cls"]],
            sample["txt"],
            sample["jpg"].size,
        )
        for split in loaded
        for sample in loaded[split]
    }
    assert found == {
        "a": ("trainval", "no: #1", "one", (16, 16)),
        "b": ("trainval", "bär 🐻", None, (16, 16)),
        "c": ("validation", "bär 🐻", None, (16, 16)),
        "d": ("test", None, None, (16, 16)),
        "e": ("hard_set", "no: #1", "five", (16, 16)),
    }


def test_the_card_follows_the_pack_and_keeps_a_users_text(tmp_path):
    card = pack_of(tmp_path, images(2)) / "README.md"
    card.write_text(card.read_text().replace("---\n", "---\nlicense: mit\n", 1) + "Our pets.\n")
    build(tmp_path, {"emu/9.jpg": picture(9)})
    assert all(words in card.read_text() for words in ("license: mit", '"emu"', "Our pets."))
    cli("rollback", card.parent, 1)
    assert '"emu"' not in card.read_text()
    cli("rollback", card.parent, "--release")
    write(card.parent, {"README.md": b"Mine."})
    assert rebuild(tmp_path).committed
    assert card.read_text() == "Mine."
