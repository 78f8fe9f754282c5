"""Stored images of every kind, and the comparison of a fused pipeline with torchvision."""

import pytest
import torch
from PIL import ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images import fuse
from tests.support.pictures import encode, opened, picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


both = pytest.mark.parametrize("t", [v1, v2], ids=["v1", "v2"])


STORED = {
    "baseline": lambda size, seed: encode(picture(*size, seed=seed)),
    "tiled": lambda size, seed: encode(picture(*size, seed=seed), restart_marker_blocks=1),
    "progressive": lambda size, seed: encode(picture(*size, seed=seed), progressive=True),
    "grey": lambda size, seed: encode(picture(*size, "L", seed)),
    "cmyk": lambda size, seed: encode(picture(*size, "CMYK", seed)),
    "png": lambda size, seed: encode(picture(*size, seed=seed), "PNG"),
    "rgba": lambda size, seed: encode(picture(*size, "RGBA", seed), "PNG"),
    "ppm": lambda size, seed: encode(picture(*size, seed=seed), "PPM"),
    "pgm": lambda size, seed: encode(picture(*size, "L", seed), "PPM"),
}


LARGE, SMALL = (131, 170), (23, 30)


def files(kind, size=LARGE, count=3):
    return [STORED[kind](size, seed) for seed in range(count)]


def run(compose, images, mode="RGB", exif=True, **options):
    fused = fuse(compose, **options)
    return fused.finish(fused.load(images, mode, exif))


def assert_matches(compose, images, tolerance=0, mode="RGB"):
    results = run(compose, images, mode, reduced_scale=False)
    assert len(results) == len(images)
    for result, data in zip(results, images):
        image = ImageOps.exif_transpose(opened(data))
        expected = compose(image if mode == "unchanged" else image.convert(mode))
        torch.testing.assert_close(result, expected, atol=tolerance, rtol=0, msg=f"{compose}")
    return results


def places(compose):
    return [line[4:20].strip() for line in repr(fuse(compose)).splitlines()[1:-2]]
