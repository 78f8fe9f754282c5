"""torchvision's crops, resizes and flips, with the same distributions.

Each step works in two ways. `plan` folds it into the view of one image that is not
decoded yet. `apply` runs it on decoded N x C x H x W pixels, which it may overwrite.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from packer.base.errors import UsageError
from readers.images.crop import Axis, View, resample

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)


class Dice:
    """Uniform numbers in [0, 1) from torch's global generator, as torchvision uses."""

    def __init__(self) -> None:
        self._drawn: list[float] = []

    def one(self) -> float:
        if not self._drawn:
            self._drawn = self.many(32).tolist()
        return self._drawn.pop()

    def many(self, count: int) -> np.ndarray:
        return torch.rand(count, dtype=torch.float64, device="cpu").numpy()


class Step(Protocol):
    def plan(self, view: View, dice: Dice) -> Step | None:
        """Fold as much as possible into the view, and return what is left to apply."""

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray: ...


@dataclass(frozen=True)
class Flip:
    vertical: bool
    p: float

    def plan(self, view: View, dice: Dice) -> None:
        axis = view.y if self.vertical else view.x
        axis.flipped ^= dice.one() < self.p

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        if len(batch) == 1:
            return np.flip(batch, 3 - self.vertical) if dice.one() < self.p else batch
        chosen = np.flatnonzero(dice.many(len(batch)) < self.p)
        batch = np.ascontiguousarray(batch)
        batch[chosen] = torch.from_numpy(batch[chosen]).flip(3 - self.vertical).numpy()
        return batch


@dataclass(frozen=True)
class Resize:
    size: tuple[int, ...]  # height and width, the shorter side, or nothing
    max_size: int | None
    kernel: str

    def plan(self, view: View, dice: Dice) -> Step | None:
        if view.kernel:  # merging two resizes would lose the blur of the first
            return self
        view.resize(*self._target(view.y.count, view.x.count), self.kernel)
        return None

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        size = self._target(*batch.shape[2:])
        return resample(batch.transpose(0, 2, 3, 1), size, self.kernel).transpose(0, 3, 1, 2)

    def _target(self, height: int, width: int) -> Pair:
        if len(self.size) == 2:
            return self.size[0], self.size[1]
        short, long = sorted((height, width))
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size is not None and (long > self.max_size or not self.size):
            short, long = int(self.max_size * short / long), self.max_size
        if short < 1:
            raise UsageError(f"max_size={self.max_size} leaves nothing of {height}x{width} pixels.")
        return (long, short) if width <= height else (short, long)


@dataclass(frozen=True)
class RandomResizedCrop:
    size: Pair
    scale: tuple[float, float]
    ratio: tuple[float, float]
    kernel: str

    def plan(self, view: View, dice: Dice) -> Step | None:
        if view.kernel:
            return self
        top, left, height, width = self._draw(view.y.count, view.x.count, dice)
        view.y.crop(top, height)
        view.x.crop(left, width)
        view.resize(*self.size, self.kernel)
        return None

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        out = np.empty((*batch.shape[:2], *self.size), np.uint8)
        for i, pixels in enumerate(batch.transpose(0, 2, 3, 1)):
            view = View(*batch.shape[2:])
            self.plan(view, dice)
            out[i] = view.of(pixels)
        return out

    def _draw(self, height: int, width: int, dice: Dice) -> tuple[int, int, int, int]:
        (least, most), (narrow, wide) = self.scale, self.ratio
        for _ in range(10):
            area = height * width * (least + (most - least) * dice.one())
            ratio = narrow * (wide / narrow) ** dice.one()
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < h <= height and 0 < w <= width:
                return int(dice.one() * (height - h + 1)), int(dice.one() * (width - w + 1)), h, w
        h, w = height, width
        if width / height < narrow:
            h = max(1, round(width / narrow))
        elif width / height > wide:
            w = max(1, round(height * wide))
        return (height - h) // 2, (width - w) // 2, h, w


@dataclass(frozen=True)
class Border:
    """What lies outside an image."""

    mode: Any = "constant"  # or edge, reflect, symmetric
    fill: tuple[int, ...] = (0,)

    def pad(self, batch: np.ndarray, padding: Padding) -> np.ndarray:
        (top, bottom), (left, right) = padding
        if not (top or bottom or left or right):
            return batch
        if self.mode != "constant":
            return np.pad(batch, ((0, 0), (0, 0), *padding), self.mode)
        count, channels, height, width = batch.shape
        if len(self.fill) not in (1, channels):
            raise UsageError(f"fill={self.fill} does not suit an image of {channels} channel(s).")
        out = np.empty((count, channels, top + height + bottom, left + width + right), np.uint8)
        for channel in range(channels):
            out[:, channel] = self.fill[channel % len(self.fill)]
        out[:, :, top : top + height, left : left + width] = batch
        return out


@dataclass(frozen=True)
class Pad:
    padding: Padding
    border: Border

    def plan(self, view: View, dice: Dice) -> Step:
        return self

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        return self.border.pad(batch, self.padding)


@dataclass(frozen=True)
class Window:
    """A crop at a fixed place, which may reach outside the image."""

    at: Pair
    size: Pair
    border: Border

    def plan(self, view: View, dice: Dice) -> Step | None:
        (top, left), (height, width) = self.at, self.size
        at = (self._narrow(view.y, top, height), self._narrow(view.x, left, width))
        if at == (0, 0) and (view.y.count, view.x.count) == self.size:
            return None
        return Window(at, self.size, self.border)

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        (top, left), (height, width) = self.at, self.size
        rows = (max(0, -top), max(0, top + height - batch.shape[2]))
        columns = (max(0, -left), max(0, left + width - batch.shape[3]))
        top, left = max(0, top), max(0, left)
        padded = self.border.pad(batch, (rows, columns))
        return padded[:, :, top : top + height, left : left + width]

    @staticmethod
    def _narrow(axis: Axis, at: int, size: int) -> int:
        """Keep what the window shows or may mirror, and return its place in that."""
        last = axis.count - 1
        start = max(0, min(at, last, 2 * last - (at + size - 1)))
        stop = min(last, max(at + size - 1, 0, -at)) + 1
        axis.crop(start, stop - start)
        return at - start


@dataclass(frozen=True)
class CenterCrop:
    size: Pair

    def plan(self, view: View, dice: Dice) -> Step | None:
        return self._window(view.y.count, view.x.count).plan(view, dice)

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        return self._window(*batch.shape[2:]).apply(batch, dice)

    def _window(self, height: int, width: int) -> Window:
        spare = (height - self.size[0], width - self.size[1])
        top, left = (round(n / 2) if n >= 0 else -(-n // 2) for n in spare)
        return Window((top, left), self.size, Border())


@dataclass(frozen=True)
class RandomCrop:
    size: Pair
    padding: Padding
    pad_if_needed: bool
    border: Border

    def plan(self, view: View, dice: Dice) -> Step | None:
        return self._window(view.y.count, view.x.count, dice).plan(view, dice)

    def apply(self, batch: np.ndarray, dice: Dice) -> np.ndarray:
        count, channels, height, width = batch.shape
        if count == 1:
            return self._window(height, width, dice).apply(batch, dice)
        padding = (self._padding(0, height), self._padding(1, width))
        padded = np.ascontiguousarray(self.border.pad(batch, padding))
        places = (padded.shape[2] - self.size[0] + 1, padded.shape[3] - self.size[1] + 1)
        tops, lefts = (dice.many(2 * count).reshape(count, 2) * places).astype(np.intp).T
        # Every possible crop as a view, with a row as one item so that numpy copies it whole.
        image, plane, row, _ = padded.strides
        shape = (count, *places, channels, self.size[0])
        crops = np.ndarray(shape, f"V{self.size[1]}", padded, 0, (image, row, 1, plane, row))
        chosen = np.ascontiguousarray(crops[np.arange(count), tops, lefts])
        return chosen.view(np.uint8).reshape(count, channels, *self.size)

    def _window(self, height: int, width: int, dice: Dice) -> Window:
        at = []
        for axis, length in enumerate((height, width)):
            before, after = self._padding(axis, length)
            at.append(int(dice.one() * (before + length + after - self.size[axis] + 1)) - before)
        return Window((at[0], at[1]), self.size, self.border)

    def _padding(self, axis: int, length: int) -> Pair:
        before, after = self.padding[axis]
        missing = self.size[axis] - (before + length + after)
        if missing <= 0:
            return before, after
        if not self.pad_if_needed:
            raise UsageError(
                f"RandomCrop{self.size} is larger than an image that is {length} pixels "
                f"{('high', 'wide')[axis]}. Resize first, or pass pad_if_needed=True."
            )
        return before + missing, after + missing
