"""Random parameters have torchvision's distributions, as seen in the images that come out."""

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images import recognise
from readers.images.geometry.step import UniformDraws
from tests.readers.images.augment.support import assert_same_distribution, fused_results, pipeline
from tests.readers.images.support import both
from tests.support.pictures import picture

pytestmark = pytest.mark.slow

IMAGE = picture(18, 24).point(lambda level: 20 + level * 3 // 4)


def containers(t):
    first = t.RandomApply([t.RandomInvert(0.7), t.RandomVerticalFlip()], 0.6)
    options = [t.RandomGrayscale(1), t.Compose([t.RandomSolarize(99), first]), t.RandomEqualize()]
    return t.RandomChoice(options, [1, 5, 2])


@pytest.mark.parametrize(
    "transform",
    [
        v1.ColorJitter(0.8, (0.2, 3), 0.8, 0.2),
        v1.GaussianBlur(3, (0.1, 2)),
        v1.RandomRotation((-10, 50)),
        v1.RandomAffine((0, 20), (0.3, 0.1), (0.8, 1.4), (0, 20, -30, 5)),
        v2.RandomAffine(0, (0.1, 0.4), shear=10),
        v1.RandomOrder([v1.RandomPosterize(2, 1), v1.RandomAutocontrast(), v1.RandomInvert(1)]),
        containers(v1),
        containers(v2),
        v1.RandAugment(),
        v2.TrivialAugmentWide(),
        v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10),
        v2.RandomErasing(0.7, (0.05, 0.6), (0.2, 2)),
    ],
    ids=lambda transform: f"{type(transform).__module__[23:]}.{type(transform).__name__}",
)
@pytest.mark.thinned
def test_results_have_the_same_distribution(transform):
    assert_same_distribution(transform, IMAGE)


def test_the_comparison_notices_a_slightly_different_transform():
    with pytest.raises(AssertionError):
        assert_same_distribution(v1.ColorJitter(0.4), IMAGE, reference=v1.ColorJitter(0.55))


@both
@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.RandAugment(1, 5, 11),
        lambda t: t.TrivialAugmentWide(4),
        lambda t: t.AutoAugment(t.AutoAugmentPolicy.SVHN),
    ],
    ids=["RandAugment", "TrivialAugmentWide", "AutoAugment"],
)
@pytest.mark.thinned
@pytest.mark.exhaustive
def test_a_policy_gives_only_images_that_the_fused_one_gives(t, make):
    """These have few outcomes, so a wrong magnitude or direction shows exactly."""
    compose = pipeline(make(t))
    results = {image.tobytes() for image in fused_results(compose, IMAGE, 8000).numpy()}
    for _ in range(100):
        assert compose(IMAGE).numpy().tobytes() in results


def test_rand_augment_draws_each_operation_and_sign_equally_often():
    augmentation, draws = recognise.as_augmentation(v2.RandAugment(1), None), UniformDraws()
    counts = {}
    for _ in range(14_000):
        calls = tuple(augmentation.draw((50, 60), draws))
        counts[calls] = counts.get(calls, 0) + 1
    ordered = sorted(counts.values())  # nine operations have two signs, and five have none
    assert ordered == pytest.approx([500] * 18 + [1000] * 5, abs=100)


@both
def test_random_erasing_fills_with_normal_noise_of_its_own_for_each_image(t):
    compose = pipeline(t.RandomErasing(1, (0.25, 0.25), (1, 1), "random"), [v1.ToTensor()])
    results = fused_results(compose, Image.new("RGB", (40, 40)), 20)
    noise = results[results != 0]
    assert len(noise) == 20 * 3 * 400
    assert len(noise.unique()) > 0.99 * len(noise)
    quantiles = noise.quantile(torch.tensor([0.0228, 0.1587, 0.5, 0.8413, 0.9772]))
    assert quantiles.tolist() == pytest.approx([-2, -1, 0, 1, 2], abs=0.06)
