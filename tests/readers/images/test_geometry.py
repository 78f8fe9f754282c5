"""Crops, resizes and flips against torchvision on Pillow, where nothing is left to chance."""

import random

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from packer.media.image import decode
from tests.readers.images.support import (
    LARGE,
    SMALL,
    STORED,
    assert_matches,
    both,
    files,
    places,
    run,
)
from tests.support.pictures import encode, opened, picture


def exact_geometry(t):
    flip, upend = t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)
    return [
        [],
        [t.CenterCrop((15, 21))],
        [flip, t.CenterCrop((16, 19)), upend],
        [upend, t.CenterCrop((140, 175)), flip],
        [t.CenterCrop((9, 201))],
        [t.RandomHorizontalFlip(0), t.Pad((1, 2, 3, 4), fill=(9, 8, 7)), flip],
        [t.Pad((3, 5), padding_mode="reflect"), t.CenterCrop(27)],
        [t.CenterCrop(10), t.RandomCrop((16, 14), (1, 2, 3, 4), padding_mode="symmetric")],
        [t.CenterCrop(1), flip, upend],
    ]


def resizing_geometry(t):
    return [
        [t.Resize(20)],
        [t.Resize((40, 11))],
        [t.Resize(50, max_size=55)],
        [t.Resize(64), t.CenterCrop(33)],
        [t.Resize(200), t.RandomHorizontalFlip(1), t.CenterCrop((50, 41))],
        [t.CenterCrop(19), t.Resize(32), t.CenterCrop(40)],
        [t.Resize(8), t.Resize(40)],
        [t.RandomResizedCrop(24, scale=(2, 2), ratio=(1, 1))],
    ]


@both
@pytest.mark.parametrize("size", [LARGE, SMALL])
@pytest.mark.parametrize("kind", STORED)
@pytest.mark.thinned
def test_crops_and_flips_are_exact_and_resizes_within_one_level(t, kind, size):
    images = files(kind, size)
    for tolerance, pipelines in enumerate([exact_geometry(t), resizing_geometry(t)]):
        for steps in pipelines:
            compose = t.Compose([*steps, t.PILToTensor()])
            assert "per sample" not in places(compose)
            assert assert_matches(compose, images, tolerance).is_contiguous()
            assert_matches(compose, images[:1], tolerance)


@pytest.mark.parametrize("kernel", ["bicubic", "lanczos", "nearest", "box"])
def test_other_filters_are_within_two_levels(kernel):
    for size in (50, 300):
        steps = [v1.Resize(size, InterpolationMode(kernel)), v1.CenterCrop(41), v1.PILToTensor()]
        assert_matches(v1.Compose(steps), files("tiled"), 2)


@pytest.mark.exhaustive
def test_seeded_chains_of_geometry_match():
    rng = random.Random(0)
    for case in range(300):
        size = (rng.randint(60, 150), rng.randint(60, 150))
        options = {"restart_marker_blocks": case % 2, "orientation": max(1, rng.randint(-3, 8))}
        data = encode(picture(*size, seed=case), quality=98, **options)

        def near(size=size):
            return [rng.choice((n, n + 1, n + 3, n - 2, rng.randint(5, 200))) for n in size]

        kernel = rng.choice(["bilinear", "bicubic"])
        steps = [
            v2.Resize(near(), kernel),
            v2.CenterCrop(near()),
            v2.CenterCrop(near()),
            v2.RandomHorizontalFlip(1),
            v2.RandomVerticalFlip(1),
        ]
        steps, image = rng.sample(steps, 4), decode.to_pil(data)
        compose = v2.Compose([*steps, v2.PILToTensor()])
        result = run(compose, [data], reduced_scale=False)[0]
        error = (result.int() - compose(image)).abs().float()
        assert error.mean() < 0.5, case
        assert kernel != "bilinear" or error.max() <= 2, case
        unflipped = [step for step in steps if not hasattr(step, "p")]
        if options["orientation"] == 1:
            on_tensors = v2.Compose([v2.PILToTensor(), *unflipped])
            assert torch.equal(run(on_tensors, [data], reduced_scale=False)[0], on_tensors(image))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", [{}, {"restart_marker_blocks": 1}, {"format": "PNG"}], ids=str)
def test_exif_rotation_comes_before_the_geometry(orientation, kind):
    data = encode(picture(*LARGE), orientation=orientation, **kind)
    crop = [v1.RandomHorizontalFlip(1), v1.CenterCrop((40, 61)), v1.PILToTensor()]
    assert_matches(v1.Compose(crop), [data])
    assert_matches(v1.Compose([v1.Resize(70), *crop]), [data], 1)
    stored = run(v1.Compose(crop), [data], exif=False)[0]
    assert torch.equal(stored, v1.Compose(crop)(opened(data)))
