"""Runs one transform both ways on the same pixels, and compares samples of random results."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from readers.images import fuse
from tests.readers.images.support import run
from tests.readers.images.test_random_draws import largest_gap
from tests.support.pictures import encode

# What comes before a transform, so that it gets a Pillow image or a uint8 tensor.
inputs = pytest.mark.parametrize("before", [[], [v2.PILToTensor()]], ids=["pillow", "tensor"])


def pipeline(transform, before=()):
    compose = v2.Compose([*before, transform, as_tensor if not before else v2.Identity()])
    assert fuse(v2.Compose([*before, transform])).per_sample == [], transform
    return compose


def as_tensor(image):
    return v2.functional.pil_to_tensor(image) if isinstance(image, Image.Image) else image


def fused_results(compose, image, count=1):
    return run(compose, [encode(image, "PPM")] * count, image.mode)


def difference(transform, image, before=()):
    """Return how far the fused result lies from the transform's own, in levels."""
    compose = pipeline(transform, before)
    [result], expected = fused_results(compose, image), compose(image)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), transform
    return (result.float() - expected.float()).abs()


def distribution_gap(results, expected):
    """Return the largest Kolmogorov-Smirnov distance among some features of two sets of images."""
    flat = [torch.stack(list(images)).flatten(1).double() for images in (results, expected)]
    weights = torch.from_numpy(np.random.default_rng(0).integers(-9, 10, (flat[0].shape[1], 4)))
    features = [
        torch.cat([x @ weights.double(), x.sum(1, True), (x * x).sum(1, True)], 1).T for x in flat
    ]
    return max(largest_gap(a, b) for a, b in zip(*features))


def assert_same_distribution(transform, image, before=(), reference=None):
    compose = pipeline(transform, before)
    reference = compose if reference is None else pipeline(reference, before)
    results = fused_results(compose, image, 2000)
    gap = distribution_gap(results, [reference(image) for _ in range(700)])
    assert gap < 0.095, transform  # by chance, one feature in 6,000 exceeds this
