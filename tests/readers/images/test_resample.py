"""The compiled resize gives torch's pixels, and stays within its arrays."""

import random

import numpy as np
import pytest
import torch
from PIL import Image

from packer.base.system.compiled import bounds_checked
from readers.images.crop import Crop
from readers.images.resample import AxisPlan, resample, resample_into


@pytest.fixture(autouse=True)
def checked_kernels():
    with bounds_checked():
        yield


def noise(rng, height, width, channels):
    return np.frombuffer(rng.randbytes(height * width * channels), np.uint8).reshape(
        height, width, channels
    )


def side(rng):
    return rng.choice((1, 2, 3, 31, 32, 33, rng.randint(1, 200)))


@pytest.mark.parametrize("kernel", ["bilinear", "bicubic"])
def test_any_sizes_give_the_pixels_of_torch(kernel):
    rng = random.Random(kernel)
    for _ in range(150):
        image = noise(rng, side(rng), side(rng), rng.choice((1, 3)))
        size = side(rng), max(2, side(rng))
        images = np.stack([image, image[::-1], ~image][: rng.randint(1, 3)])
        batch = torch.from_numpy(images).permute(0, 3, 1, 2)
        expected = torch.nn.functional.interpolate(batch, size, mode=kernel, antialias=True)
        result = resample(images, size, kernel).transpose(0, 3, 1, 2)
        assert np.array_equal(result, expected), (image.shape, size)


def test_lanczos_is_close_to_pillow():
    image = noise(random.Random(0), 90, 120, 3)
    for height, width in [(31, 50), (140, 133)]:
        expected = Image.fromarray(image).resize((width, height), Image.Resampling.LANCZOS)
        error = resample(image[None], (height, width), "lanczos")[0] - np.array(expected, int)
        assert np.abs(error).max() <= 2


def test_a_flipped_part_of_a_resized_crop_equals_that_part_of_the_whole():
    rng = random.Random(0)
    for _ in range(200):
        image = noise(rng, side(rng) + 4, side(rng) + 4, rng.choice((1, 3)))
        source, size = image[2:-2, 1:-3], (side(rng), side(rng))
        kernel = rng.choice(["bilinear", "bicubic", "lanczos"])
        expected = resample(source[None], size, kernel)[0].transpose(2, 0, 1)
        crop = Crop(*source.shape[:2])
        crop.resize(*size, kernel)
        for number, axis in enumerate((crop.y, crop.x), 1):
            start = rng.randrange(axis.length)
            stop = rng.randint(start + 1, axis.length)
            axis.crop(start, stop - start)
            axis.flipped = rng.random() < 0.5
            expected = expected.take(range(start, stop)[:: -1 if axis.flipped else 1], number)
        # The weights' precision follows the largest of those that are computed.
        assert np.abs(crop.render_from_whole(source) - expected.astype(int)).max() <= 2


def test_plans_that_do_not_fit_the_pixels_are_refused():
    image, plan = np.zeros((9, 9, 3), np.uint8), AxisPlan.whole(10, 4)
    with pytest.raises(ValueError, match="Cannot resize"):
        resample_into(np.empty((3, 4, 4), np.uint8), image, (0, 0), plan, plan, "bilinear")
