"""For equal parameters, each kernel is as close to torchvision as augmentations.md says."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.autoaugment import _apply_op

from packer.base.errors import UsageError
from packer.base.system.compiled import bounds_checked
from readers.images.augment import filters
from readers.images.augment.policies import TORCHVISION_OPERATIONS, TorchvisionOperation
from readers.images.augment.steps import run_calls
from readers.images.augment.warp import Sampling, warp
from tests.readers.images.augment.support import (
    as_tensor,
    difference,
    fused_results,
    inputs,
    pipeline,
)
from tests.readers.images.support import both
from tests.support.pictures import picture

NEAREST, BILINEAR, BICUBIC = map(InterpolationMode, ["nearest", "bilinear", "bicubic"])


@pytest.fixture(scope="module")
def pictures(imagenet):
    """A photo, a noisy picture, a grey one, a dull one and a flat one."""
    photo = Image.open(min(imagenet.glob("*/*"))).convert("RGB").resize((75, 64))
    dull = picture(40, 40).point(lambda level: 30 + level // 3)
    return [photo, picture(45, 58), picture(50, 37, "L"), dull, Image.new("RGB", (30, 30), "tan")]


def colour_steps(t):
    """Yield transforms whose ranges hold one value, with their tolerances on Pillow and tensors."""
    equal, equal_on_pillow = (0, 0), (0, 1)
    for factor in (0.0, 0.37, 1.3, 2.0):
        for name in ("brightness", "contrast", "saturation"):
            yield t.ColorJitter(**{name: (factor, factor)}), equal_on_pillow
        yield t.RandomAdjustSharpness(factor, 1), equal_on_pillow
    for turns in (-0.5, -0.13, 0.002, 0.31):
        yield t.ColorJitter(hue=(turns, turns)), equal_on_pillow
    yield from ((t.Grayscale(channels), equal_on_pillow) for channels in (1, 3))
    yield from ((t.RandomSolarize(threshold, 1), equal) for threshold in (0, 100.5, 128, 255))
    yield from ((t.RandomPosterize(bits, 1), equal) for bits in (1, 5, 8))
    yield from ((step, equal) for step in (t.RandomInvert(1), t.RandomEqualize(1)))
    yield from ((step, equal_on_pillow) for step in (t.RandomGrayscale(1), t.RandomAutocontrast(1)))
    for taps, sigma in [(23, 0.1), (23, 0.7), (23, 2.0), (3, 5.0), ((9, 1), 1.5), ((3, 7), 1.0)]:
        yield t.GaussianBlur(taps, sigma), (1, 1)


def warps(t, interpolation):
    for fill in (0, 200):
        options = {"interpolation": interpolation, "fill": fill}
        for degrees in (-100.3, 0, 17, 90, 180):
            yield t.RandomRotation((degrees, degrees), **options)
        yield t.RandomRotation((33, 33), center=[3, 20], **options)
        yield t.RandomAffine((20, 20), None, (0.7, 0.7), (9, 9, -14, -14), **options)
        yield t.RandomAffine((-5, -5), None, (1.9, 1.9), center=[0, 7], **options)
        yield t.RandomAffine(0, None, (0.83, 0.83), **options)
        yield t.RandomAffine(0, shear=(21, 21), **options)


def assert_warp_is_close(error, interpolation, what):
    if interpolation == NEAREST:  # a place on the border between two pixels may go either way
        assert (error > 0).any(0).float().mean() < 0.005, what
    else:
        assert error.max() <= 1, what


@both
@inputs
def test_colours_levels_and_filters(t, before, pictures):
    for transform, tolerances in colour_steps(t):
        for image in pictures:
            assert difference(transform, image, before).max() <= tolerances[len(before)], transform


def test_hue_equals_pillows_for_colours_of_every_kind():
    colours = np.random.default_rng(0).integers(0, 256, (400, 500, 3), np.uint8)
    for turns in (0.1, -0.45):
        assert difference(v2.ColorJitter(hue=(turns, turns)), Image.fromarray(colours)).max() == 0
    rare = Image.new("RGB", (1, 1), (254, 227, 126))  # whose blue is a hair from a rounding border
    assert difference(v2.ColorJitter(hue=(-0.3, -0.3)), rare).max() <= 1


@both
@inputs
def test_rotations_and_affine_maps(t, before, pictures):
    for interpolation in [NEAREST, BILINEAR] if before else [NEAREST, BILINEAR, BICUBIC]:
        for transform in warps(t, interpolation):
            for image in pictures[0], pictures[2], pictures[4]:
                if transform.degrees[0] == 90 and (image.width - image.height) % 2:
                    continue  # every place is on a border
                error = difference(transform, image, before)
                assert_warp_is_close(error, interpolation, (transform, image))


@inputs
@pytest.mark.parametrize("interpolation", [NEAREST, BILINEAR])
@pytest.mark.parametrize("fill", [None, (250, 9, 120)])
def test_each_operation_of_the_policies(before, interpolation, fill, pictures):
    image = as_tensor(pictures[1]) if before else pictures[1]
    sampling = Sampling(interpolation.value, fill, like_pillow=not before)
    magnitudes = {"Posterize": [2, 6], "Solarize": [0.0, 178.5], "Rotate": [-28.0, 9.0]}
    magnitudes |= dict.fromkeys(["TranslateX", "TranslateY"], (-11.7, 20.2, 90.0))
    for name in TORCHVISION_OPERATIONS:
        for magnitude in magnitudes.get(name, [-0.271, 0.093]):
            call = TorchvisionOperation(name, None, 0, True, sampling).call(magnitude, (45, 58))
            result = run_calls([call], as_tensor(image).numpy().copy())
            expected = as_tensor(_apply_op(image, name, magnitude, interpolation, fill))
            error = (torch.from_numpy(result).float() - expected).abs()
            if call.operation is warp:
                assert_warp_is_close(error, interpolation, (name, magnitude))
            else:
                assert error.max() <= len(before), (name, magnitude)


@both
@pytest.mark.parametrize("value", [0, 7.5, (1, 2, 300)])
def test_erasing_sets_one_box_to_what_torchvision_sets_it_to(t, value):
    image = Image.new("RGB", (30, 20), (90, 100, 110))
    for before in ([t.PILToTensor()], [v1.ToTensor(), t.Normalize([0.5], [0.25])]):
        compose = pipeline(t.RandomErasing(1, (0.1, 0.1), (0.6, 0.6), value), before)
        [result], expected = fused_results(compose, image), compose(image)
        assert result.dtype == expected.dtype
        values = [x.flatten(1).float().sort().values for x in (result, expected)]
        torch.testing.assert_close(*values)


def test_a_fill_for_other_channels_is_an_error():
    for transform in (v2.RandomRotation(9, fill=(1, 2, 3)), v2.RandomErasing(1, value=(1, 2, 3))):
        with pytest.raises(UsageError, match="1 channel"):
            fused_results(transform, picture(20, 20, "L"))


ODD_SIZES = [(1, 1), (1, 9), (9, 1), (2, 2), (3, 3), (2, 40), (5, 4), (33, 3)]


@pytest.mark.slow
@inputs
@pytest.mark.exhaustive
def test_odd_shapes_stay_within_bounds(before):
    images = [picture(*size, mode) for size in ODD_SIZES for mode in ("RGB", "L")]
    with bounds_checked():
        for transform, _ in list(colour_steps(v1))[:-6]:  # torchvision refuses these blurs
            for image in images:
                assert difference(transform, image, before).max() <= len(before), transform
        for transform in list(warps(v1, BILINEAR if before else BICUBIC))[10:]:
            for image in images:
                if transform.degrees[0] != 90:
                    assert difference(transform, image, before).max() <= 1, (transform, image)


def test_a_blur_wider_than_the_image_mirrors_it_again_and_again():
    weights = np.exp(-0.5 * (np.arange(-11, 12) / 4) ** 2)
    weights = np.outer(weights, weights) / weights.sum() ** 2
    with bounds_checked():
        for size in ODD_SIZES:
            pixels = as_tensor(picture(*size)).numpy().copy()
            padded = np.pad(pixels, ((0, 0), (11, 11), (11, 11)), "reflect")
            windows = np.lib.stride_tricks.sliding_window_view(padded, (23, 23), (1, 2))
            expected = (windows * weights).sum((3, 4))
            assert np.abs(filters.blur(pixels, 4.0, (23, 23)) - expected).max() < 0.51


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic"])
def test_no_matrix_reaches_outside_the_pixels(name):
    """A flat image with a fill of its own level stays flat, unless other memory shows."""
    rng = np.random.default_rng(0)
    entries = [0, 1, -1, 0.5, -0.5, 0.499, 2.5, -3, 4, -4.5, 40, 3e9, -3e9, 1e19, -1e19, 1e-30]
    with bounds_checked():
        for i in range(600):
            a, b, c, d, e, f = rng.choice(entries, 6)
            matrix = [(a, b, c, d, e, f), (1, b, c, 0, 1, 0), (1, 0, 0, d, 1, f)][i % 3]
            pixels = np.full((rng.choice([1, 3]), *ODD_SIZES[i % 8]), 77, np.uint8)
            assert (warp(pixels, matrix, Sampling(name, (77,), True)) == 77).all(), matrix
            assert warp(pixels, matrix, Sampling(name, None, False)).mean() < 125, matrix
