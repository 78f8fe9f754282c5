"""Recognises the transforms that have a compiled equivalent."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch

from readers.images.augment import colour, filters, levels
from readers.images.augment.affine import RandomAffine
from readers.images.augment.erase import Filling, RandomErasing
from readers.images.augment.steps import (
    Augmentation,
    FixedCall,
    InOrder,
    OneOf,
    Operation,
    Range,
    SomeOf,
    Sometimes,
    UniformCall,
)
from readers.images.augment.warp import flip
from readers.images.recognise.arguments import (
    finite_numbers,
    flatten,
    is_v1,
    timm_name,
    torchvision_name,
    whole_numbers,
)
from readers.images.recognise.policies import timm_policy, torchvision_policy
from readers.images.recognise.sampling import read_sampling


def as_augmentation(transform: Any, dtype: torch.dtype | None) -> Augmentation | None:
    """Describe a transform as an `Augmentation`. Only flips and erasing take float32."""
    if dtype not in (None, torch.uint8, torch.float32):
        return None
    match timm_name(transform):
        case "RandAugment" | "AutoAugment" if dtype is None:
            return timm_policy(transform)
        case "RandomErasing" if dtype is not None:
            return _timm_erasing(transform, dtype)
    name = torchvision_name(transform)
    match name:
        case "RandomApply":
            return _sometimes(transform, _in_order(transform.transforms, dtype))
        case "RandomChoice":
            return _random_choice(transform, dtype)
        case "RandomOrder":
            steps = _each(transform.transforms, dtype)
            return None if steps is None else SomeOf(steps, len(steps))
        case "RandomHorizontalFlip" | "RandomVerticalFlip":
            return _sometimes(transform, FixedCall(flip, (name == "RandomVerticalFlip",)))
        case "RandomErasing" if dtype is not None or not is_v1(transform):
            return _sometimes(transform, _erasing(transform))
    return None if dtype == torch.float32 else _of_levels(transform, like_pillow=dtype is None)


def is_erasing(transform: Any) -> bool:
    return "RandomErasing" in (torchvision_name(transform), timm_name(transform))


def _of_levels(transform: Any, like_pillow: bool) -> Augmentation | None:
    """Describe a transform whose equivalent here needs pixels from 0 to 255."""
    match torchvision_name(transform):
        case "ColorJitter":
            return _colour_jitter(transform, like_pillow)
        case "Grayscale" if transform.num_output_channels in (1, 3):
            channels = transform.num_output_channels
            if channels == 3 and is_v1(transform) and not like_pillow:
                channels = None  # v1 leaves a tensor of one channel so
            return FixedCall(colour.grey, (channels, like_pillow))
        case "RandomGrayscale":
            return _sometimes(transform, FixedCall(colour.grey, (None, like_pillow)))
        case "GaussianBlur":
            return _blur(transform)
        case "RandomInvert":
            return _sometimes(transform, FixedCall(levels.invert))
        case "RandomAutocontrast":
            return _sometimes(transform, FixedCall(levels.autocontrast))
        case "RandomEqualize":
            return _sometimes(transform, FixedCall(levels.equalise))
        case "RandomPosterize" if isinstance(transform.bits, int) and 0 <= transform.bits <= 8:
            return _sometimes(transform, FixedCall(levels.posterise, (transform.bits,)))
        case "RandomSolarize":
            highest = math.inf if like_pillow else 255
            return _with_number(transform, levels.solarise, transform.threshold, highest)
        case "RandomAdjustSharpness":
            return _with_number(transform, filters.sharpness, transform.sharpness_factor, math.inf)
        case "RandomRotation" | "RandomAffine":
            return _affine(transform, like_pillow)
        case "RandAugment" | "TrivialAugmentWide" | "AutoAugment":
            return torchvision_policy(transform, like_pillow)
    return None


def _sometimes(transform: Any, step: Augmentation | None) -> Augmentation | None:
    return None if step is None else Sometimes(float(transform.p), step)


def _with_number(
    transform: Any, operation: Operation, argument: Any, highest: float
) -> Augmentation | None:
    """Describe a transform that sometimes runs an operation, with one number from 0 upwards."""
    numbers = finite_numbers([argument])
    if numbers is None or not 0 <= numbers[0] <= highest:
        return None
    return _sometimes(transform, FixedCall(operation, numbers))


def _in_order(transforms: Iterable[Any], dtype: torch.dtype | None) -> Augmentation | None:
    steps = [as_augmentation(inner, dtype) for outer in transforms for inner in flatten(outer)]
    known = [step for step in steps if step is not None]
    if len(known) < len(steps):
        return None
    return known[0] if len(known) == 1 else InOrder(known)


def _each(transforms: Iterable[Any], dtype: torch.dtype | None) -> list[Augmentation] | None:
    """Describe each transform in a container, or return None if any of them is unknown."""
    steps = [_in_order([transform], dtype) for transform in transforms]
    return None if None in steps else [step for step in steps if step is not None]


def _random_choice(transform: Any, dtype: torch.dtype | None) -> Augmentation | None:
    steps = _each(transform.transforms, dtype)
    if not steps:
        return None
    weights = finite_numbers([1] * len(steps) if transform.p is None else list(transform.p))
    if weights is None or len(weights) != len(steps) or min(weights) < 0 or sum(weights) == 0:
        return None
    return OneOf(steps, weights)


def _range(argument: Any) -> Range | None:
    """Return an argument that is two finite numbers."""
    numbers = finite_numbers(argument)
    return (numbers[0], numbers[1]) if numbers is not None and len(numbers) == 2 else None


def _colour_jitter(transform: Any, like_pillow: bool) -> Augmentation | None:
    steps = []
    for operation, given, lowest, highest in (
        (colour.brightness, transform.brightness, 0, math.inf),
        (colour.contrast, transform.contrast, 0, math.inf),
        (colour.saturation, transform.saturation, 0, math.inf),
        (colour.hue, transform.hue, -0.5, 0.5),
    ):
        if given is None:
            continue
        limits = _range(given)
        if limits is None or not lowest <= limits[0] <= limits[1] <= highest:
            return None
        steps.append(UniformCall(operation, limits, (like_pillow,)))
    return SomeOf(steps, len(steps))


def _blur(transform: Any) -> Augmentation | None:
    taps, sigma = whole_numbers(transform.kernel_size), _range(transform.sigma)
    if taps is None or len(taps) != 2 or any(count < 1 or count % 2 == 0 for count in taps):
        return None
    if sigma is None or not 0 < sigma[0] <= sigma[1]:
        return None
    across, down = taps
    return UniformCall(filters.blur, sigma, ((down, across),))


def _affine(transform: Any, like_pillow: bool) -> Augmentation | None:
    """Describe a `RandomAffine` or a `RandomRotation`."""
    sampling = read_sampling(transform.interpolation, transform.fill, like_pillow)
    degrees = _range(transform.degrees)
    centre = None if transform.center is None else _range(transform.center)
    if sampling is None or degrees is None or (centre is None and transform.center is not None):
        return None
    if torchvision_name(transform) == "RandomRotation":  # which turns the other way
        reversed_degrees = (-degrees[0], -degrees[1])
        return None if transform.expand else RandomAffine(sampling, centre, reversed_degrees)

    shift, scale = _range(transform.translate or (0, 0)), _range(transform.scale or (1, 1))
    shear = [*(transform.shear or ()), 0, 0, 0, 0]
    shear_x, shear_y = _range(shear[:2]), _range(shear[2:4])
    if shift is None or scale is None or min(scale) <= 0 or shear_x is None or shear_y is None:
        return None
    return RandomAffine(sampling, centre, degrees, shift, scale, shear_x, shear_y)


def _erasing(transform: Any) -> Augmentation | None:
    is_random = transform.value in (None, "random")  # v2 keeps None
    filling: Filling | None = "noise" if is_random else finite_numbers(transform.value)
    area, ratio = _range(transform.scale), _range(transform.ratio)
    if not filling or area is None or ratio is None:
        return None
    if not (0 <= area[0] <= area[1] and 0 < ratio[0] <= ratio[1]):
        return None
    return RandomErasing(area, (math.log(ratio[0]), math.log(ratio[1])), filling)


def _timm_erasing(transform: Any, dtype: torch.dtype) -> Augmentation | None:
    filling: Filling = (0.0,)
    if transform.per_pixel or transform.rand_color:
        if not dtype.is_floating_point:
            return None  # timm cannot draw noise of that dtype
        filling = "noise" if transform.per_pixel else "random colour"
    area = _range([transform.min_area, transform.max_area])
    log_ratio = _range(transform.log_aspect_ratio)
    count = whole_numbers([transform.min_count, transform.max_count])
    if area is None or min(area) < 0 or log_ratio is None or count is None or count[0] > count[1]:
        return None
    erasing = RandomErasing(area, log_ratio, filling, (count[0], count[1]))
    return Sometimes(float(transform.probability), erasing)
