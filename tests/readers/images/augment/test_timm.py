"""`fuse` takes what `timm.data.create_transform` returns."""

import random

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1

from readers.images import fuse
from tests.readers.images.augment.support import (
    as_tensor,
    assert_same_distribution,
    distribution_gap,
    fused_results,
    pipeline,
)
from tests.readers.images.support import SMALL, files, places, run
from tests.readers.images.test_random_draws import coordinates
from tests.support.pictures import opened, picture

timm_data = pytest.importorskip("timm.data")
policies = timm_data.auto_augment
RandomErasing = pytest.importorskip("timm.data.random_erasing").RandomErasing

IMAGE = picture(18, 24).point(lambda level: 20 + level * 3 // 4)
SETTINGS = {"translate_const": 9, "img_mean": (124, 116, 104)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"},
        {"auto_augment": "original-mstd0.5", "interpolation": "bicubic", "use_prefetcher": True},
        {"auto_augment": "rand-m7-n3-tweights", "re_prob": 1, "re_count": 3, "re_mode": "rand"},
        {"color_jitter_prob": 0.8, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5, "vflip": 0.5},
        {"no_aug": True, "normalize": False},
    ],
)
def test_training_pipelines_have_no_slow_step(options):
    compose = timm_data.create_transform(32, is_training=True, **options)
    assert fuse(compose).per_sample == []
    assert places(compose)[:2] == ["while decoding"] * 2
    for images in (files("baseline", count=8), files("ppm", SMALL, 8)):
        batch, expected = run(compose, images), compose(opened(images[0]))
        assert (batch.shape, batch.dtype) == ((8, *expected.shape), expected.dtype)


@pytest.mark.parametrize("policy", ["3a", "augmix-m5"])
def test_a_policy_without_an_equal_is_the_only_slow_step(policy):
    compose = timm_data.create_transform(32, is_training=True, auto_augment=policy, re_prob=0.5)
    assert fuse(compose).per_sample == [compose.transforms[2]]
    assert run(compose, files("baseline")).shape == (3, 3, 32, 32)


@pytest.mark.parametrize("size", [48, (3, 40, 56)])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_evaluation_pipelines_give_timms_pixels(size, crop_mode):
    compose = timm_data.create_transform(size, crop_mode=crop_mode, std=(1 / 255,) * 3)
    assert places(compose) == ["while decoding"] * 2 + ["per batch"] * 2
    images = files("baseline", count=1) + files("png", (150, 61), 1)
    expected = torch.stack([compose(opened(data)) for data in images])
    assert (run(compose, images, reduced_scale=False) - expected).abs().max() < 2.01


@pytest.mark.parametrize("interpolation", [Image.NEAREST, Image.BILINEAR, Image.BICUBIC])
def test_each_operation_is_within_one_level(interpolation):
    image, settings = picture(45, 58), SETTINGS | {"interpolation": interpolation}
    for name in sorted(set(policies.NAME_TO_OP) - {"GaussianBlur", "GaussianBlurRand"}):
        for seed, magnitude in enumerate([0, 3.3, 9.1, 10]):
            operation = policies.AugmentOp(name, 1, magnitude, settings)
            compose = pipeline(policies.RandAugment([operation], 1))
            random.seed(seed)  # for the sign
            [result] = fused_results(compose, image)
            random.seed(seed)
            error = (result.float() - as_tensor(operation(image))).abs()
            is_filtered = name[:5] in ("Rotat", "Shear", "Trans") and interpolation != Image.NEAREST
            assert error.max() <= is_filtered, (name, magnitude)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["rand-m9-mstd0.5-inc1", "rand-m7-mstd101-tweights-p0.9", "v0"])
@pytest.mark.thinned
def test_policies_have_timms_distribution(policy):
    is_rand = policy.startswith("rand")
    make = policies.rand_augment_transform if is_rand else policies.auto_augment_transform
    assert_same_distribution(make(policy, dict(SETTINGS)), IMAGE)


@pytest.mark.slow
def test_noise_on_the_magnitude_has_timms_distribution():
    settings = {"magnitude_std": 3, "magnitude_max": 12}
    operation = policies.AugmentOp("Brightness", 0.9, 8, settings)
    assert_same_distribution(policies.RandAugment([operation], 1), IMAGE)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_erasing_has_timms_distribution(mode):
    erasing = RandomErasing(0.8, mode=mode, max_count=3, device="cpu")
    assert_same_distribution(erasing, IMAGE, [v1.ToTensor()])


@pytest.mark.slow
def test_the_crop_has_timms_distribution_and_draws_its_filter():
    crop = timm_data.RandomResizedCropAndInterpolation(8, (0.3, 1), interpolation="random")
    compose, image = pipeline(crop), coordinates(60, 80)
    expected = [compose(image) for _ in range(1000)]
    assert distribution_gap(fused_results(compose, image, 1500), expected) < 0.09

    whole = timm_data.RandomResizedCropAndInterpolation(8, (1, 1), (1, 1), "random")
    results = fused_results(pipeline(whole), picture(20, 20), 200)
    assert results.unique(dim=0, return_counts=True)[1].tolist() == pytest.approx([100] * 2, abs=25)


def test_changed_classes_and_functions_run_as_they_are():
    class RandAugment(policies.RandAugment):
        pass

    own = policies.AugmentOp("Invert", 1)
    own.aug_fn = lambda image, **_: image
    for policy in (RandAugment([policies.AugmentOp("Invert")]), policies.RandAugment([own])):
        assert fuse(policy).per_sample == [policy]
