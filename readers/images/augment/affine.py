"""Makes the matrices of rotations and other affine maps, and draws them as torchvision does."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from readers.images.augment.steps import Call, Range, uniform
from readers.images.augment.warp import Matrix, Sampling, warp
from readers.images.geometry.step import Pair, UniformDraws

Point = tuple[float, float]  # x and y


def affine_matrix(
    centre: Point,
    degrees: float = 0.0,
    shift: Point = (0.0, 0.0),
    scale: float = 1.0,
    shear_degrees: Point = (0.0, 0.0),
) -> Matrix:
    """Return the matrix that shears, turns clockwise and scales around a centre, and then shifts.

    A matrix leads from the result to the source, so it undoes those steps, the last one first.
    """
    cos, sin = math.cos(math.radians(degrees)) / scale, math.sin(math.radians(degrees)) / scale
    slope_x, slope_y = (math.tan(math.radians(angle)) for angle in shear_degrees)
    d, e = slope_y * cos - sin, slope_y * sin + cos
    a, b = cos + slope_x * d, sin + slope_x * e
    x, y = centre[0] + shift[0], centre[1] + shift[1]
    return a, b, centre[0] - a * x - b * y, d, e, centre[1] - d * x - e * y


def middle(size: Pair) -> Point:
    """Return the middle of an image of this height and width."""
    return size[1] / 2, size[0] / 2


@dataclass(frozen=True)
class RandomAffine:
    """A random affine map. A plain rotation is one too."""

    sampling: Sampling
    centre: Point | None  # None is the image's middle
    degrees: Range  # clockwise
    max_shift: Point = (0.0, 0.0)  # as fractions of the width and the height
    scale: Range = (1.0, 1.0)
    shear_x: Range = (0.0, 0.0)
    shear_y: Range = (0.0, 0.0)

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        degrees = uniform(self.degrees, draws)
        max_x, max_y = self.max_shift[0] * size[1], self.max_shift[1] * size[0]
        shift = (round(uniform((-max_x, max_x), draws)), round(uniform((-max_y, max_y), draws)))
        scale = uniform(self.scale, draws)
        shear = (uniform(self.shear_x, draws), uniform(self.shear_y, draws))
        matrix = affine_matrix(self.centre or middle(size), degrees, shift, scale, shear)
        return [Call(warp, (matrix, self.sampling))]

    def examples(self) -> Iterator[Call]:
        for degrees in (0, 45):  # a plain shift has a kernel of its own
            yield Call(warp, (affine_matrix((0, 0), degrees), self.sampling))
