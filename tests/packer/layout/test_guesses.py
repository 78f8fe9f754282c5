"""A build shows its guesses, keeps them in a rebuild, and warns of results that are implausible."""

import io
import json
import shutil

import numpy as np
import pytest

import packer
import readers
from packer import PackerError
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    numbers,
    pack_of,
    picture,
    rebuild,
    stored,
    write,
)
from tests.support.samples import by_path


def texts(*paths):
    return {path: path.encode() for path in paths}


def table(*rows):
    return "\n".join(rows).encode()


def build(tmp_path, files, **options):
    write(tmp_path / "source", files)
    return rebuild(tmp_path, **options)


def test_every_report_shows_the_same_guesses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(
        "set",
        texts("a.txt", "b.txt") | {"t.csv": "file,breed\na.txt,bär\nb.txt,emu".encode("cp1252")},
    )
    write(
        ".",
        {"jobs.toml": b'[jobs.set]\nsource = "set"\nout = "job"\nlabels = "t.csv"\nworkers = 1'},
    )
    arguments = "build", "set", "--labels", "t.csv", "--workers", 1
    for said in (
        cli(*arguments, "--dry-run").stdout,
        cli(*arguments).stdout,
        cli("run", "jobs.toml").stderr,
    ):
        assert "t.csv: it is in Windows-1252, since" in said
        assert (
            "column breed holds the labels, since no other column can hold them [--label-column]"
            in said
        )
    guesses = cli_json(*arguments)["guesses"]
    assert {"encoding", "columns", "label type", "splits", "pairing"} == {
        g["topic"] for g in guesses
    }
    assert "Windows-1252" in json.dumps(json.loads((tmp_path / "jobs.report.json").read_text()))


@pytest.mark.parametrize(
    "folders", [("cat", "dog"), ("train/cat", "train/dog", "val/cat", "val/dog"), (".",)]
)
def test_a_clean_folder_gets_no_warning(tmp_path, folders):
    assert build(tmp_path, images(40, folders) | texts("README.md")).warnings == []


@pytest.mark.every_format
def test_a_rebuild_keeps_the_label_column(tmp_path, fmt):
    files = texts("a.txt", "b.txt") | {"t.csv": table("file,breed", "a.txt,pug", "b.txt,akita")}
    pack = pack_of(tmp_path, files, fmt, labels="t.csv")
    write(
        tmp_path / "source", {"t.csv": table("file,breed,category", "a.txt,pug,x", "b.txt,akita,y")}
    )
    for _ in range(2):
        report = rebuild(tmp_path, fmt, labels="t.csv")
        assert "keeps the pack's guess that column breed" in report.warnings[0]
        assert {label for _, label in stored(pack).values()} == {"pug", "akita"}
    rebuild(tmp_path, fmt, labels="t.csv", reconfigure=True)
    assert {label for _, label in stored(pack).values()} == {"x", "y"}


def test_a_rebuild_keeps_the_label_type(tmp_path):
    build(
        tmp_path,
        texts("a.txt", "b.txt") | {"t.csv": table("file,label", "a.txt,0.5", "b.txt,2")},
        labels="t.csv",
    )
    report = build(tmp_path, {"t.csv": table("file,label", "a.txt,1", "b.txt,2")}, labels="t.csv")
    assert report.label_type == "float"
    assert "it now seems that the labels are class ids" in report.warnings[0]


def test_a_rebuild_keeps_which_files_are_the_samples(tmp_path):
    build(tmp_path, images(3, ["."]))
    report = build(tmp_path, texts(*(f"log{i}.txt" for i in range(40))))
    assert (report.samples, report.fields) == (3, ["image"])
    assert "keeps the pack's guess that the image files are the samples" in report.warnings[0]


def test_guesses_survive_copies_and_rollbacks(tmp_path):
    pack = pack_of(tmp_path, numbers(4))
    build(tmp_path, numbers(5))
    cli("rollback", pack, 1)
    cli("rollback", pack, "--release")
    cli("copy", pack, tmp_path / "copy")
    write(tmp_path / "source", texts(*(f"{i}.bin" for i in range(9))))
    report = packer.build(tmp_path / "source", out=tmp_path / "copy", workers=1)
    assert report.classes == ["c0", "c1", "c2"]


MANY = [f"{i}.txt" for i in range(30)]
BIRDS = texts("owl/1.txt", "owl/2.txt", "emu/3.txt")
IMPLAUSIBLE = {
    "a folder for each sample": (texts(*(f"id{name}/x.txt" for name in MANY)), {}, "--no-labels"),
    "ids as labels": (
        texts(*MANY) | {"t.csv": table("file,label", *(f"{name},x{name[:-4]}" for name in MANY))},
        {"labels": "t.csv"},
        "class of its own",
    ),
    "sparse ids": (
        texts("a.txt", "b.txt") | {"t.csv": table("file,label", "a.txt,1", "b.txt,13000")},
        {"labels": "t.csv"},
        "13,001 classes",
    ),
    "no labels in val": (
        texts("train/a/1.txt", "train/b/2.txt", "val/3.txt"),
        {},
        "no labels in val",
    ),
    "most skipped": (
        texts(*MANY) | {"t.csv": table("file,label", "1.txt,a", "2.txt,b")},
        {"labels": "t.csv"},
        "28 files of 30 will be skipped",
    ),
    "table against folders": (
        BIRDS | {"t.csv": table("file,label", "1.txt,owl", "2.txt,emu", "3.txt,emu")},
        {"labels": "t.csv"},
        "overrules the class folder of 1 file, such as owl/2.txt",
    ),
    "table across folders": (
        BIRDS | {"t.csv": table("file,age", "1.txt,3", "2.txt,5", "3.txt,3")},
        {"labels": "t.csv"},
        "overrule folders such as emu",
    ),
    "frames of one video": (
        texts(*(f"clip{i // 10}_frame{i}.txt" for i in range(60))),
        {"split": "val=0.5"},
        "--split-by REGEX",
    ),
    "augmented copies": (
        texts("train/a_flip.txt", "train/b_aug1.txt", "val/a.txt"),
        {},
        "train/a_flip.txt and val/a.txt",
    ),
    "exact copies": (
        {name: b"%d" % (i % 3) for i, name in enumerate(MANY)},
        {"split": "val=0.5"},
        "exact copies of 3 files",
    ),
    "a column of splits": (
        texts("a.txt") | {"t.csv": table("file,label,is_valid", "a.txt,x,True")},
        {"labels": "t.csv"},
        "--split-column is_valid",
    ),
    "a holding folder": (texts("clips/a.txt"), {}, "--no-labels"),
    "a marked folder": (texts("go/a.txt", "no/b.txt", "_noise_/c.txt"), {}, "_noise_"),
    "a class of bad files": (images(4) | {"bee/0.jpg": b"<html>"}, {}, "the class bee"),
    "a lossy mask": (images(2) | {"cat/0_mask.jpg": picture(9)}, {}, "named like a mask"),
    "boxes": (
        images(1, ["."]) | {"t.jsonl": b'{"file": "0.jpg", "bbox": [[1, 2, 3, 4]]}'},
        {"labels": "t.jsonl", "max_side": 8},
        "boxes or points in bbox",
    ),
}


@pytest.mark.parametrize("name", IMPLAUSIBLE)
def test_an_implausible_result_is_a_warning(tmp_path, name):
    files, options, words = IMPLAUSIBLE[name]
    assert words in " ".join(build(tmp_path, files, **options).warnings)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("a folder for each sample", {"no_labels": True}),
        ("ids as labels", {"label_type": "class"}),
        ("table against folders", {"label_column": "label"}),
        ("frames of one video", {"split_by": r"clip\d"}),
        ("a column of splits", {"split_column": "is_valid:true=val,false=train"}),
        ("a holding folder", {"no_labels": True}),
        ("a lossy mask", {"field": "image=."}),
    ],
)
def test_the_named_flag_settles_it(tmp_path, name, flags):
    files, options, _ = IMPLAUSIBLE[name]
    assert build(tmp_path, files, **options, **flags).warnings == []


def test_an_unlabelled_split_is_a_warning_only_once(tmp_path):
    assert build(tmp_path, IMPLAUSIBLE["no labels in val"][0]).warnings
    assert rebuild(tmp_path).warnings == []


def test_a_rebuild_names_its_new_classes(tmp_path):
    assert build(tmp_path, texts("cat/1.txt", "dog/2.txt")).new_classes == []
    write(tmp_path / "source", texts("dgo/3.txt"))
    assert "1 class: dgo" in cli("build", tmp_path / "source", "-o", tmp_path / "pack").stdout


@pytest.mark.parametrize(
    ("paths", "options", "splits", "classes"),
    [
        ("seg_train/a/1 seg_test/a/2", {}, ["train", "test"], ["a"]),
        (
            "x/fit/a/1 x/held/b/2 y/3",
            {"labels": {"train": "x/fit", "val": "x/held"}},
            ["train", "val"],
            ["a", "b"],
        ),
        ("train/1 test/2", {"split_column": "none"}, [], ["test", "train"]),
        ("train/a/1 val/a/2", {"no_labels": True}, ["train", "val"], []),
        (
            "train/x/cat_1 train/x/dog_2 val/cat_3",
            {"label_pattern": r"(\w+)_\d"},
            ["train", "val"],
            ["cat", "dog"],
        ),
    ],
)
def test_flags_and_names_give_splits_and_classes(tmp_path, paths, options, splits, classes):
    report = build(tmp_path, texts(*(f"{path}.txt" for path in paths.split())), **options)
    assert (list(report.splits), report.classes) == (splits, classes)


def test_a_pattern_that_misses_names_the_files(tmp_path):
    report = build(tmp_path, texts("cat_1.txt", "dog_2.txt", "odd.txt"), label_pattern=r"(\w+)_")
    assert (report.samples, report.skipped[0]["path"]) == (2, "odd.txt")
    with pytest.raises(PackerError, match="finds no label in any path"):
        rebuild(tmp_path, label_pattern="zz", reconfigure=True)


@pytest.mark.parametrize(
    ("fields", "image", "mask"),
    [
        ((), "{}.png", "{}_mask.png"),
        (("image=*.png", "mask=*_m.png"), "sub/{}.png", "sub/{}_m.png"),
        (("image=in/*_0000.*", "mask=out"), "train/in/{}_0000.png", "train/out/{}.png"),
        (("image=*/image.png", "mask=*/truth.png"), "{}/image.png", "{}/truth.png"),
        (("image=img_*.png", "mask=gt_*.png"), "img_{}.png", "gt_{}.png"),
    ],
)
def test_masks_pair_with_their_own_images(tmp_path, fmt, fields, image, mask):
    stems = ["1", "11", "a.b", "a.c"]
    files = {
        form.format(stem): picture(i, format="PNG")
        for i, stem in enumerate(stems)
        for form in (image, mask)
    }
    samples = by_path(pack_of(tmp_path, files, fmt, field=fields, no_labels=True), decode="bytes")
    assert {path: s["mask"] for path, s in samples.items()} == {
        image.format(s): files[mask.format(s)] for s in stems
    }


def test_caches_do_not_replace_the_images(tmp_path):
    cache = io.BytesIO()
    np.savez(cache, latent=np.zeros(2))
    caches = {f"{i}{ending}.npz": cache.getvalue() for i in range(3) for ending in ("_sd", "_te")}
    report = build(tmp_path, images(3, ["."]) | caches)
    assert (report.fields, len(report.skipped)) == (["image"], 6)


def test_kind_decodes_a_field_that_the_summary_names(tmp_path, fmt):
    pack = pack_of(tmp_path, {"a.jpg": picture(0), "a.caption": b"a door"}, fmt)
    assert by_path(pack)["a.jpg"]["file"] == b"a door"
    assert (
        "--kind caption=KIND"
        in cli("build", tmp_path / "source", "-o", pack, "--format", fmt).stdout
    )
    packer.build(pack, out=tmp_path / "converted", kind="caption=text", workers=1)
    assert by_path(tmp_path / "converted")["a.jpg"]["file"] == "a door"
    rebuild(tmp_path, fmt, kind="caption=text", reconfigure=True)
    assert by_path(pack)["a.jpg"]["text"] == "a door"


def paths_in(pack, split):
    return set(readers.open_dataset(pack, split=split).paths)


def test_a_new_split_displaces_no_older_one(tmp_path):
    pack = pack_of(tmp_path, numbers(100), split="test=0.2")
    test = paths_in(pack, "test")
    report = rebuild(tmp_path, split=["test=0.2", "val=0.2"], reconfigure=True)
    assert paths_in(pack, "test") == test
    assert f"{report.splits['val']} samples changed split" in report.warnings[0]
    assert not rebuild(tmp_path, split=["test=0.2", "val=0.2"]).committed


@pytest.mark.every_format
def test_a_moved_file_keeps_its_drawn_split(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(60), fmt, split="val=0.3")
    val = paths_in(pack, "val")
    shutil.move(tmp_path / "source/c0", tmp_path / "source/fixed")
    assert rebuild(tmp_path, fmt, split="val=0.3", dry_run=True).split_changes == 0
    assert rebuild(tmp_path, fmt, split="val=0.3").moved == 20
    assert paths_in(pack, "val") == {path.replace("c0", "fixed") for path in val}
    assert not rebuild(tmp_path, fmt, split="val=0.3").committed


def test_generated_samples_keep_their_splits_when_one_goes(tmp_path):
    def val_after_build(start):
        samples = ({"text": f"text {i}"} for i in range(start, 60))
        packer.build(samples, out=tmp_path / "pack", split="val=0.3", workers=1)
        return {sample["text"] for sample in by_path(tmp_path / "pack", split="val").values()}

    assert val_after_build(0) - {"text 0"} == val_after_build(1)


def test_minus_one_in_a_dataset_is_no_label(tmp_path):
    report = packer.build(
        [(np.full(1, label), label) for label in (0, -1, 2, 1)], out=tmp_path / "p"
    )
    assert sorted((int(array), label) for array, label in readers.open_dataset(tmp_path / "p")) == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]
    assert len(report.skipped) == 1
