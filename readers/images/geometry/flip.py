"""The step for `RandomHorizontalFlip` and `RandomVerticalFlip`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from readers.images.crop import Crop
from readers.images.geometry.step import UniformDraws


@dataclass(frozen=True)
class Flip:
    """Mirrors each image with some probability."""

    vertical: bool
    probability: float

    def fold(self, crop: Crop, draws: UniformDraws) -> None:
        if draws.one() < self.probability:
            axis = crop.y if self.vertical else crop.x
            axis.flipped = not axis.flipped

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        axis = 2 if self.vertical else 3
        if len(batch) == 1:
            return np.flip(batch, axis) if draws.one() < self.probability else batch
        chosen = np.flatnonzero(draws.many(len(batch)) < self.probability)
        batch = np.ascontiguousarray(batch)
        batch[chosen] = torch.from_numpy(batch[chosen]).flip(axis).numpy()
        return batch
