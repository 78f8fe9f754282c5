"""What all steps of geometry have in common: their two methods, and their random numbers."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch

from readers.images.crop import Crop

Pair = tuple[int, int]

_DRAWN_AHEAD = 32


class UniformDraws:
    """Random numbers in [0, 1) from torch's global generator, which torchvision uses too.

    With a `seed`, they come from a generator of their own.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self._drawn_ahead: list[float] = []

    def one(self) -> float:
        """Return one number. They are drawn several at a time, since each call to torch is slow."""
        if not self._drawn_ahead:
            self._drawn_ahead = self.many(_DRAWN_AHEAD).tolist()
        return self._drawn_ahead.pop()

    def seed(self) -> int:
        """Return a seed for another generator."""
        return int(self.one() * 2**32)

    def many(self, count: int) -> np.ndarray:
        return torch.rand(
            count, generator=self._generator, dtype=torch.float64, device="cpu"
        ).numpy()


class GeometryStep(Protocol):
    """A transform that can run either before an image is decoded, or on decoded pixels."""

    def fold(self, crop: Crop, draws: UniformDraws) -> GeometryStep | None:
        """Fold as much of this step as possible into the crop of one image that is not decoded.

        Return None if that was all of it, or else the step to `apply` to the crop's pixels.
        """

    def apply(self, batch: np.ndarray, draws: UniformDraws) -> np.ndarray:
        """Run this step on uint8 N x C x H x W pixels, which it may overwrite."""
