"""Random transforms have torchvision's distributions, drawn afresh for each sample."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images import fuse
from tests.readers.images.support import both
from tests.support.pictures import encode, opened, picture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def coordinates(height, width):
    """An image whose red and green values are each pixel's row and column."""
    rows, columns = np.indices((height, width), np.uint8)
    return Image.fromarray(np.dstack([rows, columns, rows]))


def draws(compose, data, count, batch_size):
    fused = fuse(compose, reduced_scale=False)
    batches = [fused.load([data] * batch_size, "RGB", True) for _ in range(count // batch_size)]
    return fused.finish(torch.cat(batches))


def largest_gap(a, b):
    """The Kolmogorov-Smirnov distance between two samples."""
    a, b = np.sort(a), np.sort(b)
    points = np.concatenate([a, b])
    below = [np.searchsorted(x, points, "right") / len(x) for x in (a, b)]
    return np.abs(below[0] - below[1]).max()


def crop_features(batch):
    top, bottom = batch[:, 0, 0, 0].float(), batch[:, 0, -1, 0].float()
    left, right = batch[:, 1, 0, 0].float(), batch[:, 1, 0, -1].float()
    height, width = bottom - top, right - left  # negative when flipped
    shape = height.abs() / width.abs()
    return [top, left, height, width, height * width, shape, top + left, top - left]


@pytest.mark.slow
@both
@pytest.mark.parametrize("size", [(60, 80), (200, 100), (30, 250)])
@pytest.mark.thinned
def test_random_resized_crops_and_flips_have_the_same_distribution(t, size):
    steps = [t.RandomResizedCrop(16), t.RandomHorizontalFlip(), t.RandomVerticalFlip(0.2)]
    compose, image = t.Compose([*steps, t.PILToTensor()]), coordinates(*size)
    fused = draws(compose, encode(image, "PPM"), 2000, 100)
    reference = torch.stack([compose(image) for _ in range(2000)])
    for a, b in zip(crop_features(fused), crop_features(reference)):
        assert largest_gap(a, b) < 0.065  # chance exceeds this once in 2,000 times


@both
@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    "options",
    [
        {"size": (4, 5)},
        {"size": (6, 7), "padding": 1},
        {"size": (6, 7), "padding": (2, 0, 0, 1), "fill": (1, 2, 3)},
        {"size": (6, 7), "padding": (1, 2), "padding_mode": "reflect"},
        {"size": (7, 6), "pad_if_needed": True, "padding_mode": "edge"},
    ],
    ids=str,
)
@pytest.mark.thinned
@pytest.mark.exhaustive
def test_random_crops_give_the_same_results_equally_often(t, options, batch_size):
    compose = t.Compose([t.RandomCrop(**options), t.RandomHorizontalFlip(), t.PILToTensor()])
    image = picture(6, 7)
    fused = draws(compose, encode(image, "PPM"), 1200, batch_size)
    counts = Counter(sample.numpy().tobytes() for sample in fused)
    assert set(counts) == {compose(image).numpy().tobytes() for _ in range(400)}
    expected, freedom = 1200 / len(counts), len(counts) - 1
    chi_squared = sum((n - expected) ** 2 / expected for n in counts.values())
    assert chi_squared < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1, "orientation": 3}], ids=str)
def test_a_padded_crop_of_a_photo_is_a_window_of_the_padded_photo(mode, options):
    data = encode(picture(100, 120), quality=98, **options)
    upright = opened(data).rotate(180 if options else 0)
    padded = v1.PILToTensor()(v1.Pad(60, padding_mode=mode)(upright)).numpy()
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 40, 40))[0]
    compose = v1.Compose([v1.RandomCrop(40, 60, padding_mode=mode), v1.PILToTensor()])
    for crop in draws(compose, data, 40, 20).numpy():
        likely = np.ones(windows.shape[:2], bool)
        for y, x in [(0, 0), (0, -1), (-1, 0), (-1, -1)]:
            likely &= windows[:, :, 0, y, x] == crop[0, y, x]
        assert any(np.array_equal(windows[y, x], crop) for y, x in np.argwhere(likely))


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomResizedCrop(24), v2.ToImage()],
        [v2.Resize(60), v2.RandomResizedCrop(24), v2.ToImage()],
        [v2.RandomCrop(24), v2.ToImage()],
        [v2.CenterCrop(24), v2.ColorJitter(0.5, 0.5), v2.ToImage()],
        [v2.CenterCrop(24), v2.ToImage(), v2.RandAugment(4)],
        [v2.CenterCrop(24), v1.ToTensor(), v2.RandomErasing(1), v2.Normalize([0.5], [0.5])],
    ],
)
def test_each_sample_has_its_own_draw_and_torchs_seed_fixes_them(steps):
    data, results = encode(picture(100, 120), quality=98), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(draws(v2.Compose(steps), data, 8, 8))
    assert len(results[0].unique(dim=0)) == 8
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_tiling_changes_no_random_crop():
    compose = v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.ToTensor()])
    results = []
    for blocks in (0, 1):
        torch.manual_seed(0)
        data = encode(picture(150, 203), restart_marker_blocks=blocks)
        results.append(draws(compose, data, 200, 50))
    assert torch.equal(*results)
