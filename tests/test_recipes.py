"""Run each recipe in docs/guide/tasks/recipes.md from the page, and check what it claims."""

import csv
import io
import json
import os
import re
import shlex
import tarfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import packer
import readers
from tests.conftest import shared_file, unpacked
from tests.support import detection
from tests.support.helpers import cli, picture, write
from tests.support.pages import blocks, path_of
from tests.support.ranks import run_ranks
from tests.support.videos import ffmpeg


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a recipe in an empty folder and returns its variables."""

    def recipe(heading, fmt="wds", **given):
        build = partial(packer.build, format=fmt, workers=1)
        with monkeypatch.context() as patch:
            patch.setattr(packer, "build", build)
            for code in blocks("guide/tasks/recipes.md", "python", heading):
                exec(compile(code, f"recipes.md, {heading}", "exec"), given)
        return given

    monkeypatch.chdir(tmp_path)
    return recipe


def encoded(array, format="PNG"):
    out = io.BytesIO()
    np.save(out, array) if format == "NPY" else Image.fromarray(array).save(out, format)
    return out.getvalue()


def photos(count):
    return {f"{'cat' if i % 2 else 'dog'}/{i}.jpg": picture(i, (60 + i, 48)) for i in range(count)}


@pytest.mark.slow
def test_image_classification(run, fmt):
    write("photos", photos(8))
    found = run("Image classification", fmt)
    assert found["images"].shape == (len(found["train"]), 3, 224, 224)
    assert torch.allclose(found["targets"].sum(1), torch.ones(len(found["train"])))
    assert found["loss"].isfinite() and found["model"].fc.weight.grad.any()
    assert len(found["hits"]) == 8 - len(found["train"]) > 0


@pytest.mark.slow
def test_kornia_augments_each_sample_anew_and_repeats_with_the_seed(run, fmt):
    write("photos", photos(6))
    found = run("Batch augmentation with kornia", fmt)
    assert (found["images"].shape, found["images"].dtype) == ((6, 3, 128, 128), torch.float32)
    same = readers.Loader(found["ds"], 32, device_transform=found["loader"].device_transform)
    assert torch.allclose(next(iter(same))[0], found["images"].cpu(), atol=1e-3)
    plain = next(iter(readers.Loader(found["ds"], 32)))[0] / 255
    normalised = found["augment"][-1](plain)
    assert not torch.allclose(normalised, found["images"].cpu(), atol=0.1)


def test_masks_stay_on_their_images(run, fmt):
    for i in range(8):
        mask = np.zeros((90 + i, 120), np.uint8)
        mask[10 + i : 70, 5 : 50 + i] = 7
        image = np.dstack([mask * 30] * 3)
        write(
            "scenes", {f"images/{i}.jpg": encoded(image, "JPEG"), f"masks/{i}.png": encoded(mask)}
        )
    found = run("Segmentation", fmt)
    images, masks = found["images"], found["masks"]
    assert (images.shape, images.dtype) == ((8, 3, 128, 128), torch.float32)
    assert (masks.shape, masks.dtype) == ((8, 128, 128), torch.int64)
    assert masks.unique().tolist() == [0, 7]
    assert ((images[:, 0] > 0.4) == (masks == 7)).float().mean() > 0.98


@pytest.mark.slow
def test_a_detector_trains_on_two_ranks_resumes_and_learns_the_first_class(tmp_path, fmt):
    found = detection.scenes(24)
    files = detection.images_of(found) | {"train.json": json.dumps(detection.coco(found)).encode()}
    source = write(tmp_path / "cells", files)
    packer.build(source, fmt, tmp_path / "cells-pack", boxes="train.json", workers=1)
    (code,) = blocks("guide/tasks/recipes.md", "python", "Detection")
    (steps, guess, classes), (other_steps, _, _) = run_ranks(
        detection.train_detector, code, tmp_path, 4
    )
    assert len(steps) == len(other_steps) == 3 * 20
    for start in range(0, len(steps), 3):  # the stop was within the second epoch
        seen = [
            i for step in steps[start : start + 3] + other_steps[start : start + 3] for i in step
        ]
        assert sorted(seen) == list(range(100, 124))
    assert (guess["labels"][0], classes[1]) == (1, "red") and guess["scores"][0] > 0.5
    truth = torch.tensor([found["s2"][1][0][1]])
    assert box_iou(guess["boxes"][:1], truth) > 0.5


def test_predictions_are_written_by_path(run, fmt):
    class Brightness(torch.nn.Module):
        def forward(self, images):
            return torch.stack([-images.mean((1, 2, 3)), images.mean((1, 2, 3))], 1)

    def grey(level):
        return encoded(np.full((20, 30, 3), level, np.uint8), "JPEG")

    write("photos", {"train/dark/1.jpg": grey(0), "train/light/1.jpg": grey(255)})
    packer.build("photos", fmt, "photos-pack", workers=1)
    truth = {f'{i}, "é".jpg': "light" if i % 3 else "dark" for i in range(70)}
    write("inbox", {path: grey(230 if name == "light" else 20) for path, name in truth.items()})
    run("Predictions to a CSV", fmt, model=Brightness())
    with open("predictions.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sorted((row["path"], row["label"]) for row in rows) == sorted(truth.items())


@pytest.mark.slow
def test_text_is_paraphrased_once_and_changed_in_each_epoch(run, fmt):
    calls = []

    def back_translate(text):
        calls.append(text)
        return text.replace("this", "that")

    for i in range(30):
        word = "good" if i % 2 else "bad"
        text = f"this film number n{i} was {word} from start to finish" + " indeed" * (i % 5)
        write("reviews", {f"{word}/{i}.txt": text.encode()})
    found = run("Text", fmt, back_translate=back_translate)
    assert sorted(calls) == sorted(text for text, _ in found["originals"]) and len(calls) < 30
    assert len(found["ds"]) == 2 * len(calls) and found["ds"].classes == ["bad", "good"]
    stored = list(readers.open_dataset("paraphrased-pack"))
    assert all(("good" in text) == label for text, label in stored)

    def epoch():
        for tokens, lengths, _ in found["loader"]:
            assert (tokens != found["tokenizer"].pad_id()).sum(1).tolist() == lengths.tolist()
            yield from (tuple(row[:n].tolist()) for row, n in zip(tokens, lengths))

    assert Counter(epoch()) != Counter(epoch())
    words = calls[0].split()
    changes = {name: found[name].augment for name in ("swap", "delete", "replace")}
    made = {
        name: [change(calls[0])[0].split() for _ in range(20)]
        for name, change in {**changes, "insert": found["insert"]}.items()
    }
    assert any(its != words and sorted(its) == sorted(words) for its in made["swap"])
    assert all(len(its) < len(words) for its in made["delete"])
    assert all(len(its) == len(words) + 1 for its in made["insert"])
    assert any("movie" in its and len(its) == len(words) for its in made["replace"])


@pytest.mark.slow
def test_time_series_come_in_augmented_windows(run, fmt):
    for i in range(20):
        wave = np.sin(np.arange(128 + 20 * i)[:, None] / [5, 9, 13]) + 10 * (i % 2)
        write("sensors", {f"{'walk' if i % 2 else 'sit'}/{i}.npy": encoded(wave, "NPY")})
    found = run("Time series", fmt)
    loaders = [readers.Loader(found["train"], 32, shuffle=True) for _ in range(2)]
    (windows, labels), (again, _) = (next(iter(loader)) for loader in loaders)
    assert len(loaders[0]) == 8 and windows.shape == (32, 128, 3) and torch.equal(windows, again)
    assert (windows.mean((1, 2)) > 5).tolist() == labels.bool().tolist()
    assert len(windows[:, 0, 0].unique()) == 32
    recordings = list(found["val"])
    windows, labels, owner = found["every_window"](recordings)
    assert owner.bincount().tolist() == [(len(x) - 128) // 64 + 1 for x, _ in recordings]
    assert (windows.mean((1, 2)) > 5).tolist() == labels.bool().tolist()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_spoken_digits_reach_85_percent(run, tmp_path_factory):
    Path("digits").symlink_to(unpacked(tmp_path_factory, "digits.tar.gz"))
    found = run("Spoken digits", "hdf5")
    assert 250 < len(found["hits"]) < 350
    assert found["hits"].float().mean() >= 0.85
    sound = torch.randn(4000)
    assert any((found["masked"](sound) == 0).all(0).any() for _ in range(20))
    assert any((found["masked"](sound) == 0).all(1).any() for _ in range(20))


def whole_and_resumed(folder, heading, changes, steps):
    """On one rank, train in one go, and again with a stop. Return each run's weights and losses."""
    os.chdir(folder)
    (code,), names = blocks("guide/tasks/recipes.md", "python", heading), {}
    for old, new in {"steps=1000": "steps=0", "num_workers=2": "num_workers=0", **changes}.items():
        assert old in code
        code = code.replace(old, new)
    exec(compile(code, f"recipes.md, {heading}", "exec"), names)
    runs = []
    for stops in [steps], [steps // 2 + 1, steps]:
        if torch.distributed.get_rank() == 0:
            Path("checkpoint.pt").unlink(missing_ok=True)
        losses = []
        for stop in stops:
            torch.distributed.barrier()
            torch.manual_seed(0 if stop == stops[0] else 1)
            model, more = names["train"](stop)
            losses += more
        torch.distributed.barrier()
        runs.append((torch.cat([p.detach().flatten() for p in model.parameters()]), losses))
    return runs


def check_bucket_recipe(heading, fmt, steps, changes=()):
    section = path_of("guide/tasks/recipes.md").read_text().partition(f"## {heading}\n")[2]
    cli(
        *shlex.split(re.search(r"`packer (build .*?)`", section)[1]),
        "--format",
        fmt,
        "--workers",
        1,
    )
    ranks = run_ranks(whole_and_resumed, os.getcwd(), heading, dict(changes), steps)
    for (weights, losses), (resumed_weights, resumed_losses) in ranks:
        assert len(losses) == steps and resumed_losses == pytest.approx(losses, rel=1e-4)
        assert torch.allclose(resumed_weights, weights, atol=1e-4)
        assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:4])
    assert torch.equal(ranks[0][1][0], ranks[1][1][0]) and ranks[0][0][1] != ranks[1][0][1]


@pytest.mark.slow
def test_a_denoiser_trains_on_aspect_buckets_and_resumes(run, fmt):
    for i in range(27):
        pixels = np.full(([48, 64, 96][i % 3], 64 + i, 3), 40 + 170 * (i % 2), np.uint8)
        caption = b"a light wall" if i % 2 else b"a dark wall"
        write("captioned", {f"{i}.jpg": encoded(pixels, "JPEG"), f"{i}.txt": caption})
    smaller = {"area=256**2, step=32": "area=32**2, step=8"}
    check_bucket_recipe("A captioned image model on aspect buckets", fmt, 24, smaller)


@pytest.mark.slow
def test_a_speech_model_trains_on_a_length_budget_and_resumes(run, fmt, digits):
    write("digits", {clip.name: clip.read_bytes() for clip in digits.glob("*_?.wav")})
    check_bucket_recipe("A speech model on a length budget", fmt, 36)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_balancing_finds_the_rare_class(run):
    wanted = {"train/ship": 2000, "train/frog": 50, "test/ship": 200, "test/frog": 200}
    with tarfile.open(shared_file("cifar.tar.gz"), "r|gz") as archive:
        for member in archive:
            folder, _, name = member.name.removeprefix("cifar/").rpartition("/")
            if member.isfile() and int(name.partition(".")[0]) < wanted.get(folder, 0):
                path = f"{folder.replace('test', 'val')}/{name}"
                write("skewed", {path: archive.extractfile(member).read()})
    found = run("An imbalanced set", "lmdb")
    assert len(found["val"]) == 400
    assert found["plain"]["frog"] < 0.6 and found["plain"]["ship"] > 0.95
    assert found["balanced"]["frog"] > 0.8 and found["balanced"]["ship"] > 0.85


@pytest.mark.slow
def test_a_video_classifier_trains_and_resumes(run, fmt):
    """The classes have the same frames in opposite orders, so only time tells them apart."""
    fade = r"color=gray:48x40:d=20,geq=lum=40+7*mod(N\,25)+X/4+T:cb=128:cr=128"
    pieces = ["-g", 25, "-sc_threshold", 0, "-f", "segment", "-segment_time", 0.99]
    for name, direction in (("brighter", "null"), ("darker", "reverse")):
        Path("videos", name).mkdir(parents=True)
        ffmpeg("-f", "lavfi", "-i", f"{fade},{direction}", *pieces, f"videos/{name}/%d.mp4")
    check_bucket_recipe("Video classification", fmt, 24, {"Crop(112": "Crop(16"})
