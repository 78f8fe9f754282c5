"""Each transform runs in its place, and a pipeline gives what its `Compose` gives."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from packer.base.errors import UsageError
from readers.images import fuse
from tests.readers.images.support import (
    MEAN,
    SMALL,
    STD,
    assert_matches,
    files,
    places,
    run,
)
from tests.support.pictures import opened


def test_geometry_after_a_conversion_is_fused_where_it_means_the_same():
    to_float = v2.ToDtype(torch.float32, scale=True)
    for first in ([v2.ToImage(), v2.ToDtype(torch.uint8, scale=True)], [v1.ToTensor()]):
        compose = v2.Compose([*first, v2.Resize(40), v2.CenterCrop(50), to_float])
        assert "per sample" not in places(compose)
        assert_matches(compose, files("baseline"), 1.01 / 255)
    for last in (
        v2.Resize(40, antialias=False),
        v2.Resize(200, "bicubic"),
        v2.Pad(2, fill=1),
        v2.Compose([v2.Normalize(MEAN, STD), v2.Pad(2)]),
    ):
        compose = v2.Compose([v1.ToTensor(), last])
        assert places(compose)[-1] == "per sample"
        assert_matches(compose, files("baseline"), 1e-6)


def test_other_transforms_run_in_their_place_on_the_type_they_expect():
    seen = []

    def note(sample):
        seen.append(type(sample))
        return sample

    steps = [v2.CenterCrop(20), note, v2.RandomInvert(1), v2.RandomHorizontalFlip(1), v2.ToImage()]
    steps += [note, v2.ToDtype(torch.float32, scale=True), note, v2.ToPureTensor(), note]
    compose = v2.Compose(steps)
    run(compose, files("baseline", count=2))
    assert seen == [Image.Image] * 2 + [tv_tensors.Image] * 4 + [torch.Tensor] * 2
    assert assert_matches(compose, files("baseline")).shape == (3, 3, 20, 20)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Grayscale(), v1.ToTensor(), v1.Normalize([0.5], [0.5])],
        [v1.Grayscale(), v1.ToTensor(), v2.Normalize(MEAN, STD)],
        [v1.ToTensor(), torch.flatten],
        [np.array, v1.ToTensor()],
        [lambda image: image.convert("F"), v1.ToTensor()],
        [v1.FiveCrop(9), lambda crops: torch.stack([v1.ToTensor()(c) for c in crops])],
        [v1.ToTensor(), lambda x: x * 2, v1.Normalize(MEAN, STD)],
        [v2.ToDtype(torch.float32, scale=True), v2.PILToTensor()],
        [v1.ToTensor(), v1.ToPILImage(), v1.CenterCrop(5), v1.ToTensor()],
    ],
)
def test_unusual_pipelines_give_what_compose_gives(steps):
    assert_matches(v1.Compose([v1.CenterCrop(20), *steps]), files("baseline"), 1e-6)


def test_a_subclass_is_not_mistaken_for_its_parent():
    class CenterCrop(v1.CenterCrop):
        def forward(self, image):
            return image.crop((0, 0, 7, 7))

    assert_matches(v1.Compose([CenterCrop(20), v1.ToTensor()]), files("baseline"))


def test_results_that_cannot_be_stacked_come_as_a_finished_list():
    images = files("baseline", count=2) + files("png", SMALL, 1) + files("baseline", count=1)
    compose = v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])
    assert isinstance(assert_matches(compose, images), list)
    crops = run(v1.CenterCrop(9), images)
    assert [crop.tobytes() for crop in crops] == [
        v1.CenterCrop(9)(opened(data)).tobytes() for data in images
    ]
    assert run(compose, []) == []


def test_a_fused_pipeline_pickles_and_still_takes_decoded_images():
    compose = v1.Compose([v1.Resize(20), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    copy, images = pickle.loads(pickle.dumps(fuse(fuse(compose)))), files("tiled")
    assert torch.equal(copy.finish(copy.load(images, "RGB", True)), run(compose, images))
    assert torch.equal(copy(opened(images[0])), compose(opened(images[0])))


def test_repr_says_where_each_transform_runs():
    inner = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])
    compose = v2.Compose([inner, v2.AugMix(), v2.ColorJitter(0.1), v2.ToImage()])
    assert places(compose) == [*["while decoding"] * 2, "per sample", "compiled", "per batch"]
    assert "ColorJitter(" in repr(fuse(compose))


def test_mistakes_in_the_pipeline_are_not_blamed_on_the_data():
    with pytest.raises(UsageError, match="Compose"):
        fuse([v1.ToTensor()])
    with pytest.raises(UsageError, match="pad_if_needed"):
        run(v1.RandomCrop(500), files("baseline"))
    with pytest.raises(ValueError, match="max_size"):
        run(v1.Resize(50, max_size=40), files("baseline"))
    with pytest.raises(TypeError, match="float"):
        run(v1.Compose([v1.PILToTensor(), v1.Normalize(MEAN, STD)]), files("baseline"))


@pytest.mark.slow
def test_torchvision_is_imported_only_once_fuse_is_called():
    code = "import sys, readers.images; print('torchvision' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
