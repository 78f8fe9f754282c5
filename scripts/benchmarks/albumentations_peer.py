"""The recipes in albumentations, on loose files that OpenCV decodes.

albumentations has no RandAugment, so two of the same operations are chosen for each image, at about
the same strength. Its classes are imported only where they are used, since it is optional.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torchvision
from PIL import Image

from benchmarks import peers

SIDE = (224, 224)


def _library() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    cv2.setNumThreads(0)  # as its documentation advises for a DataLoader's workers
    return albumentations


def _read_photo(path: str | Path) -> np.ndarray:
    import cv2

    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def _folder(path: Path, batch: int, workers: int, transform: Callable) -> Iterable:
    dataset = torchvision.datasets.ImageFolder(path, transform, loader=_read_photo)
    return peers.shuffled(dataset, batch, workers)


def _rand_augment(a: Any, interpolation: int, probability: float) -> Any:
    """Return two operations out of RandAugment's, each of which runs with this probability."""
    warps = [
        {"shear": {"x": (-5, 5), "y": 0}},
        {"shear": {"x": 0, "y": (-5, 5)}},
        {"translate_percent": {"x": (-0.14, 0.14), "y": 0}},
        {"translate_percent": {"x": 0, "y": (-0.14, 0.14)}},
        {"rotate": (-9, 9)},
    ]
    operations = [
        a.NoOp(p=probability),
        *(a.Affine(**warp, interpolation=interpolation, p=probability) for warp in warps),
        a.RandomBrightnessContrast(0.27, 0, p=probability),
        a.RandomBrightnessContrast(0, 0.27, p=probability),
        a.ColorJitter(0, 0, 0.27, 0, p=probability),
        a.Sharpen(p=probability),
        a.Posterize(7, p=probability),
        a.Solarize((0.7, 0.7), p=probability),
        a.AutoContrast(p=probability),
        a.Equalize(p=probability),
    ]
    return a.SomeOf(operations, n=2, replace=True)


def v2_recipe(path: Path, batch: int, workers: int) -> Iterable:
    a = _library()
    nearest = 0  # OpenCV's number
    steps = [
        a.RandomResizedCrop(SIDE, scale=(0.8, 1)),
        a.HorizontalFlip(),
        a.ColorJitter(0.4, 0.4, 0.4, 0, p=1),
        _rand_augment(a, nearest, probability=1),
        a.Erasing(p=0.25),
    ]
    compose = a.Compose([*steps, a.Normalize(), a.ToTensorV2()])
    return _folder(path, batch, workers, lambda image: compose(image=image)["image"])


def timm_recipe(path: Path, batch: int, workers: int) -> Iterable:
    a = _library()
    bicubic = 2  # OpenCV's number
    steps = [
        a.RandomResizedCrop(SIDE, interpolation=bicubic),
        a.HorizontalFlip(),
        _rand_augment(a, bicubic, probability=0.5),
        a.Erasing(fill="random", p=0.25),
    ]
    compose = a.Compose([*steps, a.Normalize(), a.ToTensorV2()])
    return _folder(path, batch, workers, lambda image: compose(image=image)["image"])


def simclr(path: Path, batch: int, workers: int) -> Iterable:
    a = _library()
    steps = [
        a.RandomResizedCrop(SIDE),
        a.HorizontalFlip(),
        a.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
        a.ToGray(p=0.2),
        a.GaussianBlur((23, 23), (0.1, 2), p=0.5),
    ]
    compose = a.Compose([*steps, a.Normalize(), a.ToTensorV2()])

    def two_views(image: np.ndarray) -> list[Any]:
        return [compose(image=image)["image"] for _ in range(2)]

    return _folder(path, batch, workers, two_views)


def segmentation(path: Path, batch: int, workers: int) -> Iterable:
    a = _library()
    steps = [a.RandomResizedCrop(SIDE), a.HorizontalFlip(), a.ColorJitter(0.4, 0.4, 0.4, 0, p=1)]
    compose = a.Compose([*steps, a.ToFloat(), a.ToTensorV2()])

    def load(image: Path, mask: Path) -> tuple[Any, Any]:
        ids = np.asarray(Image.open(mask))  # OpenCV would give a palette's colours
        result = compose(image=_read_photo(image), mask=ids)
        return result["image"], result["mask"].long()

    return peers.shuffled(peers.MaskedFolder(path, load), batch, workers)
