"""A random choice among steps, for timm's resizes that draw their filter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from readers.images.crop import Crop
from readers.images.geometry.step import GeometryStep, UniformDraws


def any_of(steps: Sequence[GeometryStep]) -> GeometryStep:
    """Return a step that runs one of these, which must give one shape for the images of a batch."""
    return steps[0] if len(steps) == 1 else GeometryChoice(tuple(steps))


@dataclass(frozen=True)
class GeometryChoice:
    """Gives each image one of several steps. All are equally likely."""

    steps: tuple[GeometryStep, ...]

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        return self._choose(draws).fold(crop, draws)

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        return np.concatenate([self._choose(draws).apply(image[None], draws) for image in batch])

    def _choose(self, draws: UniformDraws) -> GeometryStep:
        return self.steps[int(draws.one() * len(self.steps))]
