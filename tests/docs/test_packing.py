"""The examples in the pages about packing.

Two pages run elsewhere: the one on Ray in on_ray.py, and the one on published data sets in
test_published_datasets.py.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.packer.media.test_values import tone
from tests.support.helpers import cli, cli_json, images, labelled, picture, stored, write
from tests.support.pages import blocks, run_page
from tests.support.tars import sample, write_shards

STAND_INS = {"jpg": picture(0), "png": picture(0, format="PNG"), "wav": tone(), "json": b"{}"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_trees(trees):
    """Create the folders that a page draws. A tree's first line is its folder."""
    for root, *paths in map(str.split, trees):
        write(root, {path: STAND_INS.get(path.rpartition(".")[2], b"x") for path in paths})


def build_into(found, *arguments):
    """Run a build, and note under its source the sample count, later fields and classes."""
    report = cli_json(*arguments, "--workers", 1)
    assert report["skipped"] == []
    found[arguments[1]] = report["samples"], *report["fields"][1:], *report["classes"]


def test_first_pack():
    files = {f"train/{path}": data for path, data in images(16).items()}
    files |= {f"val/{path}": data for path, data in images(8, start=16).items()}
    write("images", files | {".DS_Store": b"", "train/cat/page.jpg": b"<html>"})
    found = run_page("guide/first-pack.md")
    assert found["images"].shape == (8, 3, 224, 224) and found["loss"].isfinite()
    for (old, old_label), (new, label) in zip(found["before"], found["after"], strict=True):
        assert torch.equal(old, new) and old_label == label


def test_each_layout_builds_with_its_command():
    _, table = blocks("guide/data-layout.md", "text", "A label table")
    write_trees(block for block in blocks("guide/data-layout.md", "text") if block != table)
    write_trees(blocks("reference/packing/layouts.md", "text"))
    Path("dogs/train.csv").write_text(table)
    shutil.make_archive("pets", "zip", base_dir="pets")
    builds = {}
    run_page("guide/data-layout.md", command=partial(build_into, builds))
    run_page("reference/packing/layouts.md", command=partial(build_into, builds))
    assert builds == {
        **dict.fromkeys(["pets", "pets.zip", "pets-wds"], (3, "cat", "dog")),
        "digits": (4,),
        "dogs": (3, "akita", "pug"),
        "breeds": (2, "Bengal", "great_dane"),
        "captions": (2, "text", "json"),
        "streets": (2, "mask"),
        "scans3d": (1, "mask"),
        "scans": (2, "bad", "good"),
        "yolo": (2, "boxes"),
    }
    assert cli_json("info", "series-wds")["samples"] == 100


def test_builds_and_class_ids():
    write("images", files := images(6))
    write_trees(blocks("reference/packing/builds.md", "text", "Class ids"))
    Path("classes.txt").write_text("dog\ncat\n")
    builds = {}
    run_page("reference/packing/builds.md", command=partial(build_into, builds))
    assert stored("images-wds") == labelled(files)
    assert builds["holdout"] == (2, "dog", "cat")


def test_existing_tars():
    Path("classes.txt").write_text("ant\nbee\ncat\n")
    for folder, suffix in (("data", "tar"), ("zipped", "tar.gz")):
        write_shards(Path(folder), map(sample, range(24)), 8, f"train-%03d.{suffix}")

    def command(*arguments):
        assert cli_json(*arguments, "--workers", 1)["samples"] == 24

    def samples(batches):
        return sorted((x.numpy().tobytes(), int(y)) for batch in batches for x, y in zip(*batch))

    found = run_page("guide/existing-tars.md", command=command)
    run_page("reference/packing/tars.md", command=command)
    expected = samples(found["pipeline"])
    assert len(expected) == 24
    assert samples(found["loader"]) == expected
    assert samples(torch.utils.data.DataLoader(found["stream"], 8)) == expected


def test_checking_data(monkeypatch):
    counts = {"train/bird": 8, "train/fish": 51, "train/lizard": 3, "val/bird": 5, "val/fish": 6}
    paths = [f"{folder}/{n}.jpg" for folder, count in counts.items() for n in range(count)]
    pets = {path: picture(n % 70) for n, path in enumerate(paths)}
    write("pets", pets | {"train/fish/bad.jpg": b"<html>"})
    (fixes,) = blocks("guide/checking-data.md", "text")
    Path("fixes.csv").write_text(fixes)
    cli("build", write("photos", images(6)), "--format", "lmdb", "--workers", 1)
    Path("pet_train.py").write_text("from torchvision.transforms import ToTensor as augment")
    monkeypatch.setattr(sys, "path", sys.path[:])
    warnings = []

    def command(name, *arguments):
        if name == "bench":
            assert "Bottleneck: " in cli(name, *arguments, "--seconds", 0.2, "--workers", 0).stdout
            return None
        result = cli(name, *arguments, *(["--workers", 1] if name == "build" else []))
        if name == "info":
            warnings.append(result.stderr)
        return result.stdout

    run_page("guide/checking-data.md", {"train:augment": "pet_train:augment"}, command=command)
    assert all(word in warnings[0] for word in ("lizard", "imbalanced", "shares"))
    assert Path("fish.html").read_text().count("<img") >= 57
    assert "train/fish/0.jpg" in Path("fixes.html").read_text()
    assert stored("pets-wds")["train/fish/0.jpg"][1] == "lizard"
