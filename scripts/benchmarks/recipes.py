"""Whole training recipes, as their users write them."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.settings import Missing

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class EachView:
    """Makes several views of one decoded image, as the code of SimCLR and DINO does."""

    def __init__(self, *transforms: Callable) -> None:
        self.transforms = transforms

    def __call__(self, image: Any) -> list[Any]:
        return [transform(image) for transform in self.transforms]


def _normalised() -> list[Callable]:
    return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**IMAGENET)]


def v2_recipe() -> Callable:
    return v2.Compose(
        [
            v2.RandomResizedCrop(224, scale=(0.8, 1)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.RandAugment(2, 9),
            *_normalised(),
            v2.RandomErasing(0.25),
        ]
    )


def timm_recipe() -> Callable:
    if importlib.util.find_spec("timm") is None:
        raise Missing("`timm` is not installed")
    from timm.data import create_transform

    return create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )


def simclr_view() -> Callable:
    return v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(23, (0.1, 2))], p=0.5),
            *_normalised(),
        ]
    )


def segmentation() -> Callable:
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    return v2.Compose(
        [
            v2.ToImage(),  # torchvision runs the rest faster on a tensor than on a Pillow image
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.ToDtype(dtypes, scale=True),
        ]
    )
