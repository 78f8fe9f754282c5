"""Run the pages in docs/guide/tasks and their reference pages, and check what they claim."""

import contextlib
import csv
import io
import json
import os
import shlex
import sys
import tarfile
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.models.detection.faster_rcnn import FasterRCNN
from torchvision.transforms import v2

import packer
import readers
from tests.conftest import shared_file, unpacked
from tests.support import detection
from tests.support.helpers import ROOT, cli, cli_json, images, picture, write
from tests.support.pages import blocks, run_page
from tests.support.ranks import run_ranks
from tests.support.videos import ffmpeg

# A change to a page, which notes each step's loss in the variable `losses`.
NOTE_LOSSES = {"optimizer.step()": "optimizer.step(); losses.append(loss.item())"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def command(fmt, monkeypatch):
    """Runs a page's commands. Its builds are in the test's format, and start no processes."""

    def run(name, *arguments):
        flags = {"build": ["--format", fmt, "--workers", 1], "update": ["--workers", 1]}
        cli(name, *arguments, *flags.get(name, []))

    monkeypatch.setattr(packer, "build", partial(packer.build, format=fmt, workers=1))
    return run


def run_commands(shell_blocks, command):
    for line in "".join(shell_blocks).replace("\\\n", "").splitlines():
        command(*shlex.split(line)[1:])


def run_code(code, names, changes=()):
    """Run some of a page's code after these replacements, and return its variables."""
    for old, new in dict(changes).items():
        assert old in code
        code = code.replace(old, new)
    exec(code, names)
    return names


def in_place_of_the_loop(program, replacement):
    """Return a program with other code for its last loop. One process can run it several times."""
    before_the_loop, _, _ = program.rpartition("\nfor ")
    start = "dist.init_process_group"
    return f"{before_the_loop}\n" + replacement.replace(start, f"dist.is_initialized() or {start}")


def assert_falling(losses):
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:4])


def encoded(array, format="PNG"):
    out = io.BytesIO()
    np.save(out, array) if format == "NPY" else Image.fromarray(array).save(out, format)
    return out.getvalue()


def photos(count):
    return {f"{'cat' if i % 2 else 'dog'}/{i}.jpg": picture(i, (60 + i, 48)) for i in range(count)}


@pytest.mark.slow
def test_classification_with_mixup_and_kornia(command):
    write("photos", photos(8))
    run_commands(blocks("guide/tasks/classification.md", "sh")[:1], command)
    program, mixup, kornia, _ = blocks("guide/tasks/classification.md", "python")
    found = run_code(program + mixup + kornia, {})
    count = len(found["train"])
    assert found["images"].shape == found["mixed"].shape == (count, 3, 224, 224)
    assert torch.allclose(found["soft_labels"].sum(1), torch.ones(count))
    assert found["loss"].isfinite() and found["model"].fc.weight.grad.any()
    assert len(found["hits"]) == 8 - count > 0

    augmented, crops = found["augmented"].cpu(), found["crops"]
    assert (augmented.shape, augmented.dtype) == ((count, 3, 128, 128), torch.float32)
    same_seed = readers.Loader(crops, 32, device_transform=found["loader"].device_transform)
    assert torch.allclose(next(iter(same_seed))[0], augmented, atol=1e-3)
    only_normalised = found["on_device"][-1](next(iter(readers.Loader(crops, 32)))[0] / 255)
    assert not torch.allclose(only_normalised, augmented, atol=0.1)


def test_predictions_are_written_by_path(command):
    def brightness(images):
        return torch.stack([-images.mean((1, 2, 3)), images.mean((1, 2, 3))], 1)

    def grey(level):
        return encoded(np.full((20, 30, 3), level, np.uint8), "JPEG")

    write("photos", {f"dark/{i}.jpg": grey(i) for i in range(4)})
    write("photos", {f"light/{i}.jpg": grey(255 - i) for i in range(4)})
    truth = {f'{i}, "é".jpg': "light" if i % 3 else "dark" for i in range(70)}
    write("inbox", {path: grey(230 if name == "light" else 20) for path, name in truth.items()})
    run_commands(blocks("guide/tasks/classification.md", "sh"), command)
    program, *_, predictions = blocks("guide/tasks/classification.md", "python")
    datasets, _, _ = program.partition("\nmodel = ")
    run_code(datasets + predictions, {"model": brightness})
    with open("predictions.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sorted((row["path"], row["label"]) for row in rows) == sorted(truth.items())


def recall(balance):
    """Train a linear model. For each class, return the share of its samples that it then finds."""
    torch.manual_seed(0)
    train = readers.open_dataset("skewed-pack", split="train", shuffle=True, balance=balance)
    val = readers.open_dataset("skewed-pack", split="val")
    model = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(192, len(train.classes)))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    loader = readers.Loader(train, batch_size=32)
    for _ in range(5):
        for pixels, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pixels / 255 - 0.5), labels).backward()
            optimizer.step()
    guesses = torch.cat([model(x / 255 - 0.5).argmax(1) for x, _ in readers.Loader(val, 256)])
    truth = torch.tensor(val.targets)
    assert len(truth) == 400
    shares = [(guesses[truth == i] == i).float().mean().item() for i in range(len(val.classes))]
    return dict(zip(val.classes, shares))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_balancing_finds_the_rare_class():
    wanted = {"train/ship": 2000, "train/frog": 50, "test/ship": 200, "test/frog": 200}
    with tarfile.open(shared_file("cifar.tar.gz"), "r|gz") as archive:
        for member in archive:
            folder, _, name = member.name.removeprefix("cifar/").rpartition("/")
            if member.isfile() and int(name.partition(".")[0]) < wanted.get(folder, 0):
                path = f"{folder.replace('test', 'val')}/{name}"
                write("skewed", {path: archive.extractfile(member).read()})
    packer.build("skewed", "lmdb", "skewed-pack", workers=1)
    plain, balanced = recall(balance=False), recall(balance=True)
    print(f"as it is: {plain}\nwith balance=True: {balanced}")
    assert plain["frog"] < 0.6 and plain["ship"] > 0.95
    assert balanced["frog"] > 0.8 and balanced["ship"] > 0.85


def test_masks_stay_on_their_images(command):
    for i in range(8):
        mask = np.zeros((90 + i, 120), np.uint8)
        mask[10 + i : 70, 5 : 50 + i] = 7
        image = encoded(np.dstack([mask * 30] * 3), "JPEG")
        write("scenes", {f"images/{i}.jpg": image, f"masks/{i}.png": encoded(mask)})
    found = run_page("guide/tasks/segmentation.md", command=command)
    pixels, masks = found["images"], found["masks"]
    assert (pixels.shape, pixels.dtype) == ((8, 3, 128, 128), torch.float32)
    assert (masks.shape, masks.dtype) == ((8, 128, 128), torch.int64)
    assert masks.unique().tolist() == [0, 7, 255]
    assert ((pixels[:, 0] > 0.4) == (masks == 7)).float().mean() > 0.98
    assert found["loss"].isfinite() and found["counted"] == sum(range(90, 98)) * 120


class PatchFinder(nn.Module):
    """A perfect detector for the scenes of `support.detection`."""

    def forward(self, images):
        for image in images:
            masks = image > 0.5
            labels = masks.flatten(1).any(1).nonzero()[:, 0]
            boxes = torchvision.ops.masks_to_boxes(masks[labels]) + torch.tensor([0, 0, 1, 1])
            yield {"boxes": boxes, "labels": labels + 1, "scores": torch.ones(len(labels))}


SMALLER_DETECTOR = {
    "model = faster_rcnn(": "model = tiny_detector(",
    "(320, 320)": "(64, 64)",
    "lr=1e-3": "lr=5e-3",
}


def test_a_detector_trains_and_its_scoring_is_right(command):
    scenes = detection.scenes(4)
    annotations = json.dumps(detection.coco(scenes)).encode()
    for split in ("train", "val"):
        write("coco", detection.images_of(scenes, f"{split}2017"))
        write("coco", {f"annotations/instances_{split}2017.json": annotations})
    write("yolo", detection.images_of(scenes) | detection.annotated("yolo", scenes)[0])
    write("yolo", {"data.yaml": b"train: images\nnames: [red, green, blue]"})
    write("VOC2007", detection.images_of(scenes, "JPEGImages"))
    write("VOC2007/Annotations", detection.annotated("voc", scenes)[0])
    builds = blocks("guide/tasks/detection.md", "sh")
    run_commands([build.replace("640", "60") for build in builds], command)

    program, scoring, _ = blocks("guide/tasks/detection.md", "python")
    found = run_code(program, {"tiny_detector": detection.tiny_detector}, SMALLER_DETECTOR)
    assert found["model"].backbone[0].weight.grad.any()
    found = run_code(scoring, found | {"model": PatchFinder()})
    assert found["scoring"].stats[1] > 0.99  # the precision at an overlap of a half


def stop_and_resume_the_detector(folder, steps_before_stop):
    """On one rank, return the image ids of each step, a prediction and the classes."""
    os.chdir(folder)
    program, _, on_ranks = blocks("guide/tasks/detection.md", "python")
    code = in_place_of_the_loop(program, on_ranks)
    steps, forward, is_first_run = [], FasterRCNN.forward, True

    def watched(model, images, targets):
        if is_first_run and len(steps) == steps_before_stop:
            raise InterruptedError
        steps.append([target["image_id"] for target in targets])
        return forward(model, images, targets)

    torch.manual_seed(0)
    FasterRCNN.forward = watched
    with contextlib.suppress(InterruptedError):
        run_code(code, {"tiny_detector": detection.tiny_detector}, SMALLER_DETECTOR)
    torch.distributed.barrier()
    assert len(steps) == steps_before_stop
    is_first_run = False
    found = run_code(code, {"tiny_detector": detection.tiny_detector}, SMALLER_DETECTOR)
    image = v2.functional.to_image(Image.open("cells/images/s2.jpg")) / 255
    with torch.no_grad():
        (prediction,) = forward(found["model"].eval(), [image])
    return steps, prediction, found["train"].classes


@pytest.mark.slow
def test_a_detector_trains_on_two_ranks_resumes_and_learns_the_first_class(tmp_path, fmt):
    scenes = detection.scenes(24)
    write("cells", detection.images_of(scenes))
    write("cells", {"train.json": json.dumps(detection.coco(scenes)).encode()})
    packer.build("cells", fmt, "coco-pack", boxes="train.json", workers=1)
    (steps, guess, classes), (other_steps, _, _) = run_ranks(
        stop_and_resume_the_detector, tmp_path, 4
    )
    assert len(steps) == len(other_steps) == 3 * 20
    for start in range(0, len(steps), 3):  # the stop was within the second epoch
        epoch = steps[start : start + 3] + other_steps[start : start + 3]
        assert sorted(image_id for step in epoch for image_id in step) == list(range(100, 124))
    assert (guess["labels"][0], classes[1]) == (1, "red") and guess["scores"][0] > 0.5
    truth = torch.tensor([scenes["s2"][1][0][1]])
    assert torchvision.ops.box_iou(guess["boxes"][:1], truth) > 0.5


@pytest.mark.slow
def test_simclr_gets_two_different_views(command):
    write("photos", photos(2))
    found = run_page("guide/tasks/self-supervised.md", command=command)
    assert found["first"].shape == (2, 3, 224, 224)
    assert not torch.equal(found["first"], found["second"])
    assert found["partners"].tolist() == [2, 3, 0, 1]
    assert found["loss"].isfinite() and found["model"].fc.weight.grad.any()
    assert [view.shape[-1] for view in found["views"]] == [224, 224, 96, 96]


def pack_captioned_walls(count, command):
    for i in range(count):
        pixels = np.full(([48, 64, 96][i % 3], 64 + i, 3), 40 + 170 * (i % 2), np.uint8)
        caption = b"a light wall" if i % 2 else b"a dark wall"
        write("captioned", {f"{i}.jpg": encoded(pixels, "JPEG"), f"{i}.txt": caption})
    run_commands(blocks("guide/tasks/diffusion.md", "sh"), command)


def test_images_and_their_latents_come_in_aspect_buckets(command):
    pack_captioned_walls(4, command)
    program, latents, _ = blocks("guide/tasks/diffusion.md", "python")
    found = run_code(program, {})
    buckets = found["buckets"]
    assert found["batch"]["image"].shape[2:] in buckets.shapes
    assert {(224, 288), (320, 192)} <= set(buckets.shapes)
    stored = run_code(latents, found)["encoded"]
    for bucket_by in buckets, "latent":
        batches = list(readers.Loader(stored, 4, bucket_by=bucket_by))
        assert sum(len(batch["latent"]) for batch in batches) == 4
        for height, width in (batch["latent"].shape[2:] for batch in batches):
            assert (8 * height, 8 * width) in buckets.shapes


def train_the_denoiser_with_and_without_a_stop(folder, steps):
    """On one rank, return the weights and the losses of both runs."""
    os.chdir(folder)
    program, _, on_ranks = blocks("guide/tasks/diffusion.md", "python")
    code, runs = in_place_of_the_loop(program, on_ranks), []
    for checkpoint, stops in {"whole.pt": [steps], "stopped.pt": [steps // 2 + 1, steps]}.items():
        losses = []
        for seed, stop in enumerate(stops):
            torch.manual_seed(seed)
            smaller = {"area=256**2, step=32": "area=32**2, step=8", "1000": str(stop)}
            found = run_code(code, {}, smaller | {"last.pt": checkpoint})
            losses += found["losses"]
            torch.distributed.barrier()
        runs.append((nn.utils.parameters_to_vector(found["model"].parameters()).detach(), losses))
    return runs


def assert_resumes_exactly(ranks, steps):
    """Each of two ranks has trained for so many steps: in one go, and with a stop."""
    for (weights, losses), (resumed_weights, resumed_losses) in ranks:
        assert len(losses) == steps and resumed_losses == pytest.approx(losses, rel=1e-4)
        assert torch.allclose(resumed_weights, weights, atol=1e-4)
        assert_falling(losses)
    (_, (weights, losses)), (_, (other_weights, other_losses)) = ranks
    assert torch.equal(weights, other_weights) and losses != other_losses


@pytest.mark.slow
def test_a_denoiser_trains_on_two_ranks_and_resumes(tmp_path, command):
    pack_captioned_walls(27, command)
    assert_resumes_exactly(run_ranks(train_the_denoiser_with_and_without_a_stop, tmp_path, 24), 24)


@pytest.mark.slow
def test_a_speech_model_trains_within_its_budget(command, digits):
    write("digits", {clip.name: clip.read_bytes() for clip in digits.glob("*_[0-4].wav")})
    found = run_page("guide/tasks/speech.md", NOTE_LOSSES, {"losses": []}, command)
    assert len(found["losses"]) == 3 * len(found["loader"])
    assert_falling(found["losses"])
    sound = torch.randn(4000)
    assert any((found["masked"](sound) == 0).all(0).any() for _ in range(20))
    assert any((found["masked"](sound) == 0).all(1).any() for _ in range(20))

    def loader(rank):
        options = {"split": "train", "shuffle": True, "rank": rank, "world_size": 2}
        sounds = readers.open_dataset("digits-pack", **options)
        return readers.Loader(sounds, max_batch_length=16, collate_fn=readers.pad_collate)

    for rank in range(2):
        whole, stopped, resumed = (
            [padded for padded, _, _ in loader(rank)],
            loader(rank),
            loader(rank),
        )
        assert len(whole) == len(loader(0)) and max(map(torch.numel, whole)) <= 16 * 8000
        list(islice(stopped, 2))
        resumed.load_state_dict(stopped.state_dict())
        for expected, (padded, _, _) in zip(whole[2:], resumed, strict=True):
            assert torch.equal(padded, expected)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_spoken_digits_reach_85_percent(tmp_path_factory):
    Path("digits").symlink_to(unpacked(tmp_path_factory, "digits.tar.gz"))
    hits = run_page("guide/tasks/speech.md")["hits"]
    assert 250 < len(hits) < 350 and hits.float().mean() >= 0.85


def write_fading_videos():
    """The classes have the same frames in opposite orders, so only time tells them apart."""
    fade = r"color=gray:48x40:d=12,geq=lum=40+7*mod(N\,25)+X/4+T:cb=128:cr=128"
    pieces = ["-g", 25, "-sc_threshold", 0, "-f", "segment", "-segment_time", 0.99]
    for name, direction in (("brighter", "null"), ("darker", "reverse")):
        Path("videos", name).mkdir(parents=True)
        ffmpeg("-f", "lavfi", "-i", f"{fade},{direction}", *pieces, f"videos/{name}/%d.mp4")


@pytest.mark.slow
def test_a_video_classifier_learns_the_direction_of_time(command):
    write_fading_videos()
    changes = NOTE_LOSSES | {"ResizedCrop(112": "ResizedCrop(16"}
    found = run_page("guide/tasks/video.md", changes, {"losses": []}, command)
    assert found["clips"].shape == (4, 8, 3, 16, 16)
    assert_falling(found["losses"])
    with pytest.warns(UserWarning, match="superseded"):  # by the page's last example
        assert next(iter(found["val"]))[0].shape == (8, 3, 112, 112)
    assert found["padded"].shape == (8, 25, 3, 40, 48)
    for video, colours, _ in readers.open_dataset("videos-pack", fields=["video", "colours"]):
        assert np.allclose(video.float().mean((2, 3)), colours, atol=0.01)


# For each page: its outputs for a batch, in terms of its own variables, and changes for speed.
ON_TWO_RANKS = {
    "speech": (lambda names, padded, lengths: names["scores"](padded, lengths), {}),
    "video": (
        lambda names, clips: names["model"](clips.transpose(1, 2) - 0.5),
        {"ResizedCrop(112": "ResizedCrop(16"},
    ),
}


def train_under_ddp_with_and_without_a_stop(folder, task, steps):
    """On one rank, train a page's model on its loader. Return both runs' weights and losses."""
    os.chdir(folder)
    torch.distributed.init_process_group("gloo")
    outputs, changes = ON_TWO_RANKS[task]
    before_the_loop, _, _ = blocks(f"guide/tasks/{task}.md", "python")[0].partition("\nfor epoch")
    runs = []
    for stops in ([steps], [steps // 2 + 1, steps]):
        losses, saved = [], {}
        for seed, stop in enumerate(stops):
            torch.manual_seed(seed)
            names = run_code(before_the_loop, {}, changes)
            parts = {name: names[name] for name in ("model", "optimizer", "loader")}
            for name, state in saved.items():
                parts[name].load_state_dict(state)
            names["model"] = nn.parallel.DistributedDataParallel(parts["model"])
            while len(losses) < stop:
                for *inputs, labels in islice(parts["loader"], stop - len(losses)):
                    loss = nn.functional.cross_entropy(outputs(names, *inputs), labels)
                    parts["optimizer"].zero_grad()
                    loss.backward()
                    parts["optimizer"].step()
                    losses.append(loss.item())
            saved = {name: part.state_dict() for name, part in parts.items()}
        runs.append((nn.utils.parameters_to_vector(parts["model"].parameters()).detach(), losses))
    return runs


@pytest.mark.slow
@pytest.mark.parametrize("task", ON_TWO_RANKS)
def test_speech_and_video_train_on_two_ranks_and_resume(tmp_path, command, digits, task):
    if task == "speech":
        write("digits", {clip.name: clip.read_bytes() for clip in digits.glob("*_[0-4].wav")})
    else:
        write_fading_videos()
    run_commands(blocks(f"guide/tasks/{task}.md", "sh")[:1], command)
    ranks = run_ranks(train_under_ddp_with_and_without_a_stop, tmp_path, task, 36)
    assert_resumes_exactly(ranks, 36)


@pytest.mark.slow
def test_text_is_changed_in_each_epoch_and_paraphrased_once(command):
    for i in range(30):
        word = "good" if i % 2 else "bad"
        text = f"this film number n{i} was {word} from start to finish" + " indeed" * (i % 5)
        write("reviews", {f"{word}/{i}.txt": text.encode()})
    found = run_page("guide/tasks/text.md", command=command)
    assert found["loss"].isfinite() and found["words"].weight.grad.any()

    def epoch():
        for tokens, lengths, _ in found["loader"]:
            assert (tokens != found["tokenizer"].pad_id()).sum(1).tolist() == lengths.tolist()
            yield from (tuple(row[:length].tolist()) for row, length in zip(tokens, lengths))

    assert Counter(epoch()) != Counter(epoch())
    texts = [text for text, _ in found["originals"]]
    words = texts[0].split()
    changes = {name: found[name].augment for name in ("swap", "delete", "replace")}
    made = {
        name: [change(texts[0])[0].split() for _ in range(20)]
        for name, change in {**changes, "insert": found["insert"]}.items()
    }
    assert any(new != words and sorted(new) == sorted(words) for new in made["swap"])
    assert all(len(new) < len(words) for new in made["delete"])
    assert all(len(new) == len(words) + 1 for new in made["insert"])
    assert any("movie" in new and len(new) == len(words) for new in made["replace"])

    paraphrased = readers.open_dataset("paraphrased-pack")
    assert len(texts) < 30 and paraphrased.classes == ["bad", "good"]
    expected = texts + [found["back_translate"](text) for text in texts]
    assert sorted(paraphrased) == sorted((text, "good" in text) for text in expected)


@pytest.mark.slow
def test_time_series_come_in_augmented_windows(command):
    for i in range(20):
        wave = np.sin(np.arange(128 + 20 * i)[:, None] / [5, 9, 13]) + 10 * (i % 2)
        write("sensors", {f"{'walk' if i % 2 else 'sit'}/{i}.npy": encoded(wave, "NPY")})
    found = run_page("guide/tasks/time-series.md", command=command)
    assert torch.equal(found["scores"].argmax(1), found["labels"])
    loaders = [readers.Loader(found["train"], 32, shuffle=True) for _ in range(2)]
    (windows, labels), (again, _) = (next(iter(loader)) for loader in loaders)
    assert len(loaders[0]) == 8 and windows.shape == (32, 128, 3) and torch.equal(windows, again)
    assert (windows.mean((1, 2)) > 5).tolist() == labels.bool().tolist()
    assert len(windows[:, 0, 0].unique()) == 32
    recordings = list(found["val"])
    windows, owners, labels = found["every_window"](recordings)
    assert owners.bincount().tolist() == [(len(x) - 128) // 64 + 1 for x, _ in recordings]
    assert (windows.mean((1, 2)) > 5).tolist() == labels[owners].bool().tolist()


@pytest.mark.slow
def test_a_probe_learns_from_embeddings_and_only_new_ones_are_computed(command):
    pytest.importorskip("timm")

    def add_a_photo_before_the_update(name, *arguments):
        if name == "update":
            write("photos", images(1, start=4))
        command(name, *arguments)

    write("photos", images(4))
    found = run_page("guide/tasks/embeddings.md", command=add_a_photo_before_the_update)
    assert torch.equal(found["probe"](found["embeddings"]).argmax(1), found["labels"])
    assert found["report"].computed == 1
    lines = Path("embeddings.jsonl").read_text().splitlines()
    assert [len(json.loads(line)["embedding"]) for line in lines] == [512] * 5


def test_the_reference_on_buckets():
    sizes = [(60, 60), (90, 40), (40, 90), (64, 48)]
    write("photos", {f"c{i // 2}/{i}.jpg": picture(i, size) for i, size in enumerate(sizes)})
    packer.build("photos", out="photos-pack", workers=1)
    found = run_page("reference/reading/buckets.md")
    assert len(found["by_class"]) == len(found["by_orientation"]) == 2


@pytest.mark.slow
def test_the_reference_on_derived_fields(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write("images", images(4))
    names = {}
    for code in blocks("reference/operating/derived-fields.md", "python"):
        run_code(code, names)
    assert np.array_equal(names["thumbnail"], names["image"].resize((8, 8)))

    (jobs,) = blocks("reference/operating/derived-fields.md", "toml")
    functions = b"thumbnails = latents = lambda images: [image.width for image in images]"
    write(".", {"jobs.toml": jobs.encode(), "embed.py": functions})
    (job,) = cli_json("run", "jobs.toml")["jobs"]
    assert [field["computed"] for field in job["derived"]] == [0, 4]
