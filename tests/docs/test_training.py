"""The pages on training and reading. test_frameworks.py runs those of guide/several-gpus.md."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from tests.support.helpers import cli, cli_json, images, write
from tests.support.pages import blocks, run_page


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pack():
    cli("build", write("images", images(6)), "--workers", 1)


def in_one_process(command, *arguments):
    """Run a page's `packer build` or `packer bench` without workers."""
    if command == "bench":
        assert "Bottleneck: " in cli(command, *arguments, "--seconds", 0.2, "--workers", 0).stdout
    else:
        cli(command, *arguments, "--workers", 1)


@pytest.mark.slow
def test_training_fast(monkeypatch, capsys):
    write("images", images(2))
    Path("fast_train.py").write_text(blocks("guide/training-fast.md", "python")[0])
    monkeypatch.setattr(sys, "path", sys.path[:])
    changes = {"train:augment": "fast_train:augment", "range(3)": "range(1)"}
    found = run_page("guide/training-fast.md", changes, {"__name__": "__main__"}, in_one_process)

    printed = capsys.readouterr().out
    assert re.match(r"epoch 0: waited for data \d+% of the time", printed)
    assert "compiled" in printed and "per sample" not in printed
    assert found["model"].fc.weight.grad.any()
    ((brightened, _),) = found["loader"]
    assert (brightened.shape, brightened.dtype) == ((2, 3, 224, 224), torch.float32)
    assert cli_json("info", "images-wds")["options"]["quality"] == 90


def test_choosing_samples(capsys):
    write("images", images(8) | images(12, classes=["dog"], start=8))
    write("more", images(4, classes=["bird", "cat"]))
    found = run_page("guide/sampling.md", command=in_one_process)

    assert capsys.readouterr().out == "{'cat': 9, 'dog': 9}\n"
    held_out, trained = (found[name].table()["path"] for name in ("val", "train"))
    assert sorted(held_out + trained) == sorted(found["dataset"].paths)
    assert [found[name].total for name in ("val", "cats", "chosen", "no_drafts")] == [2, 4, 2, 20]
    assert found["mostly_cats"].targets.count(0) == 15
    assert found["hard_ones_often"].paths.count("cat/0.jpg") >= 3
    assert found["both"].classes == ["cat", "dog", "bird"]
    cats = [int((labels == 0).sum()) for _, labels in found["loader"]]
    assert len(cats) == len(found["loader"]) > 1 and min(cats) >= 2


def test_datasets(pack):
    assert run_page("reference/reading/datasets.md")["images"].shape == (6, 3, 16, 16)


def test_padding():
    Path("digits/0").mkdir(parents=True)
    for n in range(40):
        soundfile.write(f"digits/0/{n}.wav", np.zeros(100 + n), 8000)
    cli("build", "digits", "--workers", 1)
    found = run_page("reference/reading/loader.md")
    assert len(list(found["loader"])) == len(found["loader"]) == 2
    assert len(found["packed"].data) == found["lengths"].sum()


def test_a_fused_pipeline_prints_as_shown(capsys):
    run_page("reference/reading/images.md")
    (shown,) = blocks("reference/reading/images.md", "text")
    pattern = re.escape(shown).replace(r"\.\.\.", ".*")
    assert re.fullmatch(pattern, capsys.readouterr().out)


def test_timms_recipe(pack):
    pytest.importorskip("timm")
    image, _ = next(iter(run_page("reference/reading/augmentations.md")["ds"]))
    assert image.shape == (3, 224, 224)
