"""`packer info`: class balance, duplicates and warnings."""

import io
import re

import numpy as np
import soundfile

import packer
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    pack_of,
    picture,
)

FLAWED = {
    **{f"train/cat/{i}.jpg": picture(i) for i in range(30)},
    "train/cat/again.jpg": picture(0),
    "train/dog/1.jpg": picture(101),
    "train/dog/really-a-cat.jpg": picture(1),
    "train/dog/broken.jpg": picture(102)[:300],
    "val/cat/leaked.jpg": picture(2),
    "val/cat/leaked-twice.jpg": picture(2),
    "val/fox/1.jpg": picture(103),
}


def test_info_shows_balance_and_faults(tmp_path, fmt):
    pack = pack_of(tmp_path, FLAWED, fmt, quality=50)  # duplicates go by the source's bytes
    result, found = cli("info", pack), cli_json("info", pack)
    rows = [line.split()[:4] for line in result.stdout.splitlines()[-3:]]
    assert rows == [
        ["cat", "31", "2", "91.7%"],
        ["dog", "2", "0", "5.6%"],
        ["fox", "0", "1", "2.8%"],
    ]
    assert result.stderr.splitlines() == [f"Warning: {line}" for line in found["warnings"]]
    expected = [
        r"val shares 2 samples with train: .* train/cat/2.jpg and val/cat/leaked",
        r"labels differ in 1 group .*(train/cat/1.jpg|train/dog/really-a-cat.jpg) and train/",
        r"Found 1 exact duplicate .*train/cat/again.jpg",
        r"train has no samples of 1 class \(fox\)",
        r"val has no samples of 1 class \(dog\)",
        r"train are imbalanced: cat has 31 samples and dog 2.*balance=True",
        r"skipped 1 file, such as train/dog/broken.jpg",
    ]
    for pattern, warning in zip(expected, found["warnings"], strict=True):
        assert re.search(pattern, warning), warning
    listed = cli("info", pack, "--duplicates").stdout
    assert "1  val/cat/leaked-twice.jpg  (val, cat)" in listed


def test_duplicates_are_those_that_comparing_all_files_finds(tmp_path, fmt):
    random, files, copies = np.random.default_rng(1), {}, {}
    for i in range(400):
        split, label = random.choice(["train", "val", "test"]), random.choice(["a", "b"])
        path, data = f"{split}/{label}/{i}.bin", b"%d" % random.integers(300)
        files[path] = data
        copies.setdefault(data, []).append(path)
    pack = pack_of(tmp_path, files, fmt)
    groups = [sorted(paths) for paths in copies.values() if len(paths) > 1]
    found = cli_json("info", pack, "--duplicates")["duplicates"]
    listed = [sorted(sample["path"] for sample in g["samples"]) for g in found["examples"]]
    assert sorted(listed) == sorted(groups)
    for part, name in enumerate(["across_splits", "with_different_labels"]):
        assert found[name] == sum(len({p.split("/")[part] for p in g}) > 1 for g in groups)
    leaked = sum(p[0] == "v" for g in groups if any(q[:2] == "tr" for q in g) for p in g)
    assert f"val shares {leaked} samples with train" in cli("info", pack).stderr
    assert len(cli_json("info", pack)["duplicates"]["examples"]) == 20


def test_a_clean_pack_has_no_warnings(tmp_path, fmt):
    assert cli("info", pack_of(tmp_path, images(6), fmt)).stderr == ""


def test_classes_of_one_name_are_counted_apart(tmp_path):
    class Birds(list):
        classes = ("crane", "crane")

    packer.build(Birds([(b"a", 0), (b"b", 1), (b"c", 1)]), out=tmp_path / "pack", workers=1)
    counts = cli_json("info", tmp_path / "pack")["class_counts"][""]
    assert list(counts.values()) == [1, 2]


def test_info_says_when_it_cannot_know_the_skipped_files(tmp_path):
    pack = pack_of(tmp_path, images(4) | {"cat/bad.jpg": b""})
    assert cli_json("info", pack)["skipped_known"]
    cli("rollback", pack, 1)
    assert "not known" in cli("info", pack).stdout


def test_each_warning_about_fields_is_given_once(tmp_path):
    def sound(rate):
        file = io.BytesIO()
        soundfile.write(file, np.zeros(100), rate, format="WAV")
        return file.getvalue()

    files = {"a.jpg": picture(1), "b.png": picture(2, format="PNG"), "c.jpg": picture(3)}
    files |= {"a.wav": sound(8000), "b.wav": sound(16000)}
    pack = pack_of(tmp_path, files)
    warnings = cli_json("info", pack)["warnings"]
    expected = ["audio is missing from 1 sample of 3", "several extensions", "8000, 16000 Hz"]
    for words, warning in zip(expected, warnings, strict=True):
        assert words in warning
    assert cli_json("preview", pack, "-o", tmp_path / "page.html")["warnings"] == warnings
