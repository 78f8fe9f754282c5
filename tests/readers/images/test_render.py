"""Batches of all kinds of files, damaged ones included."""

import random

import pytest
import torch
from torchvision import transforms as v1

from packer.base.errors import BadSample
from packer.media.image import decode
from readers.images import fuse
from tests.packer.media.image.test_jpeg import mutate
from tests.readers.images.support import LARGE, SMALL, STORED, assert_matches, files, run
from tests.support.pictures import encode, picture


def test_a_batch_may_mix_every_kind_of_file():
    images = [data for kind in STORED for size in (SMALL, LARGE) for data in files(kind, size, 1)]
    for mode in ("RGB", "L"):
        compose = v1.Compose([v1.Resize((20, 20)), v1.PILToTensor()])
        assert assert_matches(compose, images, 1, mode).shape == (18, len(mode), 20, 20)


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "RGBA", "1", "I;16"])
def test_unchanged_images_follow_pillows_rules_for_their_mode(mode):
    images = [encode(picture(*SMALL, "L", seed).convert(mode), "PNG") for seed in range(2)]
    compose = v1.Compose([v1.Resize(12), v1.CenterCrop(9), v1.ToTensor()])
    assert_matches(compose, images, 1.01 / 255 if mode in ("L", "RGB") else 0, "unchanged")


@pytest.mark.parametrize("last", [v1.PILToTensor(), v1.ToTensor()])
@pytest.mark.parametrize("first", [v1.Resize(20), v1.RandomCrop(20, 2), v1.RandomVerticalFlip(1)])
@pytest.mark.parametrize("count", [1, 3])
def test_grey_batches_do_not_turn_a_model_channels_last(first, last, count):
    for kind in ("grey", "pgm"):
        batch = run(v1.Compose([first, last]), files(kind, SMALL, count), "L")
        assert batch.stride() == torch.empty(batch.shape).stride()


def test_reduced_scale_applies_only_to_strong_shrinking_and_can_be_turned_off():
    images = files("baseline", (403, 517), 1)
    for side, reduced in [(101, False), (100, True), (50, True), (25, True)]:
        compose = v1.Compose([v1.Resize(side), v1.CenterCrop(side - 4), v1.PILToTensor()])
        error = (run(compose, images).int() - assert_matches(compose, images, 1)).abs().float()
        assert bool(error.max() > 0) == reduced
        assert error.mean() < 2


@pytest.mark.parametrize("size", [LARGE, SMALL])
@pytest.mark.parametrize("kind", ["baseline", "tiled", "png", "ppm"])
def test_an_undecodable_image_raises_bad_sample(kind, size):
    good = files(kind, size, 2)
    for bad in (good[0][:-100], b"", b"<html>"):
        with pytest.raises(BadSample):
            run(v1.Compose([v1.CenterCrop(4), v1.ToTensor()]), [*good, bad])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["baseline", "tiled"])
def test_mutated_jpegs_give_the_right_pixels_or_bad_sample(kind):
    rng, (original,) = random.Random(kind), files(kind, count=1)
    compose = v1.Compose([v1.CenterCrop(40), v1.PILToTensor()])
    fused, compared, refused = fuse(compose), 0, 0
    for case in range(400):
        data = mutate(original, rng)
        try:
            result = fused.load([data], "RGB", True)[0]
            expected = compose(decode.to_pil(data))
        except BadSample:
            refused += 1
            continue
        compared += 1
        assert torch.equal(result, expected), f"case {case}"
    assert min(compared, refused) > 30
