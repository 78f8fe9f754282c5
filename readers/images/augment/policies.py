"""The operations that `RandAugment` and its relatives choose from, in torchvision and in timm.

Each has a name and a *magnitude*, which the library's own tables turn into a parameter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from readers.images.augment import colour, filters, levels
from readers.images.augment.affine import affine_matrix, middle
from readers.images.augment.steps import Call
from readers.images.augment.warp import Sampling, warp
from readers.images.geometry.step import Pair, UniformDraws

_EXAMPLE_SIZE = (20, 20)
_STANDARD_NORMAL = NormalDist()


def named_call(name: str, amount: float, size: Pair, sampling: Sampling) -> Call | None:
    """Return the call for one of timm's functions and its argument, or None if there is none."""
    height, width = size
    match name:
        case "shear_x":
            return Call(warp, ((1, amount, 0, 0, 1, 0), sampling))
        case "shear_y":
            return Call(warp, ((1, 0, 0, amount, 1, 0), sampling))
        case "translate_x_abs":
            return Call(warp, ((1, 0, amount, 0, 1, 0), sampling))
        case "translate_y_abs":
            return Call(warp, ((1, 0, 0, 0, 1, amount), sampling))
        case "translate_x_rel":
            return Call(warp, ((1, 0, amount * width, 0, 1, 0), sampling))
        case "translate_y_rel":
            return Call(warp, ((1, 0, 0, 0, 1, amount * height), sampling))
        case "rotate":
            return Call(warp, (affine_matrix(middle(size), -amount), sampling))
        case "brightness":
            return Call(colour.brightness, (float(amount), sampling.like_pillow))
        case "contrast":
            return Call(colour.contrast, (float(amount), sampling.like_pillow))
        case "color":
            return Call(colour.saturation, (float(amount), sampling.like_pillow))
        case "desaturate":
            return Call(colour.saturation, (min(max(1.0 - amount, 0.0), 1.0), sampling.like_pillow))
        case "sharpness":
            return Call(filters.sharpness, (float(amount),))
        case "posterize":
            return Call(levels.posterise, (min(max(int(amount), 0), 8),))
        case "solarize":
            return Call(levels.solarise, (amount,))
        case "solarize_add":
            return Call(levels.brighten_shadows, (int(amount),))
        case "auto_contrast":
            return Call(levels.autocontrast)
        case "equalize":
            return Call(levels.equalise)
        case "invert":
            return Call(levels.invert)
    return None


# torchvision's names. Each has a name above, and a way from its magnitude to that one's argument.
TORCHVISION_OPERATIONS: dict[str, tuple[str, Callable[[float], float]]] = {
    "ShearX": ("shear_x", float),
    "ShearY": ("shear_y", float),
    "TranslateX": ("translate_x_abs", lambda pixels: -int(pixels)),
    "TranslateY": ("translate_y_abs", lambda pixels: -int(pixels)),
    "Rotate": ("rotate", float),
    "Brightness": ("brightness", lambda change: 1 + change),
    "Contrast": ("contrast", lambda change: 1 + change),
    "Color": ("color", lambda change: 1 + change),
    "Sharpness": ("sharpness", lambda change: 1 + change),
    "Posterize": ("posterize", float),
    "Solarize": ("solarize", float),
    "AutoContrast": ("auto_contrast", float),
    "Equalize": ("equalize", float),
    "Invert": ("invert", float),
}


@dataclass(frozen=True)
class TorchvisionOperation:
    """One of torchvision's operations, at a fixed magnitude or at any of them."""

    name: str
    magnitudes: Callable[[str, Pair], list[float]]  # of an operation, for a height and a width
    index: int | None  # into those; None draws it
    signed: bool  # whether half of all images get the negative magnitude
    sampling: Sampling

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        magnitudes = self.magnitudes(self.name, size)
        index = int(draws.one() * len(magnitudes)) if self.index is None else self.index
        is_negative = self.signed and draws.one() < 0.5
        return [self.call(-magnitudes[index] if is_negative else magnitudes[index], size)]

    def examples(self) -> Iterator[Call]:
        yield self.call(1.0, _EXAMPLE_SIZE)

    def call(self, magnitude: float, size: Pair) -> Call:
        name, to_amount = TORCHVISION_OPERATIONS[self.name]
        call = named_call(name, to_amount(magnitude), size, self.sampling)
        assert call is not None
        return call


@dataclass(frozen=True)
class TimmOperation:
    """One of timm's operations, at a magnitude with some noise."""

    name: str  # of timm's function
    magnitude: float
    deviation: float  # of normal noise; infinity stands for any magnitude up to the given one
    max_magnitude: float
    # timm's own way from a magnitude to the arguments. It draws a sign from Python's `random`.
    to_arguments: Callable[[float, dict[str, Any]], tuple[float]] | None
    settings: dict[str, Any]  # for `to_arguments`
    samplings: tuple[Sampling, ...]  # to choose from

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        amount = 0.0
        if self.to_arguments is not None:
            [amount] = self.to_arguments(self._draw_magnitude(draws), self.settings)
        sampling = self.samplings[int(draws.one() * len(self.samplings))]
        call = named_call(self.name, amount, size, sampling)
        assert call is not None
        return [call]

    def examples(self) -> Iterator[Call]:
        """Yield nothing if there is no such operation here."""
        for sampling in self.samplings:
            if call := named_call(self.name, 1.0, _EXAMPLE_SIZE, sampling):
                yield call

    def _draw_magnitude(self, draws: UniformDraws) -> float:
        magnitude = self.magnitude
        if self.deviation == math.inf:
            magnitude *= draws.one()
        elif self.deviation > 0:
            magnitude += self.deviation * _STANDARD_NORMAL.inv_cdf(draws.one() or 0.5)  # not of 0
        return max(0.0, min(magnitude, self.max_magnitude))
