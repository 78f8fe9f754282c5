"""The tolerances that docs/reference/reading/images.md states, on real photos."""

import csv
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from packer.media.image.recode import ImageOptions
from readers.images import fuse
from tests.conftest import shared_file
from tests.readers.images.support import MEAN, STD


def errors(paths, side, **options):
    """Yield each photo's absolute difference from torchvision, in levels of 255."""
    compose = v1.Compose([v1.Resize(side * 8 // 7), v1.CenterCrop(side), v1.PILToTensor()])
    fused = fuse(compose, **options)
    for path in paths:
        with Image.open(path) as image:
            expected = compose(ImageOps.exif_transpose(image).convert("RGB"))
        yield (fused.load([path.read_bytes()], "RGB", True)[0].float() - expected).abs()


def test_full_scale_decoding_is_within_two_levels(imagenet):
    for error in errors(sorted(imagenet.glob("*/*"))[::4], 224, reduced_scale=False):
        assert error.max() <= 2
        assert error.mean() < 0.1


@pytest.mark.parametrize("side", [70, 35])
def test_reduced_scale_decoding_is_within_one_level_on_average(imagenet, side):
    means = torch.stack([error.mean() for error in errors(sorted(imagenet.glob("*/*"))[::5], side)])
    assert 0.1 < means.mean() < 1
    assert means.max() < 3


def test_photos_in_every_orientation_come_out_upright(exif_photos):
    paths = sorted(exif_photos.glob("*.jpg"))
    assert len(paths) >= 8
    assert max(error.max() for error in errors(paths, 224, reduced_scale=False)) <= 2
    assert max(error.mean() for error in errors(paths, 224)) < 3


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
@pytest.mark.timeout(600)  # it runs a ResNet on one thread, beside other tests
@pytest.mark.exhaustive
def test_a_pretrained_model_loses_under_one_point_against_imagefolder(imagenet):
    timm = pytest.importorskip("timm")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model = model.to(memory_format=torch.channels_last)
    with shared_file("imagenet-labels.csv").open() as file:
        labels = {row["file"]: int(row["imagenet_index"]) for row in csv.DictReader(file)}
    steps = [v1.Resize(256), v1.CenterCrop(224), v1.ToTensor(), v1.Normalize(MEAN, STD)]
    folder, fused = ImageFolder(imagenet, v1.Compose(steps)), fuse(v1.Compose(steps))
    paths = [Path(name) for name, _ in folder.samples]
    right = lost = 0
    for start in range(0, len(paths), 5):
        some = paths[start : start + 5]
        truth = torch.tensor([labels[path.relative_to(imagenet).as_posix()] for path in some])
        plain = [path.read_bytes() for path in some]
        batch = fused.load(plain, "RGB", True)
        tiled = fused.load([ImageOptions(tiled=True).apply(data) for data in plain], "RGB", True)
        assert torch.equal(batch, tiled)  # so one score stands for both
        with torch.inference_mode():
            hits = model(fused.finish(batch)).argmax(1) == truth
            right += int(hits.sum())
            # ImageFolder can only lead on the photos that were missed here.
            for i in (~hits).nonzero().flatten().tolist():
                lost += int(model(folder[start + i][0][None]).argmax() == truth[i])
    assert right > 0.65 * len(paths)
    assert lost < 0.01 * len(paths)
